"""Kernels, skeletons and patterns through the native entry, against NumPy and against Python."""

import functools
import gc
import operator
import sys
import threading
import types

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import WARM, python_calls

import abreast as ab
from abreast import simt

A = np.arange(16.0)
GAIN = 2.0


@pytest.fixture(autouse=True)
def on_the_cpu():
    with ab.on("cpu"):
        yield


def axpy_kernel():
    @ab.kernel
    def axpy(x, y, out, k):
        i = simt.grid(1)
        if i < len(out):
            out[i] = k * x[i] + y[i]

    return axpy


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_warm_calls_run_little_python(device):
    axpy, out = axpy_kernel(), np.empty(16)
    with ab.on(device):
        x = ab.asarray(A)
        assert python_calls(lambda: axpy[1, 16](A, A, out, 2.0)) <= 1
        assert python_calls(lambda: axpy.forall(16)(A, A, out, k=2.0)) <= 1
        assert python_calls(lambda: ab.map(lambda v: v * GAIN, A).numpy()) <= 10
        assert python_calls(lambda: ab.reduce(lambda a, b: a + b, A, 0.0)) <= 7
        assert python_calls(lambda: ab.scan(operator.add, A)) <= 7
        assert python_calls(lambda: ab.map(lambda v: v * GAIN, x).numpy()) <= 11
        assert python_calls(lambda: ab.tabulate(lambda i: i * GAIN, 16)) <= 7
        assert python_calls(lambda: x * 2) <= 9
        assert python_calls(lambda: float((x * 2 + 1).sum())) <= 52


