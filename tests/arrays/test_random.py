"""Draws are what the manual says they are, on every device, and cost no array and no compile."""

import copy
import math
import operator
import pickle
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import FLOATS, INTEGERS, assert_same_bits, on_device

import abreast as ab
from abreast import simt
from abreast.mathlib import distributions
from abreast.random import default_rng, philox

ONES = 0xFFFFFFFF
COUNTERS = [(0,) * 4, (ONES,) * 4, (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344)]
KEYS = [(0, 0), (ONES, ONES), (0xA4093822, 0x299F31D0)]
ANSWERS = [
    (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8),
    (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD),
    (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
]
"""Random123's."""


@pytest.fixture
def cpu():
    with ab.on("cpu"):
        yield


def block_of(seed, call, position):
    """An element's 128 bits, by the manual's recipe."""
    k0, k1, s0, s1 = np.random.SeedSequence(seed).generate_state(4).tolist()
    call = (s0 + (s1 << 32) + call) % 2**64
    words = philox((position & ONES, position >> 32, call & ONES, call >> 32), (k0, k1))
    return int.from_bytes(np.array(words, ">u4").tobytes())


def blocks(seed, call, count):
    return [block_of(seed, call, position) for position in range(count)]


def box_muller(x):
    u, v = ((x >> 64) + 0.5) / 2**64, x % 2**64 / 2**64
    return math.sqrt(-2 * math.log(u)) * math.sin(2 * math.pi * v)


def total(array):
    return ab.reduce(operator.add, array, 0).item()


def test_philox_in_plain_python():
    assert list(map(philox, COUNTERS, KEYS)) == ANSWERS
    assert {type(word) for word in philox(np.arange(4), [1, 2])} == {np.uint32}


def test_philox_in_a_device_function_and_a_kernel(device):
    words = on_device(lambda i: ab.random.philox(COUNTERS[i], KEYS[i]), np.arange(3))
    assert_same_bits(np.stack(words, 1), np.array(ANSWERS, np.uint32))

    @ab.kernel
    def fill(counters, keys, out):
        i = simt.grid(1)
        out[i, 0], out[i, 1], out[i, 2], out[i, 3] = philox(counters[i], keys[i])

    out = np.zeros((3, 4), np.uint32)
    fill[1, 3](np.array(COUNTERS, np.uint32), np.array(KEYS, np.uint32), out)
    assert_same_bits(out, np.array(ANSWERS, np.uint32))


@pytest.mark.parametrize("word", [-1, 2**32])
def test_philox_refuses_what_is_no_word(cpu, word):
    first = lambda x: philox((x, 0, 0, 0), (0, 0))[0]
    with pytest.raises(OverflowError):
        first(word)
    with pytest.raises(OverflowError):
        ab.map(first, [word]).numpy()


def test_each_draw_is_what_the_manual_says(device, counted):
    rng, n = default_rng(7), 70
    assert rng.random(n).tolist() == [(x >> 75) / 2**53 for x in blocks(7, 0, n)]
    assert rng.random(n, np.float32).tolist() == [(x >> 104) / 2**24 for x in blocks(7, 1, n)]
    for call, (low, high) in enumerate([(-3, 4), (-(2**63), 2**63), (5, 3 * 2**61 + 1)], 2):
        expected = [low + (x * (high - low) >> 128) for x in blocks(7, call, n)]
        assert rng.integers(low, high, n).tolist() == expected
    assert counted.launches == {device: 5}


@pytest.mark.parametrize(("dtype", "checksum"), [(np.float32, 168579462), (np.float64, 1964779771)])
def test_normals_keep_their_bits(device, dtype, checksum):
    z = default_rng(7).standard_normal(500, dtype).numpy()
    expected = list(map(box_muller, blocks(7, 0, 500)))
    np.testing.assert_allclose(z, expected, rtol=0, atol=32 * np.finfo(dtype).eps)
    assert (z.dtype, zlib.crc32(z.tobytes())) == (dtype, checksum)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_extreme_blocks(cpu, dtype):
    def extremes(w, angle):
        words = w, w, angle, angle & 0
        return distributions.gaussian(dtype, words), distributions.fraction(dtype, words)

    z, u = on_device(extremes, np.uint32([0, 0, ONES]), np.uint32([2**30, 3 * 2**30, 2**30]))
    tail = math.sqrt(130 * math.log(2))
    np.testing.assert_allclose(z, [tail, -tail, 0], atol=1e-5)
    assert u.tolist() == [0, 0, np.nextafter(dtype(1), 0)]


def test_positions_have_64_bits(cpu):
    stream = tuple(np.random.SeedSequence(3).generate_state(4))
    words = on_device(lambda p: distributions.draw(distributions.bits, stream, p), [2**40 + 5])
    assert int.from_bytes(np.array(words, ">u4").tobytes()) == block_of(3, 0, 2**40 + 5)


def test_parameters_broadcast_over_the_same_stream(device):
    loc, scale = np.arange(5.0)[:, None], np.float32([1, 0, 2.5])
    z = default_rng(1).standard_normal(30).numpy()
    assert_same_bits(default_rng(1).normal(loc, scale), loc + scale * z[:15].reshape(5, 3))
    expected = loc + scale * z.reshape(2, 5, 3)
    assert_same_bits(default_rng(1).normal(ab.asarray(loc), scale, (2, 5, 3)), expected)
    u = default_rng(1).random((5, 3)).numpy()
    assert_same_bits(default_rng(1).uniform(-loc, scale), -loc + (scale + loc) * u)
    low, high = [[-5], [0]], [1, 1000, 2**63]
    ranges = zip(blocks(1, 0, 6), [-5] * 3 + [0] * 3, high * 2)
    expected = [a + (x * (b - a) >> 128) for x, a, b in ranges]
    assert default_rng(1).integers(low, high).numpy().ravel().tolist() == expected


@pytest.mark.parametrize("size", [3, 100_000])
def test_changing_a_parameter_later_changes_nothing(cpu, size):
    bound = np.zeros(size)
    rng = default_rng(0)
    draws = rng.normal(bound, 0), rng.uniform(bound, 0), rng.integers(bound.view(int), 1)
    bound[:] = 5
    assert not any(draw.numpy().any() for draw in draws)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_follow_their_distributions(cpu, dtype):
    rng, n = default_rng(11), 2**20
    z, u = rng.standard_normal(n, dtype).numpy(), rng.random(n, dtype).numpy()
    probabilities = ab.map(lambda z: math.erfc(-z / math.sqrt(2)) / 2, z).numpy()
    for uniform in u, probabilities:
        distance = np.abs(np.sort(uniform) - np.arange(n) / n).max()
        assert distance * math.sqrt(n) < 1.95  # Kolmogorov's bound for p = 0.001.
    child, other = (g.standard_normal(n, dtype).numpy() for g in rng.spawn(2))
    correlations = np.corrcoef([z, np.roll(z, 1), np.roll(z, 2) ** 2, u, child, other])
    assert np.abs(correlations - np.eye(6)).max() * math.sqrt(n) < 4


def test_integers_are_even_where_a_remainder_would_not_be(cpu):
    rng, n = default_rng(5), 300_000
    for bits in 0, 30, 62:
        draws = rng.integers(3 << bits, size=n, dtype=np.uint64).numpy()
        for thirds in draws >> bits, draws % 3:
            counts = np.bincount(thirds.astype(int))
            assert ((counts - n / 3) ** 2 / (n / 3)).sum() < 13.8  # Chi-squared for p = 0.001.


@pytest.mark.parametrize("dtype", [np.bool_, *INTEGERS])
def test_integers_span_their_dtype(cpu, dtype):
    low, high = (0, 1) if dtype is np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    expected = np.array([low + (x * (high - low + 1) >> 128) for x in blocks(2, 0, 20)], dtype)
    assert_same_bits(default_rng(2).integers(low, high, 20, dtype, endpoint=True), expected)
    assert_same_bits(default_rng(2).integers(low, high + 1, 20, dtype), expected)


def test_a_billion_draws_have_their_mean_and_tails_in_little_memory(cpu):
    n = 10**9
    z = default_rng(0).standard_normal(n, np.float32)
    parts = ab.map(lambda z: (z, np.float32(abs(z) > 5)), z)
    add = lambda a, b: (a[0] + b[0], a[1] + b[1])
    tracemalloc.start()
    try:
        summed, beyond = map(float, ab.reduce(add, parts, (0, 0)))
        assert tracemalloc.get_traced_memory()[1] + ab.stats().host_bytes < 200e6
    finally:
        tracemalloc.stop()
    expected = n * math.erfc(5 / math.sqrt(2))
    assert abs(summed) < 4 * math.sqrt(n) and abs(beyond - expected) < 4 * math.sqrt(expected)


@pytest.mark.parametrize("shape", [30, (10, 3)], ids=str)
def test_draws_fuse_into_one_pass(device, counted, shape):
    def draws():
        rng = default_rng(4)
        return rng.normal(1, 2, shape), rng.random(shape), rng.integers(9, size=shape)

    x, y, k = draws()
    fused = total(ab.map(lambda x, y: max(x, y), x, y) * k)
    assert set(counted.launches) == {device} and counted.launches[device] <= 2  # One for overflow.
    with ab.on("cpu"):
        x, y, k = (draw.numpy() for draw in draws())
        assert fused == total(np.maximum(x, y) * k)


def test_a_new_seed_call_or_size_compiles_nothing(cpu, counted):
    def use(rng, size, bound):
        for draw in rng.random(size), rng.normal(bound, 2, size), rng.integers(bound, size=size):
            draw.numpy()

    use(rng := default_rng(0), 5, 3)
    counted.reset()
    use(rng, (7, 300), 2**63)
    use(default_rng(2**100), None, 1)
    assert (counted.compiles, counted.launches) == (0, {"cpu": 6})


def test_float32_draws_need_no_float64():
    rng = default_rng(0)
    for draw in rng.random(1, np.float32), rng.standard_normal(1, np.float32):
        assert draw._output.node.state.call.traced.work.widest_float == 4


def test_seeds_and_children_are_numpys(cpu):
    first = lambda seed: default_rng(seed).random().item()
    assert first(9) == first(np.uint8(9)) == first([9]) == first(np.random.SeedSequence(9))
    assert first(None) != first(None)
    rng = default_rng(9)
    assert default_rng(rng) is rng
    children = [*rng.spawn(2), *rng.spawn(1)]
    assert list(map(first, children)) == list(map(first, np.random.SeedSequence(9).spawn(3)))
    assert first(rng) == first(9)
    for seed, error in (-1, ValueError), (0.5, TypeError), ("a", TypeError):
        with pytest.raises(error):
            default_rng(seed)


def test_a_pickle_or_a_copy_goes_on_from_the_same_call(cpu):
    rng = default_rng(1)
    rng.random(), rng.spawn(1)
    generators = rng, pickle.loads(pickle.dumps(rng)), copy.deepcopy(rng)
    assert len({(g.random().item(), g.spawn(1)[0].random().item()) for g in generators}) == 1


def test_threads_never_share_a_call():
    rng = default_rng(6)
    with ThreadPoolExecutor(4) as pool:
        drawn = sorted(pool.map(lambda _: rng.random().item(), range(200)))
    assert drawn == sorted((block_of(6, call, 0) >> 75) / 2**53 for call in range(200))


def test_out_is_filled(cpu):
    out = np.empty((2, 3), np.float32)
    assert default_rng(0).random(dtype=np.float32, out=out) is out
    assert_same_bits(out, default_rng(0).random((2, 3), np.float32))


CALLS = """
    random() | random(()) | random([2, 0]) | random(np.int8(3), "f4") | random(-1) | random(2.0)
    random(2, int) | random(2, np.float16) | random(2, complex)
    standard_normal(out=np.ones(2, "f4")) | standard_normal(3, out=np.ones(2))
    random(out=np.frombuffer(bytes(8)))
    normal() | normal([1, 2]) | normal(0, -1) | normal(0, -0.0) | normal(0, [1, -1]) | normal(1j)
    normal(0, np.nan) | normal([1, 2], [1, 2, 3]) | normal([1, 2], 1, 3) | normal([[1], [2]], 1, 2)
    normal([1], 1, ()) | normal(10**30) | normal([]) | normal(None)
    uniform(1, 1) | uniform(2, 1) | uniform(0, np.inf) | uniform(-1e308, 1e308) | uniform([0, 2])
    uniform(np.nan) | uniform([0, np.nan], 1) | uniform(0, [[1], [2]], (2, 3))
    integers(5) | integers(5.5) | integers(0) | integers(0, endpoint=True) | integers(3, 3)
    integers(3, 2, endpoint=True) | integers(0, size=0) | integers([]) | integers(2**63 + 1)
    integers(2**63, endpoint=True) | integers(-1, 3, dtype="u1") | integers(257, dtype="u1")
    integers(3, dtype=bool) | integers(3, dtype=float) | integers([1, 5], [2, 5]) | integers(None)
    integers([1, 2**64], dtype="u8") | integers([1, 2], 5, 3) | integers(np.nan)
    integers(np.int8([-128]), np.uint64([2**63])) | integers(300, 2, dtype="u1")
"""


@pytest.mark.parametrize("call", CALLS.strip().replace("\n    ", " | ").split(" | "))
def test_shapes_dtypes_and_errors_are_numpys(cpu, call):
    def outcome(rng):
        try:
            result = np.asarray(eval(f"rng.{call}"))
        except (TypeError, ValueError, OverflowError) as error:
            return [isinstance(error, kind) for kind in (TypeError, ValueError, OverflowError)]
        return result.shape, result.dtype

    rng = default_rng(0)
    expected = outcome(np.random.default_rng(0))
    assert outcome(rng) == expected
    calls_made = 0 if isinstance(expected, list) else 1
    assert rng.random().item() == (block_of(0, calls_made, 0) >> 75) / 2**53


def test_an_error_names_the_line():
    with pytest.raises(ab.ConfigError, match=r"(?s)scale < 0.*test_random\.py"):
        default_rng(0).normal(0, -1)
