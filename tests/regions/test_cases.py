"""Ways in which a compiler of NumPy code loses a write, delays an error or keeps a stale value."""

import dataclasses
import gc
import importlib.util
import os
import signal
import sys
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same_bits, python
from region_oracle import Outcome, Plain, agree

import abreast as ab

TABLE, LENGTH, GAIN, WEIGHTS = {}, 0, 2, np.arange(6.0)


@pytest.fixture(params=[12, 600_000])
def size(request):
    return request.param


@pytest.fixture
def ones(size):
    return lambda: (np.ones(size),)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Imports text from a file in a folder that looks like that of installed packages."""

    def load(source):
        (folder := tmp_path / "site-packages").mkdir()
        (path := folder / "their_helpers.py").write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        monkeypatch.setitem(sys.modules, path.stem, loaded := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(loaded)
        return loaded

    return load


# Other code meets the real objects.


def test_a_write_by_scikit_learn(ones):
    preprocessing = pytest.importorskip("sklearn.preprocessing")

    def normalise(x):
        preprocessing.normalize(x.reshape(-1, 3), copy=False)
        return x[0]

    agree(normalise, ones)


def test_a_write_by_a_helper_of_another_module(ones, module):
    helpers = module("import numpy as np\ndef count(x):\n    np.add.at(np.asarray(x), [0, 0], 1)\n")
    agree(lambda x: helpers.count(x), ones)


def test_views_from_a_generator_that_outlives_the_call(size):
    def pieces(x):
        return (x[i : i + 1000] for i in range(0, size, 1000))

    for piece in ab.fuse(pieces)(x := np.ones(size)):
        piece[:] = 0
    assert not x.any()


def test_an_argument_that_is_also_in_a_large_global_dict(size):
    def bump(x):
        x += 1
        return TABLE[0].sum()

    def make():
        TABLE.update({key: np.ones(3 if key else size) for key in range(70)})
        return (TABLE[0],)

    agree(bump, make, launches=True)


def test_a_masked_array_sees_a_later_write(ones):
    def bump(x):
        m = np.ma.masked_array(x)
        x += 1
        return m.sum()

    agree(bump, ones)


def test_columns_that_were_gathered_are_in_fortrans_order(size):
    def gather(m, order):
        b = m[:, order]
        b.reshape(-1)[:] = 0
        return b.sum(), b

    agree(gather, lambda: (np.ones((size // 3, 3)), np.array([2, 0, 1])))


def test_the_real_part_is_a_view(size):
    def real(z):
        return z.real

    part = ab.fuse(real)(z := np.ones(size, complex))
    z[0] = 5
    assert part[0] == 5
    agree(real, lambda: (np.ones(size, complex),))


def test_a_whole_slice_is_a_new_view(ones):
    def after_a_write(x):
        x += 1
        return x[:], x[...], x

    agree(lambda x: x[:], ones)
    agree(after_a_write, ones, launches=True)


def test_containers_are_the_callers_own(size):
    def rearrange(d, items, kept):
        d["a"] = d.pop("a")
        kept.append(items)
        return d, items

    agree(rearrange, lambda: ({"a": np.ones(size), "b": np.zeros(size)}, [np.ones(size)], []))


def test_numpys_generator_fills_an_array_that_was_made(size):
    def draw(x, rng):
        return rng.standard_normal(out=np.empty(x.shape)), rng.random()

    agree(draw, lambda: (np.ones(size), np.random.default_rng(0)))


def test_a_helper_that_numba_compiled():
    numba = pytest.importorskip("numba")

    @numba.njit
    def first(x):
        x[1] = 5
        return x[0]

    for size in (12, 600_000):
        agree(lambda x: first(x * 2) + first(x), lambda: (np.ones(size),))


def test_an_installed_helper_that_tests_a_type(ones, module):
    helpers = module("import numpy as np\ndef is_plain(x):\n    return type(x) is np.ndarray\n")
    agree(lambda x: (helpers.is_plain(x), helpers.is_plain(x * 2)), ones)


USERS_SCRIPT = """
import numpy as np
import abreast as ab

