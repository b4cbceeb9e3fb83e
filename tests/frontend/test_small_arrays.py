"""Device functions that make and change arrays of their own, against NumPy."""

import math

import numpy as np
import pytest
from oracle import assert_same_bits, on_device

import abreast as ab
from abreast import simt

rng = np.random.default_rng(3)
MATRICES, ROWS = rng.random((9, 3, 3)) + np.eye(3), rng.integers(-9, 10, (9, 4))
START, OTHER = np.array([1.0, 2.0, 0.5]), rng.integers(-3, 4, (4, 4))


def in_numpy(function, rows):
    results = [function(row) for row in rows]
    return tuple(map(np.array, zip(*results))) if type(results[0]) is tuple else np.array(results)


def agrees(function, rows=ROWS):
    assert_same_bits(on_device(function, rows, skeleton=ab.map_rows), in_numpy(function, rows))


def is_close(function, rows=MATRICES, rtol=1e-11):
    actual = on_device(function, rows, skeleton=ab.map_rows)
    np.testing.assert_allclose(actual, in_numpy(function, rows), rtol, atol=rtol, strict=True)


def power_iteration(m):
    w = START.copy()
    for _ in range(12):
        w = m @ w
        w /= np.linalg.norm(w)
    return w


def test_power_iteration(device):
    is_close(power_iteration)
    is_close(lambda row: power_iteration(row.reshape(3, 3)).max(), MATRICES.reshape(-1, 9))


def test_every_device_gives_the_same_bits(device):
    with ab.on("cpu"):
        expected = ab.map_rows(power_iteration, MATRICES).numpy()
    assert_same_bits(on_device(power_iteration, MATRICES, skeleton=ab.map_rows), expected)


def test_a_kalman_filter(device):
    motion, seen = np.array([[1, 0.1], [0, 1]]), np.array([[1.0, 0.0]])

    def track(readings):
        x, p = np.zeros(2), np.eye(2)
        for z in readings:
            x, p = motion @ x, motion @ p @ motion.T + 0.01 * np.eye(2)
            gain = p @ seen.T @ np.linalg.inv(seen @ p @ seen.T + 0.5)
            x += gain @ (z - seen @ x)
            p -= gain @ seen @ p
        return x

    is_close(track, rng.random((7, 30)))


def test_newtons_method(device):
    def root(target):
        x = np.array([1.9, 0.2])
        while True:
            error = np.array([x @ x, x[0] * math.exp(x[1])]) - target - (2, 2)
            if np.abs(error).max() < 1e-13:
                return x
            slopes = np.array([2 * x, [np.exp(x[1]), x[0] * np.exp(x[1])]])
            x = x - np.linalg.solve(slopes, error)

    is_close(root, rng.random((7, 2)) * 0.1 + (2, 0), rtol=1e-9)


@pytest.mark.parametrize("kind", [np.float32, np.float64, np.complex128, np.int64])
def test_linear_systems(device, kind):
    def results(m):
        parts = np.linalg.inv(m), np.linalg.solve(m, m.T), np.linalg.cholesky(m @ m.conj().T)
        return np.vstack([*parts, np.linalg.solve(m, m[0]) * np.linalg.det(m)])

    matrices = (MATRICES[:, ::-1] * 9 + (1j * MATRICES if kind is np.complex128 else 0)).astype(
        kind
    )
    is_close(results, matrices, rtol=1e-4 if kind is np.float32 else 1e-11)


def aliases(row):
    w = row.copy()
    v, tail = w, w[1:]
    v += 1
    tail *= 2
    return w


def shifts(row):
    w = row * 2
    w[1:] = w[:-1]
    w += w[::-1]
    return w


def keeps_what_was_computed(row):
    w = np.array(row)
    doubled = w * 2
    w[row[0] % 2] = 100
    return doubled + w


def recurs(row):
    previous, current = np.zeros_like(row), np.ones(len(row), int)
    for i in range(row[0] % 5):
        previous, current = current, current + previous * row + i
    return previous, current


