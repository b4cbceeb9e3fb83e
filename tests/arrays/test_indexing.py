"""Views, gathers, masks and writes, against NumPy."""

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from oracle import assert_same_bits

import abreast as ab
from abreast import simt

CUBE = np.arange(60).reshape(3, 4, 5)
ROWS, FLAGS = np.array([2, 0, -1, 2]), CUBE % 3 == 0
S = np.s_
KEYS = [
    S[1:, ::-2],
    S[ROWS],
    S[:, ROWS, ROWS],
    S[ROWS, :, ROWS],
    S[1, :, ROWS],
    S[ROWS[:, None], [0, 1]],
    S[None, ..., [[1], [3]]],
    S[FLAGS],
    S[:, FLAGS[0]],
    S[FLAGS[:, 0, 0], 1:],
    S[True, 1],
    S[[]],
    S[np.array(1), ::2],
    S[0, False, :, []],
    S[ROWS.astype(np.uint64) % 3, None],
    S[ROWS.astype(np.uint8) % 3, np.int64(1), ...],
]


def lazily(key):
    items = key if isinstance(key, tuple) else (key,)
    return tuple(ab.asarray(x) | x.dtype.type(0) if isinstance(x, np.ndarray) else x for x in items)


def check(key, our_key):
    ours, numpys = ab.asarray(CUBE), CUBE.copy()
    before, expected = ours[our_key] + 0, CUBE[key]
    values = -np.arange(np.size(expected)).reshape(np.shape(expected))
    ours[our_key], numpys[key] = ab.asarray(values) * 2, values * 2
    assert_same_bits(ours, numpys)
    ours[our_key] += 1
    numpys[key] += 1
    assert_same_bits(ours, numpys)
    assert_same_bits(before, expected)


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_reading_and_writing(key, counted):
    check(key, key)
    check(key, lazily(key))
    assert not counted.fallbacks


@pytest.mark.parametrize("key", [KEYS[0], KEYS[3], KEYS[7]], ids=["slices", "repeats", "mask"])
def test_on_every_device(device, key, counted):
    check(key, lazily(key))
    assert set(counted.launches) == {device}


@settings(max_examples=40)
@given(st.data())
def test_any_slices(data):
    key = data.draw(npst.basic_indices(CUBE.shape, allow_newaxis=True))
    check(key, key)


@pytest.mark.parametrize("size", [6, 100_000])
def test_overlapping_updates(size):
    ours, numpys = ab.asarray(np.arange(size)), np.arange(size)
    for a in (ours, numpys):
        a[1:] += a[:-1]
        a -= a[::-1]
        a[::2] = a[: size // 2] + 1
        a[: size // 3] = a[1 : size // 3 + 1] * 2
    assert_same_bits(ours, numpys)


def test_views_share_writes_and_results_do_not(device):
    a = ab.asarray(np.zeros((2, 3)))
    column, element, result, exported = a.T[1], a[0, 1], a[:1] + 1, np.asarray(a)
    column += 5
    a.reshape(-1)[4] = 7
    assert (a.tolist(), column.tolist()) == ([[0, 5, 0], [0, 7, 0]], [5, 7])
    assert (element, result.tolist(), exported.any()) == (0, [[1, 1, 1]], False)


def test_a_scalar_is_not_changed_in_place():
    total = same = ab.asarray([1.0])[0] + 1
    total += 1
    box = alias = ab.asarray(1.0)
    box += 1
    assert (total, same, box, alias) == (3, 2, 2, 2) and {same: "hashed"}[2.0]


def test_a_small_write_moves_and_copies_nothing_else(remote, counted):
    ab.evaluate(path := ab.asarray(np.ones((50, 100))) + 0)
    counted.reset()
    for t in range(1, 6):
        path[t] = path[t - 1] * 2
    assert counted.launches == {remote: 5}
    assert path[5, :2].tolist() == [32, 32]
    assert (counted.bytes_to_device, counted.bytes_to_host) == (0, 16)


def test_a_kernel_writes_through_a_view(device):
    @ab.kernel
    def double(xs):
        xs[simt.grid(1)] *= 2

    a = ab.asarray(np.arange(6.0))
    earlier = a[1:3] + 0
    double[1, 3](a[::-2])
    assert (a.tolist(), earlier.tolist()) == ([0, 2, 2, 6, 4, 10], [1, 2])


def test_a_failed_write_changes_nothing(device):
    a = ab.asarray([1, 2, 3])
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        a[ab.asarray([0, 2]) + 1] = 9
    assert a.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    "statement",
    [
        "a[3]",
        "a[0, 0, 0, 0]",
        "a[[0, 3]]",
        "a[1.0]",
        "a[np.ones(2, bool)]",
        "a[[0, 1], [0, 1, 2]]",
        "a[0] = np.ones(3)",
        "a[[0, 1]] = np.ones(3)",
        "a[0, 0, 0] = float('nan')",
        "a[0] = 2**70",
        "a[0] = 1j",
        "a += 0.5",
        "a[0] += a",
        "a + np.ones(4)",
        "a.astype(np.uint8) + (-1)",
        "a ** -2",
        "(a > 0) - (a > 1)",
        "(a * 1.0) << 1",
        "a.reshape(7)",
        "a.swapaxes(0, 3)",
        "np.broadcast_to(a, (2, 3, 4, 5))[0] = 1",
        "bool(a)",
    ],
)
def test_errors_are_numpys_and_come_at_once(statement):
    with pytest.raises(Exception) as numpys:
        exec(statement, {"np": np, "a": CUBE.copy()})
    with pytest.raises(numpys.type):
        exec(statement, {"np": np, "a": ab.asarray(CUBE) + 0})


def test_threads_fill_parts_of_one_array(device):
    out = ab.zeros((24, 50))

    def fill(row):
        with ab.on(device):
            out[row] = out[row] + row
            out[row, 1:] += 1

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(fill, range(24)))
    assert_same_bits(out, np.arange(24.0)[:, None] + (np.arange(50) > 0))


