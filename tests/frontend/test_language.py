"""Each construct of the language means on a device what it means in Python."""

import collections
import functools
import operator
from typing import NamedTuple

import numpy as np
import pytest
from oracle import agrees, assert_same_bits, on_device

import abreast as ab

rng = np.random.default_rng(1)
INTS = rng.integers(-40, 200, 301)
FLOATS = rng.normal(size=301).astype(np.float32)
MATRIX = rng.normal(size=(70, 9))
PRIMES = np.array([2, 3, 5, 7, 11, 13])


def branches(n):
    if n < 0:
        kind = -1
    elif n % 3 == 0:
        kind = n // 3
    else:
        kind = 2 if n % 2 else n
    return kind, n > 3 and n < 50, n or 7, n and 7, not n, 3 < n <= 100 != n


def collatz(n):
    steps = 0
    while n > 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


def break_continue_else(n):
    total = 0
    for i in range(n):
        if i % 3 == 0:
            continue
        for j in range(i, 0, -2):
            if j * i > 900:
                break
            total += j
        else:
            total += 1000
            continue
        if total > 30_000:
            break
    else:
        total = -total
    return total


def returns_from_nested_loops(n):
    for i in range(2, 15):
        k = i
        while True:
            if k == n:
                return i, k
            if k > n:
                break
            k += i
    return -1, -1


def swaps(n):
    a, b = 0, 1
    for _ in range(n % 50):
        a, b = b, a + b
    (c, d), *rest = (a, b), 1, 2
    return c, d + rest[1]


def reads_the_loop_variable_afterwards(n):
    for i in range(n % 7 + 1):
        if i > 0:
            n += previous  # noqa: F821
        previous = i * i  # noqa: F841
    return n + i


def ranges(n):
    step = n % 5 - 2 or 3
    return sum(range(n)), sum(range(3, n, 7)), sum(range(n, -5, step)), len(range(n, 60, step))


def loops_over_arrays(n):
    total = 0
    for i, (p, q) in enumerate(zip(PRIMES, reversed(PRIMES[1:])), start=1):
        total += i * (n % p) - q
    for weight in (1, n, 3):
        total = total * 2 + weight
    return total, n in PRIMES, n not in (1, 2, 3), n in range(5, 80, 3)


def nested_generators(n):
    return (
        sum(i * j for i in range(n % 9) for j in range(i) if (i + j) % 2 if j),
        max(sum(p * k for p in PRIMES) % 17 for k in range(1 + n % 6)),
        min((abs(n - p) for p in PRIMES if p > n), default=-1),
        any(n % p == 0 for p in PRIMES),
        all(n % p for p in PRIMES),
        sum([n * k for k in range(3)], 5),
        max(PRIMES, key=lambda p: n % p),
        sum(map(abs, (n, -n, 2))),
    )


def scaled(x, factor=2, *more, offset=1, **rest):
    return x * factor + offset + sum(more)


def twice(f, x):
    return f(f(x))


def adder(k):
    return lambda x: x + k


def calls(n):
    def local(k=n):
        return k + late

    late = 5
    return (
        scaled(n),
        scaled(n, 3, 4, 5, offset=n),
        scaled(factor=n, x=2),
        scaled(*(n, 3)),
        twice(lambda x: twice(adder(n), x), 1),
        twice(abs, n) + twice(functools_scaled, n),
        local(),
    )


functools_scaled = functools.partial(scaled, factor=3)


class Point(NamedTuple):
    x: float
    y: float = 2


def tuples(n):
    point, table = Point(n), (5, 6, 7, 8)
    pair = (n, 1) if n > 9 else (0, n)
    return point.x * point.y, table[n % 4], table[-1 - n % 4], (pair + table[1:])[2], pair < (50, 3)


def slices(n):
    part = PRIMES[n % 9 - 4 : n % 7 : n % 3 + 1]
    return len(part), sum(part), sum(PRIMES[:: -1 - n % 2]), PRIMES[n % 12 - 6]


def imports_inside(n):
    import math as m  # noqa: PLC0415
    from operator import mul  # noqa: PLC0415

    return mul(m.floor(n / 3), 2)


@pytest.mark.parametrize(
    "function",
    [
        branches,
        collatz,
        break_continue_else,
        returns_from_nested_loops,
        swaps,
        reads_the_loop_variable_afterwards,
        ranges,
        loops_over_arrays,
        nested_generators,
        calls,
        tuples,
        slices,
        imports_inside,
    ],
)
def test_integer_programs(device, function):
    agrees(function, INTS)


