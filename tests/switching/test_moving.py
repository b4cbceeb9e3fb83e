"""`abreast ctl PID device`."""

import operator
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import abreast as ab
from abreast import config, simt
from abreast.runtime import registry
from abreast.runtime.memory import draining, pools
from abreast.runtime.memory.buffers import Buffer

DATA = np.arange(1000.0)


@pytest.fixture(autouse=True)
def settings_return(monkeypatch):
    monkeypatch.setattr(config.DEVICE, "_value", [])
    monkeypatch.setattr(registry, "_named", {})
    real = [*ab.devices(), registry.find("reference")]  # Other tests have made some up.
    monkeypatch.setattr(
        pools, "pooled_devices", lambda: [x for x in real if x in pools._of_devices]
    )
    monkeypatch.setattr(draining, "_PATIENCE_SECONDS", 0.1)


def test_arrays_leave_and_new_work_goes_elsewhere(remote, here, monkeypatch):
    source, released = registry.find(remote), []
    release = source.memory.release
    monkeypatch.setattr(source.memory, "release", lambda x: (released.append(x), release(x)))
    with ThreadPoolExecutor(1) as outside_the_block:
        run = lambda function: outside_the_block.submit(function).result()
        here("device", remote)
        uploaded = ab.asarray(DATA)
        ab.evaluate(computed := run(lambda: uploaded + 1), run(lambda: uploaded + 2))
        lazy, before = run(lambda: computed + 3), ab.stats()
        assert before.device_bytes >= 2 * DATA.nbytes

        drained = {each.pop("device"): each for each in here("device", "cpu")["drained"]}
        assert drained[remote]["moved_bytes"] >= 2 * DATA.nbytes
        assert drained[remote]["remaining_bytes"] == 0
        assert pools.pool_of(registry.find(remote)).live_bytes == 0
        assert len(released) >= 3
        results = run(lambda: [x.tolist() for x in (uploaded, computed, lazy, computed + 4)])
    assert results == [list(DATA + k) for k in (0, 1, 4, 5)]
    assert set(ab.stats().launches - before.launches) == {"cpu"}
    assert "device: cpu" in here.text("list")


def test_what_cannot_leave_is_reported(here):
    device = registry.find("reference")
    buffer = Buffer.holding(DATA)
    lease = buffer.lease(device)
    assert "is still in use there" in here.text("device", "cpu")
    del lease
    assert "is still in use" not in here.text("device", "cpu")


def test_a_copy_that_the_host_has_too_is_not_downloaded():
    device, buffer, before = registry.find("reference"), Buffer.holding(DATA), ab.stats()
    buffer.lease(device)
    assert buffer.vacate(device)
    assert (buffer.homes, ab.stats().bytes_to_host) == ([], before.bytes_to_host)


def test_refusals_leave_the_device(here):
    here("device", "reference")
    assert "there is no device 'gpu'" in here.refusal("device", "gpu")
    assert here("list")["devices"] == ["reference"]
    assert here("device", "cpu", "reference")["devices"] == ["cpu", "reference"]
    assert here("device", "auto") == {"ok": True, "devices": ["auto"], "drained": []}


@ab.kernel
def increment(xs):
    xs[simt.grid(1)] += 1


def test_buffers_may_be_moved_at_any_line_of_a_job():
    """As another thread might do. A tracer tries it between every two lines that touch buffers."""
    device, moves = registry.find("reference"), []
    pool = pools.pool_of(device)

    def interfere(frame, event, _):
        files = ("buffers.py", "launching.py", "operands.py", "jobs.py", "residency.py")
        if frame.f_code.co_filename.endswith(files):
            if not lock._is_owned():
                moves.extend(buffer.vacate(device) for buffer in filter(None, pool.owners()))
            return interfere

    lock = sys.modules[Buffer.__module__]._whereabouts
    host = np.zeros(8)
    with ab.on(device):
        sys.settrace(interfere)
        try:
            increment[1, 8](xs := ab.asarray(np.arange(8.0)))
            increment[1, 8](xs)
            increment[1, 8](both := ab.asarray(xs.tolist()))
            increment[1, 8](host)
            total = ab.reduce(operator.add, ab.tabulate(lambda i: i, 100_000), 0).item()
            results = xs.tolist(), both.tolist(), host.tolist(), total
        finally:
            sys.settrace(None)
    assert results == ([*range(2, 10)], [*range(3, 11)], [1] * 8, sum(range(100_000)))
    assert sum(moves) >= 5


def test_draining_while_threads_launch(remote):
    device, done = registry.find(remote), threading.Event()
    shared = ab.asarray(DATA[:64]) + 0

    def work():
        with ab.on(device):
            xs, turns = ab.asarray(np.zeros(64)), 0
            while not done.is_set():
                increment[1, 64](xs)
                turns += 1
                assert (shared + xs).tolist() == list(DATA[:64] + turns)

    with ThreadPoolExecutor(4) as pool:
        workers, moved = [pool.submit(work) for _ in range(4)], 0
        try:
            while moved < 20 * 512 and not any(worker.done() for worker in workers):
                moved += draining.drain(device).moved_bytes
        finally:
            done.set()
        for worker in workers:
            worker.result()
    assert draining.drain(device).remaining_bytes == pools.pool_of(device).live_bytes == 0
