"""The OpenCL back end's guards, against drivers that are made to look older or poorer."""

import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from oracle import agrees, python

import abreast as ab
from abreast import simt
from abreast.backends.device import Missing
from abreast.backends.opencl import discovery
from abreast.runtime import registry
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import placing

cl = pytest.importorskip("pyopencl", reason="needs the opencl extra")
HANDLES = [device.context.device for device in registry.present(("opencl",))]
pytestmark = pytest.mark.skipif(not HANDLES, reason="needs an OpenCL device")

NO_FLOAT64 = {"extensions": "cl_khr_int64_base_atomics cl_khr_int64_extended_atomics"}
TOO_NEW = {"version": "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"}
SINGLES = np.float32([1, 2, 3])


class Disguised:
    """A real device that gives some other answers."""

    def __init__(self, **answers):
        vars(self).update(answers)

    def __getattr__(self, name):
        return getattr(HANDLES[0], name)


def platform(*handles, name="a platform"):
    return SimpleNamespace(name=name, version="1", get_devices=lambda: handles)


@pytest.fixture
def discover(monkeypatch):
    def among(*platforms):
        monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
        return discovery.discover()

    return among


@pytest.fixture
def poorer(discover, monkeypatch):
    """Make "opencl" a device that says that it has less, and runs on the real one."""

    def install(**answers):
        (device,) = discover(platform(Disguised(name=repr(answers), **answers)))
        device.context.device = HANDLES[0]
        monkeypatch.setitem(registry._discovered, "opencl", [device])
        monkeypatch.setattr(registry, "_named", {registry.AUTO: None})
        return device

    return install


def test_float64_is_refused_where_it_is_used_and_float32_still_runs(poorer):
    def third(x):
        return np.float64(x) / 3

    assert "without float64" in poorer(**NO_FLOAT64).description
    with ab.on("opencl"):
        with pytest.raises(ab.DeviceError, match=r"(?s)does not have float64.*float64\(x\) / 3"):
            ab.map(third, SINGLES).numpy()
        agrees(lambda x: x * 0.1 + 1, SINGLES)


@pytest.mark.parametrize(
    ("config", "function", "message"),
    [("CORRECTLY_ROUNDED_DIVIDE_SQRT", lambda x: x + x, "denormals"), ("DENORM", np.sqrt, "round")],
)
def test_float32_that_could_differ_is_refused(poorer, config, function, message):
    poorer(single_fp_config=getattr(cl.device_fp_config, config))
    with ab.on("opencl"), pytest.raises(ab.DeviceError, match=message):
        ab.map(function, SINGLES).numpy()


def test_atomics_and_blocks_that_a_device_does_not_have(poorer):
    @ab.kernel
    def count(total):
        simt.atomic.add(total, 0, 1)

    poorer(extensions="cl_khr_fp64", max_work_group_size=64)
    with ab.on("opencl"):
        with pytest.raises(ab.DeviceError, match="64-bit atomics"):
            count[2, 64](np.zeros(1, np.int64))
        with pytest.raises(ab.ConfigError, match="at most 64"):
            count[1, 128](np.zeros(1, np.int32))
        count[2, 64](total := np.zeros(1, np.int32))
    assert total[0] == 128


@pytest.mark.parametrize(
    ("kind", "answers", "chosen"),
    [("GPU", {}, "opencl:0"), ("GPU", NO_FLOAT64, "cpu"), ("CPU", {}, "cpu")],
)
def test_auto_sends_heavy_work_only_to_a_whole_gpu(poorer, monkeypatch, kind, answers, chosen):
    monkeypatch.setitem(registry._discovered, "cuda", Missing("cuda", "", ""))
    poorer(type=getattr(cl.device_type, kind), **answers)
    assert (
        placing.decide(placing.Request(kind, 10**15, 12, [Buffer.holding(SINGLES)])).device.name
        == chosen
    )


def test_a_pocl_that_does_not_know_the_processor_is_passed_over(discover):
    old = platform(Disguised(name="old", **TOO_NEW))
    missing = discover(old)
    assert "too old" in missing.reason and "pocl-opencl-icd" in missing.remedy
    (device,) = discover(old, platform(Disguised(name="new")))
    assert (device.name, device.description[:3]) == ("opencl:0", "new")


