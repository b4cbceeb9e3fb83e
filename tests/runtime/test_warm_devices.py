"""Warm kernels, skeletons and jobs on arrays that a device holds, against NumPy."""

import operator

import numpy as np
import pytest
from oracle import WARM, python_calls

import abreast as ab
from abreast import config, simt
from abreast.runtime import launching

A = np.arange(64.0)


def resident(elements):
    ab.evaluate(array := ab.asarray(elements) * 1)
    return array


def axpy_kernel():
    @ab.kernel
    def axpy(x, out, k):
        i = simt.grid(1)
        if i < len(out):
            out[i] += k * x[i]

    return axpy


@pytest.mark.parametrize("is_forced", [True, False])
def test_little_python_comes_before_a_launch(remote, is_forced, counted, monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)  # Other tests leave some running.
    if remote == "reference" and not is_forced:
        pytest.skip("auto never chooses it")
    axpy, x, out = axpy_kernel(), resident(A), resident(A)
    limits = [
        (lambda: axpy.forall(64)(x, out, 2.0), 14),
        (lambda: ab.evaluate(x * 2 + 1), 52),
        (lambda: ab.evaluate(ab.map(lambda v: v + 1, x)), 44),
        (lambda: ab.evaluate(ab.reduce(operator.add, x, 0)), 46),
    ]
    counted.reset()
    with ab.on(remote if is_forced else "auto"):
        for action, limit in limits:
            found = [python_calls(action, until=launching.Launcher.launch) for _ in range(2)]
            assert min(found) <= limit + 10 * (not is_forced)
    assert set(counted.launches) == {remote} and not counted.bytes_to_host


def test_a_warm_kernel_takes_other_numbers_sizes_and_types(remote, counted):
    axpy = axpy_kernel()
    for dtype, k in (np.float32, np.float32(3)), (np.int16, np.int8(-3)), (complex, 1j):
        for size in [16] * WARM + [0, 1, 70]:
            x = np.arange(size).astype(dtype)
            axpy[size // 32 + 1, 32](resident(x), out := resident(x), k)
            assert out.tolist() == (x + k * x).tolist()
    assert set(counted.launches) == {remote}


def test_a_warm_kernel_leaves_what_was_made_from_its_array(remote):
    axpy, x, ones = axpy_kernel(), resident(A), resident(A * 0 + 1)
    keeps, earlier = [lambda x: x + 0, np.asarray, ab.Array.copy, lambda x: x[1:] + 0], []
    for step in range(4 * WARM):
        if step > WARM and step % 3 == 0:
            earlier.append((keeps[step // 3 % 4](x), step))
        axpy[1, 64](ones, x, 1.0)
    assert x.tolist() == (A + 4 * WARM).tolist()
    assert [kept[-1] for kept, _ in earlier] == [A[-1] + step for _, step in earlier]


def test_a_warm_kernel_tells_one_array_from_two(remote):
    @ab.kernel
    def twice(first, second):
        first[0] += 1
        second[0] += first[0]

    for is_same in [False] * WARM + [True] * WARM + [False, True]:
        x, y = resident(A), resident(A)
        twice[1, 1](x, x if is_same else y)
        assert (x[0], y[0]) == ((2, 0) if is_same else (1, 1))


def test_a_warm_kernel_refuses_and_raises(remote):
    axpy, x, out, short = axpy_kernel(), resident(A), resident(A), resident(A[:8])
    python_calls(lambda: axpy[1, 64](x, out, 1.0))
    with pytest.raises(IndexError, match="out of bounds"):
        axpy[1, 64](short, out, 1.0)
    out.setflags(write=False)
    with pytest.raises(ab.ConfigError, match="read-only"):
        axpy[1, 64](x, out, 1.0)


def test_a_warm_kernel_goes_where_it_is_sent(remote, counted):
    axpy, x, out = axpy_kernel(), resident(A), resident(A * 0)
    counted.reset()
    for device in [remote] * WARM + ["cpu", remote]:
        with ab.on(device):
            axpy[1, 64](x, out, 1.0)
    assert counted.launches == {remote: WARM + 1, "cpu": 1}
    assert out.tolist() == (A * (WARM + 2)).tolist()


def test_a_job_whose_result_does_not_fit_is_streamed(remote, monkeypatch, no_garbage):
    x = resident(np.arange(2.0**12))
    monkeypatch.setattr(config.MEMORY_LIMIT, "_value", [3 * x.nbytes // 2])
    assert np.array_equal(x + 1, np.arange(2.0**12) + 1)


def test_a_warm_skeleton_on_lazy_arrays_stays_lazy(device, counted):
    size = 2**14 if device == "cpu" else 64
    for step in range(2 * WARM):
        x, table, gain = np.arange(size + step), np.arange(3) + step, np.int8(step)
        lazy, listed = ab.asarray(x), ab.asarray(table)
        counted.reset()
        low, high = ab.map(lambda a, b: (a - gain, b * listed[a % 3]), lazy + 1, lazy)
        total = ab.reduce(operator.add, high, 5)
        lazy[:], listed[:] = 0, 0
        assert not counted.launches
        assert total == 5 + (x * table[(x + 1) % 3]).sum()
        assert np.array_equal(low, x + 1 - gain)


def test_warm_skeletons_record_other_shapes(device):
    for shape in [(130, 131)] * WARM + [(1, 7), (0, 3), (3, 2)]:
        grid = ab.tabulate(lambda i, j: 1000 * i + j, shape)
        expected = np.fromfunction(lambda i, j: 1000 * i + j, shape, dtype=int)
        assert np.array_equal(ab.scan(operator.add, grid.ravel() + 0), expected.cumsum())
    with pytest.raises(ab.ShapeError):
        ab.tabulate(lambda i, j: 1000 * i + j, (-1, -1))


def test_a_warm_skeletons_error_names_the_users_line(device):
    def inverses(x):
        return ab.map(lambda n: 1 // int(n), x)

    size = 2**14 if device == "cpu" else 64
    python_calls(lambda: inverses(ab.ones(size, int)))
    with pytest.raises(ZeroDivisionError) as caught:
        inverses(ab.arange(size)).numpy()
    assert "return ab.map" in caught.value.__notes__[-1]


def test_a_total_whose_type_rests_on_the_elements_is_no_model():
    def least(x):
        return ab.reduce(lambda a, b: a if a < b else b, x, np.inf)

    limit = np.iinfo(np.int64).max
    with ab.on("cpu"):
        for wrap in np.asarray, ab.asarray:
            python_calls(lambda: least(wrap([limit])).item())
            assert least(wrap([limit - 2])).item() == limit - 2


def test_a_teams_launches_on_the_cpu_are_not_taken_for_one_device(remote, counted):
    axpy, out = axpy_kernel(), np.zeros(64)
    with ab.on("cpu", remote):
        python_calls(lambda: axpy[1, 64](A, out, 1.0))
    counted.reset()
    axpy[1, 64](A, out, 1.0)
    assert counted.launches == {remote: 1}
