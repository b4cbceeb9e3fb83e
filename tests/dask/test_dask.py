"""Dask with abreast's chunks and with NumPy's, here and on one cluster of two worker processes."""

import linecache
import os
import signal
import time
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize
from dask.sizeof import sizeof
from distributed import Client, LocalCluster
from distributed.protocol import deserialize, serialize
from oracle import python

import abreast as ab
from abreast import config
from abreast.dask import Plugin
from abreast.dask.workers import Seat, take_seat

DATA = np.random.default_rng(0).random((8, 6))
CHUNKS = (4, 3)
CELL = """
import abreast as ab

def steps(n):
    count = 0
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        count += 1
    return count

def all_steps(chunk):
    return ab.map(steps, chunk)

@ab.offload
def total(count):
    with ab.on("cpu"):
        before = ab.stats().launches["cpu"]
        return sum(steps(n) for n in range(count)), ab.stats().launches["cpu"] > before
"""


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        c.register_plugin(Plugin())
        yield c


def chunked(data=DATA):
    return da.from_array(ab.asarray(data), CHUNKS)


def is_computed(array):
    return not array._owner._output.node.is_pending


@pytest.mark.parametrize(
    "text",
    [
        *("np.sqrt(x) * 2 + DATA", "x.sum()", "x.mean(axis=0)", "x.max(axis=1)"),
        *("x[1:7:2, ::-1]", "x[[7, 0, 2]]", "x.rechunk((3, 6))", "np.concatenate([x, x])"),
        *("x @ x.T", "np.tensordot(x, x, (0, 0))"),
    ],
)
def test_chunks_stay_arrays_and_never_fall_back(text, counted):
    lazy = eval(text, globals(), {"x": chunked()}).persist(scheduler="threads")
    assert all(type(chunk) is ab.Array and is_computed(chunk) for chunk in lazy.dask.values())
    result = lazy.compute(scheduler="sync")
    assert type(result) is ab.Array and not counted.fallbacks
    np.testing.assert_allclose(result, eval(text, globals(), {"x": da.from_array(DATA, CHUNKS)}))


def test_a_chain_is_one_launch_a_chunk_and_slicing_downloads_nothing(counted):
    with ab.on("reference"):
        x = chunked().map_blocks(lambda chunk: chunk + 1, meta=ab.zeros((0, 0)))
        x = (x * 2 - 3).persist(scheduler="sync")
        assert counted.launches["reference"] == 4
        x[1:, :1].persist(scheduler="sync")
    assert counted.bytes_to_host == 0


def test_sizes_and_tokens_compute_nothing():
    x = ab.arange(1000.0) * 2
    assert [sizeof(a) for a in (x, x[::2], ab.broadcast_to(x, (9, 1000)))] == [8000, 4000, 8000]
    tokens = [tokenize(a) for a in (x, x, x[::2], x[1::2], x + 1)]
    assert tokens[0] == tokens[1] and len(set(tokens)) == 4 and not is_computed(x)


@pytest.mark.parametrize("copy", [True, False])
def test_a_write_changes_the_token(copy):
    x = ab.asarray(DATA.copy(), copy=copy)
    before = tokenize(x)
    x[0, 0] = 5
    assert tokenize(x) != before


@pytest.mark.parametrize("data", [DATA, DATA.T, DATA[:0], np.array(2j), np.zeros(3, "i4,f8")])
def test_serialising_keeps_values_and_writes_reach_no_frame(data):
    original = ab.asarray(data)
    header, frames = serialize(original)
    twin = deserialize(header, frames)
    assert header["serializer"] == "dask" and type(twin) is ab.Array
    np.testing.assert_array_equal(twin.numpy(), data, strict=True)
    twin[(slice(1),) * data.ndim] = np.ones((), data.dtype)
    np.testing.assert_array_equal(original.numpy(), data)


def test_serialising_copies_nothing():
    x = ab.asarray(DATA)
    (sent,), (sent_on,) = serialize(x)[1], serialize(deserialize(*serialize(x)))[1]
    assert np.shares_memory(np.asarray(sent), np.asarray(sent_on))


