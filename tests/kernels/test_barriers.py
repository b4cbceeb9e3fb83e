"""Barriers, with shared and local memory, on every device."""

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast import simt as cuda
from abreast.backends.opencl import printers

rng = np.random.default_rng(6)
TILE = 8


def block_total(partial, combine):
    t, width = cuda.threadIdx.x, 1
    while width < cuda.blockDim.x:
        cuda.syncthreads()
        if t % (2 * width) == 0 and t + width < cuda.blockDim.x:
            partial[t] = combine(partial[t], partial[t + width])
        width *= 2
    cuda.syncthreads()
    return partial[0]


@pytest.mark.parametrize("threads", [1, 8, 32, 100, 256])
def test_barriers_in_a_loop_in_a_called_function(device, threads):
    @ab.kernel
    def centre(xs, out):
        partial, i = cuda.shared.array(cuda.blockDim.x, xs.dtype), cuda.grid(1)
        own = partial[cuda.threadIdx.x] = xs[i]
        out[i] = own - block_total(partial, lambda a, b: a + b)

    xs = rng.integers(100, size=(3, threads))
    centre[3, threads](xs.ravel(), out := np.zeros(xs.size, int))
    assert_same_bits(out.reshape(xs.shape), xs - xs.sum(1, keepdims=True))


