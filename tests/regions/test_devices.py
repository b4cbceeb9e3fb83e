"""Regions under `ab.on`, regions on `ab.Array`s, and the reference interpreter of programs."""

import contextlib
import dataclasses
import os
import pickle
import signal
import threading
import time
import tracemalloc
import types

import numpy as np
import pytest
from region_arguments import LARGE
from region_oracle import Outcome, agree, no_warnings
from region_programs import Program

import abreast as ab
from abreast.backends.reference import programs
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import UNBOUND, Called, Exit, Given, Literal
from abreast.ir.program.lifetimes import Lifetimes
from abreast.mathlib.expansion import expand_library_ops
from abreast.regions import compiling, decorator, versions
from abreast.runtime.entry import sessions
from abreast.runtime.entry.entry import Interface
from abreast.transforms.devices import cooperation

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:6").split(":")))


def floats(*shape, dtype=np.float64, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def where_it_ran(fused):
    return fused.site.outcome().device


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@contextlib.contextmanager
def memory_limit(nbytes):
    ab.configure(memory_limit=nbytes)
    try:
        yield
    finally:
        ab.configure(memory_limit="none")


# Random functions


def assert_agrees_with_python(seed, folder, scope):
    program, path = Program(seed), folder / f"program_{seed}.py"
    path.write_text(program.source)
    print(program.source)
    modules = [{"__name__": path.stem, "__file__": str(path)} for _ in range(2)]
    for module in modules:
        exec(compile(program.source, path, "exec"), module)
    functions = ab.fuse(modules[0]["program"]), modules[1]["program"]
    for call, (length, _, _) in enumerate(program.arguments.sizes):
        if length < LARGE:
            made = [program.arguments.make(call) for _ in functions]
            with scope(), no_warnings():
                found, expected = (
                    Outcome(f, arguments, str(path), memory)
                    for f, (arguments, memory) in zip(functions, made)
                )
            found.assert_like(expected)
            assert modules[0]["TICKS"] == modules[1]["TICKS"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_function_agrees_with_python(seed, remote, tmp_path):
    assert_agrees_with_python(seed, tmp_path, contextlib.nullcontext)


@pytest.mark.parametrize("optimised", [False, True])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_means_what_python_does(seed, optimised, tmp_path, monkeypatch):
    """Before the passes and after them, by the reference interpreter."""
    compile_as_usual = compiling.version_of

    def interpreted(region, *settings):
        if not region.body:
            return compile_as_usual(region, *settings)
        program, written, apart = compiling._program_of(region, region.body)
        program = program if optimised else ir.Program(program.inputs, region.body)

        def run(*objects):
            lifetimes = Lifetimes(program)
            return programs.NumPyInterpreter(program, objects, lifetimes, expand_library_ops).run()

        given = (Literal(x) if x is UNBOUND else Given(i) for i, x in enumerate(region.objects))
        exit = Exit((), Called(Literal(run), tuple(given)), resumes=True)
        interface = Interface(region.inputs, [exit], (), written, apart)
        return versions.Version(interface, region.outcome._replace(device="device"))

    monkeypatch.setattr(compiling, "version_of", interpreted)
    monkeypatch.setattr(versions.VersionStore, "find", lambda *_: None)
    monkeypatch.setattr(decorator, "_site", decorator._site.__wrapped__)
    assert_agrees_with_python(seed, tmp_path, lambda: ab.on("cpu"))


# NumPy's arrays under `ab.on`


def formula(a, b):
    return np.exp(-a * a) * np.tanh(b) + np.sin(a[0, 0]) + float(abs(b[1, 1])) ** 0.3


def transposed(a, b):
    return a.T * 2, b[::-2, 1:] - a[::2, :-1], a[:, :1] * b[0]


def stencil(a, b):
    for _ in range(3):
        a[1:-1, 1:-1] = 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + b[1:-1, 2:])
        a, b = b, a
    return a


def sums(a, b):
    return (a * b).sum(), a.sum(axis=0), b.sum(axis=1), a @ b[0], a[:, :3].mean(axis=1)


def extrema(a, b):
    return a.max(), b.argmin(), a.min(axis=0), (a > b).sum(axis=1), (1 + a / 99).prod(axis=1)


def running(a, b):
    return np.cumsum(a, axis=1), np.cumsum(a > b), np.maximum.accumulate(b, axis=0)


def picked(a, b):
    rows = (np.abs(b[:, 0]) * 5).astype(np.int64)
    positive = a[a > 0]
    a[b < 0] = 0
    b[rows, 0] = a[:, 1]
    np.add.at(a[0], rows, b[:, 2])
    return a[rows], positive


def complexes(a, b):
    z = a + 1j * b
    return z.real * 2, z.sum(), z.sum(axis=0), z.imag, z[3, 4].imag


def iterated(a, b):
    x, history, state = np.zeros(a.shape[1], a.dtype), [], np.empty(2)
    while (size := np.abs(x).max()) < 4:
        x += b[len(b) // 2]
        state[0], state[1] = size, x[7]
        history.append(x)
    return x, state, np.array(history)


def with_calls(a, b):
    a += 1
    return np.sort(b, axis=1) + np.linalg.det(a[:5, :5]) + np.median(a)


def with_draws(a, b):
    return a + RNG.standard_normal(a.shape) * RNG.random()


RNG = np.random.default_rng()
EXACT = formula, transposed, stencil, sums, extrema, running, picked, complexes, with_calls


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [*EXACT, iterated, with_draws])
def test_a_device_has_the_cpus_bits(function, dtype, remote):
    fused, outcomes = ab.fuse(function), []
    for device in ("cpu", remote):
        RNG.bit_generator.state = np.random.default_rng(5).bit_generator.state
        arguments = floats(70, 131, dtype=dtype), floats(70, 131, dtype=dtype, seed=1)
        before = ab.stats().launches[remote]
        with ab.on(device):
            outcomes.append(Outcome(fused, arguments, __file__))
    outcomes[1].assert_like(outcomes[0])
    assert outcomes[1].error is None
    assert ab.stats().launches[remote] > before


@pytest.mark.parametrize("length", [1, 15, 17, 8191, 8192, 100_003])
def test_a_whole_sum_has_the_cpus_order(length, remote):
    total, x = ab.fuse(lambda x: (x * x).sum()), floats(length)
    with ab.on("cpu"):
        expected = total(x)
    assert total(x) == expected


def test_empty_arrays(remote):
    agree(transposed, lambda: (np.ones((3, 0)), np.ones((3, 0))))
    agree(lambda a: (a.sum(axis=0), a.sum(axis=1), a.sum(), a.cumsum()), lambda: (np.ones((3, 0)),))
    agree(lambda a, n: a[0, :n] @ a[1, :n], lambda: (np.ones((3, 3)), 0), launches=True)


def test_a_large_product_runs_on_the_device(remote, counted):
    a, b = floats(96, 80), floats(80, 64)
    assert np.allclose(ab.fuse(lambda a, b: a @ b + 1)(a, b), a @ b + 1)
    assert (counted.bytes_to_device, counted.bytes_to_host) == (a.nbytes + b.nbytes, 96 * 64 * 8)


def test_arrays_travel_once_each_way(remote, counted):
    a, b = floats(64, 64), floats(64, 64)
    ab.fuse(stencil)(a, b)
    assert counted.bytes_to_device == counted.bytes_to_host == a.nbytes + b.nbytes


def test_only_what_is_needed_travels(remote, counted):
    def fill(out, x, unused):
        out[:] = x + np.ones(len(unused)) * x

    out, x = np.empty(4096), floats(4096)
    ab.fuse(fill)(out, x, floats(4096))
    assert np.array_equal(out, 2 * x)
    assert counted.bytes_to_device == counted.bytes_to_host == x.nbytes


def logistic(x, steps):
    for _ in range(steps):
        x = 3.7 * x * (1 - x)
    return x


def test_a_loop_of_formulas_is_one_launch(remote, counted):
    x = np.linspace(0, 1, 100)
    assert np.array_equal(ab.fuse(logistic)(x, 300), logistic(x, 300))
    assert counted.launches == {remote: 1}


@pytest.mark.parametrize("part", [slice(0, None, 2), slice(0, 32)])
def test_what_another_thread_writes_meanwhile_is_kept(part, remote, monkeypatch):
    base, finish, done = np.zeros(64), sessions.Session._finish, threading.Event()
    others = np.ones(64, bool)
    others[part] = False

    def after_another_write(*args):
        base[others] = 5
        return finish(*args)

    monkeypatch.setattr(sessions.Session, "_finish", after_another_write)
    (thread := threading.Thread(target=done.wait)).start()
    try:
        if part.step:
            ab.fuse(lambda view: np.add(view, 1, out=view))(base[part])
        else:
            ab.fuse(lambda whole: np.add(whole[:32], 1, out=whole[:32]))(base)
    finally:
        done.set()
        thread.join()
    assert base.tolist() == np.where(others, 5, 1).tolist()


def test_a_write_is_kept_that_restores_what_the_device_was_first_given(remote):
    def cycle(u, x):
        u += 1
        for i in range(1, len(u)):
            u[i] = u[i - 1] * 0.5 + x[i]
        u[:] = x > 0

    with ab.on(remote):  # An array that does not own its memory may have other writers.
        agree(cycle, lambda: (np.frombuffer(bytearray(400)), floats(50)))


def test_a_launch_that_is_refused_writes_nothing(remote, monkeypatch, tmp_path):
    def fill(out, x):
        out[:] = x * 2

    def refuse(*_):
        raise KeyboardInterrupt

    out = np.full(6, 7.0)
    with ab.on(remote):
        ab.fuse(fill)(np.zeros(6), np.full(6, 333.0))
        monkeypatch.setattr(
            sessions.Launches, "program", lambda *_: types.SimpleNamespace(launch=refuse)
        )
        with ab.profile(tmp_path / "trace.json"), pytest.raises(KeyboardInterrupt):
            ab.fuse(fill)(out, np.ones(6))
    assert (out == 7).all()


def test_writes_before_a_failure_are_kept(remote):
    def fails(a, state, at):
        for turn in range(5):
            a += 1
            state.x = a * turn
            a[:2] = a[at + turn]

    def make():
        return np.arange(8.0), types.SimpleNamespace(x=np.zeros(8)), 5

    agree(fails, make, raises=IndexError, launches=True)


def test_writes_before_ctrl_c_are_kept(remote, monkeypatch):
    def endless(a, state):
        while True:
            a += 1
            state.x = state.x + 2

    a, state = np.zeros(8), types.SimpleNamespace(x=np.zeros(8))
    fused, launches = ab.fuse(endless), ab.stats().launches[remote]

    def interrupt():
        while ab.stats().launches[remote] < launches + 2:
            time.sleep(0.001)
        signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(cooperation, "PHASES_AT_ONCE", 8)
    (thread := threading.Thread(target=interrupt)).start()
    with pytest.raises(KeyboardInterrupt):
        fused(a, state)
    thread.join()
    assert a[0] > 0 and len({*a}) == len({*state.x}) == 1
    assert 0 <= 2 * a[0] - state.x[0] <= 8


def test_a_kernel_that_does_not_fit_runs_on_the_cpu(remote, counted):
    def both(a, small):
        small *= 2
        return (a + small[0]).sum(), a[:100] * small[1]

    fused, a = ab.fuse(both), floats(2**13)
    with ab.on("cpu"):
        expected = fused(a, np.arange(9.0))
    counted.reset()
    with memory_limit(a.nbytes // 2):
        found = fused(a, np.arange(9.0))
    assert found[0] == expected[0] and np.array_equal(found[1], expected[1])
    assert set(counted.launches) == {remote, "cpu"}


def test_arrays_make_room_for_each_other(remote, counted):
    def in_turn(a, b, c):
        for each in (a, b, c, a):
            each[::2] += each[1::2]

    with memory_limit(3 * 2**13):
        agree(in_turn, lambda: [floats(2**11, seed=k) for k in range(3)])
    assert set(counted.launches) == {remote} and counted.evictions


def test_a_team_runs_a_region_on_its_better_device(remote, counted):
    x = floats(2**10)
    with ab.on("cpu", remote):
        assert np.array_equal(ab.fuse(lambda x: x * x - 1)(x), x * x - 1)
    assert counted.launches == {"cpu": 1}


def test_temporaries_are_let_go(remote):
    def chain(x):
        for _ in range(40):
            x = x - x.mean() + np.roll(x, 1)[::-1]
        return x.max()

    fused, x = ab.fuse(chain), floats(2**14)
    fused(x)
    with memory_limit(8 * x.nbytes):
        evictions = ab.stats().evictions
        fused(x)
        assert ab.stats().evictions == evictions


def test_scalar_loops_stay_on_the_cpu(remote, counted):
    def smooth(x):
        y = np.empty(len(x))
        y[0] = x[0] * 2
        for i in range(1, len(y)):
            y[i] = y[i - 1] + x[i] * 2
        return y

    assert (fused := ab.fuse(smooth))(np.ones(5)).tolist() == [2, 4, 6, 8, 10]
    assert (where_it_ran(fused), counted.launches) == ("cpu", {"cpu": 1})
    assert "on the CPU, as is the rest of its region, since a device" in ab.explain(fused)


def test_auto_keeps_numpys_arrays_on_the_cpu():
    (fused := ab.fuse(logistic))(np.ones(2**20), 2)
    assert where_it_ran(fused) == "cpu"


# Lazy arrays


@pytest.mark.parametrize("function", [transposed, stencil, extrema, running, picked, complexes])
def test_lazy_arguments_act_as_numpys_do(function, device):
    arguments = np.round(floats(30, 41) * 8) / 8, np.round(floats(30, 41, seed=1) * 8) / 8
    lazy = [*map(ab.asarray, arguments)]
    found, expected = as_tuple(ab.fuse(function)(*lazy)), as_tuple(function(*arguments))
    assert isinstance(found[0], ab.Array)
    for ours, theirs in zip((*found, *lazy), (*expected, *arguments), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-13, strict=True)


@dataclasses.dataclass
class Plate:
    u: object

    @ab.fuse
    def step(self, turns):
        for _ in range(turns):
            change = np.zeros(self.u.shape)
            change[1:-1] = self.u[2:] - 2 * self.u[1:-1] + self.u[:-2]
            self.u = self.u + 0.25 * change
        return self.u[1:], self.u.max()


def test_lazy_arrays_stay_on_their_device(remote, counted):
    start = floats(64, 64)
    plate, expected = Plate(ab.asarray(start).to_device(remote)), Plate(start)
    counted.reset()
    rest, peak = plate.step(4)
    assert where_it_ran(Plate.step) == "device"
    assert counted.bytes_to_device < 32 and counted.bytes_to_host < 256
    assert {*map(type, (plate.u, rest, peak))} == {ab.Array}
    assert peak == Plate.step.__wrapped__(expected, 4)[1]
    rest[...] = expected.u[1:] = 7
    assert np.array_equal(plate.u, expected.u)


def shifted(target, source):
    for _ in range(2):
        target[1:] += source[:-1] * 2
        source *= 3


@pytest.mark.parametrize(
    "views", [lambda x: (x, x), lambda x: (x[1:], x[:-1]), lambda x: (x.T, x[::-1].T)]
)
def test_lazy_arguments_may_overlap(views, device):
    fused, expected = ab.fuse(shifted), floats(9, 6)
    fused(*map(ab.asarray, map(np.copy, views(expected))))
    before = (lazy := ab.asarray(expected)) + 0
    fused(*views(lazy))
    assert where_it_ran(fused) == "cpu"
    assert np.array_equal(before, expected)
    shifted(*views(expected))
    assert np.array_equal(lazy, expected)


def test_a_view_belongs_to_its_own_array_and_not_to_a_copy(device):
    def tail(a, b):
        total = 0.0
        for i in range(len(b)):
            total += b[i]
        return a[1:], total

    with ab.on(device):
        b = (a := ab.asarray(np.arange(4.0))).copy()
        (fused := ab.fuse(tail))(a, b)[0][:] = -1
    assert where_it_ran(fused)
    assert (a.tolist(), b.tolist()) == ([0, -1, -1, -1], [0, 1, 2, 3])


def test_a_lazy_arrays_signature_is_guarded(device):
    fused = ab.fuse(logistic)
    for x in (np.ones(3) / 3, np.ones((1, 3), np.float32) / 3, np.ones((2, 3), np.float32) / 3):
        np.testing.assert_array_equal(fused(ab.asarray(x), 3), logistic(x, 3), strict=True)
    (locked := ab.ones(4)).flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        ab.fuse(shifted)(locked, ab.ones(4))


@pytest.mark.parametrize("length", [8, 2**16])
def test_a_lazy_result_does_not_see_later_writes_to_numpys_array(length, device):
    def scaled(x, weights):
        for _ in range(2):
            x = x * weights
        return x

    result = ab.fuse(scaled)(ab.ones(length), weights := np.full(length, 3.0))
    weights[:] = 0
    assert result.min() == 9


def test_a_short_formula_of_lazy_arrays_is_left_to_python():
    assert isinstance((fused := ab.fuse(lambda x: x * 2 + 1))(ab.ones(3)), ab.Array)
    assert where_it_ran(fused) is None


# Names of abreast's own


@dataclasses.dataclass
class Paths:
    ends: object
    summary: dict


def simulate(rng, state, count):
    z = rng.standard_normal(count)
    state.last = ab.zeros(3) + 1
    return Paths(z, {"mean": [np.maximum(z, 0).mean()]}), z[::2]


def test_lazy_arrays_that_a_call_makes_come_back_as_numpys(device):
    state = types.SimpleNamespace()
    paths, half = ab.fuse(simulate)(ab.random.default_rng(0), state, 100)
    assert np.array_equal(paths.ends, ab.random.default_rng(0).standard_normal(100))
    assert {*map(type, (paths.ends, half, state.last))} == {np.ndarray}
    assert type(paths.summary["mean"][0]) is np.float64
    assert np.shares_memory(half, paths.ends)


def test_they_stay_lazy_beside_the_callers_own(device):
    def jitter(plate, rng):
        plate.u = plate.u + rng.random(4)
        return plate.u * 2

    assert type(ab.fuse(jitter)(plate := Plate(ab.ones(4)), ab.random.default_rng(0))) is ab.Array
    assert type(plate.u) is ab.Array


def test_a_lazy_array_that_lives_on_keeps_its_elements():
    kept = set()

    def make():
        kept.add((made := ab.ones(4) * 2).numpy)
        return made

    ab.fuse(make)()[:] = 0
    assert kept.pop()().tolist() == [2] * 4


def test_draws_are_never_stored():
    def estimate(rng, count):
        z = rng.standard_normal(count, np.float32)
        return np.maximum(100 * np.exp(0.01 + 0.2 * z) - 100, 0).mean()

    fused, rng = ab.fuse(estimate), ab.random.default_rng(0)
    with ab.on("cpu"):
        fused(rng, 2**22)
        tracemalloc.start()
        assert 9 < fused(rng, 2**22) < 11
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert peak < 2**21


def test_fastmath_reaches_lazy_operations():
    def residue(a, b):
        return ab.map(lambda x, y: x * x - y, a, b)

    a, b = np.full(64, 1 + 2.0**-30), np.full(64, 1 + 2.0**-29)
    with ab.on("cpu"):
        assert ab.fuse(residue)(a, b)[0] == 0
        assert ab.fuse(fastmath=True)(residue)(a, b)[0] == 2.0**-60


def prices(x):
    return ab.where(x > 0, ab.ndtr(x), ab.erf(x)) * ab.exp(-ab.abs(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
def test_elementwise_names_compile(dtype, device):
    fused, x = ab.fuse(prices), floats(100, dtype=dtype)
    found = fused(x)
    assert type(found) is np.ndarray and where_it_ran(fused)
    np.testing.assert_array_equal(found, prices(x), strict=True)
    assert type(ab.fuse(lambda x: ab.exp(x))(1.0)) is np.float64


def test_a_function_that_has_run_on_a_device_can_be_pickled(remote):
    cloudpickle = pytest.importorskip("cloudpickle")
    (fused := ab.fuse(lambda x: x * 2))(np.ones(3))
    assert pickle.loads(cloudpickle.dumps(fused))(np.ones(3)).tolist() == [2] * 3
