"""An error on any device reaches the caller, and a branch that is not taken raises nothing."""

import operator

import numpy as np
import pytest

import abreast as ab

TABLE = [7, 8, 9]
SIZES = pytest.mark.parametrize("size", [3, 200_001])


def with_one(value, size):
    """Ones, but for a single element far from either end."""
    data = np.ones(size, np.int64)
    data[size * 2 // 3] = value
    return data


@SIZES
@pytest.mark.parametrize("index", [3, -4, 2**62, -(2**63)])
def test_an_index_out_of_range_raises_and_the_next_call_works(device, size, index):
    with pytest.raises(IndexError, match=f"index {index} is out of bounds .* size 3") as caught:
        ab.map(lambda i: TABLE[i], with_one(index, size)).numpy()
    assert "TABLE[i]" in str(caught.value)
    assert ab.map(lambda i: TABLE[i], [0, -1]).tolist() == [7, 9]


def test_repr_shows_an_error_and_leaves_it_for_the_next_read():
    """A pool's worker that fails to pickle its result reports the `repr`, or else dies."""
    broken = ab.tabulate(lambda i: 10 // i, 3)
    assert repr(broken).startswith("<Array that raises ZeroDivisionError")
    with pytest.raises(ZeroDivisionError):
        broken.numpy()


def test_a_linear_index_is_checked_at_both_ends(device):
    data = np.arange(1000)
    for shift in (1, -1001):
        with pytest.raises(IndexError):
            ab.tabulate(lambda i: data[i + shift], 1000).numpy()
    shift = -37
    assert np.array_equal(ab.tabulate(lambda i: data[i + shift], 1000), np.roll(data, 37))


def test_each_axis_is_checked_and_an_unsigned_index_never_wraps(device):
    matrix = np.zeros((4, 3))
    with pytest.raises(IndexError, match="axis 1 with size 3"):
        ab.map(lambda j: matrix[0, j], [3]).numpy()
    with pytest.raises(IndexError):
        ab.map(lambda i: TABLE[i], np.array([2**64 - 1], np.uint64)).numpy()


@SIZES
def test_only_python_numbers_raise_on_division_by_zero(device, size):
    divisors = with_one(0, size)
    with pytest.raises(ZeroDivisionError):
        ab.map(lambda d: 12 // int(d), divisors).numpy()
    assert ab.map(lambda d: 12 // int(d) if d else -1, divisors).numpy().min() == -1
    assert ab.map(lambda d: 12 // d, divisors).numpy().min() == 0
    assert ab.map(lambda d: 1 // 0 if d > 5 else d, divisors).numpy().min() == 0


@pytest.mark.parametrize(
    ("function", "value"),
    [
        (lambda n: n**3, 2_097_152),
        (lambda n: n * n, 5_000_000_000),
        (lambda n: n + 1, 2**63 - 1),
        (lambda n: n - 1, -(2**63)),
        (lambda n: abs(n), -(2**63)),
        (lambda n: n // -1, -(2**63)),
        (lambda n: 3 << n, 64),
        (lambda n: np.uint8(1) + n, 256),
    ],
)
def test_python_integers_never_wrap(device, function, value):
    assert ab.fromiter(function(n) for n in [5, 6]).tolist() == [function(5), function(6)]
    with pytest.raises(OverflowError):
        ab.fromiter(function(n) for n in [5, value]).numpy()


def test_an_index_that_overflows_raises(device):
    start = 2**63 - 500
    with pytest.raises(OverflowError):
        ab.tabulate(lambda i: i + start, 501).numpy()
    assert ab.tabulate(lambda i: i + start, 500).numpy()[-1] == 2**63 - 1


class TooLarge(Exception):
    pass


@SIZES
def test_raise_and_assert_bring_back_their_arguments(device, size):
    def checked(v):
        assert v >= 0, "negative"
        if v > 5:
            raise TooLarge(f"{v} is {v / 4:.1f} times too large", v)
        return v

    with pytest.raises(AssertionError) as failed:
        ab.map(checked, with_one(-1, size)).numpy()
    assert failed.value.args == ("negative",)
    with pytest.raises(TooLarge) as raised:
        ab.map(checked, with_one(10, size)).numpy()
    assert raised.value.args == ("10 is 2.5 times too large", 10)
    assert "raise TooLarge" in raised.value.__notes__[0]


def test_a_variable_that_was_never_assigned(device):
    def last(n):
        for i in range(n):
            found = i
        return found

    assert ab.map(last, [3, 1]).tolist() == [2, 0]
    with pytest.raises(UnboundLocalError, match="found"):
        ab.map(last, [3, 0]).numpy()


def test_a_function_that_can_only_raise_does_so_at_once():
    with pytest.raises(OverflowError, match="256 out of bounds for uint8"):
        ab.map(lambda x: (x + 1) % 256, np.uint8([1]))


def test_a_late_error_names_its_line_and_spares_other_arrays(device):
    indices = ab.asarray([0, 5])
    bad = ab.map(lambda i: TABLE[i], indices)
    total = ab.reduce(operator.add, ab.map(lambda v: v + 1, bad), 0)
    for array in (total, total, bad):
        with pytest.raises(IndexError) as caught:
            array.numpy()
        assert "bad = ab.map" in caught.value.__notes__[-1]
    assert (indices + 1).tolist() == [1, 6]


def test_synchronize_raises_an_error_that_nobody_has_read_once(device):
    bad = ab.map(lambda i: TABLE[i], [5])
    ab.evaluate(bad, bad + 1)
    with pytest.raises(IndexError):
        ab.synchronize()
    ab.synchronize()
    with pytest.raises(IndexError):
        bad.numpy()


def test_a_fault_inside_a_reduction(device):
    def add(a, b):
        assert a + b < 90_000
        return a + b

    assert ab.reduce(add, np.ones(80_000, int), 0).item() == 80_000
    with pytest.raises(AssertionError):
        ab.reduce(add, np.ones(100_000, int), 0).item()


@SIZES
@pytest.mark.parametrize(
    "then", [lambda out: out.fill(0), lambda out: out[1:].fill(0), lambda out: out.numpy()]
)
def test_a_bad_gather_that_nobody_reads_stops_the_next_write_or_read(device, size, then):
    a, i, out = ab.ones(size), ab.arange(size), ab.full(size, 7)
    a[i + 1]
    with pytest.raises(IndexError) as caught:
        then(out)
    assert "a[i + 1]" in caught.value.__notes__[-1]
    assert (out == 7).all()


def test_a_bad_gather_is_reported_once_and_a_good_one_stays_lazy(device, counted):
    a, i = ab.ones(3), ab.arange(3)
    good, bad = a[i * 1], a[i + 1]
    assert not counted.launches
    with pytest.raises(IndexError):
        a[:2] = bad[:2]
    assert good.tolist() == a.tolist() == [1, 1, 1]
    del good, bad
    counted.reset()
    ab.synchronize()
    assert not counted.launches
    a[i + 1]
    with pytest.raises(IndexError):
        ab.synchronize()