@pytest.mark.parametrize("tile", [TILE, 16, 5])
def test_a_tiled_product_whose_tile_is_captured(device, tile):
    @ab.kernel
    def multiply(a, b, c):
        left = cuda.shared.array(shape=(tile, tile), dtype=np.float32)
        right = cuda.shared.array(shape=(tile, tile + 1), dtype=np.float32)
        x, y = cuda.grid(2)
        tx, ty, total = cuda.threadIdx.x, cuda.threadIdx.y, 0.0
        for start in range(0, a.shape[1], tile):
            left[ty, tx] = a[y, start + tx] if y < a.shape[0] and start + tx < a.shape[1] else 0
            right[ty, tx] = b[start + ty, x] if x < b.shape[1] and start + ty < b.shape[0] else 0
            cuda.syncthreads()
            for k in range(tile):
                total += left[ty, k] * right[k, tx]
            cuda.syncthreads()
        if y < c.shape[0] and x < c.shape[1]:
            c[y, x] = total

    a, b = (rng.integers(9, size=shape).astype(np.float32) for shape in ((19, 37), (37, 21)))
    multiply[(-(-21 // tile), -(-19 // tile)), (tile, tile)](a, b, c := np.zeros((19, 21), "f4"))
    assert_same_bits(c, a @ b)


@ab.kernel
def smooth(xs, out, rounds):
    i, t = cuda.grid(1), cuda.threadIdx.x
    if i >= len(xs):
        return
    cells = cuda.shared.array(128, np.int64)
    value = xs[i]
    for k in range(rounds[0]):
        cells[t] = value
        cuda.syncthreads()
        value += cells[t - 1] if t else k
        cuda.syncthreads()
        if value % 3 == 0:
            continue
        value += 1
    out[i] = value


@pytest.mark.parametrize("length", [1, 128, 300])
def test_threads_return_before_a_barrier(device, length):
    xs = rng.integers(100, size=length)
    smooth[4, 128](xs, out := np.zeros(length, int), np.array([3]))
    for k in range(3):
        xs = xs + np.where(np.arange(length) % 128, np.roll(xs, 1), k)
        xs += xs % 3 != 0
    assert_same_bits(out, xs)


def test_threads_leave_a_loop_of_barriers_one_by_one(device):
    @ab.kernel
    def count_down(out):
        left, t = cuda.shared.array(1, np.int32), cuda.threadIdx.x
        for turn in range(cuda.blockDim.x):
            if t == turn:
                left[0] = left[0] + t if turn else 0
                out[t] = left[0]
                return
            cuda.syncthreads()

    count_down[1, 70](out := np.zeros(70, int))
    assert_same_bits(out, np.arange(70).cumsum())


def test_a_fault_between_barriers_is_reported(device):
    with pytest.raises(IndexError, match="index 0 is out of bounds"):
        smooth[2, 128](np.ones(200, int), np.zeros(200, int), np.zeros(0, int))
    with pytest.raises(IndexError, match="size 128"):
        smooth[1, 130](np.ones(200, int), np.zeros(200, int), np.array([2]))


def test_a_branch_that_a_whole_block_takes_and_local_arrays_across_barriers(device):
    @ab.kernel
    def shuffle(xs, out):
        own, cells = cuda.local.array((2, 2), xs.dtype), cuda.shared.array(48, xs.dtype)
        i, t = cuda.grid(1), cuda.threadIdx.x
        for k in range(4):
            own[k // 2, k % 2] = xs[i] * k
        if cuda.blockIdx.x % 2:
            cells[t] = own[1, t % 2]
            cuda.syncthreads()
            result = cells[47 - t]
        else:
            result = 0
        out[i] = result + own[0, 1]

    xs = (rng.integers(9, size=(2, 48)) + 1j).astype(np.complex64)
    shuffle[2, 48](xs.ravel(), out := np.zeros(96, np.complex64))
    assert out.tolist() == [*xs[0], *(xs[1] * (2 + np.arange(48) % 2))[::-1] + xs[1]]


def test_local_arrays_without_barriers(device):
    @ab.kernel
    def sort_rows(rows):
        i, own = cuda.grid(1), cuda.local.array(rows.shape[1], np.int32)
        for n, x in enumerate(rows[i]):
            while n > 0 and own[n - 1] > x:
                own[n], n = own[n - 1], n - 1
            own[n] = x
        for n in range(len(own)):
            rows[i, n] = own[n]

    for width in (3, 9):
        expected = np.sort(rows := rng.integers(100, size=(80, width)))
        sort_rows[2, 40](rows)
        assert_same_bits(rows, expected)


def in_a_branch(xs):
    if cuda.threadIdx.x < 3:
        cuda.syncthreads()
    xs[0] = 1


def in_a_ragged_loop(xs):
    for _ in range(xs[cuda.threadIdx.x]):
        cuda.syncthreads()
    xs[0] = 1


def after_a_continue(xs):
    for k in range(3):
        if cuda.threadIdx.x == k:
            continue
        cuda.syncthreads()
    xs[0] = 1


def before_a_break(xs):
    for k in range(3):
        cuda.syncthreads()
        if cuda.threadIdx.x == k:
            break
    xs[0] = 1


@pytest.mark.parametrize(
    "function", [in_a_branch, in_a_ragged_loop, after_a_continue, before_a_break]
)
def test_a_barrier_that_only_some_threads_reach_is_refused(device, function):
    with pytest.raises(ab.CompileError, match="only some threads reach this barrier") as caught:
        ab.kernel(function)[1, 128](xs := np.zeros(128, int))
    assert "cuda.syncthreads()" in str(caught.value) and not xs.any()


def test_a_loop_that_only_returns_can_end(device):
    @ab.kernel
    def drain(left):
        t = cuda.threadIdx.x
        while True:
            cuda.syncthreads()
            if left[t] <= 0:
                return
            left[t] -= 3

    drain[1, 50](left := np.arange(50))
    assert_same_bits(left, -(-np.arange(50) % 3))


@pytest.mark.parametrize("name", [device.name for device in ab.devices()])
def test_an_endless_loop_that_is_never_entered_adds_no_barrier(name):
    @ab.kernel(checks=False)
    def shifted(xs, out, spins):
        t, cells = cuda.threadIdx.x, cuda.shared.array(40, np.int64)
        x = cells[t] = xs[t]
        cuda.syncthreads()
        if x % 2:
            while spins:
                x += 1
            x += 5
        x += cells[(t + 1) % 40]
        cuda.syncthreads()
        cells[t] = x
        cuda.syncthreads()
        out[t] = cells[(t + 2) % 40]

    xs, out = np.arange(40) * 7, np.zeros(40, int)
    with ab.on(name):
        shifted[1, 40](xs, out, np.False_)
    assert_same_bits(out, np.roll(xs + xs % 2 * 5 + np.roll(xs, -1), -2))


@pytest.mark.parametrize("name", [device.name for device in ab.devices()])
def test_a_loop_of_barriers_that_could_be_endless_needs_no_rounds(name, monkeypatch):
    @ab.kernel(checks=False)
    def total(xs, out, spins):
        t, cells, width = cuda.threadIdx.x, cuda.shared.array(64, np.int64), 32
        cells[t] = xs[t]
        cuda.syncthreads()
        while (width > 0) | spins:
            if t < width:
                cells[t] += cells[t + width]
            cuda.syncthreads()
            width //= 2
        out[t] = cells[0]

    monkeypatch.setattr(printers.RoundsPrinter, "body", lambda _: pytest.fail("it runs in rounds"))
    xs, out = np.arange(64) * 7, np.zeros(64, int)
    with ab.on(name):
        total[1, 64](xs, out, np.False_)
    assert_same_bits(out, np.full(64, xs.sum()))


def test_a_thread_that_returns_after_others_continue_stays_gone(device):
    @ab.kernel
    def count(out, stop):
        t = cuda.threadIdx.x
        for step in range(4):
            out[t] += 1
            cuda.syncthreads()
            if t % 2:
                continue
            if step == stop:
                return

    count[1, 256](out := np.zeros(256, int), 1)
    assert out.tolist() == [2, 4] * 128


def test_a_fault_ends_a_block_that_waits_for_the_thread(device):
    @ab.kernel
    def wait(out, i):
        t, done = cuda.threadIdx.x, cuda.shared.array(1, np.int32)
        if t == 0:
            done[0] = 0
        cuda.syncthreads()
        while done[0] == 0:
            cuda.syncthreads()
            if t == 0:
                out[i] = done[0] = 1
            cuda.syncthreads()

    with pytest.raises(IndexError, match="index 99"):
        wait[2, 64](np.zeros(4), 99)
    wait[1, 64](out := np.zeros(4), 3)
    assert out.tolist() == [0, 0, 0, 1]


def test_each_thread_keeps_what_it_read_from_one_place(device):
    @ab.kernel
    def bump(cells, out):
        t, before, go_on = cuda.threadIdx.x, cells[0], cells[2]
        if t in (0, 127):
            cells[t % 2] += 1
        after = cells[1]
        if go_on:
            cuda.syncthreads()
        out[t] = before if t == 0 else after

    bump[1, 128](np.array([10, 20, 1]), out := np.zeros(128, int))
    assert (out[0], out[127]) == (10, 21)


def test_large_local_arrays_work_or_are_refused(device):
    @ab.kernel
    def hoard(out):
        t, own = cuda.threadIdx.x, cuda.local.array(8000, np.int64)
        own[:] = t
        out[t] = own[out[t]]

    if any(each.name == device and each.uses_host_cores for each in ab.devices()):
        with pytest.raises(ab.UnsupportedError, match=r"(?s)64,000 bytes of local.*local\.array"):
            hoard[1, 256](np.zeros(256, int))
    hoard[1, 16](out := np.zeros(16, int))
    assert out.tolist() == [*range(16)]
