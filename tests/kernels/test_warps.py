"""Shuffles, votes and fences, on every device."""

import itertools
import os
import random
import re
import types

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast import simt as cuda

rng = np.random.default_rng(20)
FULL = 0xFFFFFFFF
SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:3").split(":")))


def warp_total(value):
    offset = cuda.warpsize // 2
    while offset:
        value += cuda.shfl_down_sync(FULL, value, offset)
        offset //= 2
    return value


@ab.kernel
def block_totals(xs, totals):
    t, partial, total = cuda.threadIdx.x, cuda.shared.array(32, xs.dtype), 0
    for i in range(cuda.grid(1), len(xs), cuda.gridsize(1)):
        total += xs[i]
    total = warp_total(total)
    if cuda.laneid == 0:
        partial[t // cuda.warpsize] = total
    cuda.syncthreads()
    if t < 32:
        total = warp_total(partial[t] if t < cuda.blockDim.x // 32 else 0)
    if t == 0:
        totals[cuda.blockIdx.x] = total


@pytest.mark.parametrize(("threads", "dtype"), [(32, "i8"), (256, "f4")])
def test_a_sum_in_each_warp_and_then_in_the_first(device, threads, dtype):
    xs = rng.integers(100, size=700).astype(dtype)
    block_totals[3, threads](xs, totals := np.zeros(3, dtype))
    owners = np.arange(700) // threads % 3
    assert_same_bits(totals, np.bincount(owners, xs).astype(dtype))


def test_whole_warps_that_go_their_own_way_need_no_votes():
    with ab.on("reference"):
        text = block_totals[3, 256].ir(np.zeros(9, "f4"), np.zeros(3, "f4"))
    assert "warp shuffle" in text and "warp ballot" not in text


def test_each_shuffle_in_a_block_of_two_dimensions_whose_last_warp_is_short(device):
    @ab.kernel
    def move(xs, out, n):
        y, x = cuda.threadIdx.y, cuda.threadIdx.x
        out[0, y, x] = cuda.shfl_sync(-1, xs[y, x], cuda.laneid * n)
        out[1, y, x] = cuda.shfl_up_sync(FULL, xs[y, x], n)
        out[2, y, x] = cuda.shfl_down_sync(FULL, xs[y, x], n)
        out[3, y, x] = cuda.shfl_xor_sync(FULL >> 8, xs[y, x], 9 * n)

    xs = rng.random((5, 9)).astype("f4")
    move[1, (9, 5)](xs, out := np.zeros((4, 5, 9), "f4"), 3)
    own = np.arange(45)
    lane = own % 32
    sources = np.array([lane * 3 % 32, lane - 3, lane + 3, lane ^ 27])
    threads = own - lane + sources
    takes_part = (sources >= 0) & (sources < [[32], [32], [32], [24]]) & (threads < 45)
    assert_same_bits(out.reshape(4, 45), xs.ravel()[np.where(takes_part, threads, own)])


def test_numbers_of_every_size_and_records_are_sent(device):
    @ab.kernel
    def swap(rows, zs):
        t = cuda.threadIdx.x
        rows[t], zs[t] = cuda.shfl_xor_sync(FULL, (rows[t], zs[t]), 1)

    rows = np.zeros(32, [("a", "?"), ("b", "i1"), ("c", "u2"), ("d", "i8")])
    for name in "abcd":
        rows[name] = rng.integers(-(2**62), 2**62, 32) * rng.integers(2, size=32)
    zs, others = rng.random(32) + 1j * rng.random(32), np.arange(32) ^ 1
    swap[1, 32](moved := rows.copy(), ws := zs.copy())
    assert moved.tolist() == rows[others].tolist()
    assert_same_bits(ws, zs[others])


def test_votes_leave_out_the_threads_that_have_returned(device):
    @ab.kernel
    def vote(xs, out):
        i = cuda.grid(1)
        if i >= len(xs):
            return
        votes = cuda.all_sync(FULL, xs[i]), cuda.any_sync(FULL, xs[i]), cuda.eq_sync(FULL, xs[i])
        out[i] = cuda.ballot_sync(FULL, xs[i]), cuda.activemask(), *votes

    xs = np.concatenate([np.zeros(32), rng.integers(2, size=32), np.ones(11)])
    vote[2, 64](xs, out := np.zeros((75, 5), int))
    for first in (0, 32, 64):
        warp = xs[first : first + 32].astype(int)
        ballot = (warp << np.arange(len(warp))).sum()
        expected = ballot, 2 ** len(warp) - 1, warp.all(), warp.any(), len({*warp}) == 1
        assert (out[first : first + 32] == expected).all()


def test_one_atomic_for_each_warp_packs_the_chosen(device):
    @ab.kernel
    def pack(xs, out, count):
        i = cuda.grid(1)
        if xs[i] > 0:
            mask, start = cuda.activemask(), 0
            leader = cuda.ffs(mask) - 1
            if cuda.laneid == leader:
                start = cuda.atomic.add(count, 0, cuda.popc(mask))
            start = cuda.shfl_sync(mask, start, leader)
            out[start + cuda.popc(mask & cuda.lanemask_lt())] = xs[i]
        xs[i] = 0

    xs, count = rng.normal(size=192), np.zeros(1, "i4")
    pack[2, 96](xs.copy(), out := np.zeros(192), count)
    assert_same_bits(np.sort(out[: count[0]]), np.sort(xs[xs > 0]))


def test_syncwarp_orders_the_shared_memory_of_one_warp(device):
    @ab.kernel
    def total(xs):
        t, cells = cuda.threadIdx.x, cuda.shared.array(64, xs.dtype)
        cells[t] = xs[t]
        cuda.syncthreads()
        if t < 32:
            for step in range(6):
                both = cells[t] + cells[t + (32 >> step)]
                cuda.syncwarp()
                cells[t] = both
                cuda.syncwarp()
        cuda.syncthreads()
        xs[t] = cells[0]

    total[1, 64](out := (xs := rng.integers(99, size=64)).copy())
    assert (out == xs.sum()).all()


def test_the_last_block_sees_what_was_written_before_a_fence(device):
    @ab.kernel
    def finish(parts, done, out):
        if cuda.threadIdx.x == 0:
            parts[cuda.blockIdx.x] = cuda.blockIdx.x + 1
            cuda.threadfence()
            if cuda.atomic.add(done, 0, 1) == len(parts) - 1:
                cuda.threadfence_system()
                out[0] = sum(parts)

    finish[500, 8](np.zeros(500, int), np.zeros(1, "i4"), out := np.zeros(1, int))
    assert out[0] == 500 * 501 // 2


def test_a_warp_takes_a_lock_by_its_first_lane(device):
    @ab.kernel
    def add(xs, lock, out):
        total = warp_total(xs[cuda.grid(1)])
        if cuda.laneid == 0:
            while cuda.atomic.cas(lock, 0, 0, 1) != 0:
                pass
            out[0] += total
            cuda.threadfence_block()
            cuda.atomic.exch(lock, 0, 0)

    add[3, 64](xs := rng.integers(99, size=192), np.zeros(1, "i4"), out := np.zeros(1, int))
    assert out[0] == xs.sum()


@pytest.mark.parametrize("dtype", ["i4", "u8"])
def test_bits_are_counted_in_the_width_of_the_type(device, dtype):
    @ab.kernel
    def count(xs, out):
        x = xs[cuda.grid(1)]
        out[cuda.grid(1)] = cuda.popc(x), cuda.clz(x), cuda.ffs(x)

    xs, width = np.array([0, 1, -1, -8, 40, 2**30]).astype(dtype), 8 * int(dtype[1])
    count[1, 6](xs, out := np.zeros((6, 3), int))
    words = [x % 2**width for x in xs.tolist()]
    expected = [[x.bit_count(), width - x.bit_length(), (x & -x).bit_length()] for x in words]
    assert out.tolist() == expected


def test_a_mask_must_not_name_a_thread_that_has_gone_another_way(device):
    @ab.kernel
    def stray(xs):
        t, x = cuda.threadIdx.x, 0
        if t % 2:
            x = cuda.shfl_sync(FULL, t, 1)
        xs[t] = x

    with pytest.raises(ab.DeviceError, match=r"(?s)another way.*ballot_sync.*x = cuda.shfl_sync"):
        stray[1, 32](np.zeros(32))


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda xs: cuda.shfl_sync(FULL, xs, 0), "cannot be sent"),
        (lambda xs: cuda.shfl_sync(FULL, 1, xs[0]), "takes an integer"),
        (lambda xs: cuda.popc(1.5), "takes an integer"),
    ],
)
def test_what_is_no_number_or_no_integer_is_refused(function, advice):
    with pytest.raises(ab.CompileError, match=advice):
        ab.kernel(function)[1, 1](np.zeros(2))


