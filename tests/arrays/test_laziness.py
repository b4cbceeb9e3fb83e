"""A lazy result equals the eager one, and whatever layout the data has, it is read rightly."""

import copy
import operator
import pickle

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab

SIZES = pytest.mark.parametrize("size", [2, 100_000])


@SIZES
def test_changing_a_numpy_array_later_changes_nothing(device, size):
    data = np.arange(size, dtype=float)
    view = data[:]
    view.flags.writeable = False
    results = [
        ab.asarray(data),
        ab.asarray(view),
        ab.map(lambda x: x, data),
        ab.tabulate(lambda i: view[i], size),
        ab.fromiter(x for x in data),
        ab.map_rows(lambda row: row[0], data[:, None]),
    ]
    total = ab.reduce(max, data, 0)
    data[:] = -1
    for result in results:
        assert_same_bits(result, np.arange(size, dtype=float))
    assert total.item() == size - 1


@SIZES
def test_numpy_gives_the_callers_own_array(device, size):
    source = ab.asarray(np.zeros(size)) + 1
    later = source + 1
    source.numpy()[:] = 99
    view = np.asarray(source)
    with pytest.raises(ValueError, match="read-only"):
        view[0] = 99
    with pytest.raises(ValueError, match="WRITEABLE"):
        view.flags.writeable = True
    assert (source.numpy().max(), later.numpy().max()) == (1, 2)


def test_an_array_that_is_about_to_die_gives_away_only_what_is_its_own(device):
    data = np.zeros(100_000)
    ab.asarray(data, copy=False).numpy()[:] = 1
    arrays = [ab.asarray(data) + 0, ab.asarray(data) + 0]
    view, later = np.asarray(arrays[0]), arrays[1] + 0
    while arrays:
        arrays.pop().numpy()[:] = 1
    assert not (data.any() or view.any() or later.numpy().any())


def test_without_a_copy_a_change_is_seen_on_every_device(device):
    data = np.zeros(3)
    borrowed = ab.asarray(data, copy=False)
    assert (borrowed + 1).tolist() == [1, 1, 1]
    data[:] = 5
    assert (borrowed + 1).tolist() == [6, 6, 6]
    ab.asarray(data[::-2], copy=False)[0] = 7
    assert data.tolist() == [5, 5, 7]
    with pytest.raises(ValueError, match="without a copy"):
        ab.asarray(data.astype(">f8"), copy=False)


def test_bytes_are_not_copied():
    data = bytes(range(200))
    assert np.shares_memory(ab.asarray(data), np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("size", [3, 600_000])
def test_a_read_only_map_holds_its_old_values_unless_no_copy_is_asked_for(device, size, tmp_path):
    writer = np.memmap(tmp_path / "data", np.float64, "w+", shape=size)
    mapped = np.memmap(tmp_path / "data", np.float64, "r")
    old = [ab.asarray(mapped) + 1, ab.add(mapped, 1), ab.map(lambda x: x + 1, mapped)]
    old += [ab.max(mapped) + 1, ab.asarray(np.asarray(mapped)[::-1]) + 1]
    borrowed = ab.asarray(mapped, copy=False)
    assert borrowed.max() == 0
    writer[:] = 5
    assert all((result.numpy() == 1).all() for result in old)
    assert borrowed.min() == 5


def test_nothing_runs_until_it_is_read_and_then_only_once(device, counted):
    result = ab.map(lambda x: x + 1, ab.map(lambda x: x * 2, np.arange(4)))
    assert (result.shape, result.dtype, counted.launches.total()) == ((4,), np.int64, 0)
    assert result.tolist() == result.numpy().tolist() == [1, 3, 5, 7]
    assert counted.launches == {device: 1}


def test_a_long_loop_is_neither_one_huge_kernel_nor_a_deep_recursion(device, counted):
    a = ab.asarray(np.zeros(2))
    for _ in range(2000):
        a = a + 0.5
    assert a.tolist() == [1000.0, 1000.0]
    assert counted.compiles <= 2


def test_a_loop_that_reads_a_total_at_each_step_settles_on_a_few_kernels(device, counted):
    a = ab.asarray(np.zeros(5))
    for step in range(1, 50):
        a = a * 1 + 2
        assert ab.reduce(operator.add, a, 0).item() == 10 * step
    assert counted.compiles <= 4


def test_a_result_that_is_used_twice_in_a_kernel_is_computed_once(device, counted):
    a = ab.asarray([1.0])
    for _ in range(12):
        a = a + a
    assert a.item() == 4096


def unaligned(values):
    array = np.ndarray(len(values), np.float64, bytearray(8 * len(values) + 1), offset=1)
    array[:] = values
    return array


@pytest.mark.parametrize(
    "data",
    [
        np.array([1.5, -2.0], ">f8"),
        np.arange(10)[8:1:-3],
        np.asfortranarray(np.arange(12.0).reshape(3, 4)),
        np.broadcast_to(np.arange(3), (4, 3)),
        np.frombuffer(bytes([1, 2, 3]), np.uint8),
        np.arange(100_000, dtype=np.float32)[1:],
        unaligned([1.0, 2.0, 3.0]),
        np.array(7),
        np.empty((2, 0)),
    ],
    ids=[
        "swapped",
        "strided",
        "fortran",
        "broadcast",
        "read-only",
        "offset",
        "odd",
        "0-D",
        "empty",
    ],
)
def test_layouts(device, data):
    assert_same_bits(ab.map(lambda x: x * 2, data), data * 2)
    assert_same_bits(ab.asarray(data) * 2, data * 2)


def test_any_byte_but_zero_is_true(device):
    flags = np.array([0, 1, 2, 255], np.uint8).view(bool)
    assert ab.map(lambda flag: flag + 0, flags).tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("name", [x.name for x in ab.devices() if not x.uses_host_cores])
def test_sizes_and_indices_have_64_bits(name):
    big = np.zeros(2**31 + 8, np.uint8)
    big[2**31 + 3] = 1
    with ab.on(name):
        assert ab.tabulate(lambda i: big[3 + i * 2**30], 3).tolist() == [0, 0, 1]
        found = ab.reduce(max, (i if big[i] else 0 for i in range(len(big))), 0)
        assert found.item() == 2147483651


def test_an_array_behaves_as_python_expects(device):
    matrix, total = ab.asarray([[1, 2], [3, 4]]) + 0, ab.reduce(operator.add, [1, 2], 0)
    assert (len(matrix), matrix.ndim, matrix.size, matrix[1, 0].item()) == (2, 2, 4, 3)
    assert [row.tolist() for row in matrix] == [[1, 2], [3, 4]]
    assert (int(total), float(total), "abcd"[total], f"{total:03d}") == (3, 3.0, "d", "003")
    assert total == 3 and total != 4
    assert repr(total) == "Array(3)"
    for twin in (pickle.loads(pickle.dumps(matrix)), copy.deepcopy(matrix)):
        assert twin.tolist() == matrix.tolist()
    assert_same_bits(ab.asarray(matrix, np.float32), np.array([[1, 2], [3, 4]], np.float32))


def test_in_place_operators_write_to_their_left_operand(device):
    data, x = np.ones(3, np.float32), ab.asarray([1.0, 2.0, 3.0])
    same_data, same_x, before = data, x, x * 1
    data += x
    x **= 2
    assert (same_data.tolist(), same_x.tolist()) == ([2, 3, 4], [1, 4, 9])
    assert before.tolist() == [1, 2, 3] and isinstance(data * x, ab.Array)
    with pytest.raises(TypeError, match="Cannot cast ufunc"):
        x += 1j
