"""Loops that run on several cores, or in lanes, and do just what they do in Python."""

import math
import os
import signal
import threading

import numpy as np
import pytest
from region_oracle import agree, no_warnings

import abreast as ab
from abreast.runtime.entry.native import runtime

N = 60
RNG = np.random.default_rng(0)
LINE, GRID, ORDER = RNG.random(N), RNG.random((N, N)), RNG.permutation(N)


@pytest.fixture
def shared(eager_sharing, threads):
    """A function that says whether any batch has run in parallel since the test began."""
    threads(3)
    before = runtime().batches()
    with ab.on("cpu"), no_warnings():
        yield lambda: runtime().batches() > before


def arguments():
    return LINE.copy(), GRID.copy(), ORDER.copy()


def triangle(x, m, order):
    for i in range(len(m)):
        for j in range(i + 1, len(m)):
            m[i, j] = x[i] * x[j]


def elimination(x, m, order):
    for k in range(len(m)):
        for i in range(k + 1, len(m)):
            m[i, k:] -= m[i, k] / m[k, k] * m[k, k:]


def flat_rows(x, m, order):
    flat, width = np.zeros(m.size), m.shape[1]
    for i in range(len(m)):
        for j in range(width):
            flat[i * width + j] = m[i, j] + j
    return flat


def blocks(x, m, order):
    for start in range(0, len(x), 7):
        for i in range(start, min(start + 7, len(x))):
            x[i] = x[i] ** 2


