"""Data moves when it is needed, and memory returns when its array dies."""

import operator
import sys
import tracemalloc

import numpy as np
import pytest

import abreast as ab
from abreast import config
from abreast.arrays.running import pieces
from abreast.backends import staging
from abreast.runtime import registry
from abreast.runtime.memory import copying, draining, pools
from abreast.runtime.placement import machine

pytestmark = pytest.mark.usefixtures("no_garbage")

DATA = np.ones(2**17)


def test_an_array_is_uploaded_once_and_only_what_is_read_comes_back(remote, counted):
    x = ab.asarray(DATA)
    for _ in range(10):
        ab.evaluate(y := x + 1, x * 2)
    assert (counted.bytes_to_device, counted.bytes_to_host) == (DATA.nbytes, 0)
    assert ab.reduce(operator.add, y, 0).item() == 2 * DATA.size
    assert (counted.bytes_to_device, counted.bytes_to_host) == (DATA.nbytes, 8)


def test_arrays_cross_between_devices(remote):
    there = ab.asarray(DATA) + 1
    with ab.on("cpu"):
        here = there * 2
    assert (here + there).numpy().min() == 6


def test_memory_is_freed_when_its_array_is_unreferenced(device, counted):
    x = ab.asarray(DATA) + 1
    ab.evaluate(x)
    assert counted.host_bytes + counted.device_bytes == DATA.nbytes
    view = np.asarray(x)[5:]
    del x
    assert (counted.host_bytes, counted.device_bytes) == (DATA.nbytes, 0)
    del view
    assert counted.host_bytes == 0


def test_host_memory_is_reused():
    with ab.on("cpu"):
        addresses = {ab.map(abs, DATA).numpy().ctypes.data for _ in range(10)}
    copies = sys.version_info >= (3, 14)  # It cannot tell that the array is about to die.
    assert len(addresses) == 1 + copies


def test_a_dot_product_of_a_hundred_million_elements_allocates_no_array():
    ones = ab.asarray(np.ones(10**8, np.float32), copy=False)
    with ab.on("cpu"):
        tracemalloc.start()
        total = ab.reduce(operator.add, ab.map(operator.mul, ones, ones), 0).item()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert total == 10**8
    assert peak < 10**7


def test_arrays_in_reference_cycles_make_room(remote, monkeypatch):
    limit = 3 * DATA.nbytes
    monkeypatch.setattr(config.MEMORY_LIMIT, "get", lambda: limit)
    for k in range(20):
        cycle = [ab.tabulate(lambda i: i + k, DATA.size)]
        cycle.append(cycle)
        assert np.asarray(cycle[0])[0] == k
        assert pools.pool_of(registry.find(remote)).live_bytes <= limit


def test_running_out_of_memory_is_an_error_that_leaves_no_trace(device, counted):
    with pytest.raises(MemoryError, match="no room"):
        ab.tabulate(lambda i: (np.uint8(0), i), 2**55)[0].numpy()
    assert counted.host_bytes <= 0 and counted.device_bytes <= 0
    assert ab.reduce(operator.add, np.ones(4), 0).item() == 4


def test_the_least_recently_used_is_evicted(remote, counted, monkeypatch):
    draining.drain(registry.find(remote))  # Caches, such as that of a histogram's edges, go first.
    counted.reset()
    monkeypatch.setattr(config.MEMORY_LIMIT, "_value", [4 * DATA.nbytes])
    arrays = []
    for k in range(4):
        arrays.append(ab.full(DATA.size, float(k)))
        ab.evaluate(arrays[k])
    ab.evaluate(arrays[0] + arrays[3])
    assert (counted.evictions, counted.bytes_to_host) == (1, DATA.nbytes)
    assert "the host" in ab.explain(arrays[1])
    assert [x.numpy()[0] for x in arrays] == [0, 1, 2, 3]


@pytest.mark.parametrize("size", [staging.LEAST_BYTES, 4 * staging.SLOT_BYTES + 3])
@pytest.mark.parametrize("name", [x.name for x in ab.devices() if x.memory])
def test_large_copies_go_through_pinned_slots(name, size, monkeypatch):
    memory = registry.find(name).memory
    monkeypatch.setattr(memory, "is_staged", True)
    data = np.random.default_rng(0).integers(0, 256, size, np.uint8)
    with ab.on(name):
        assert np.array_equal((ab.asarray(data) + 1).numpy(), data + 1)
    assert memory.staging._idle


@pytest.mark.parametrize("name", [x.name for x in ab.devices() if x.memory])
def test_a_long_job_from_the_host_and_back_overlaps_its_copies(name, counted, monkeypatch):
    monkeypatch.setattr(pieces, "_LEAST_OVERLAPPED_BYTES", 0)
    monkeypatch.setattr(pieces, "_MADE_BYTES", DATA.nbytes // 2)
    monkeypatch.setattr(registry.find(name).memory, "is_staged", True)
    with ab.on(name):
        more, less = ab.map(lambda x: (x + 1, x - 1), ab.asarray(DATA, copy=False))
        assert np.array_equal(more.numpy(), DATA + 1) and np.array_equal(less.numpy(), DATA - 1)
    assert counted.launches[name] > 3
    assert 2 * counted.bytes_to_device == counted.bytes_to_host == 2 * DATA.nbytes


@pytest.mark.parametrize("name", [x.name for x in ab.devices() if x.memory])
def test_a_product_in_blocks_is_fetched_into_its_columns(name, monkeypatch):
    monkeypatch.setattr(registry.find(name).memory, "is_staged", True)
    a, b = (np.random.default_rng(0).integers(9, size=x) for x in ((40, 50), (50, 600)))
    monkeypatch.setattr(config.MEMORY_LIMIT, "_value", [b.nbytes])
    with ab.on(name):
        assert np.array_equal(ab.asarray(a) @ ab.asarray(b), a @ b)


@pytest.mark.parametrize(
    "part", [np.s_[1:, :], np.s_[:, 3:-2], np.s_[::-1, 1:], np.s_[:, ::2], np.s_[1]], ids=str
)
def test_large_copies_on_the_host_touch_only_their_elements(part, monkeypatch):
    monkeypatch.setattr(copying, "_BYTES_PER_THREAD", 64)
    monkeypatch.setattr(machine, "cores", lambda: 3)
    source = np.random.default_rng(0).integers(1, 256, (301, 1031), np.uint8)
    found, expected = np.zeros((2, *source.shape), np.uint8)
    copying.copy_into(found[part], source[part])
    expected[part] = source[part]
    assert np.array_equal(found, expected)
