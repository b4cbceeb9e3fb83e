"""What compiles: consumers, sources and bodies, each against CPython."""

import array
import collections
import gc
import math
import platform
import struct
import sys
import tracemalloc
import weakref

import numpy as np
import pytest
from regions.offloading.cases import compare, compiles, stays

import abreast as ab
from abreast.regions.offloading import pieces

rng = np.random.default_rng(4)
INTS, FLOATS = rng.integers(-99, 99, 300).tolist(), rng.normal(size=300).tolist()
DATA, TABLE = rng.bytes(240), [7, 8, 9]
Point = collections.namedtuple("Point", "x y")
PAIRS, POINTS = [*zip(INTS, FLOATS)], [*map(Point, INTS, FLOATS)]
ROWS, LAYOUT = rng.integers(9, size=(20, 12)).tolist(), struct.Struct(">hxd")
MASK = 2**64 - 1


@pytest.fixture
def cpu():
    with ab.on("cpu"):
        yield


def is_prime(n):
    if n < 2:
        return False
    for d in range(2, math.isqrt(n) + 1):
        if n % d == 0:
            return False
    return True


def mean(row):
    return sum(x for x in row if x) / len(row)


def escapes(c):
    z = 0
    for n in range(20):
        z = z**2 + c
        if abs(z) > 2:
            return n
    return -1


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) & MASK
    x = ((x ^ (x >> 30)) * 0xBF58476D1CE4E5B9) & MASK
    return x ^ (x >> 31)