def test_a_python_float_takes_the_type_of_what_is_added_to_it(device):
    def total(row):
        x = 0.0
        for k in range(len(row)):
            x += row[k]
        return x

    agrees(total, MATRIX.astype(np.float32), skeleton=ab.map_rows)


def test_the_first_iteration_computes_in_the_types_that_python_would(device):
    def logistic(r):
        x, y = 0.1, 0.3
        for _ in range(30):
            x, y = x * (1 - x) * 3.9 + r * 1e-3, y / 7 + x
        return x, y

    agrees(logistic, FLOATS)


def test_the_first_iteration_sees_the_types_that_python_would(device):
    def floats_seen(n):
        total, seen = 0, 0
        for _ in range(n):
            seen, total = seen + isinstance(total, float), total + 0.5
        return seen

    agrees(floats_seen, np.arange(4))


def test_rows_have_lengths_shapes_and_items(device):
    def features(row):
        first, second = row[:2]
        return first - second, row[-1], len(row), row.shape[0], MATRIX.shape[1], MATRIX.ndim

    agrees(features, MATRIX, skeleton=ab.map_rows)


def test_matrices_are_indexed_in_every_way(device):
    def element(i, j):
        column = MATRIX[:, j]
        return MATRIX[i, j] + MATRIX[i][-j] * MATRIX[-i, j - 1] - column[i] + MATRIX.T[j, i]

    expected = np.array([[element(i, j) for j in range(9)] for i in range(70)])
    assert_same_bits(on_device(element, (70, 9), skeleton=ab.tabulate), expected)


def test_arithmetic_on_whole_rows(device):
    centre = MATRIX[0].copy()
    agrees(lambda row: sum((row - centre) * 2 + abs(row)), MATRIX, skeleton=ab.map_rows)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_numbers(device, dtype):
    def escape(z):
        n = 0
        while n < 50 and z.real * z.real + z.imag * z.imag < 4:
            z, n = z * z + complex(-0.8, 0.156), n + 1
        return n, z

    agrees(escape, (FLOATS + 1j * FLOATS[::-1]).astype(dtype))


def test_nothing_is_contracted_or_narrowed(device):
    agrees(lambda v: (v * 10.0 - 1.0, v * 0.7), np.array([0.1, 1.0]))
    agrees(lambda v: (v * 10.0 - 1.0, v * 0.7), np.array([0.1, 1.0], np.float32))


def test_a_sum_of_python_floats_rounds_as_this_python_does(device):
    values = [1e16, 1.0, -1e16]
    assert ab.tabulate(lambda _: sum(v for v in values), 1).item() == sum(v for v in values)


@pytest.mark.parametrize("function", [operator.neg, abs, np.negative, np.float32, int])
def test_builtins_can_be_given_directly(device, function):
    agrees(function, INTS)


def test_hashes_wrap_in_typed_integers(device):
    multiplier = 0xBF58476D1CE4E5B9

    def mix(x):
        x = (x ^ (x >> 30)) * multiplier + 0x9E3779B97F4A7C15
        return x ^ (x >> 31), x > 2**63, x < 2**70, x > -1

    agrees(mix, INTS.astype(np.uint64))


MASK, PRIME, MERSENNE = 2**64 - 1, 0x100000001B3, 2**61 - 1


def fnv(n):
    h = 0xCBF29CE484222325
    for shift in range(0, 32, 8):
        h ^= n >> shift & 255
        h *= PRIME
        h &= MASK
    return h >> 1


@pytest.mark.parametrize(
    "function",
    [
        fnv,
        lambda n: (n * 6364136223846793005 + 1442695040888963407) % 2**64 // 2,
        lambda n: (n * n * n - 7 * n) % MERSENNE,
        lambda n: (n << 40 ^ n * PRIME) & 0xFFFFFFFF,
    ],
)
def test_python_ints_may_pass_64_bits_on_their_way_to_a_mask_or_modulus(device, function):
    numbers = [0, 1, -5, 5_000_000_000, 2**63 - 1, -(2**63)]
    assert ab.fromiter(function(n) for n in numbers).tolist() == [*map(function, numbers)]