@ab.fuse
def norm(x):
    return np.sqrt(np.sum(np.square(x) + np.ones(len(x))))

assert norm(np.zeros(640_000)) == 800 and ab.stats().launches.total()
print(np.__file__)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_it_compiles_when_numpy_is_in_the_users_own_folder(tmp_path):
    (folder := tmp_path / ".local" / "lib" / "python3" / "site-packages").mkdir(parents=True)
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / path.name).symlink_to(path)
    (script := tmp_path / "script.py").write_text(USERS_SCRIPT)
    paths = str(folder), os.environ.get("PYTHONPATH", "")
    assert python([script], PYTHONPATH=os.pathsep.join(paths)).stdout.startswith(str(folder))


# Errors come when Python's do.


def reads_and_then_writes(a, i, out):
    v = a[i + 1]
    out[:] = 0
    return v


def writes_and_then_reads(a, i, out):
    out += 1
    a[:] = a[i + 1]


def reads_for_nothing(a, i, out):
    a[i + 1]


def fails_in_a_loop(a, i, out):
    for k in range(len(a)):
        out[k] += 1
        a[k] = a[i[k] + 1]


FAILING = [reads_and_then_writes, writes_and_then_reads, reads_for_nothing, fails_in_a_loop]


def with_indices(size):
    return lambda: (np.arange(float(size)), np.arange(size), np.full(size, 7.0))


@pytest.mark.parametrize("function", FAILING)
def test_an_index_error_leaves_memory_as_python_does(function, size):
    agree(function, with_indices(size), raises=IndexError)


@pytest.mark.parametrize("function", FAILING)
def test_an_index_error_on_each_device(function, device):
    agree(function, with_indices(12), raises=IndexError)


@pytest.mark.parametrize("function", FAILING[:3])
def test_an_index_error_of_one_element(function, size):
    agree(function, lambda: (np.ones(size), size - 1, np.full(size, 7.0)), raises=IndexError)


@pytest.mark.parametrize(
    ("strictly", "error"),
    [
        (lambda: warnings.catch_warnings(action="error"), RuntimeWarning),
        (lambda: np.errstate(all="raise"), FloatingPointError),
    ],
)
def test_a_division_by_zero_raises_where_numpy_is_told_to(strictly, error, size):
    def inverse(x):
        return 1 / x

    fused = ab.fuse(inverse)
    assert fused(np.ones(size))[0] == 1
    with strictly():
        agree(inverse, lambda: (np.zeros(size),), raises=error)
        with pytest.raises(error, match="divide by zero"):
            fused(np.zeros(size))


def scalar_loop(steps, finished):
    state = 1
    for _ in range(steps):
        state = (state * 1103515245 + 12345) % 2147483647
    finished[0] = state + 1


def time_loop(steps, finished):
    u = np.ones((300, 300))
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    finished[0] = u[1, 1]