def swaps(row):
    a, b = row.copy(), -row
    for _ in range(row[1] % 4):
        a, b = b, a
        a[0] += 1
    return a - 2 * b


def branches(row):
    w = row + 1
    v = w if row[0] > 0 else w * 3
    for x in row:
        v += x
        if x % 2:
            v = v[::-1] - 1
        if x == 7:
            break
    return v


def nests(row):
    total = 0
    for i in range(3):
        w = row + i
        for _ in range(2):
            last = w = np.outer(row, row) @ w % 11
        total = total + last
    return total


def views(row):
    m = np.zeros((2, len(row)), np.int32)
    m[1], m.T[0] = row, 5
    m.ravel()[-1] = 7
    m[m < 0] = 9
    m[0, [1, 1, 2]] = 3, 4, 5
    return m.cumsum(1, np.int32)[None, ..., ::-1], m.sum(0), m.argmax(axis=1)


@pytest.mark.parametrize(
    "function", [aliases, shifts, keeps_what_was_computed, recurs, swaps, branches, nests, views]
)
@pytest.mark.parametrize("length", [4, 70])
def test_arrays_have_pythons_meaning(device, function, length):
    agrees(function, np.random.default_rng(length).integers(-9, 10, (9, length)))


def test_functions_of_every_family(device):
    def results(row):
        joined = np.concatenate([row, np.roll(row, 1), np.arange(2)])
        square = np.outer(row, row) + np.diag(row) - np.tril(OTHER)
        picked = row[np.array([3, 0])], np.cross(row[:3], row[1:]), np.diff(row)
        return joined, square, *picked, np.trace(square), np.where(row > 0, row, 0.5)

    agrees(results)


def test_an_axis_of_length_one_is_broadcast(device):
    column = OTHER[:, :1].copy()
    agrees(lambda row: ((OTHER - OTHER[:1]).sum(), (column * row).sum()))


def test_a_complex_field_has_parts(device):
    records = np.array([(k + 2j, k) for k in range(4)], [("z", "c16"), ("k", "i1")])
    agrees(lambda row: (np.real(records["z"]) @ row, records["z"].imag.sum()))


def test_the_first_extreme_of_a_transposed_matrix_is_in_c_order(device):
    agrees(lambda m: (m.T.argmax(), (-m.T).argmin()), rng.integers(0, 2, (20, 3, 2)))


def test_some_lengths_stay_unknown(device):
    cube = rng.integers(-9, 10, (3, 4, 5))

    def results(row):
        totals = cube.argmin(2), np.convolve(row, OTHER[0]), np.array([x * x for x in row])
        return *totals, (cube * 0.25 + row[0]).sum(), cube.reshape(-1)[row[0]]

    agrees(results)
    agrees(lambda row: (row / 7).round(row[0] % 3))
    agrees(lambda row: (cube.argmin(2), cube.reshape(-1)[row[0]], (cube * 0.5).sum()))


def test_a_shape_may_be_captured(device):
    def powers(x):
        w = np.ones(count)
        for i in range(1, count):
            w[i] = w[i - 1] * x
        return w

    xs = np.arange(6.0)
    for count in (2, 5):
        assert_same_bits(on_device(powers, xs), np.vander(xs, count, increasing=True))
        grid = on_device(lambda i, j: powers(i + j), (2, 3), skeleton=ab.tabulate)
        assert grid.shape == (2, 3, count) and grid[1, 2, -1] == 3 ** (count - 1)
        kept = ab.filter(lambda x: powers(x).sum() > 4, xs).tolist()
        assert kept == [x for x in xs if powers(x).sum() > 4]
        assert ab.sort(xs, key=lambda x: -powers(x)[-1]).tolist() == xs[::-1].tolist()
        total = ab.fromiter(powers(x)[-1] for x in xs).sum()
        assert total.item() == (xs ** (count - 1)).sum()