def test_lists_are_not_tuples_and_comprehensions_lose_no_error(device):
    def changes_a_list(x):
        a = b = [x]
        a += [x]
        return len(b)

    for function in (changes_a_list, lambda x: [x] == (x,)):
        with pytest.raises(ab.UnsupportedError):
            ab.map(function, [1])
    with pytest.raises(ZeroDivisionError):
        ab.tabulate(lambda n: any([1 // (3 - i) + 1 for i in range(n)]), 6).numpy()


def test_a_variable_that_narrows_in_a_loop_rounds_as_in_python(device):
    def function(x):
        total = np.float64(0.1)
        for _ in range(int(x)):
            total = np.float32(total * 0.3)
        return np.float64(total)

    agrees(function, np.arange(6))


def test_tuples_in_a_list_keep_their_fields_and_types(device):
    pair = collections.namedtuple("pair", "count weight")
    pairs = [pair(2**60 + 1, 0.5), pair(3, 2.0)]
    counts, weights = ab.fromiter((p.count, p.weight * len(p)) for p in pairs)
    assert (counts.tolist(), weights.tolist()) == ([2**60 + 1, 3], [1, 4])


def test_objects_are_taken_for_what_they_are(device):
    class Layer:
        def __init__(self, gain, inner=None):
            self.gain, self.inner = gain, inner

        def __call__(self, x):
            return self.gain * (x if self.inner is None else self.inner(x))

    class Vector(collections.namedtuple("Vector", "x y")):
        def __add__(self, other):
            return Vector(self.x + other.x, self.y + other.y)

    layer, table = Layer(2, Layer(3)), b"ab"
    agrees(lambda x: layer(x) + layer.gain + isinstance(table, (list, (str, bytes))), np.arange(3))
    for function in (
        lambda x: (Vector(x, x) + Vector(1, 2))[1],
        lambda x: layer.gain + (layer == "a"),
    ):
        with pytest.raises(ab.UnsupportedError):
            ab.map(function, [1])


def test_a_named_tuple_is_copied_with_other_fields(device):
    pair = collections.namedtuple("pair", "low high")
    agrees(lambda x: tuple(pair(x, 2 * x)._replace(low=x / 2)), np.arange(3))
    with pytest.raises(ab.TypingError, match="low, high"):
        ab.map(lambda x: pair(x, x)._replace(middle=x), [1])


Span = collections.namedtuple("Span", "low high")
OVERRIDES = {
    "low": {"low": property(lambda self: self[0] / 100)},
    "high": {"high": Span.low},
    "_make": {"_make": classmethod(lambda cls, items: cls(*[2 * x for x in items]))},
    "__getitem__": {"__getitem__": functools.partialmethod(lambda self, i: 7)},
}


@pytest.mark.parametrize("name", OVERRIDES)
def test_a_named_tuple_that_overrides_its_items_is_not_read_by_position(name):
    kind = type("Odd", (Span,), OVERRIDES[name])
    odd, out = kind(5, 6), np.zeros(1)
    odds = [odd] * 40

    def read(span, i):
        return span._replace(high=i).low + span.high + span[0]

    @ab.kernel
    def store(span, out):
        out[0] = read(span, 1)

    def sites():
        captured = [read(odd, i) for i in range(9)]
        return captured, [read(kind(i, 1), i) for i in range(9)], [read(x, 1) for x in odds]

    with ab.on("cpu"):
        assert ab.offload(sites)() == sites()
        assert ab.fuse(lambda span: span.low + span.high)(kind(out + 5, out + 6)) == (
            odd.low + odd.high
        )
    for call in (
        lambda: ab.tabulate(lambda i: read(odd, i), 3),
        lambda: ab.tabulate(lambda i: kind(i, i), 3),
        lambda: ab.filter(lambda span: span.low > 1, kind(INTS, INTS)),
        lambda: ab.reduce(lambda a, b: b, (INTS, INTS), odd),
        lambda: store[1, 1](odd, out),
    ):
        with pytest.raises(ab.UnsupportedError, match=f"Odd .* overrides `{name}`"):
            call()


def test_arrays_in_a_named_tuple_keep_its_fields_but_not_its_operators():
    kind = type(
        "Odd", (Span,), {"__lt__": lambda a, b: a.high < b.high, "__bool__": lambda a: False}
    )
    spans = kind(INTS, -INTS)
    assert_same_bits(ab.filter(lambda span: span.low > 1, spans).high, -INTS[INTS > 1])
    for call in (lambda: ab.reduce(min, spans, kind(0, 0)), lambda: ab.filter(None, spans)):
        with pytest.raises(ab.UnsupportedError, match="since it overrides"):
            call()


def test_a_named_tuple_may_have_special_methods_that_only_other_libraries_call():
    span = type("Shape", (Span,), {"__geo_interface__": property(lambda self: {})})(5, 6)
    agrees(lambda x: x * span.high, INTS)


def test_a_partial_that_overrides_its_call_is_called():
    class Doubling(functools.partial):
        def __call__(self, x):
            return 2 * self.func(x)

    agrees(Doubling(abs), INTS)