EVERYWHERE = [
    lambda: bytes((x + 1) % 256 for x in DATA),
    lambda: [(i, x * 0.5) for i, x in enumerate(INTS, 3) if x % 3],
    lambda: sum(is_prime(n) for n in range(500)),
    lambda: sum(x * y for x, y in zip(FLOATS, INTS)),
    lambda: [i * j for i in range(20) for j in range(i)],
]
CONSUMERS = [
    lambda: bytearray(x & 15 for x in INTS),
    lambda: bytes([x > 0 for x in FLOATS]),
    lambda: array.array("h", (x * 9 for x in INTS)),
    lambda: array.array("f", [x / 3 for x in FLOATS]),
    lambda: tuple(-x for x in INTS),
    lambda: list(map(mean, ROWS)),
    lambda: list(map(lambda a, b: a**2 + b, INTS, FLOATS[5:])),
    lambda: sum((x * 2**55 for x in range(200)), 2**70),
    lambda: sum([x for x in (1e16, 1.0, -1e16)]),
    lambda: sum((x for x in INTS), start=0.5),
    lambda: sum(max(x, 0) for x in FLOATS),
    lambda: min(abs(x) for x in FLOATS if x < 0),
    lambda: max(x * 0.0 for x in (-1.0, 1.0)),
    lambda: max((x, i) for i, x in enumerate(INTS)),
    lambda: min((x for x in INTS if x > 99), default=None),
    lambda: (any(x > 97 for x in INTS), all(x < 99 for x in INTS), all(x for x in INTS)),
    lambda: sorted((x % 7 for x in INTS), reverse=True),
    lambda: sorted(x * 0.0 for x in FLOATS),
    lambda: sorted([x * x for x in INTS], key=lambda x: x % 10),
    lambda: np.array([x > 0 for x in INTS]),
    lambda: np.array([x + 1 for x in INTS], np.float32),
    lambda: np.array([[x * y for x in range(3)] for y in FLOATS]),
    lambda: np.fromiter((x / 2 for x in FLOATS), np.float32, len(FLOATS)),
    lambda: np.fromiter(map(abs, INTS), dtype=int),
    lambda: b"".join(struct.pack("<bHf", x, i, x / 7) for i, x in enumerate(INTS)),
    lambda: b"".join([LAYOUT.pack(x, y) for x, y in PAIRS]),
    lambda: b"".join(struct.pack("bqi", x, x, x) for x in INTS),
    lambda: b"".join((x * 999).to_bytes(3, "big", signed=True) for x in INTS),
    lambda: b"".join(int.to_bytes(mix(x), 8, byteorder="little") for x in DATA),
]
SOURCES = [
    lambda: [x for x in range(10**12, -(10**12), -(10**11))],
    lambda: [x + 1 for x in bytearray(DATA)],
    lambda: [x - 1 for x in memoryview(DATA)[::-2]],
    lambda: [x * x for x in array.array("f", FLOATS)],
    lambda: [x * 0.7 for x in np.float32(FLOATS)],
    lambda: [x // 2 > 3 for x in np.int16(INTS)[::3]],
    lambda: sum(row[0] + sum(row) for row in np.array(ROWS)),
    lambda: sum(x * 0.1 for x in np.float32(FLOATS)),
    lambda: [Point(p.y, p.x) for p in POINTS],
    lambda: [[b, a] for a, b in reversed(PAIRS)],
    lambda: [i * (a + b) for i, (a, b) in enumerate(zip(reversed(INTS), DATA))],
    lambda: [a + b for a, b in struct.iter_unpack(">Hf", struct.pack(">Hf", 9, 0.1) * 50)],
    lambda: [a ^ b for a, b in struct.iter_unpack("<Qb7x", DATA) if b > 0],
    lambda: [c for _, _, c in struct.Struct("!3I").iter_unpack(DATA)],
]
BODIES = [
    lambda: [x if x > 0 else 0 for x in FLOATS],
    lambda: [x and x > 3 for x in INTS],
    lambda: [[x * k for k in range(x % 4) if k != 2] for x in INTS],
    lambda: [[[i + j + k for k in range(2)] for j in range(i)] for i in range(4)],
    lambda: [x for row in ROWS for x in row if x in TABLE],
    lambda: [sum(a * b for a, b in zip(row, FLOATS)) for row in ROWS],
    lambda: [[sum(a * b for a, b in zip(row, col)) for col in zip(*ROWS)] for row in ROWS],
    lambda: [n for n in range(2, 99) if all(n % d for d in range(2, n))],
    lambda: [sum(FLOATS[:n]) for n in range(9)],
    lambda: [TABLE[x % 3 - 1] + POINTS[x].y for x in INTS],
    lambda: [
        (*divmod(x, 7), pow(x, 65537, 2**61 - 1), math.gcd(x, 12), round(x / 7, 2)) for x in INTS
    ],
    lambda: [math.sin(x) + math.exp(x) * math.log(abs(x), 3) + abs(x) ** 1.5 for x in FLOATS],
    lambda: [math.atan2(x, 2) + math.erf(x) + math.degrees(x) + x**2 for x in np.array(FLOATS)],
    lambda: [math.hypot(x, i, 0) + math.dist((i, x), POINTS[i]) for i, x in PAIRS],
    lambda: [mix(x) / 2**64 for x in DATA],
    lambda: [(n * n) % 1_000_003 for n in (5_000_000_000,)],
    lambda: [12 // d if d else -1 for d in (4, 0)],
    lambda: [-40 >> s for s in (2, 64)],
    lambda: [v * 10.0 - 1.0 for v in (0.1,)],
]
LEFT_TO_PYTHON = [
    lambda: [n**3 for n in (2_097_151, 2_097_152, 3_000_000)],
    lambda: [abs(n) for n in (-(2**63),)],
    lambda: [4**e for e in (2, 0, -2)],
    lambda: [12 // d for d in (4, 3, 0, 2)],
    lambda: [TABLE[i] for i in (0, 3)],
    lambda: [a // b for a, b in ((-9, 4), (9, -4), (-(2**63), -1))],
    lambda: [3 << s for s in (33, 64)],
    lambda: [3 << s for s in (-1,)],
    lambda: [v if v > 1 else None for v in (1, 2)],
    lambda: [v + 1 for v in (1, 2.0, True)],
    lambda: [v + 1 for v in (2**70, 1)],
    lambda: [math.sqrt(x) for x in FLOATS],
    lambda: [math.log(2, x) for x in (2, 0)],
    lambda: [math.gamma(x) for x in FLOATS],
    lambda: [np.sin(x) for x in FLOATS],
    lambda: [x * x for x in np.uint8(list(DATA))],
    lambda: [1 / x for x in np.zeros(3)],
    lambda: sum(x for x in np.full(3, 100, np.int8)),
    lambda: sorted(x for x in [9.0, math.nan, 4.0, 6.0]),
    lambda: [x in [x] for x in [math.nan]],
    lambda: bytes(x for x in INTS),
    lambda: bytes(x / 1 for x in DATA),
    lambda: b"".join(struct.pack("b", x) for x in DATA),
    lambda: b"".join(x.to_bytes(1, "big") for x in INTS),
    lambda: min(x for x in INTS if x > 99),
    lambda: np.fromiter((x for x in INTS), int, 400),
    lambda: np.array([x * 999 for x in INTS if x // 0], np.int8),
    lambda: [a for a, b in zip(INTS, DATA, strict=True)],
    lambda: [a for a, _, _ in PAIRS for _ in ()],
    lambda: [row for row in ROWS],
    lambda: [[[x, 0]] * 2 for x in INTS],
    lambda: sum((x for x in FLOATS), 2**64),
    lambda: [x for x in np.array(INTS, "q")],
    lambda: [~(x > 0) for x in INTS],
    lambda: [x.to_bytes(3, "little", length=2) for x in DATA],
]


def line(function):
    return f"line {function.__code__.co_firstlineno}"


@pytest.mark.parametrize("site", EVERYWHERE, ids=line)
def test_a_site_runs_on_every_device(device, counted, site):
    compiles(site)
    assert counted.launches[device]


@pytest.mark.parametrize("site", CONSUMERS + SOURCES + BODIES, ids=line)
def test_a_site_compiles_whole_and_in_pieces(cpu, monkeypatch, site):
    compiles(site)
    monkeypatch.setattr(pieces, "PIECE", 50)
    compiles(site)


@pytest.mark.parametrize("piece", [pieces.PIECE, 50])
def test_pythons_complex_numbers_are_compiled_where_their_rounding_is_known(
    cpu, monkeypatch, piece
):
    monkeypatch.setattr(pieces, "PIECE", piece)
    was_compiled = compare(lambda: [escapes(complex(x, 0.3)) for x in FLOATS])
    assert was_compiled == (sys.version_info < (3, 14) and platform.machine() == "x86_64")


def test_a_float_may_be_spelled_as_a_string(cpu):
    compiles(lambda: [min(x, float("inf")) + float("0.1") for x in FLOATS])
    stays(lambda: [x + float("many") for x in FLOATS])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_inverting_a_constant_bool_is_left_to_python_which_may_warn(cpu):
    stays(lambda: [~(0.1 == 3 and x < 2) for x in INTS])


def test_a_range_that_is_too_long_for_a_device_is_left_to_python(cpu):
    stays(lambda: [len(range(x, 2**63 - 1)) for x in (5, -7)])
    compiles(lambda: [len(range(x, -(2**63))) + len(range(x, 9)) for x in (5, -7)])


@pytest.mark.parametrize("site", LEFT_TO_PYTHON, ids=line)
def test_what_a_device_would_do_otherwise_is_left_to_python(cpu, site):
    stays(site)


@pytest.mark.parametrize(
    "site",
    [
        lambda xs: [x + 1 for x in xs],
        lambda xs: bytes(x + 1 for x in xs),
        lambda xs: (sum(x / 2 for x in xs), any(x for x in xs), np.array([x for x in xs])),
        lambda xs: max(x for x in xs),
    ],
    ids=line,
)
@pytest.mark.parametrize("empty", [[], b"", range(0), np.zeros(0)], ids=repr)
def test_empty_inputs(cpu, site, empty):
    compare(site, empty)


def test_captured_values_are_read_at_every_call(cpu):
    class Model:
        rate = 2

        def scaled(self, values):
            return [self.bias(v) * self.rate for v in values]

        def bias(self, v):
            return v + 1

    model = Model()
    for model.rate in (2, 0.5, True, 2**40):
        compiles(Model.scaled, model, [1, 2])
    Model.bias = lambda self, v: v * 3
    compiles(Model.scaled, model, [1, 2])


def test_code_that_needs_the_hosts_math_stays_on_the_cpu_unless_it_is_fast(remote, counted):
    def site(xs):
        return sum(math.sin(x) for x in xs)

    compiles(site, FLOATS)
    assert counted.launches.keys() == {"cpu"}
    counted.reset()
    assert ab.offload(site, fastmath=True)(FLOATS) == pytest.approx(site(FLOATS), 1e-12)
    assert counted.launches.keys() == {remote}


def peak_of(function, *args):
    function(*args)
    before = ab.stats().host_bytes
    tracemalloc.start()
    try:
        return function(*args), tracemalloc.get_traced_memory()[1] + ab.stats().host_bytes - before
    finally:
        tracemalloc.stop()


def test_memory_is_bounded_and_searches_stop_early(cpu, counted):
    total, peak = peak_of(ab.offload(lambda n: sum(x * 99 for x in range(n))), n := 5 * 10**8)
    assert total == 99 * n * (n - 1) // 2 > 2**63 and peak < 2**20
    data, peak = peak_of(ab.offload(lambda n: bytes(x % 256 for x in range(n))), 2**25)
    assert data == bytes(range(256)) * 2**17 and peak < 1.5 * len(data)
    assert ab.offload(lambda: any(x * x > 10**12 for x in range(10**17)))()
    assert counted.fallbacks == 0


def test_a_translation_is_freed_with_its_function():
    def doubled(xs):
        return [2 * x for x in xs]

    doubled.__code__ = doubled.__code__.replace()
    code = weakref.ref(ab.offload(doubled).__code__)
    assert code() not in (None, doubled.__code__)
    del doubled
    gc.collect()
    assert code() is None
