"""What NVRTC makes of our kernels, which needs no GPU. The `device` fixture runs them on any."""

import operator
import re

import numpy as np
import pytest

import abreast as ab
from abreast.backends.reference import ReferenceDevice
from abreast.runtime import registry

compiler = pytest.importorskip("abreast.backends.cuda.compiler", reason="needs the cuda extra")
DATA = np.ones(100, np.float32)


@pytest.fixture
def ptx(monkeypatch):
    listings = []

    class Lister(ReferenceDevice):
        def build(self, kernel):
            listings.append(compiler.compile_kernel(kernel, "sm_90", assembly=True).decode())
            return super().build(kernel)

    device = Lister()
    monkeypatch.setattr(registry, "chosen", lambda: device)
    return listings


def test_a_map_moves_sixteen_bytes_at_a_time_and_fuses_no_multiply_add(ptx):
    ab.map(lambda x, y: x * y + x, DATA, DATA).numpy()
    (listing,) = ptx
    assert "ld.global.v4" in listing and "st.global.v4" in listing
    assert "fma" not in listing and "ftz" not in listing


def test_a_reduction_loads_sixteen_bytes_at_a_time(ptx):
    ab.reduce(operator.add, ab.map(lambda x: np.sqrt(x), DATA), 0).item()
    listing, *_ = ptx
    assert "ld.global.v4" in listing and "sqrt.rn.f32" in listing


@pytest.mark.parametrize("function", [lambda x: x.sum(1), np.cumsum], ids=["rows", "scan"])
def test_so_do_long_rows_and_a_scan_in_one_pass(ptx, function):
    xs = np.ones((2, 5000), np.float32)
    assert (function(ab.asarray(xs)).numpy() == function(xs)).all()
    assert any("ld.global.v4" in listing for listing in ptx[:2])


def test_a_product_of_two_words_is_one_instruction(ptx):
    xs = np.uint32([3, 2**32 - 1])
    found = ab.map(lambda x: np.uint64(x) * np.uint64(0xD2511F53) >> np.uint64(32), xs)
    assert found.tolist() == [x * 0xD2511F53 >> 32 for x in xs.tolist()]
    assert "mul.wide.u32" in ptx[0] and "mul.lo.s64" not in ptx[0]


def test_a_check_never_traps(ptx):
    ab.map(lambda i: DATA[i], [1]).numpy()
    assert "atom" in ptx[0] and "trap" not in ptx[0]


@pytest.mark.parametrize("kind", ["int8", "uint8", "int16", "uint16"])
def test_no_minimum_is_taken_in_16_bits(ptx, kind):
    def clamped(x):
        return min(x, 7), max(int(x), 3), min(int(x) % 41, 7), min(float(x), 9.0)

    ab.evaluate(*ab.map(clamped, DATA.astype(kind)))
    assert not re.search(r"(min|max)\.[su]16", ptx[0])


def test_no_barrier_counts_on_whole_warps(ptx):
    ab.reduce(operator.add, DATA, 0).item()
    assert "barrier.sync" in ptx[0] and not re.search(r"bar\.sync|\.aligned", ptx[0])


def halving(x):
    while x > 1:
        x /= 2
    return x


def bounded(x):
    n = 0
    while x < 4 and n < len(DATA) // 2:
        x, n = x * x, n + 1
    return x


def breaking(x):
    n = 0
    while True:
        x, n = x / 2, n + 1
        if n >= len(DATA) or x > 4:
            return x


def stalling(x):
    n = 0
    while n < len(DATA):
        x /= 2
        if x < 1:
            n += 1
    return x


@pytest.mark.parametrize(
    ("function", "polls"),
    [
        (halving, True),
        (bounded, False),
        (breaking, False),
        (stalling, True),
        (lambda x: sum(x * v for v in DATA), False),
        (lambda x: sum(x * DATA[i * i % 7] for i in range(len(DATA))), True),
        (lambda x: sum(x * DATA[i * i % 7] for i in range(20)), False),
        (lambda x: sum(DATA[i * j % 7] for i in range(70) for j in range(70)), True),
    ],
)
def test_which_loops_ask_whether_to_stop(ptx, function, polls, monkeypatch):
    sources, run = [], compiler.run_nvrtc
    monkeypatch.setattr(compiler, "run_nvrtc", lambda *args: sources.append(args[0]) or run(*args))
    assert ab.map(function, DATA[:1]).item() == function(DATA[0])
    assert ("report) return;" in sources[0]) == polls


def test_kernels_that_take_indices_from_shared_memory_do_not_stop(ptx):
    ab.filter(lambda x: halving(x) > 0, DATA).numpy()
    *_, counting, compacting = ptx
    assert "ld.volatile" in counting and "ld.volatile" not in compacting


def stepping(n):
    i, total = np.int32(-5), 0
    while i <= n and total >= -99:
        i, total = i + np.int32(3), total * 3 % 1_000_003 + int(i)
    return total + int(i)


def counted(n):
    i, total = np.int32(-5), 0
    while i < np.int32(n - 5) and total >= -99:
        i, total = i + np.int32(1), total * 3 % 1_000_003 + int(i)
    return total + int(i)


def nested(n):
    return sum(k * sum(j % 7 for j in range(n - k)) for k in range(n % 3 + 1))


def uncounted(n):
    total = 0
    while n:
        n -= 1
        if n % 5 == 1:
            continue
        total += n * n
    return total


@pytest.mark.parametrize("function", [stepping, counted, nested, uncounted])
def test_a_loop_that_runs_in_stretches_misses_no_lap(device, function):
    lengths = [0, 1, 1023, 1024, 1025, 2048, 3067, 3070]
    assert ab.map(function, lengths).tolist() == [function(n) for n in lengths]