def test_gpus_come_first_and_once_and_a_broken_driver_hides_none(discover):
    broken = SimpleNamespace(get_devices=lambda: cl.Context([]))
    cpu = platform(Disguised(name="cpu", type=cl.device_type.CPU), name="one")
    gpus = platform(*[Disguised(name="gpu", type=cl.device_type.GPU)] * 2, name="another")
    found = discover(broken, cpu, gpus, gpus)
    assert [device.description[:3] for device in found] == ["gpu", "gpu", "cpu"]


@pytest.mark.parametrize("answers", [{"version": "OpenCL 1.1"}, {"compiler_available": False}])
def test_a_device_that_cannot_compile_our_c_is_not_listed(discover, answers):
    assert "OpenCL 1.2 and a compiler" in discover(platform(Disguised(**answers))).reason


def test_without_a_driver_or_pyopencl(monkeypatch):
    monkeypatch.setattr(cl, "get_platforms", lambda: cl.Context([]))
    assert "no OpenCL driver is installed" in discovery.discover().reason
    monkeypatch.setitem(sys.modules, "abreast.backends.opencl.device", None)
    assert "abreast[opencl]" in discovery.discover().remedy


def test_an_array_over_the_drivers_limit(poorer):
    poorer(max_mem_alloc_size=2**20)
    with ab.on("opencl"):
        with pytest.raises(MemoryError, match="allows 1,048,576"):
            ab.sort(ab.arange(2**18)).numpy()
        assert ab.tabulate(lambda i: i, 2**18).tolist() == [*range(2**18)]


def test_a_driver_that_has_no_room_at_the_first_use(poorer, counted, monkeypatch):
    pool, fill = pools.pool_of(poorer()), cl.enqueue_fill_buffer
    full = cl._cl._ErrorRecord("full", cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, "fill")

    def within_a_megabyte(queue, buffer, *args):
        if pool.live_bytes + buffer.size > 2**20:
            raise cl.MemoryError(full)
        return fill(queue, buffer, *args)

    monkeypatch.setattr(cl, "enqueue_fill_buffer", within_a_megabyte)
    with ab.on("opencl"):
        arrays = [ab.full(2**16, float(k)) for k in range(3)]
        for array in arrays:
            ab.evaluate(array)
    assert counted.evictions == 1
    assert [set(array.tolist()) for array in arrays] == [{0}, {1}, {2}]


def test_a_daemon_thread_stops_outside_the_driver_after_the_last_exit_handler():
    script = """
        import atexit, threading, time, abreast as ab
        from abreast.runtime import registry
        def square():
            with ab.on("opencl"):
                return ab.map(lambda v: v * v, [3]).item()
        def forever():
            while True:
                with registry.find("opencl").context.queue():
                    started.set()
                    print("in", end=" ", flush=True)
                    time.sleep(0.2)
                    print("out", end=" ", flush=True)
        atexit.register(lambda: print(square(), end=" ", flush=True))
        started = threading.Event()
        threading.Thread(target=forever, daemon=True).start()
        started.wait()
    """
    done = python(script)
    assert "9" in done.stdout and done.stdout.count("in") == done.stdout.count("out")
    assert done.stderr == ""


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_a_forked_child_is_refused_and_its_exit_leaves_the_parent_whole():
    script = """
        import os, sys, abreast as ab
        def attempt(work):
            try:
                print(work(), flush=True)
            except ab.DeviceError as error:
                print("forked" in error.cause and "spawn" in error.remedy, flush=True)
        with ab.on("opencl"):
            ab.evaluate(x := ab.map(abs, [-1]))
            ab.synchronize()
            if (child := os.fork()) == 0:
                attempt(x.item)
                attempt(lambda: ab.map(abs, [-2]).item())
                attempt(lambda: ab.on("opencl"))
                print(*(d.name for d in ab.devices() if "cuda" not in d.name), flush=True)
                del x
                sys.exit()
            print(os.waitpid(child, 0)[1], x.item(), ab.map(abs, [-3]).item())
    """
    done = python(script, PYTHONWARNINGS="ignore::DeprecationWarning")
    assert (done.stdout.split(), done.stderr) == (["True"] * 3 + ["cpu", "0", "1", "3"], "")
