"""Loops of regions on devices: small ones as one kernel, and parallel ones as grids of threads."""

import math

import numpy as np
import pytest
from region_oracle import Outcome, agree

import abreast as ab
from abreast.runtime import registry
from abreast.transforms.devices import exchanging
from abreast.transforms.parallel import inspection


def floats(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def launches_of(function, make, remote, raises=None):
    """How many kernels a call launches, once it is seen to give exactly what the CPU does."""
    fused, outcomes = ab.fuse(function), []
    for device in ("cpu", remote):
        before = ab.stats().launches
        with ab.on(device):
            outcomes.append(Outcome(fused, make(), __file__))
    outcomes[1].assert_like(outcomes[0])
    assert isinstance(outcomes[1].error, raises or type(None))
    launched = ab.stats().launches - before
    assert set(launched) == {remote}
    return launched[remote]


# Time loops


def swapped(u, v, steps):
    for _ in range(steps):
        v[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        v[0], v[:, -1] = v[1], 0
        u, v = v, u
    return u


def in_place(u, v, steps):
    for step in range(steps):
        old = u.copy()
        u[1:-1] += 0.1 * (u[2:] - old[:-2]) + v[step % 5, 0]
        for _ in range(2):
            v[:, 1:] = v[:, :-1] * 0.5
    return old


def afresh(u, v, steps):
    for _ in range(steps):
        u, v = np.roll(u, 1, axis=0) * 0.9 + v, u
        row = v[3]
    return u, v, row


def converging(u, v, steps):
    count, change = 0, 1.0
    while change > 1e-2:
        new = 0.5 * u + 0.1 * np.roll(u, 1)
        change = np.abs(new - u).max() + 1e-9 * (new * new).sum()
        u, count = new, count + 1
        if count == steps:
            break
    return u, count, change


@pytest.mark.parametrize("function", [swapped, in_place, afresh, converging])
def test_a_small_loop_is_one_kernel(function, remote):
    shape = 40 if registry.find(remote).resident_blocks > 1 else 20, 31
    assert launches_of(function, lambda: (floats(*shape), floats(*shape, seed=1), 9), remote) == 1


def test_an_error_in_a_time_loop_is_pythons(remote):
    def fails(u, rows, log):
        for step in range(8):
            u = u + 1
            log[step] = u.sum()
            u[rows[step]] *= 2
        return u

    def make():
        return np.ones((5, 3)), np.array([0, 1, -2, 3, 4, 5, 0, 0]), np.zeros(8)

    assert launches_of(fails, make, remote, IndexError) == 1
    agree(fails, make, raises=IndexError)


@pytest.mark.parametrize("kind", [np.copy, ab.asarray, lambda x: np.stack([x, x])[1]])
def test_a_large_stencil_in_place_is_one_pass(kind, remote, counted, monkeypatch):
    def relax(u):
        for _ in range(3):
            u[1:-1, 1:-1] = 0.5 * (u[2:, 1:-1] + u[1:-1, :-2])

    monkeypatch.setattr(exchanging, "LEAST_ELEMENTS", 0)
    ab.fuse(relax)(u := kind(expected := floats(20, 30)))
    assert counted.launches == {remote: 3}
    relax(expected)
    assert np.array_equal(u, expected)


def test_a_stencil_on_a_part_of_an_array_is_copied_back(remote, monkeypatch):
    def relax(whole):
        u = (whole * 2).reshape(-1)[5:]
        u = u.reshape(5, -1)
        u[1:, 1:] = u[:-1, 1:] + u[1:, :-1]
        return u

    monkeypatch.setattr(exchanging, "LEAST_ELEMENTS", 0)
    assert launches_of(relax, lambda: (floats(5, 9),), remote)


def test_boundary_writes_share_a_launch(remote):
    def bounded(u):
        u[0] = u[1]
        u[-1] = u[-2] * 2
        u[:, 0] = 1
        u[:, -1] = u[:, -2] + 1

    assert launches_of(bounded, lambda: (floats(9, 9),), remote) == 1


def test_a_history_of_numbers_leaves_the_arrays_there(remote, counted):
    def logged(u):
        history = []
        for _ in range(5):
            u *= 0.5
            history.append(u.max())
        return history

    agree(logged, lambda: (floats(2000),))
    assert counted.bytes_to_device == 2 * 16_000 and counted.bytes_to_host < 2 * 16_100


# Parallel loops


def escapes(out, a):
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            z, n = 0j, 0
            while abs(z) < 2 and n < 20:
                z, n = z * z + complex(a[i, j], 0.3), n + 1
            out[i, j] = n


def triangle(out, a):
    for i in range(len(a)):
        for j in range(i):
            out[i, j] = math.exp(a[i, j]) + a[j, i]


def rows(out, a):
    for i in range(len(a)):
        weights = np.exp(a[i] - a[i].max())
        out[i] = weights / weights.sum() + a[i, : i + 1] @ a[0, : i + 1]
        out[i, 1:] += out[i, :-1]


def scratch(out, a):
    work = np.empty(a.shape[1])
    for i in range(len(a)):
        for j in range(len(work)):
            work[j] = a[i, j] ** 2
        small = np.zeros(2)
        for j in range(1, len(work)):
            work[j] += work[j - 1]
            small[j % 2] += work[j]
        out[i, 0] = small[0] - small[1]
    return work


def totalled(out, a):
    total, count = 0.0, 0
    for i in range(len(a)):
        value = 0.0
        for j in range(a.shape[1]):
            value = value * 0.5 + math.sin(a[i, j])
        total += value
        count += value > 0
    return total, count


@pytest.mark.parametrize("function", [escapes, triangle, rows, scratch, totalled])
def test_a_parallel_loop_is_a_kernel(function, remote):
    assert launches_of(function, lambda: (np.zeros((37, 37)), floats(37, 37)), remote) < 5


def test_an_error_in_a_parallel_loop_leaves_what_the_serial_one_would(remote):
    def lookup(out, table, at):
        for i in range(len(at)):
            for j in range(out.shape[1]):
                out[i, j] = table[at[i] + j]

    def make():
        return np.zeros((30, 4)), floats(20), np.arange(30)

    assert launches_of(lookup, make, remote, IndexError)
    agree(lookup, make, raises=IndexError)


def test_overlapping_iterations_run_in_order(remote):
    def shifted(x, by):
        for i in range(len(x) - by):
            x[i + by] = x[i] * 2 + 1

    for by in (0, 1, 40):
        agree(shifted, lambda by=by: (floats(64), by))


# The order of sums


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 3, 4099), (700, 3, 5), (1, 9001, 2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_sum_has_the_cpus_order(shape, dtype, remote):
    def sums(x):
        whole = x.sum(), x[:, 1:, :-1].sum(), x.T[::2].sum(), (1 + x / 1e4).prod(), x.argmax()
        return *whole, x.sum(axis=0), x.sum(axis=(0, 2)), x.sum(axis=(1, 2)), x.var(axis=1)

    assert launches_of(sums, lambda: (floats(*shape).astype(dtype),), remote)


@pytest.mark.parametrize(
    ("shift", "step", "raises"), [(0, 0, None), (3, 0, None), (0, 2, IndexError)]
)
def test_an_index_array_is_inspected_as_the_device_has_it(shift, step, raises, remote, monkeypatch):
    def spread(out, x, rows):
        rows[:] = (rows >> shift) + step
        for i in range(len(rows)):
            for j in range(len(x)):
                out[rows[i], j] = out[rows[i], j] * 0.5 + x[j] * i

    monkeypatch.setattr(inspection, "LEAST_WORK", 0)
    assert launches_of(
        spread, lambda: (np.zeros((24, 70)), np.ones(70), np.arange(24)), remote, raises
    )


def test_a_thread_past_the_end_reads_nothing_that_another_writes(remote):
    def chase(rows, table):
        rows[:] = table[rows]

    assert launches_of(chase, lambda: (np.arange(300) % 7, np.arange(1, 8) << 40), remote)


def test_a_loop_that_adds_to_an_array_is_launched(remote):
    def polynomial(terms, z):
        total = np.zeros(terms.shape[1:])
        for n in range(len(terms)):
            total += np.power(z, n / 2) * terms[n]
        return total

    with ab.on(remote):
        (fused := ab.fuse(polynomial))(floats(5, 9, 9), np.float64(0.5))
    assert "a thread to each iteration" not in ab.explain(fused)


def test_loops_over_swapped_arrays_have_a_thread_to_each_element(remote):
    def relax(u, v, steps):
        for _ in range(steps):
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    v[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1])
            u, v = v, u
        return u

    assert launches_of(relax, lambda: (floats(9, 12), floats(9, 12, seed=1), 3), remote) == 3


def test_both_halves_of_a_symmetric_matrix(remote):
    def products(x):
        out = np.zeros((len(x), len(x)))
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                out[i, j] = out[j, i] = x[i] * x[j]
        return out

    assert launches_of(products, lambda: (floats(9),), remote)


def test_small_arrays_in_an_inner_loop_are_a_threads_own(remote):
    def forces(places):
        out = np.zeros_like(places)
        for i in range(len(places)):
            for j in range(len(places)):
                d = places[j] - places[i]
                out[i] += d / (np.dot(d, d) + 0.01)
        return out

    assert launches_of(forces, lambda: (floats(12, 3),), remote) < 6


def leapfrog(rates, steps):
    out = np.empty((len(rates), 2))
    for n in range(len(rates)):
        old, new = np.array([1.0, rates[n]]), np.zeros(2)
        for step in range(steps):
            x, y = new
            old, new = new, old + 0.1 * np.array([y, -rates[n] * x])
            if step % 3 == 1:
                old, new = new, old
        out[n] = old - new
    return out


def written_after_it_is_passed(rates, steps):
    out = np.empty((len(rates), 2))
    for n in range(len(rates)):
        state = first = np.array([1.0, rates[n]])
        for step in range(steps):
            first[0] += 1
            state = state * 2 if step % 2 else first
        out[n] = state
    return out


def test_a_thread_carries_small_arrays_by_value(remote):
    assert launches_of(leapfrog, lambda: (floats(40), 7), remote) <= 2
    with ab.on(remote):
        agree(written_after_it_is_passed, lambda: (floats(40), 6))
