"""Choosing devices, and the settings."""

import asyncio
import threading

import numpy as np
import pytest
from oracle import python

import abreast as ab
from abreast import config


def used_by(array):
    before = ab.stats().launches
    array.numpy()
    return set(ab.stats().launches - before)


def test_the_cpu_comes_first_and_any_device_can_be_given_itself():
    assert ab.devices()[0].name == "cpu"
    for device in ab.devices():
        with ab.on(device):
            assert used_by(ab.map(abs, [1])) == {device.name}


def test_an_array_runs_where_it_was_written():
    with ab.on("reference"):
        inner = ab.map(abs, [1])
        with ab.on("auto"):
            assert used_by(ab.map(abs, [1])) == {"cpu"}
    assert used_by(inner + 1) == {"reference", "cpu"}


def test_the_choice_is_per_thread_and_per_task():
    written = []

    async def write(name):
        with ab.on(name):
            await asyncio.sleep(0)
            written.append(ab.map(abs, [1]))

    async def both():
        await asyncio.gather(write("reference"), write("cpu"))

    asyncio.run(both())
    with ab.on("reference"):
        thread = threading.Thread(target=lambda: written.append(ab.map(abs, [1])))
        thread.start()
        thread.join()
    assert [used_by(array) for array in written] == [{"reference"}, {"cpu"}, {"cpu"}]


@pytest.mark.parametrize("name", ["tpu", "cpu:1", "cuda:99", ""])
def test_an_unknown_device_is_refused(name):
    for choose in (ab.on, lambda name: ab.configure(device=name)):
        with pytest.raises(ab.UnknownDeviceError, match=repr(name)) as caught:
            choose(name)
        assert caught.value.remedy


def test_a_wrong_setting_changes_none():
    threads = config.THREADS.get()
    with pytest.raises(ab.ConfigError, match="memory_limit cannot be 'lots'"):
        ab.configure(threads=threads + 1, memory_limit="lots")
    assert config.THREADS.get() == threads


@pytest.mark.parametrize(
    ("text", "size"), [("512MB", 512 * 10**6), ("1.5 GiB", 3 * 2**29), (1000, 1000), ("none", None)]
)
def test_sizes(text, size):
    assert config.MEMORY_LIMIT.parse(text) == size


def test_settings_come_from_the_environment_and_configure_overrides_them():
    script = """
        import abreast as ab
        ab.map(abs, [1]).numpy()
        ab.configure(device="cpu", threads=1)
        ab.map(abs, [1]).numpy()
        print(dict(ab.stats().launches))
    """
    assert python(script, ABREAST_DEVICE="reference").stdout == "{'reference': 1, 'cpu': 1}\n"
    failed = python(script, ABREAST_THREADS="0", check=False)
    assert "ABREAST_THREADS cannot be '0'" in failed.stderr


def test_auto_keeps_to_the_gpu_that_has_the_data():
    for device in ab.devices()[1:]:
        with ab.on(device):
            ab.evaluate(x := ab.asarray(np.ones(10)) + 1)
        assert used_by(x + 1) == {device.name}
    assert used_by(ab.asarray(np.ones(10)) + 1) == {"cpu"}


def test_no_back_end_is_imported_until_it_is_used():
    script = """
        import sys, abreast as ab
        def loaded():
            print([m for m in ("llvmlite", "pyopencl", "cuda.bindings") if m in sys.modules])
        lazy = ab.map(abs, [1])
        loaded()
        lazy.numpy()
        loaded()
    """
    assert python(script).stdout == "[]\n['llvmlite']\n"