def test_only_a_kernel_has_warps():
    with pytest.raises(ab.UnsupportedError, match="only be used in a kernel"):
        ab.map(lambda x: x + cuda.laneid, np.zeros(2)).numpy()


def statements(rng, depth, loops, numbers):
    """Random lines. An operation's first argument grows as a thread goes on."""
    for _ in range(rng.randint(2, 3)):
        n, place = rng.randint(2, 5), ", ".join([*loops, str(next(numbers))])
        test = rng.choice([f"x % {n} == 0", f"t < {16 * n - 16}", f"t // 32 == {n % 2}", "b"])
        match rng.randrange(7 if depth else 4):
            case 0:
                yield f"x = (x + (shuffle([{place}], x, x % 32))) % 1009"
            case 1:
                yield f"x = (x + (ballot([{place}], x % {n}))) % 1009"
            case 2:
                yield f"x = (3 * x + {n}) % 1009"
            case 3:
                leave = rng.choice(["break", "continue", "return"] if loops else ["return"])
                guard = rng.choice([test, f"{test} and x % 3 == 0"])
                yield from (f"if {guard}:", "    out[b, t] = -x", f"    {leave}")
            case 4:
                turn = f"i{len(loops)}"
                yield f"for {turn} in range({rng.choice([n, f'x % {n}'])}):"
                inner = [*loops, f"{next(numbers)}, {turn}"]
                yield from (f"    {x}" for x in statements(rng, depth - 1, inner, numbers))
            case _:
                for head in (f"if {test}:", "else:")[: rng.randint(1, 2)]:
                    yield head
                    yield from (f"    {x}" for x in statements(rng, depth - 1, loops, numbers))


