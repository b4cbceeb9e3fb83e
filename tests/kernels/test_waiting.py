"""Threads that wait for each other through memory: locks, flags, and loops that only look alike."""

import numpy as np
import pytest

import abreast as ab
from abreast import simt as cuda
from abreast.ir.kernel.analyses.waiting import waits_of
from abreast.kernels import specialising
from abreast.runtime import registry


def tally(counts):
    counts[cuda.grid(1) % 3] += cuda.grid(1)


def spinning(lock, counts):
    while cuda.atomic.cas(lock, 0, 0, 1) != 0:
        pass
    tally(counts)
    cuda.atomic.exch(lock, 0, 0)


def with_a_flag(lock, counts):
    done = False
    while not done:
        if cuda.atomic.compare_and_swap(lock, 0, 1) == 0:
            tally(counts)
            cuda.atomic.exch(lock, 0, 0)
            done = True


def backing_off(lock, counts):
    delay = 1
    while lock[0] != 0 or cuda.atomic.exch(lock, 0, 1) == 1:
        for _ in range(delay):
            pass
        delay = min(2 * delay, 64)
    tally(counts)
    cuda.atomic.exch(lock, 0, 0)


def giving_up(lock, counts):
    for _ in range(10**9):
        if cuda.atomic.cas(lock, 0, 0, 1) == 0:
            tally(counts)
            cuda.atomic.exch(lock, 0, 0)
            break


def by_ticket(lock, counts):
    ticket = cuda.atomic.add(lock, 0, 1)
    while cuda.atomic.add(lock, 1, 0) != ticket:
        pass
    tally(counts)
    cuda.atomic.add(lock, 1, 1)


def in_shared_memory(lock, counts):
    own, partial = cuda.shared.array(1, np.int32), cuda.shared.array(3, np.int64)
    if cuda.threadIdx.x == 0:
        own[0], partial[:] = 0, 0
    cuda.syncthreads()
    spinning(own, partial)
    cuda.syncthreads()
    if cuda.threadIdx.x < 3:
        cuda.atomic.add(counts, cuda.threadIdx.x, partial[cuda.threadIdx.x])


@pytest.mark.parametrize(
    "locked", [spinning, with_a_flag, backing_off, giving_up, by_ticket, in_shared_memory]
)
def test_a_lock_admits_every_thread_in_turn(device, locked):
    blocks, counts = 2 if device == "reference" else 50, np.zeros(3, np.int64)
    ab.kernel(locked)[blocks, 40](np.zeros(2, np.int32), counts)
    assert counts.tolist() == [sum(range(k, blocks * 40, 3)) for k in range(3)]


def test_a_semaphore_admits_every_thread(device):
    @ab.kernel
    def counting(entered, counts):
        while cuda.atomic.add(entered, 0, 1) > 0:
            cuda.atomic.sub(entered, 0, 1)
        tally(counts)
        cuda.atomic.sub(entered, 0, 1)

    counting[1, 2](np.zeros(1, np.int32), counts := np.zeros(3, np.int64))
    assert counts.tolist() == [0, 1, 0]


def test_a_lock_that_is_only_tried_guards_its_data(device):
    @ab.kernel
    def trying(lock, counts):
        left = 2
        while left:
            if cuda.atomic.cas(lock, 0, 0, 1) == 0:
                tally(counts)
                cuda.atomic.exch(lock, 0, 0)
                left -= 1

    trying[2, 20](np.zeros(1, np.int32), counts := np.zeros(3, np.int64))
    assert counts.tolist() == [2 * sum(range(k, 40, 3)) for k in range(3)]


@ab.kernel
def relay(ready, totals, step):
    i = cuda.grid(1)
    if 0 <= i + step < len(totals):
        while cuda.atomic.add(ready, i + step, 0) == 0:
            pass
        totals[i] += totals[i + step]
    cuda.atomic.exch(ready, i, 1)


def test_a_thread_may_wait_for_an_earlier_one(device):
    totals = np.arange(80)
    relay[2, 40](np.zeros(80, np.int32), totals, -1)
    assert totals.tolist() == np.arange(80).cumsum().tolist()


@pytest.mark.parametrize("step", [1, 40], ids=["thread", "block"])
def test_a_wait_for_a_later_thread_ends_or_is_reported(device, step):
    ready, totals = np.zeros(80, np.int32), np.ones(80, np.int64)
    if registry.find(device).forward_progress:
        relay[2, 40](ready, totals, step)
        assert totals.tolist() == [len(range(i, 80, step)) for i in range(80)]
        return
    with pytest.raises(ab.DeviceError, match="waits for a thread") as raised:
        relay[2, 40](ready, totals, step)
    assert "while cuda.atomic.add(ready" in str(raised.value)


def retrying(xs):
    assumed, old = -1, xs[0]
    while old != assumed:
        assumed = old
        old = cuda.atomic.cas(xs, 0, assumed, assumed + 2)


def reloading(xs):
    while True:
        old = xs[0]
        if old >= 99 or cuda.atomic.cas(xs, 0, old, old + 2) == old:
            break


def retrying_with_a_flag(xs):
    done = False
    while not done:
        old = xs[0]
        if old >= 99:
            done = True
        else:
            done = cuda.atomic.cas(xs, 0, old, old + 2) == old


def probing(xs):
    slot = 0
    while cuda.atomic.cas(xs, slot, 0, 2) != 0:
        slot = (slot + 1) % len(xs)


def queueing(xs):
    while cuda.atomic.add(xs, 0, 1) < 32:
        pass


def in_place(xs):
    while xs[cuda.grid(1)] < 2:
        xs[cuda.grid(1)] += 1


@pytest.mark.parametrize(
    "loop", [retrying, reloading, retrying_with_a_flag, probing, queueing, in_place]
)
def test_a_loop_that_makes_its_own_progress_stays_parallel(loop, monkeypatch):
    found, xs = [], np.zeros(32, np.int64)
    monkeypatch.setattr(specialising, "waits_of", lambda f: found.append(waits_of(f)) or found[0])
    with ab.on("cpu"):
        ab.kernel(loop)[2, 16](xs)
    assert xs.sum() == 64
    assert found == [[]]