def halves(x, m, order):
    for i in range(len(x) // 2):
        x[i + len(x) // 2] += x[i]


def temporaries(x, m, order):
    for i in range(len(m)):
        running = np.cumsum(m[i])
        x[i] = running[order[i]] + running.max()


def scratch_row(x, m, order):
    row = np.empty(len(x))
    for i in range(len(m)):
        for j in range(len(row)):
            row[j] = m[i, j] * x[j]
        m[i, 0] = row[order[i]] + row[-1]
    return row


def counts_through_loops(x, m, order):
    above = below = 0
    for i in range(len(m)):
        for j in range(i):
            if m[i, j] > 0.5:
                above += j
                continue
            below -= 1
    return above, below


def _settled(start):
    for _ in range(40):
        start = 3.9 * start * (1 - start)
    return start


def counts_and_a_total(x, m, order):
    hits, total = 0, 0.0
    for i in range(len(m)):
        value = 1.0
        for j in range(len(m)):
            value *= 0.5 + m[i, j]
            hits += 1 if value > 1 else 0
        total += value
    return hits, total


def floats_in_order(x, m, order):
    total = 1e16
    for i in range(len(x)):
        total += _settled(x[i]) * 3
    return total


def first_extreme(x, m, order):
    best, at = -1.0, -1
    for i in range(len(x)):
        if (score := round(_settled(x[i]) * 3)) > best:
            best, at = score, i
    return best, at


def first_to_return(x, m, order):
    for i in range(len(x)):
        if _settled(x[i]) * i > 35:
            return i
    return None


def histogram(x, m, order):
    bins = np.zeros(4, np.int64)
    for i in range(len(x)):
        bins[int(_settled(x[i]) * 4)] += 1
    return bins


def repeated_indices(x, m, order):
    for i in range(len(x)):
        m[0, order[i] // 2] = _settled(x[i])


def past_guards(x, m, order):
    total, found = 0.0, []
    for i in range(len(x)):
        if i % 3 == 0:
            continue
        if order[i] < len(x) - 9:
            total += (value := _settled(x[order[i] + 9]))
            if value > 0.5:
                found.append(i)
    return total, found


def appends(x, m, order):
    found = []
    for i in range(len(x)):
        if _settled(x[i]) > 0.5:
            found.append(i)
    return found


@pytest.mark.parametrize(
    "function",
    [
        *(triangle, elimination, flat_rows, blocks, halves, temporaries, scratch_row),
        *(
            counts_through_loops,
            counts_and_a_total,
            floats_in_order,
            first_extreme,
            first_to_return,
        ),
        *(histogram, repeated_indices, appends, past_guards),
    ],
)
def test_a_loop_runs_in_parallel(function, shared):
    agree(function, arguments)
    assert shared()


@pytest.mark.parametrize("distance", [0, 1, N // 2 - 1, N // 2])
def test_a_distance_is_checked_at_entry(distance, shared):
    def shifted(x, distance):
        for i in range(len(x) // 2):
            x[i + distance] = x[i] * 2

    agree(shifted, lambda: (LINE.copy(), distance))
    assert shared() == (distance in (0, N // 2))


def test_views_that_overlap_stay_in_order(shared):
    def doubled(x, y):
        for i in range(len(x)):
            x[i] = y[i] * 2

    agree(doubled, lambda: ((x := LINE.copy())[1:], x[:-1]))
    assert not shared()
    agree(doubled, lambda: ((x := LINE.copy())[:30], x[30:]))
    assert shared()


def bad_root(x, m, order):
    for i in range(len(m)):
        for j in range(len(m)):
            m[i, j] += math.sqrt(x[j] + 1 - 3 * (i % 41 == 40))


def bad_index(x, m, order):
    row = np.zeros(len(x))
    try:
        for i in range(len(m)):
            row[:] = m[i]
            x[i] += row[order[i] + N * (i > 40)]
    finally:
        m[0] = row


def bad_total(x, m, order):
    total = 0.0
    for i in range(len(x)):
        x[i] = _settled(x[i])
        total += x[i]
        if total > 20:
            raise OverflowError


@pytest.mark.parametrize(
    ("function", "error"),
    [(bad_root, ValueError), (bad_index, IndexError), (bad_total, OverflowError)],
)
def test_an_error_leaves_what_python_leaves(function, error, shared):
    agree(function, arguments, raises=error)
    assert shared()


def test_a_sum_outgrows_64_bits(shared):
    def total(n):
        found = 0
        for i in range(n):
            for j in range(4):
                found += (i + j) * 2**53
        return found

    agree(total, lambda: (N,))
    assert shared()


def ends_before_a_loop_that_would_not(x):
    for i in range(len(x)):
        value = x[i]
        while value != 1:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
        if x[i] * value == 27:
            return i
    return None


def fails_before_a_lane_that_never_ends(x):
    for i in range(len(x)):
        value = x[i] * 1.0
        while value > 1e-3 or value < 0:
            value = value * 0.5 - (value < 0)
        x[i] = int(1 / (i - 1))


def test_iterations_that_python_never_reaches_cannot_hang(shared):
    agree(ends_before_a_loop_that_would_not, lambda: (np.array([3, 7, 27, 0, 0, 0, 0, 0, 5]),))
    agree(
        fails_before_a_lane_that_never_ends,
        lambda: (np.array([3, 2, -1, -1] * 9),),
        raises=ZeroDivisionError,
    )


def test_recurrences_run_in_lanes(shared):
    def product(a, b):
        c = np.empty((len(a), b.shape[1]), a.dtype)
        for i in range(len(a)):
            for j in range(b.shape[1]):
                total = a.dtype.type(0)
                for k in range(len(b)):
                    total += a[i, k] * b[k, j]
                c[i, j] = total
        return c

    for dtype in (np.float32, np.complex128):
        agree(product, lambda: (GRID[:9, :7].astype(dtype), GRID[:7, :37].astype(dtype)))
    (fused := ab.fuse(product))(GRID, GRID)
    assert "in parallel, in vectors of" in ab.explain(fused) and shared()


def relaxed(m, start):
    new, change = np.zeros_like(m), start
    for i in range(1, len(m) - 1):
        for j in range(1, len(m) - 1):
            new[i, j] = (m[i - 1, j] + m[i + 1, j]) / 2
            change = max(change, abs(new[i, j] - m[i, j]))
    return new, change


def first_least(m, start):
    best, where = start, -1
    for i in range(len(m)):
        for j in range(len(m)):
            if i != j and m[i, j] < best:
                best, where = m[i, j], i * len(m) + j
    return best, where, math.copysign(1, best)


def reset_by_nans(m, start):
    best, most = start, start
    for i in range(len(m)):
        for j in range(len(m)):
            best, most = min(m[i, j], best), np.maximum(m[i, j], most)
    return best, most, math.copysign(1, best)


def flags(m, start):
    is_symmetric, has_less, last = True, False, -1
    for i in range(len(m)):
        for j in range(len(m)):
            has_less = has_less or m[i, j] < start
            if m[i, j] != m[j, i]:
                is_symmetric, last = False, i
    return is_symmetric, has_less, last


@pytest.mark.parametrize(
    ("function", "start", "dtype"),
    [
        *((each, 1.0, float) for each in (relaxed, first_least, reset_by_nans, flags)),
        (first_least, 1, float),
        (relaxed, 0.0, np.float32),
    ],
)
def test_an_extremum_passes_through_inner_loops(function, start, dtype, shared):
    ties = RNG.choice(np.array([0.0, -0.0, 2.0, 3.0], dtype), (N, N))
    agree(function, lambda: (ties, start))
    assert shared()
    ties[N // 2, 5] = np.nan
    agree(function, lambda: (ties, start))


def explained(function, *args):
    (fused := ab.fuse(function))(*args)
    return ab.explain(fused)


@pytest.mark.parametrize(("change", "is_shared"), [(0, True), (-N, True), (1, False)])
def test_an_index_array_is_inspected(change, is_shared, shared):
    def scattered(m, order):
        for i in range(len(order)):
            for j in range(1, len(m)):
                m[order[i], j] += math.sqrt(m[order[i], j - 1] + 39.5 - i)

    def make():
        return GRID.copy(), np.where(ORDER == 7, 7 + change, ORDER)

    agree(scattered, lambda: (make()[0] + N, make()[1]))
    assert shared() == is_shared
    agree(scattered, lambda: (make()[0] / N, make()[1]), raises=ValueError)


def longest_collatz(x, m, order):
    for i in range(len(x)):
        value, steps = int(order[i]) + 1, 0
        while value != 1:
            value = value // 2 if value % 2 == 0 else 3 * value + 1
            steps += 1
        x[i] = steps


def warped_pairs(x, m, order):
    for pair in range(len(x)):
        row = np.full(9, np.inf)
        row[0] = 0
        for i in range(8):
            for j in range(1, 9):
                row[j] = abs(m[pair, i] - m[pair, -j]) + min(row[j], row[j - 1])
        x[pair] = row[-1]


def down_columns(x, m, order):
    for j in range(len(m)):
        for i in range(1, len(m)):
            m[i, j] += m[i - 1, j] * x[j]


def product_in_place(x, m, order):
    c = np.empty_like(m)
    for i in range(len(m)):
        for j in range(len(m)):
            c[i, j] = 0
            for k in range(len(m)):
                c[i, j] += m[i, k] * m[k, j]
    return c


def transposed(x, m, order):
    t = np.empty_like(m)
    for i in range(len(m)):
        for j in range(len(m)):
            t[j, i] = m[i, j]
    return t


def common_subsequence(x, m, order):
    table = np.zeros((len(x) + 1, len(x) + 1), np.int64)
    for i in range(len(x)):
        for j in range(len(x)):
            if order[i] % 4 == order[j] % 3:
                table[i + 1, j + 1] = table[i, j] + 1
            else:
                table[i + 1, j + 1] = max(table[i, j + 1], table[i + 1, j])
    return table


def gauss_seidel(x, m, order):
    change = 0.0
    for i in range(1, len(m) - 1):
        for j in range(1, len(m) - 1):
            new = (m[i - 1, j] + m[i + 1, j] + m[i, j - 1] + m[i, j + 1]) / 4
            change = max(change, abs(new - m[i, j]))
            m[i, j] = new
    return change


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (longest_collatz, "refilled"),
        (warped_pairs, "in vectors of"),
        (down_columns, "interchanged"),
        (product_in_place, "interchanged"),
        (transposed, "in tiles"),
        (common_subsequence, "wavefront"),
        (gauss_seidel, "wavefront"),
    ],
)
def test_a_nest_is_rearranged(function, words, shared):
    agree(function, arguments)
    assert shared() and words in explained(function, *arguments())


def test_an_error_in_a_wavefront_leaves_what_python_leaves(shared):
    def table(x, m, order):
        for i in range(1, len(m)):
            for j in range(1, len(m)):
                m[i, j] = min(m[i - 1, j], m[i, j - 1]) + math.sqrt(2100 - i * j)

    agree(table, arguments, raises=ValueError)
    assert shared() and "wavefront" in explained(table, LINE, GRID[:9, :9].copy(), ORDER)


def test_explain_names_the_accesses_that_conflict(shared):
    @ab.fuse
    def running(x):
        for i in range(1, len(x)):
            before = x[i - 1]
            x[i] += before

    running(LINE.copy())
    line = running.__wrapped__.__code__.co_firstlineno
    assert f"line {line + 4} may write an element that line {line + 3} reads" in ab.explain(running)
    assert not shared()


def test_prange_is_range(shared):
    prange = pytest.importorskip("numba").prange

    def doubled(x):
        for i in prange(len(x)):
            x[i] *= 2

    agree(doubled, lambda: (LINE.copy(),))
    assert shared()


class Chains:
    stop = False

    @ab.fuse
    def run(self, states, steps):
        for chain in range(len(states)):
            count = 0
            while count < steps[chain] and not self.stop:
                count = (count + 1) % 1000
            states[chain] += 1


@pytest.mark.parametrize("endless", [0, 5, slice(None)])
def test_workers_are_stopped_by_a_flag(endless, shared):
    chains, states, steps = Chains(), np.zeros(6), np.full(6, 10)
    chains.run(states, steps)
    steps[endless] = 1000
    (timer := threading.Timer(0.1, setattr, (chains, "stop", True))).start()
    chains.run(states, steps)
    timer.join()
    assert states.tolist() == [2] * 6 and shared()


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="it needs a timer's signal")
def test_an_interrupt_leaves_whole_iterations_in_order(shared):
    def interrupt(*_):
        raise KeyboardInterrupt

    chains, states, steps = Chains(), np.zeros(30), np.full(30, 10)
    chains.run(states, steps)
    steps[20] = 1000
    handler = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            chains.run(states, steps)
    finally:
        signal.signal(signal.SIGVTALRM, handler)
    assert states.tolist() == sorted(states, reverse=True) and states[20:].tolist() == [1] * 10
    assert shared()


def every_other(out, steps, start):
    for i in range(len(steps)):
        x = 0.0
        while x < steps[i] or math.sqrt(steps[i]) < 0:
            x += 1
        out[2 * i + start] = x


def test_undoing_leaves_another_threads_elements(shared):
    fused, out = ab.fuse(every_other), np.zeros(8)
    fused(out.copy(), np.ones(4), 0)

    def count_up():
        while not has_failed.is_set():
            out[1] += 1
            counts.append(1)

    counts, has_failed = [], threading.Event()
    (other := threading.Thread(target=count_up)).start()
    with pytest.raises(ValueError, match=r"domain|nonnegative"):
        fused(out, np.array([3e7, -1, 1, 1]), 0)
    has_failed.set()
    other.join()
    assert out.tolist() == [3e7, len(counts), 0, 0, 0, 0, 0, 0] and shared()


def test_a_search_runs_little_that_it_would_not_reach(threads):
    def refine(tolerance):
        before = 0.0
        for level in range(1, 60):
            values = np.arange(1 << level) / (1 << level)
            if abs((mean := values.mean()) - before) < tolerance:
                return level
            before = mean
        return None

    threads(3)
    agree(refine, lambda: (2**-19,))


def test_fastmath_has_the_same_bits_on_any_number_of_threads(shared, threads):
    @ab.fuse(fastmath=True)
    def total(m):
        found = 0.0
        for i in range(len(m)):
            row = 0.0
            for j in range(len(m)):
                row += m[i, j] * m[j, i]
            found += math.sqrt(row) * 0.3
        return found

    expected = total(GRID)
    for count in (1, 2, 5):
        threads(count)
        assert total(GRID) == expected and shared()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_signal_handler_may_fork(shared):
    def fork(*_):
        children.append(os.fork())
        chains.stop = bool(children[0])
        signal.signal(signal.SIGVTALRM, lambda *_: setattr(chains, "stop", True))
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.05 * (not children[0]))

    chains, states, children = Chains(), np.zeros(6), []
    chains.run(states, np.full(6, 10))
    handler = signal.signal(signal.SIGVTALRM, fork)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    try:
        chains.run(states, np.full(6, 1000))
    finally:
        signal.signal(signal.SIGVTALRM, handler)
        if children == [0]:
            os._exit(states.tolist() != [2] * 6)
    assert os.waitpid(children[0], 0)[1] == 0 and states.tolist() == [2] * 6
