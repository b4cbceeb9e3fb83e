"""Loops whose turns need each other's neighbours, which roll into one program on the CPU."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import abreast as ab
from abreast.arrays.views import writing


@pytest.fixture(autouse=True, scope="module")
def small_boundaries_roll():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writing, "LEAST_WITH_BOUNDARIES", 0)
        yield


def jacobi(u, v, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
    return (u,)


def two_grids(u, v, steps):
    def relax(a, b):
        b[1:-1, 1:-1] = 0.5 * (a[2:, 1:-1] + a[1:-1, :-2])

    for _ in range(steps):
        relax(u, v)
        relax(v, u)
    return u, v


def with_boundaries(u, v, steps):
    for step in range(steps):
        u[1:-1] += 0.125 * (u[2:] - 2 * u[1:-1] + u[:-2]) + v[1:-1]
        u[0], u[:, -1] = step / 8, u[:, -2]
        u[-1, 0] = 1
    return (u,)


def wave(u, v, steps):
    for _ in range(steps):
        new = 2 * u - v
        new[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u, v = new, u
    return u, v


def from_copies(u, v, steps):
    for _ in range(steps):
        un, vn = u.copy(), v.copy()
        u[1:, 1:] = un[:-1, 1:] * 0.5 - vn[1:, :-1] * 0.25
        v[1:, 1:] = vn[:-1, 1:] * 0.5 + un[1:, 1:] * 0.25
    return u, v, un


def mirrored(u, v, steps):
    for step in range(steps):
        u = 0.5 * (u[::-1, ::-1] + u) - v[0] / (step + 1)
    return (u,)


STENCILS = [jacobi, two_grids, with_boundaries, wave, from_copies, mirrored]


def grids(shape, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.random(shape).astype(dtype) for _ in range(2)]


def agree(function, shape, steps, dtype=np.float64):
    found = function(*map(ab.asarray, grids(shape, dtype)), steps)
    for ours, theirs in zip(found, function(*grids(shape, dtype), steps), strict=True):
        np.testing.assert_array_equal(ours.numpy(), theirs, strict=True)


@pytest.mark.parametrize("function", STENCILS)
def test_a_stencil_has_numpys_bits(device, function):
    agree(function, (9, 12), 6)


@pytest.mark.parametrize("function", STENCILS)
def test_the_turns_are_one_launch_for_any_size(function, counted):
    with ab.on("cpu"):
        agree(function, (40, 50), 60)
        counted.reset()
        agree(function, (70, 41), 90)
    assert counted.launches["cpu"] < 12 and not counted.compiles


@settings(max_examples=12)
@given(
    st.sampled_from(STENCILS),
    st.tuples(st.integers(3, 40), st.integers(3, 40)),
    st.integers(1, 12),
    st.sampled_from([np.float32, np.complex128]),
)
def test_any_shape_and_count(function, shape, steps, dtype):
    with ab.on("cpu"):
        agree(function, shape, steps, dtype)


def test_a_long_loop_runs_in_pieces(counted):
    with ab.on("cpu"):
        agree(with_boundaries, (5, 6), 3000)
    assert counted.launches["cpu"] < 100


def test_snapshots_and_reads_between_turns():
    def run(u):
        kept, totals = [], []
        for step in range(40):
            u[1:-1] = 0.5 * (u[2:] + u[:-2])
            u[0] = 1
            kept += [u.copy()] * (step % 7 == 0)
            totals += [float(u[3])] if step % 15 == 0 or step > 35 else []
        return [x.tolist() for x in (u, *reversed(kept))], totals

    with ab.on("cpu"):
        assert run(ab.asarray(np.arange(20.0) ** 2)) == run(np.arange(20.0) ** 2)


def test_a_write_that_can_fail_is_not_deferred():
    with ab.on("cpu"):
        u = ab.asarray([2, 1, 1, 1, 1])
        with pytest.raises(ZeroDivisionError):
            for _ in range(9):
                u[1:] = ab.map(lambda x: int(x) + 1 + 0 // (int(x) - 4), u[1:])
        assert u.tolist() == [2, 4, 4, 4, 4]


def test_explain_shows_the_loop(counted):
    with ab.on("cpu"):
        (u,) = jacobi(*map(ab.asarray, grids((8, 8))), 50)
        text = ab.explain(u)
    assert "loop of 50 iterations" in text and "u[1:-1, 1:-1] = 0.25" in text
    assert not counted.launches


def test_a_broadcast_that_does_not_change():
    def run(a, k):
        for step in range(10):
            a += step * k[0]
            a -= 0.5 * k[:, :1]
        return a.tolist()

    a, k = np.zeros((100, 3)), np.arange(300.0).reshape(100, 3)
    with ab.on("cpu"):
        assert run(ab.array(a), ab.array(k)) == run(a, k)


def test_a_write_reads_shared_memory_at_once():
    refilled = np.zeros(8)
    with ab.on("cpu"):
        u, shared = ab.zeros(8), ab.asarray(refilled, copy=False)
        for step in range(6):
            refilled[:] = step
            u[1:-1] += shared[1:-1]
        assert u[1] == sum(range(6))


def test_short_loops_with_ever_new_slices_stop_compiling(counted):
    def run(u, lag):
        for _ in range(6):
            u[lag:] = u[lag:] + 0.5 * u[:-lag]
        return u.tolist()

    with ab.on("cpu"):
        for lag in range(1, 30):
            assert run(ab.arange(100.0), lag) == run(np.arange(100.0), lag)
    assert counted.compiles < 10
