"""Many threads at once: under a tight limit, and sharing launches."""

import ast
import contextlib
import gc
import itertools
import runpy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import abreast as ab
from abreast import config, garbage, simt
from abreast.arrays.running import batching, execution
from abreast.patterns import jobs
from abreast.runtime import registry

DATA = np.arange(512.0)


@ab.kernel
def add(xs, k):
    xs[simt.grid(1)] += k


def test_allocating_while_other_threads_copy(remote):
    memory = registry.find(remote).memory

    def work(k):
        block, back = memory.allocate(DATA.nbytes), np.empty_like(DATA)
        for _ in range(8):
            memory.upload(DATA + k, block)
        memory.download(block, back)
        memory.release(block)
        return back[0]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(600))) == list(range(600))


def test_two_hundred_threads_under_a_tight_limit(remote, counted, monkeypatch):
    gc.collect()
    monkeypatch.setattr(config.MEMORY_LIMIT, "_value", [6 * DATA.nbytes])
    shared, start = ab.asarray(DATA), threading.Barrier(200)

    def work(k):
        with ab.on(remote):
            start.wait()
            ab.evaluate(x := shared * k + ab.asarray(DATA))
            if k % 2:
                add[2, 256](x, k)
            else:
                x[:] = x + k
            x[::2] = 0
            return int(x.sum()) if k % 3 else int(x.numpy().sum())

    with ThreadPoolExecutor(200) as pool:
        assert list(pool.map(work, range(200))) == [256**2 * (k + 1) + 256 * k for k in range(200)]
    assert counted.evictions
    shared = None
    gc.collect()
    assert counted.device_bytes <= 0


@pytest.mark.parametrize("failing", [None, 3])
def test_jobs_that_wait_together_are_one_launch(remote, counted, monkeypatch, failing):
    store, gathered = jobs.store, threading.Event()

    def slow_at_first(job):
        while not gathered.wait(0.001):
            if sum(map(len, batching._waiting.values())) == 7:
                gathered.set()
        return store(job)

    def work(k):
        with ab.on(remote):
            lazy = ab.map(
                lambda x, z: (x * k + z, (1, 2)[int(k == failing) * 2]), DATA[: k + 1], 1j
            )
            try:
                return lazy[0].tolist()
            except IndexError:
                return None

    work(0)  # Threads that trace a function at the same moment each get a kernel of their own.
    monkeypatch.setattr(jobs, "store", slow_at_first)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(work, range(8)))
    assert found == [None if k == failing else list(DATA[: k + 1] * k + 1j) for k in range(8)]
    assert failing or counted.launches == {remote: 1 + 2}
    assert not batching._waiting


def test_a_write_during_an_upload_is_kept(remote, monkeypatch):
    x, memory = ab.asarray(DATA), registry.find(remote).memory
    upload = memory.upload

    def interrupted(*args):
        upload(*args)
        with ab.on("cpu"):
            x[0] = -1

    with monkeypatch.context() as patch:
        patch.setattr(memory, "upload", interrupted)
        assert float(x[1:].sum()) == DATA.sum()
    assert float(x.min()) == -1


def test_an_eviction_stalls_no_other_array(remote, monkeypatch):
    ab.evaluate(x := ab.asarray(DATA) + 1)
    device, seen = registry.find(remote), []
    download = device.memory.download

    def slow(*args):
        with ThreadPoolExecutor(1) as pool:
            seen.append(pool.submit(lambda: ab.asarray(DATA).numpy().sum()).result())
        download(*args)

    monkeypatch.setattr(device.memory, "download", slow)
    assert execution.read(x._output).vacate(device)
    assert seen == [DATA.sum()] and np.array_equal(x, DATA + 1)


def test_source_is_read_although_a_collection_would_parse_meanwhile(tmp_path, counted):
    """A finaliser lets another thread in. Here it parses for itself, to be on time."""
    path = tmp_path / "long.py"
    path.write_text("def f(n): return [x * x for x in range(n)]\n" + "[[[[0]]]]\n" * 4000)
    function = runpy.run_path(str(path))["f"]
    gc.callbacks.append(lambda phase, info: ast.parse("1"))
    try:
        offloaded = ab.offload(function)
    finally:
        gc.callbacks.pop()
    with ab.on("cpu"):
        assert offloaded(4) == [0, 1, 4, 9]
    assert counted.launches["cpu"] and gc.get_threshold()[0]


def test_one_helper_compiles_for_all_threads_and_runs_no_finaliser(monkeypatch):
    cpu, builders, thresholds = registry.find("cpu"), set(), gc.get_threshold()
    build = cpu.build

    def noted(kernel):
        builders.add((threading.current_thread(), gc.get_threshold()[0]))
        gc.disable()
        return build(kernel)

    def work(k):
        with ab.on("cpu"):
            return ab.map(eval(f"lambda x: x + {k}"), [0]).item()

    monkeypatch.setattr(cpu, "build", noted)
    try:
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(work, numbers := range(29_000, 29_006))) == list(numbers)
        assert gc.get_threshold() == thresholds and not gc.isenabled()
    finally:
        gc.enable()
    assert [(thread.name, threshold) for thread, threshold in builders] == [("abreast", 0)]


@pytest.mark.parametrize("calls", range(8))
def test_ctrl_c_at_any_step_of_a_pause_leaves_the_collector_on(calls):
    thresholds, countdown = gc.get_threshold(), itertools.count(calls, -1)

    def interrupt(frame, event, _):
        if event == "call" and not next(countdown):
            raise KeyboardInterrupt

    with contextlib.suppress(KeyboardInterrupt):
        sys.setprofile(interrupt)
        try:
            with garbage.collector_paused():
                pass
        finally:
            sys.setprofile(None)
    assert gc.get_threshold() == thresholds