def test_what_needs_no_memory_compiles_once_for_any_length(device):
    def results(row):
        return np.sum((row - centre) ** 2) + row @ centre + ((row * 1j)[1:].imag > 0.5).any()

    for turn, length in enumerate([3, 4, 10_000]):
        before, centre = ab.stats().compiles, rng.random(length)
        is_close(results, rng.random((2, length)))
        assert not turn or ab.stats().compiles == before


def test_a_kernel_steps_each_row(device):
    def step(i, matrices, states):
        w = states[i]
        for _ in range(3):
            w = matrices[i] @ w
        states[i] = w
        states[i] += np.ones(3, int)

    matrices, states = rng.integers(-3, 4, (8, 3, 3)), rng.integers(-3, 4, (8, 3))
    expected = states.copy()
    for i in range(8):
        step(i, matrices, expected)
    ab.kernel(lambda *arrays: step(simt.grid(1), *arrays))[2, 4](matrices, states)
    assert_same_bits(states, expected)


def writes_its_row(row):
    row += 1


def may_write_what_it_captured(row):
    w = START
    for _ in range(row[0]):
        w = w * 2
    w[0] = 1


def writes_through_an_older_name(row):
    w = first = row.copy()
    for _ in range(row[0]):
        w += 1
        w = w * 2
    return first[0]


def writes_one_of_two_names(row):
    a, b = row.copy(), row.copy()
    for _ in range(row[0]):
        a[0] = 1
        a = b = a + b
    return b[0]


def writes_to_a_ravel_that_may_be_a_copy(row):
    m = np.outer(row, row)
    for _ in range(row[0]):
        m = (m + 1).T
    m.ravel()[0] = 1


def grows(row):
    w = np.zeros(1)
    for x in row:
        w = np.append(w, x)
    return w[0]


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (writes_its_row, "cannot change this 1-D array.*copy"),
        (may_write_what_it_captured, "cannot change this 1-D array.*copy"),
        (writes_through_an_older_name, "two names.*copy"),
        (writes_one_of_two_names, "two names.*copy"),
        (writes_to_a_ravel_that_may_be_a_copy, "ravel"),
        (grows, "in one iteration of a loop.*one dtype and shape"),
        (lambda row: np.zeros(row[0])[0], "known before the launch"),
        (lambda row: row[row > 0].sum(), "depend on the elements.*np.where"),
        (lambda row: np.zeros(10_000)[row[0]], "80,000 bytes"),
        (lambda row: np.zeros(200), "1,600"),
        (lambda row: np.linalg.eigvalsh(OTHER)[0], "cannot call NumPy"),
        (lambda row: row.sum(axis=1), "axis 1 is out of bounds"),
    ],
)
def test_refusals(function, text):
    with pytest.raises(ab.CompileError, match=f"(?s){text}") as caught:
        ab.map_rows(function, ROWS)
    assert caught.value.span.filename == __file__ and caught.value.remedy


@pytest.mark.parametrize(
    "function",
    [
        lambda row: (row + START).sum(),
        lambda row: row @ START,
        lambda row: row.reshape(3, 3)[0, 0],
        lambda row: (np.ones(2) + np.ones(3))[0],
        lambda row: np.zeros(4)[row[0] + 20],
        lambda row: (row * 2)[row[0] + 20],
        lambda row: START[row + 20].sum(),
        lambda row: (row.astype(np.int8) + row.size * 100)[0],
        lambda row: (2 ** (row - 20)).sum(),
        lambda row: np.linalg.inv(OTHER * 0)[0, 0],
        lambda row: np.linalg.cholesky(-np.eye(2) * abs(row[0]))[0, 0],
    ],
)
def test_errors_are_numpys(device, function):
    with pytest.raises((IndexError, OverflowError, ValueError)) as expected:
        function(ROWS[0])
    with pytest.raises(expected.type, match="test_small_arrays"):
        on_device(function, ROWS, skeleton=ab.map_rows)


def test_errstate_acts_on_the_arithmetic_of_rows(device):
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="test_small_arrays"):
        on_device(lambda row: (1 / row).sum(), np.eye(3), skeleton=ab.map_rows)