@pytest.fixture
def alarm():
    """Sets a handler, and a timer for it."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        pytest.skip("needs a timer's signal")
    before = signal.getsignal(signal.SIGALRM)

    def start(handler, *times):
        signal.signal(signal.SIGALRM, handler)
        signal.setitimer(signal.ITIMER_REAL, *times)

    yield start
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, before)


@pytest.mark.parametrize(("function", "steps"), [(scalar_loop, 10**10), (time_loop, 10**6)])
def test_ctrl_c_is_heard_in_a_long_loop(function, steps, alarm, counted):
    """A loop that is deaf ends in about half a minute, and then has marked itself finished."""
    fused, finished = ab.fuse(function), np.zeros(1)
    fused(3, np.zeros(1))
    with pytest.raises(KeyboardInterrupt):
        alarm(signal.default_int_handler, 0.1)
        fused(steps, finished)
    assert not finished[0]
    fused(3, finished)
    assert finished[0] and counted.launches


def test_a_loop_carries_on_after_a_signal_that_raises_nothing(alarm):
    def count(steps, turns):
        for k in range(steps):
            turns[k % 3] += 1

    fused, turns = ab.fuse(count), np.zeros(3, int)
    fused(3, turns.copy())
    alarm(lambda *_: None, 0.001, 0.001)
    fused(6_000_000, turns)
    assert turns.tolist() == [2_000_000] * 3


# Integers are Python's.


def factorials(n, digits):
    product = 1
    for k in range(1, n):
        digits[k] += 1
        product *= k
        digits[k] += product % 7
    return product


def fibonacci(n, digits):
    a, b = 0, 1
    while n:
        a, b, n = b, a + b, n - 1
        digits[n] += 1
    return a, b


def comes_back_down(n, digits):
    total = 0
    for k in range(n):
        total += (k << 60) * 5 // 2**61 + abs(-(2**63) + k % 2) % 10 + (-(2**63) + k) // -1 % 3
        digits[k] += total
    return total


@pytest.mark.parametrize("function", [factorials, fibonacci, comes_back_down])
@pytest.mark.parametrize("n", [5, 21, 22, 93, 120])
def test_an_integer_past_64_bits_carries_on(function, n):
    agree(function, lambda: (n, np.zeros(n, int)), launches=n == 5 and function is factorials)


def test_an_argument_past_64_bits():
    def halvings(n):
        count = 0
        while n:
            n //= 2
            count += 1
        return count

    fused = ab.fuse(halvings)
    assert [fused(2**bits) for bits in (3, 63, 64, 200, 3)] == [4, 64, 65, 201, 4]


# Nothing is remembered that may have changed.


def test_one_call_has_one_answer_with_a_length_in_a_global(monkeypatch, size, numpy_may_run):
    def total(x):
        return (x[:LENGTH] * 1).sum()

    fused, x = ab.fuse(total), np.resize([1e16, 1, -1e16, 1, 0.1], 600_000)
    answers = []
    for length in (size, size, size, 3, len(x), size):
        monkeypatch.setitem(globals(), "LENGTH", length)
        answers += [fused(x)] * (length == size)
        assert fused(np.ones(len(x))) == length
    assert len(set(answers)) == 1


def scaled(value, extra=0):
    return value * GAIN + extra


def negated(value, extra=0):
    return -value


class Filter:
    OFFSET = 1

    def apply(self, value):
        return value + self.OFFSET


def uses_all(x, stage):
    out = np.zeros(len(x))
    for k in range(len(x)):
        out[k] = scaled(x[k]) + stage.apply(x[k]) * GAIN + abs(WEIGHTS[k] - 3)
    return out


EDITS = {
    "a number": lambda patch, _: patch.setitem(globals(), "GAIN", 5),
    "its type": lambda patch, _: patch.setitem(globals(), "GAIN", 0.5),
    "an array": lambda patch, _: patch.setitem(globals(), "WEIGHTS", np.ones(9, np.int8)),
    "an element": lambda patch, _: WEIGHTS.put(0, WEIGHTS[0] - 1),
    "a helper": lambda patch, _: patch.setitem(globals(), "scaled", negated),
    "its code": lambda patch, _: patch.setattr(scaled, "__code__", negated.__code__),
    "its default": lambda patch, _: patch.setattr(scaled, "__defaults__", (4,)),
    "a method": lambda patch, _: patch.setattr(Filter, "apply", lambda self, value: value * 9),
    "an instance's method": lambda patch, stage: setattr(stage, "apply", negated),
    "a class's constant": lambda patch, _: patch.setattr(Filter, "OFFSET", 3),
    "an instance's constant": lambda patch, stage: setattr(stage, "OFFSET", 3),
    "a property": lambda patch, _: patch.setattr(Filter, "OFFSET", property(lambda self: 8)),
    "a builtin": lambda patch, _: patch.setitem(globals(), "abs", negated),
    "a module": lambda patch, _: patch.setitem(globals(), "np", Plain(zeros=np.arange)),
    "a deletion": lambda patch, _: patch.delitem(globals(), "GAIN"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_between_calls_is_noticed(edit):
    fused, arguments = ab.fuse(uses_all), (np.arange(6.0), stage := Filter())

    def agreed():
        found, expected = (Outcome(each, arguments, __file__) for each in (fused, uses_all))
        found.assert_like(expected)
        return found

    before = agreed()
    with pytest.MonkeyPatch.context() as patch:
        EDITS[edit](patch, stage)
        assert agreed().differences(before)
    agreed()
    assert before.launches


def test_an_edit_during_a_call_is_noticed(monkeypatch):
    def function(x, meddle):
        for k in range(3):
            x[k:] += GAIN
            x *= GAIN + meddle() + GAIN

    def make():
        monkeypatch.setitem(globals(), "GAIN", 2)
        return np.ones(5), lambda: globals().update(GAIN=GAIN + 0.5) or 1

    agree(function, make)


def test_a_file_that_was_edited_after_its_import_is_not_believed(module):
    source = "def double(x):\n    for k in range(len(x)):\n        x[k] *= 2\n"
    loaded = module(source)
    Path(loaded.__file__).write_text(source.replace("*= 2", "*= 3"))
    agree(loaded.double, lambda: (np.ones(5),))


def test_a_function_without_source():
    source = (
        "def running(x):\n    for k in range(1, 7):\n        x[k] += x[k - 1]\n    return x * 2"
    )
    exec(source, namespace := {})
    agree(namespace["running"], lambda: (np.ones(7),))
    agree(namespace["running"], lambda: (np.ones(5),), raises=IndexError)
    (fused := ab.fuse(namespace["running"]))(np.ones(7))
    assert ab.explain(fused)


# Arrays are found wherever a program keeps them.


def advance(self, steps):
    for _ in range(steps):
        self.new[1:-1] = self.old[1:-1] + self.rate * (self.old[2:] - self.old[:-2])
        self.old, self.new = self.new, self.old
        self.time += 1
    return self.old


@dataclasses.dataclass
class Record:
    old: np.ndarray
    new: np.ndarray
    rate: float
    time: int


@dataclasses.dataclass(slots=True)
class Slotted:
    old: np.ndarray
    new: np.ndarray
    rate: float
    time: int


class Watched(Plain):
    def __setattr__(self, name, value):
        vars(self).setdefault("writes", []).append(name)
        vars(self)[name] = value


@pytest.mark.parametrize("kind", [Plain, Record, Slotted, Watched])
def test_arrays_in_attributes(kind, size):
    def make():
        return kind(old=np.arange(float(size)) % 5, new=np.zeros(size), rate=0.25, time=0), 3

    agree(advance, make, launches=kind is not Watched)


def test_a_frozen_dataclass_stays_so():
    frozen = dataclasses.make_dataclass("Frozen", ["old", "new", "rate", "time"], frozen=True)
    error = dataclasses.FrozenInstanceError
    agree(advance, lambda: (frozen(np.ones(5), np.zeros(5), 0.5, 0), 2), raises=error)


def test_a_fused_method_of_several_instances(counted):
    class Solver(Plain):
        step = ab.fuse(advance)

    for dtype, length in [(float, 9), (np.float32, 9), (float, 30)]:
        ours, theirs = (
            Solver(old=np.arange(length, dtype=dtype) % 4, new=np.zeros(length), rate=0.5, time=0)
            for _ in range(2)
        )
        found = Outcome(ours.step, (3,), __file__, ours)
        found.assert_like(Outcome(advance.__get__(theirs), (3,), __file__, theirs))
    assert counted.launches


def test_arrays_in_lists(size):
    def relax(levels):
        for _ in range(3):
            levels[0][1:] += levels[1][:-1]
            levels[1] = levels[1] * 2 - levels[-1]
            levels[0], levels[2] = levels[2], levels[0]

    agree(relax, lambda: ([np.full(size, k + 1.0) for k in range(3)],), launches=True)
    agree(relax, lambda: ([np.ones(size)] * 3,), launches=True)
    agree(relax, lambda: ([np.ones(size), np.ones(size)],), raises=IndexError)


def test_arrays_in_dicts(size):
    def move(state):
        for _ in range(3):
            state["v"] -= state["x"] * state["dt"]
            state["x"] = state["x"] + state["v"] * state["dt"]
        state["speed"] = abs(state["v"])

    agree(move, lambda: ({"x": np.ones(size), "v": np.zeros(size), "dt": 0.5},), launches=True)
    agree(move, lambda: ({"x": np.ones(size), "v": np.zeros(size)},), raises=KeyError)


def test_arrays_in_cells(size, counted):
    def accumulator(decorate, start):
        total, count = np.full(size, start), 0

        def add(x):
            nonlocal total, count
            for _ in range(2):
                total = total + x * count
                count += 1

        return decorate(add), lambda: (total, count)

    for start in (0.0, 1.5, 2):
        (fused, ours), (plain, theirs) = (accumulator(d, start) for d in (ab.fuse, lambda f: f))
        for x in (np.ones(size), np.arange(size)):
            fused(x), plain(x)
            assert_same_bits(ours(), theirs())
    assert counted.launches


# One function serves many calls.


def smooth(x, steps):
    total = 0.0
    for _ in range(steps):
        x[1:-1] = (x[2:] + x[:-2]) * 0.5
        total += x[1]
    return x * total


def test_threads_call_one_function_from_its_first_call_on(counted):
    fused, barrier = ab.fuse(smooth), threading.Barrier(6)

    def work(number):
        dtype, length = (np.float32, np.float64)[number % 2], (9, 1000, 200_000)[number % 3]
        barrier.wait(60)
        for steps in range(1, 9):
            x = np.arange(length, dtype=dtype) % (number + 3)
            assert_same_bits(fused(x.copy(), steps), smooth(x, steps))

    with ThreadPoolExecutor(6) as pool:
        [*pool.map(work, range(6))]
    assert counted.launches


def handles_everything(x, holder, items, at, scale):
    view = x[1:]
    for k in range(3):
        view[k] += x[at + k] * scale
        holder.last = x * scale
        items.append(view)
    product = 1
    for _ in range(at):
        product *= 2**40
    return x, view, holder.last, scale, product


@pytest.mark.parametrize("at", [0, 2, 4, 99], ids=["plain", "large", "fails late", "fails at once"])
def test_no_reference_is_leaked_or_lost(at, counted):
    fused, x, holder, items, scale = ab.fuse(handles_everything), np.zeros(6), Plain(), [], 1 / 3

    def counts_after(calls):
        for _ in range(calls):
            try:
                fused(x, holder, items, at, scale)
            except IndexError:
                assert at >= 4
        items.clear()
        vars(holder).clear()
        gc.collect()
        return [sys.getrefcount(each) for each in (x, holder, items, scale)]

    fused(x, holder, items, 0, scale)
    assert counts_after(2) == counts_after(300)
    shared = [sys.getrefcount(each) for each in (x.dtype, None, np.ndarray)]
    counts_after(1000)
    after = [sys.getrefcount(each) for each in (x.dtype, None, np.ndarray)]
    assert after == pytest.approx(shared, abs=300) and counted.launches


def test_arguments_and_results_are_freed(size):
    x, holder = np.zeros(size), Plain()
    results = (fused := ab.fuse(handles_everything))(x, holder, [], 0, 0.5)
    references = [weakref.ref(each) for each in (holder, *results[:3])]
    del x, holder, results
    gc.collect()
    assert [each() is None for each in references] == [True] * 4 and fused