def test_a_warm_kernel_takes_other_numbers_sizes_types_and_layouts(counted):
    axpy = axpy_kernel()
    for dtype, k in (np.float64, 2.0), (np.float32, np.float32(3)), (np.int16, 3), (complex, 1j):
        for size in [16] * WARM + [0, 1, 17, 300, 5000, 3]:
            x = np.arange(size).astype(dtype)
            for out in np.zeros(size, dtype), np.zeros(2 * size, dtype)[::2]:
                axpy[size // 32 + 1, 32](x, x[::-1].copy(), out, k)
                assert out.tolist() == (k * x + x[::-1]).tolist()
    assert counted.launches["cpu"] == 4 * 2 * (WARM + 6)


def test_a_warm_kernel_sees_what_its_arguments_share():
    axpy, both = axpy_kernel(), np.ones(32)
    for _ in range(WARM):
        axpy[1, 16](A, A, out := np.empty(16), 1.0)
        axpy[1, 16](out, A, out, 2.0)
        assert out.tolist() == (5 * A).tolist()
    with pytest.raises(ab.ConfigError, match="overlaps"):
        axpy[1, 16](both[:16], A, both[8:24], 1.0)
    out.flags.writeable = False
    with pytest.raises(ab.ConfigError, match="read-only"):
        axpy[1, 16](A, A, out, 1.0)


def test_a_warm_kernel_raises_at_its_line():
    axpy, out = axpy_kernel(), np.empty(16)
    assert python_calls(lambda: axpy[1, 16](A, A, out, 1.0)) == 1
    with pytest.raises(IndexError, match="out of bounds") as caught:
        axpy[1, 16](A[:8].copy(), A, out, 1.0)
    assert "k * x[i]" in "".join([str(caught.value), *getattr(caught.value, "__notes__", ())])
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        axpy[1, 16](A, A, out, 1e308)


def test_a_warm_kernel_leaves_what_was_made_from_a_lazy_array():
    axpy, x, earlier = axpy_kernel(), ab.asarray(A), []
    for step in range(3 * WARM):
        if step > WARM and step % 3 == 0:
            earlier.append((x + 0, np.asarray(x), x.copy(), x.tolist()))
        axpy[1, 16](x, A, x, 1.0)
    assert x.tolist() == (A * (3 * WARM + 1)).tolist()
    for *arrays, elements in earlier:
        assert [each.tolist() for each in arrays] == [elements] * 3


def test_a_shared_length_is_part_of_a_version():
    @ab.kernel
    def reverse(x, n):
        staged, i = simt.shared.array(n, np.float64), simt.threadIdx.x
        if i < n:
            staged[i] = x[i]
        simt.syncthreads()
        if i < n:
            x[i] = staged[n - 1 - i]

    for n in [4] * WARM + [16, 4, 9]:
        reverse[1, 16](x := A.copy(), n)
        assert x[:n].tolist() == A[:n][::-1].tolist()


def test_warm_functions_see_every_change_to_what_they_use(monkeypatch):
    settings, table = types.SimpleNamespace(offset=1), np.arange(4.0)

    def helper(v, by=1, *, shift=0):
        return abs(v) * by + shift

    def function(v):
        return helper(v) * GAIN + settings.offset + table[1]

    def check():
        for _ in range(WARM):
            assert ab.map(function, A).tolist() == [function(v) for v in A]

    check()
    assert python_calls(lambda: ab.map(function, A)) <= 7
    changes = [
        lambda: monkeypatch.setitem(globals(), "GAIN", 3.0),
        lambda: monkeypatch.setitem(globals(), "GAIN", 1j),
        lambda: setattr(settings, "offset", 0.5),
        lambda: table.fill(7),
        lambda: setattr(helper, "__defaults__", (5,)),
        lambda: helper.__kwdefaults__.update(shift=2),
        lambda: monkeypatch.setitem(globals(), "abs", operator.neg),
        lambda: setattr(helper, "__code__", (lambda v, by=1, *, shift=0: v - by).__code__),
    ]
    for change in changes:
        change()
        check()


def test_a_length_that_a_function_needs_is_part_of_a_version():
    for count in [3] * WARM + [5, 3]:

        def total(v):
            powers = np.ones(count)
            for i in range(1, count):
                powers[i] = powers[i - 1] * v
            return powers.sum()

        assert ab.map(total, A).tolist() == [total(v) for v in A]
        assert ab.map(lambda v: np.full(count, v).cumsum()[-1], A).tolist() == (count * A).tolist()


def test_methods_and_partials_are_guarded():
    class Scale:
        def __init__(self, by):
            self.by = by

        def apply(self, v, plus=0):
            return v * self.by + plus

    for by in [*range(2 * WARM), 0.5]:
        function = functools.partial(Scale(by).apply, plus=by)
        assert ab.map(function, A).tolist() == (A * by + by).tolist()


def test_a_warm_skeleton_keeps_its_error_until_it_is_read():
    def inverse(n):
        return 1 // int(n)

    for _ in range(WARM):
        assert ab.map(inverse, np.ones(4, int)).tolist() == [1] * 4
    failed = ab.map(inverse, np.arange(4))
    with pytest.raises(ZeroDivisionError):
        failed.numpy()


def test_a_warm_skeleton_reads_shared_memory_when_it_is_needed():
    for copy in [None] * WARM + [False] * WARM:
        memory = A.copy()
        doubled = ab.map(lambda v: 2 * v, ab.asarray(memory, copy=copy))
        memory[0] = 5
        assert doubled[0] == (10 if copy is False else 0)


def test_warm_skeletons_take_other_shapes_and_starts():
    for size in [6] * WARM + [1, 0, 70, 3000, 6]:
        x = np.arange(2.0 * size).reshape(2, size)
        low, high = ab.map(lambda a, b: (a - b, a + b), x, x[:1] if size == 70 else x + 1)
        other = x[:1] if size == 70 else x + 1
        assert (low.tolist(), high.tolist()) == ((x - other).tolist(), (x + other).tolist())
        assert ab.tabulate(lambda i: i * i, size).tolist() == [i * i for i in range(size)]
        assert ab.scan(operator.add, x[1]).tolist() == np.cumsum(x[1]).tolist()
    for start in [0.0] * WARM + [-0.0, 1.0, 2]:
        total = ab.reduce(operator.add, np.array([-0.0, -0.0]), start)
        assert repr(total.item()) == repr(start + -0.0)


PATTERNS = {
    "sum": lambda m, x: m.sum(x * 2),
    "rows": lambda m, x: m.sum(x[:, None] * x[:3], axis=0),
    "cumsum": lambda m, x: m.cumsum(x + 1),
    "mask": lambda m, x: x[x > 3],
    "sort": lambda m, x: m.sort(-x),
    "argmax": lambda m, x: m.argmax(x),
    "histogram": lambda m, x: m.histogram(x, 4, (0, 8))[0],
}


@pytest.mark.parametrize("name", PATTERNS)
@settings(max_examples=6)
@given(st.lists(st.integers(3, 2000) | st.integers(3, 100_000), min_size=3, max_size=3))
def test_a_traced_driver_serves_other_sizes(name, sizes):
    for size in [x for x in sizes for _ in range(4)] + [x + 1 for x in sizes]:
        x = np.random.default_rng(size).integers(0, 9, size).astype(np.float64)
        assert np.array_equal(PATTERNS[name](ab, ab.asarray(x)), PATTERNS[name](np, x))


@pytest.mark.parametrize("name", PATTERNS)
def test_a_warm_pattern_does_not_run_its_driver(name, monkeypatch):
    x = ab.asarray(A)
    for step in range(2 * WARM):
        if step == WARM:
            monkeypatch.delattr("abreast.runtime.launching.Launcher.launch")
        assert np.array_equal(PATTERNS[name](ab, x), PATTERNS[name](np, A))


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_a_warm_total_is_still_mended(dtype):
    huge = np.finfo(dtype).max
    for elements in [[1.0] * 4] * WARM + [[huge, 0.25, 2, 2], [2, 2, 2, 2], [huge, -huge, 1, 1]]:
        x = np.array(elements, dtype)[[1, 0, 2, 3]]
        for function in np.prod, np.cumprod:
            with np.errstate(all="ignore"):
                np.testing.assert_array_equal(function(ab.asarray(x)), function(x))


def test_a_profile_has_warm_launches(tmp_path):
    axpy, out = axpy_kernel(), np.empty(16)
    assert python_calls(lambda: axpy[1, 16](A, A, out, 1.0)) == 1
    with ab.profile(tmp_path / "trace.json"):
        axpy[1, 16](A, A, out, 1.0)
    assert '"kernel"' in (tmp_path / "trace.json").read_text()


def test_warm_calls_keep_no_references():
    axpy, out, x = axpy_kernel(), np.empty(16), A.copy()

    def calls():
        for _ in range(4 * WARM):
            axpy[1, 16](x, x, out, 1.0)
            ab.map(lambda v: v + 1, x).numpy()
            with pytest.raises(IndexError):
                axpy[1, 16](x[:1].copy(), x, out, 1.0)
        gc.collect()
        return sys.getrefcount(x), sys.getrefcount(out)

    assert calls() == calls() == (2, 2)


def test_a_warm_kernel_and_another_thread_fill_parts_of_one_array():
    @ab.kernel
    def bump(out, steps):
        two = 0.0
        for _ in range(steps):
            two = two * 0.5 + 1
        out[0] += two / 2

    def bump_often(part, steps):
        for _ in range(20):
            bump[1, 1](part, steps)

    bump_often(ab.array(np.zeros(1000))[950:954], 100)
    whole = ab.array(np.zeros(1000))
    (thread := threading.Thread(target=bump_often, args=(whole[950:954], 300_000))).start()
    while thread.is_alive():
        kept, whole[0] = whole.copy(), 1
        assert kept[1] == 0
    assert whole[950] == 20
