"""A device function means what Python does with the same values. The oracle is a comprehension."""

import array
import enum
import math
from typing import NamedTuple

import numpy as np
import pytest
from oracle import on_device

import abreast as ab
from abreast import simt
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import ArraySpec, NumberSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.kernel.passes.simplify import simplify
from abreast.ir.types import F64

SINGLES = np.float32([-2.5, 0.05, 0.1, 100])
BYTES = np.uint8([0, 3, 250, 255])
MASK = 2**64 - 1


class Access(enum.IntFlag):
    READ, WRITE, RUN = 1, 2, 4


class Level(enum.IntEnum):
    LOW, HIGH = 1, 200


class Backwards(enum.IntEnum):
    ONE = 1

    def __add__(self, other):
        return self.value - other


class Pair(NamedTuple):
    low: float
    high: float


def same_as_python(function, items):
    with np.errstate(all="ignore"):
        expected = [np.array(function(x)).item() for x in items]
    actual = on_device(function, items)
    assert actual.tolist() == expected
    return actual


def hashed(x):
    return (x * 0x9E3779B97F4A7C15 + 1) & MASK


@pytest.mark.parametrize(
    ("function", "items"),
    [
        (lambda x: (x + 200) // 2, b"d\xff"),
        (lambda x: x * 256, bytearray(b"d\xff")),
        (lambda x: x * x, array.array("h", [300, -300])),
        (lambda x: x * 0.1, array.array("f", [1, 3])),
        (lambda x: x % 10, [2**63 + 1, 1]),
        (lambda x: x + x, [True, False]),
        (lambda x: x * np.uint8(2), [200, 3]),
        (lambda x: x * np.float32(0.1), (0.5, 3.0)),
        (lambda x: x + 1, [np.uint8(255), np.uint8(1)]),
        (lambda x: isinstance(x, int), [1, 2.5, True, np.int64(1)]),
        (lambda x: x - 2**53 if x > 3 else x, [2**53 + 1, 0.5]),
        (lambda x: x * np.int8(100), range(3)),
    ],
)
def test_the_items_of_a_sequence_are_pythons_numbers(device, function, items):
    same_as_python(function, items)


def test_an_empty_list_has_no_item_to_misuse(device):
    assert ab.map(lambda x: x & 1, []).tolist() == []


def test_a_character_is_a_constant(device):
    same_as_python(lambda x: x == ord("a"), b"abc")


def test_nested_lists_broadcast(device):
    sums = on_device(lambda x, y: (x + y) * np.uint8(2), [[100], [1]], range(28, 30))
    assert sums.tolist() == [[0, 2], [58, 60]]


@pytest.mark.parametrize(
    ("function", "items", "error"),
    [
        (lambda n: n**5, [10000], OverflowError),
        (lambda n: n**5, range(10000, 10001), OverflowError),
        (lambda d: 12 // d, [3, 0], ZeroDivisionError),
        (lambda d: 1 / d, [0.5, 0], ZeroDivisionError),
        (lambda d: 12 % d, b"\0", ZeroDivisionError),
        (lambda x: x & 1, [1, 2.0], TypeError),
        (lambda x: 1j / x, np.zeros(1), ZeroDivisionError),
        (lambda n: len(range(-n, n)), [2**62 + 1], OverflowError),
    ],
)
def test_pythons_numbers_raise(device, function, items, error):
    with pytest.raises(error):
        ab.map(function, items).numpy()


@pytest.mark.parametrize("items", [[2**63 + 1, -1], [2**64], [1, None], [[1], [2**70]]])
def test_a_list_that_no_type_holds_is_refused(items):
    with pytest.raises(ab.DTypeError):
        ab.map(lambda x: x % 10, items)


def test_other_skeletons_see_pythons_numbers_too(device):
    assert ab.filter(lambda x: x + 100 > 300, b"\x01\xfa").tolist() == [250]
    assert ab.filter(lambda x: isinstance(x, int), [1, 2.5, 3]).tolist() == [1, 3]
    assert ab.sort(b"\x01\xfa\x07", key=lambda x: -x).tolist() == [250, 7, 1]
    assert ab.fromiter(x // 2 == 0.5 * x for x in [2**53 + 1, 4.0] * 20).tolist() == [True] * 40
    table = [2**53 + 1, 0.5] * 20
    assert ab.tabulate(lambda i: table[i] % 2, 2).tolist() == [1, 0.5]


@pytest.mark.parametrize(
    ("function", "items", "dtype"),
    [
        (lambda x: (200 if x > 250 else x) + 100, BYTES, np.int64),
        (lambda x: max(x, 7) * 2, BYTES, np.uint8),
        (lambda x: (x or -1) // 2, BYTES, np.int64),
        (lambda x: max(x, 0), SINGLES, np.float32),
        (lambda x: max(x, 0.1), SINGLES, np.float64),
        (lambda x: max(x, 0.1) * x, SINGLES, np.float32),
        (lambda x: (0.1 if x < 0 else x) * 3 + 1e-9, SINGLES, np.float64),
        (lambda x: (1, 0.5, x)[int(x) % 3] / 3, BYTES, np.float64),
        (lambda x: (x > 0) + (x < 0 or True), SINGLES, np.bool_),
        (lambda x: (math.sqrt(x) > 1) + (math.sqrt(x) > 2), np.array([9.0]), np.int64),
        (lambda x: math.sqrt(abs(x)), SINGLES, np.float64),
        (lambda x: math.sqrt(abs(x)) * x, SINGLES, np.float32),
        (lambda x: math.floor(x), np.array([2**53 + 1]), np.int64),
        (lambda x: min(x, 1).real, SINGLES, np.float32),
        (lambda x: min(x, 100).bit_count(), BYTES, np.int64),
        (lambda x: round(max(x, 0), 1), SINGLES, np.float32),
    ],
)
def test_a_number_keeps_its_type_where_paths_meet(device, function, items, dtype):
    assert same_as_python(function, items).dtype == dtype


def test_a_sum_of_no_terms_is_pythons_zero(device):
    def mean(n):
        total = 0.0
        for i in range(n):
            total += SINGLES[i]
        return total / n

    same_as_python(mean, [1, 2, 4])
    with pytest.raises(ZeroDivisionError):
        ab.map(mean, [0]).numpy()


def test_a_row_meets_a_number_of_either_type(device):
    def spread(row):
        total = 0
        for x in row:
            total += x
        return ((row - total / len(row)) ** 2).max()

    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    assert ab.map_rows(spread, matrix).tolist() == [*map(spread, matrix)]
    with pytest.raises(ab.TypingError, match="float32 on one path"):
        ab.map_rows(lambda row: (row * (1.0 if row[0] else np.float64(2))).sum(), matrix)


def test_tuples_of_two_classes_meet(device):
    same_as_python(lambda x: (Pair(x, 1) if x > 0 else (2, x))[0], [-1, 5])
    with pytest.raises(ab.UnsupportedError, match="not kept"):
        ab.map(lambda x: isinstance(Pair(x, 1) if x > 0 else (2, x), Pair), [1])


def accumulates(row):
    total, best = 0.0, -math.inf
    for x in row:
        total += max(x, 0) * np.exp(x)
        best = max(best, x)
    return total, best


@pytest.mark.parametrize(
    ("function", "argument"),
    [
        (accumulates, ArraySpec(np.dtype("f4"), 1)),
        (lambda x: min(max(x, 0), 1) * x, NumberSpec(np.dtype("f4"))),
        (lambda x: x * math.erf(x), NumberSpec(np.dtype("f4"))),
    ],
)
def test_pythons_floats_cost_nothing_where_they_only_become_float32(function, argument):
    traced = trace_call(Reflector().spec(function), (argument,))
    statements = [*ir.walk(remove_dead_code(simplify(traced.function)).body)]
    made = [x for s in statements if not isinstance(s, ir.Jump) for x in ir.results(s)]
    assert made and F64 not in {x.type for x in made}
    assert sum(isinstance(s, ir.Loop) for s in statements) == (function is accumulates)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: hashed(x) % 10,
        lambda x: hashed(x) >> 60,
        lambda x: hashed(x) // 2**60,
        lambda x: hashed(x) & 7,
    ],
)
def test_what_is_left_of_a_hash_can_go_below_zero(device, function):
    assert (ab.map(function, range(9)) - 5).tolist() == [function(x) - 5 for x in range(9)]
    same_as_python(lambda h: h % 10 - 5, [*map(hashed, range(9))])


@pytest.mark.parametrize("flag", [Access.READ, Access.WRITE | Access.RUN])
def test_a_flag_has_its_own_operators(device, flag):
    same_as_python(lambda x: x + (15 & ~flag), [0])
    same_as_python(lambda x: int(x & ~flag | Access.RUN), range(16))
    same_as_python(lambda x: bool(x & flag) + flag.value, range(8))
    with pytest.raises(ab.UnsupportedError, match="int\\(\\)"):
        ab.map(lambda x: ~(x & flag), [1])


@pytest.mark.parametrize("level", Level)
def test_a_member_of_an_enum_is_an_int64_to_numpy(device, level):
    same_as_python(lambda x: x + level, BYTES)
    same_as_python(lambda x: np.clip(x, 0, level) * 2, BYTES)
    same_as_python(lambda x: (Level.HIGH if x else level) * x, BYTES)
    same_as_python(lambda x: x * (level + 1), BYTES)


def test_an_enum_with_its_own_arithmetic_is_refused():
    one = Backwards.ONE
    with pytest.raises(ab.UnsupportedError, match="value"):
        ab.map(lambda x: one + x, [1])


def test_looking_up_a_member_is_refused_at_its_line():
    with pytest.raises(ab.UnsupportedError, match=r"look up(.|\n)*test_meaning"):
        ab.map(lambda x: Level(x) == Level.LOW, [1])


def add_to(total, amount):
    total += amount


def updates(s, out):
    alias = s
    s += 1
    out[0] = s
    add_to(alias, 10)
    before = s * 1
    s[()] = s[()] * 2
    out[1], out[2] = before, alias if out[0] > 0 else 0


@pytest.mark.parametrize("wrap", [np.array, ab.asarray])
def test_a_kernel_changes_a_0d_array(device, wrap):
    expected = np.array(3), np.zeros(3, int)
    updates(*expected)
    s, out = wrap(np.array(3)), np.zeros(3, int)
    ab.kernel(updates)[1, 1](s, out)
    assert (s.item(), out.tolist()) == (expected[0].item(), expected[1].tolist())


def test_a_lazy_scalar_is_only_rebound(device):
    @ab.kernel
    def shifted(total, out):
        total += simt.grid(1)
        out[simt.grid(1)] = total

    total, out = ab.arange(4).sum(), np.zeros(2, int)
    shifted[1, 2](total, out)
    assert (total.item(), out.tolist()) == (6, [6, 7])


@pytest.mark.parametrize("array", [np.array(1), np.ones(3, int)])
def test_an_update_in_place_follows_numpys_rule_for_casts(array):
    with pytest.raises(ab.TypingError, match="Cannot cast"):
        ab.kernel(add_to)[1, 1](array, 0.5)


def test_a_skeleton_cannot_change_a_0d_array():
    total = np.array(1)
    with pytest.raises(ab.UnsupportedError, match="in place"):
        ab.map(lambda x: add_to(total, x) or 0, [1])


@pytest.mark.parametrize(
    "items",
    [
        [1e16, 1.0, -1e16, 0.1],
        [1e16, 1, 1, -1e16, True],
        [3, 1e16, 1.0, np.float64(1), -1e16, 1.0],
        [1e16 + 1j, 1.0, 1 + 1e16j, -1e16 - 1e16j],
        [math.inf, 1.0],
    ],
)
def test_a_sum_is_compensated_where_this_pythons_is(device, items):
    same_as_python(lambda n: sum(items[i] for i in range(n)), range(len(items) + 1))