def test_an_index_into_a_constant_is_checked(device):
    with pytest.raises(IndexError):
        ab.ones(3)[ab.arange(9)].numpy()


def test_an_index_into_one_element_is_checked_before_a_write(device):
    a = ab.asarray([1])
    with pytest.raises(IndexError):
        a[ab.arange(2)] = 9
    assert a.tolist() == [1]


def test_indices_in_the_callers_memory_are_checked_again_when_read():
    indices = np.array([0, 1])
    picked = ab.asarray(ROWS)[ab.asarray(indices, copy=False)]
    indices[1] = 2**40
    with pytest.raises(IndexError):
        picked.numpy()


def test_rows_that_wait_to_be_read_keep_their_values():
    x, rows = ab.zeros((100, 3)), []
    for t in range(100):
        x[t] = t
        rows.append(x[t] + 1)
    assert len(x._output.node.pending_readers()) <= 33
    assert [row.tolist() for row in rows] == [[t + 1] * 3 for t in range(100)]


def test_a_view_that_numpy_makes_sees_later_writes():
    x = ab.asarray(np.eye(3))
    diagonal = np.einsum("ii->i", x)
    x += 1
    assert diagonal.tolist() == [2] * 3


@pytest.mark.parametrize("shape", [(70, 3), (9, 7, 2), (5, 1, 6, 1), (4, 9, 11)])
def test_short_rows_long_rows_and_transposes(device, shape):
    def formula(x):
        return x[1:] * 3 - x[:-1] + x[0], (x.T * 2 + x.T).T - x[..., :1]

    data = np.random.default_rng(0).integers(0, 99, shape)
    for ours, numpys in zip(formula(ab.asarray(data)), formula(data), strict=True):
        assert np.array_equal(ours, numpys)


@pytest.mark.parametrize("step", [2**62, 2**70, -(2**63), -(2**70)])
def test_a_slice_of_one_element_may_have_any_step(step):
    check(S[..., ::step], S[..., ::step])
    assert_same_bits(ab.asarray(CUBE).T[::step, ...].tolist(), CUBE.T[::step].tolist())


@pytest.mark.parametrize("part", [slice(None, None, 2), slice(1, 13)])
@pytest.mark.parametrize("length", [23, 24])
def test_a_flattened_view_is_written_to_part_of_a_vector(device, part, length):
    def program(xp):
        m, x = xp.asarray(np.arange(12.0).reshape(3, 4)), xp.asarray(np.zeros(length))
        before = x + 0
        x[part] = m[:, ::-1].reshape(-1) + 1
        return np.array([x, before])

    np.testing.assert_array_equal(program(ab), program(np))


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("source", [np.random.default_rng, np.random.RandomState])
def test_numpys_shuffle_is_right_or_raises_before_it_writes(source):
    source(0).shuffle(numbers := ab.arange(9))
    source(0).shuffle(expected := np.arange(9))
    assert numbers.tolist() == expected.tolist()
    for elements in np.arange(18).reshape(9, 2), np.arange(18).view("i8,i8"):
        with pytest.raises(ab.UnsupportedError, match="would lose rows"):
            source(0).shuffle(rows := ab.asarray(elements))
        assert rows.tolist() == elements.tolist()
        for each in rows, elements:
            each[0], each[1] = each[1], each[0]
            operator.setitem(each, 2, operator.getitem(each, 3))
        assert rows.tolist() == elements.tolist()


def test_a_lazy_index_error_shows_only_the_users_line():
    with pytest.raises(IndexError, match="index 6 is out of bounds") as caught:
        ab.arange(5)[ab.arange(4) * 2].numpy()
    (note,) = caught.value.__notes__
    assert __file__ in note