def test_seats_share_gpus_and_cores():
    def device(name, uses_host_cores=False):
        return SimpleNamespace(name=name, memory=name != "cpu", uses_host_cores=uses_host_cores)

    cpu, pocl, card = device("cpu"), device("opencl:1", True), device("opencl:0")
    machine = [cpu, device("cuda:0"), device("cuda:1"), card, pocl]
    seats = [Seat(number, 3) for number in range(3)]
    assert [seat.gpu(machine).name for seat in seats] == ["cuda:0", "cuda:1", "cuda:0"]
    assert (seats[1].gpu([cpu, card, pocl]), seats[1].gpu([cpu, pocl])) == (card, None)
    assert [[seat.threads(n) for seat in seats] for n in (8, 2)] == [[3, 3, 2], [1, 1, 1]]


def test_a_new_worker_takes_the_vacant_seat():
    seats = []
    assert [take_seat(seats, x, {*"abc"}) for x in "abca"] == [(0, 3), (1, 3), (2, 3), (0, 3)]
    assert [take_seat(seats, "d", {*"ad"}), take_seat(seats, "e", {*"ade"})] == [(1, 3), (2, 3)]
    assert take_seat(seats, "f", {*"adef"}) == (3, 4)


def test_mistakes_are_explained():
    with pytest.raises(ab.ConfigError, match="threads cannot be 0"):
        Plugin(threads=0)
    done = python("import sys; sys.modules['dask'] = None; import abreast.dask", check=False)
    assert 'pip install "abreast[dask]"' in done.stderr


def test_a_cluster_computes_and_weighs_its_chunks(client):
    x = client.persist(chunked() * 2)
    client.gather(client.futures_of(x))
    held = client.run(
        lambda dask_worker: [
            (type(chunk), chunk._owner._output.node.is_pending, dask_worker.state.tasks[key].nbytes)
            for key, chunk in dask_worker.data.items()
        ]
    )
    assert [chunk for chunks in held.values() for chunk in chunks] == [(ab.Array, False, 96)] * 4
    product = client.compute(x @ x.T).result()
    assert type(product) is ab.Array
    np.testing.assert_allclose(product, 4 * DATA @ DATA.T)


def test_a_cluster_turns_columns_into_rows(client):
    with client.as_current():
        rows = da.from_array(ab.asarray(DATA), (8, 1)).rechunk((1, 6), threshold=1)
    np.testing.assert_array_equal(client.compute(rows).result().numpy(), DATA)


def test_an_error_is_that_of_the_task_that_wrote_it(client):
    future = client.submit(lambda xs: ab.tabulate(lambda i: xs[i + 1], 3), ab.zeros(3))
    assert isinstance(future.exception(), IndexError)
    assert client.run(lambda: ab.synchronize())


def test_functions_from_a_notebook_compile_on_workers(client, monkeypatch):
    monkeypatch.setitem(linecache.cache, "<cell>", (0, None, CELL.splitlines(True), "<cell>"))
    exec(compile(CELL, "<cell>", "exec"), cell := {"__name__": "__main__"})
    x = da.arange(8, chunks=4).map_blocks(ab.asarray).map_blocks(cell["all_steps"])
    expected = [cell["steps"](n) for n in range(8)]
    assert client.compute(x).result().tolist() == expected
    assert client.submit(cell["total"], 8).result() == (sum(expected), True)


def test_a_job_survives_a_killed_worker_whose_successor_is_set_up(client, tmp_path):
    def draw(rng, victim=None):
        if victim and not victim.exists():
            victim.write_text(str(os.getpid()))
            os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
        return rng.random(100).sum()

    def shares():
        return client.run(lambda: (os.getpid(), config.THREADS.get(), config.DEVICE.get()))

    before, victim = shares(), tmp_path / "victim"
    streams = ab.random.default_rng(1).spawn(6)
    futures = client.map(draw, streams, [None, None, None, victim, None, None])
    assert [*map(float, client.gather(futures))] == [float(draw(rng)) for rng in streams]
    client.wait_for_workers(2, timeout=60)
    while not all(client.run(lambda dask_worker: dask_worker.status.name == "running").values()):
        time.sleep(0.05)
    after = shares()
    assert {x[0] for x in before.values()} - {x[0] for x in after.values()} == {
        int(victim.read_text())
    }
    assert sorted(x[1:] for x in after.values()) == sorted(x[1:] for x in before.values())
    assert sum(threads for _, threads, _ in after.values()) == max(config.usable_cores(), 2)