def run_warp(text, block, threads, *args):
    """Run a warp in Python. The threads that have come least far always take the next step."""
    steps = {
        "shuffle": lambda place, x, lane: (place, x, lambda sent: sent.get(lane, x)),
        "ballot": lambda place, x: (place, x, lambda sent: sum(1 << i for i in sent if sent[i])),
    }
    running, waiting, at = {}, {}, types.SimpleNamespace
    code = compile(re.sub(r"\((shuffle|ballot)", r"(yield \1", text), "warp", "exec")

    def advance(lane, value):
        try:
            waiting[lane] = running[lane].send(value)
        except StopIteration:
            waiting.pop(lane, None)

    for lane, thread in enumerate(threads):
        exec(code, scope := {"simt": at(blockIdx=at(x=block), threadIdx=at(x=thread)), **steps})
        running[lane] = scope["function"](*args)
        advance(lane, None)
    while waiting:
        first = min(place for place, _, _ in waiting.values())
        here = {lane: each for lane, each in waiting.items() if each[0] == first}
        for lane, (_, _, result) in here.items():
            advance(lane, result({other: each[1] for other, each in here.items()}))


@pytest.mark.parametrize("seed", SEEDS)
def test_random_branches_and_loops_around_warp_operations(device, seed, tmp_path):
    lines = ["def function(xs, out):", "b, t = simt.blockIdx.x, simt.threadIdx.x", "x = xs[b, t]"]
    lines += statements(random.Random(seed), 2, [], itertools.count())
    text = "\n    ".join([*lines, "out[b, t] = x + (ballot([999], x % 2))"])
    (path := tmp_path / "random_kernel.py").write_text(text)
    threads = (64, 72)[seed % 2]
    xs = np.random.default_rng(seed).integers(1009, size=(2, threads))
    out, expected = np.zeros((2, 2, threads), int)
    for block, first in itertools.product((0, 1), range(0, threads, 32)):
        run_warp(text, block, range(threads)[first : first + 32], xs, expected)
    scope = {
        "simt": cuda,
        "shuffle": lambda _, x, lane: cuda.shfl_sync(cuda.activemask(), x, lane),
        "ballot": lambda _, x: int(cuda.ballot_sync(cuda.activemask(), x)),
    }
    exec(compile(text, str(path), "exec"), scope)
    ab.kernel(scope["function"])[2, threads](xs, out)
    assert_same_bits(out, expected)
