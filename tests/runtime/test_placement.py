"""Placement, as a pure function over made-up machines, and with a made-up GPU."""

import json
import warnings
from unittest import mock

import numpy as np
import pytest
from oracle import python

import abreast as ab
from abreast import config, simt
from abreast.arrays.views import stores
from abreast.backends.device import Missing
from abreast.backends.reference import ReferenceDevice
from abreast.runtime import registry
from abreast.runtime.placement import machine, placing
from abreast.runtime.placement.estimates import HOST, Candidate, Demand, Input, break_even, place
from abreast.runtime.placement.machine import Rates

CPU = Candidate("cpu", Rates(5e11, 7e10, 1, 1, 1e-5, 0.05, 0.06), has_memory=False)
GPU = Candidate("gpu", Rates(3e13, 4e12, 4e10, 4e10, 2e-5, 0.5, 0.1), has_memory=True)
N = 10**8


def job(additions, homes=(HOST,), **options):
    return Demand(additions * N, 8 * N, [Input(4 * N, homes)], 4 * N, **options)


@pytest.mark.parametrize(
    ("demand", "gpu", "chosen"),
    [
        (job(1, to_host=True), GPU, "cpu"),
        (job(1000, to_host=True), GPU, "gpu"),
        (job(1000), GPU._replace(started=False, compiled=False), "cpu"),
        (job(1000), GPU._replace(started=False, compiled=False, credit=0.5), "gpu"),
        (job(1, homes=("gpu",)), GPU, "gpu"),
        (job(1, to_host=True, credit=10), GPU._replace(correction=100), "cpu"),
        (Demand(10, 80, [Input(40, (HOST, "gpu"))]), GPU, "cpu"),
    ],
)
def test_the_cheapest_wins(demand, gpu, chosen):
    best, (other,) = place(demand, [CPU, gpu])
    assert best.names == (chosen,) and best.net < other.net


def test_equal_devices_share_heavy_work_only():
    twins = [CPU, GPU, GPU._replace(name="twin")]
    names = [each.name for each in twins]
    assert place(job(10**5, to_host=True), twins, names).best.names == tuple(names)
    assert place(job(1, to_host=True), twins, names).best.names == ("cpu",)


def test_break_even_sizes():
    light, heavy = (break_even(x, 4, CPU.rates, GPU.rates, resident=False) for x in (1, 1000))
    assert light == np.inf and 10**3 < heavy < break_even(1, 4, CPU.rates, GPU.rates, True) < 10**6


class MadeUp(ReferenceDevice):
    def __init__(self, name, description="Made-up card, 1 GiB", uses_host_cores=False):
        self.name, self.description, self.uses_host_cores = name, description, uses_host_cores
        self.memory = type(self.memory)()


def test_no_processor_is_counted_twice():
    cards = [MadeUp("cuda:0"), MadeUp("cuda:1"), MadeUp("opencl:2", "Another, 1 GiB")]
    doubles = [MadeUp("opencl:0"), MadeUp("opencl:1", "The CPU", uses_host_cores=True)]
    assert placing.distinct_gpus([*cards[:2], *doubles, cards[2]]) == cards


@pytest.fixture
def gpu(monkeypatch):
    """It is said to compute at once, and to take as long to upload as the CPU does for ten jobs."""
    device = MadeUp("cuda:0")
    rates = {device: Rates(1e18, 1e18, 1e6 / 16, 1e9, 0, 0, 0)}
    monkeypatch.setitem(registry._discovered, "cuda", [device])
    monkeypatch.setitem(registry._discovered, "opencl", Missing("opencl", "", ""))
    monkeypatch.setattr(registry, "_named", {registry.AUTO: None})
    monkeypatch.setattr(
        machine, "rates_of", lambda x: rates.get(x, Rates(1e18, 1e6, 1, 1, 0, 0, 0))
    )
    monkeypatch.setattr(placing, "TINY", 0)
    monkeypatch.setattr(placing, "_learn", lambda *args, **options: None)
    placing._history_of.cache_clear()
    return device


def test_a_loop_that_reuses_its_data_ends_up_on_the_gpu(gpu, counted):
    x, places = ab.asarray(np.zeros(1000)), []
    for _ in range(20):
        text = ab.explain(x := x + 1)
        counted.reset()
        ab.evaluate(x)
        places += counted.launches
    assert places == sorted(places) and 4 < places.count("cpu") < 12
    assert x.tolist() == [20] * 1000
    assert "chosen: cuda:0: " in text and "passed over: cpu: " in text


@ab.kernel
def increment(xs):
    xs[simt.grid(1)] += 1


def broken(*args):
    raise ab.DeviceError("it is on fire")


@pytest.mark.parametrize("part", ["build", "allocate", "download"])
def test_a_device_that_fails_is_set_aside(gpu, monkeypatch, part):
    monkeypatch.setattr(gpu if part == "build" else gpu.memory, part, broken)
    with pytest.warns(RuntimeWarning, match="cuda:0 has failed.*on fire") as caught:
        for k in range(3):
            assert (ab.arange(1000) + k).numpy()[-1] == 999 + k
    assert len(caught) == 1
    with ab.on(gpu), pytest.raises(ab.DeviceError, match="on fire"):
        (ab.arange(1000) * 2).numpy()


def test_a_kernel_finishes_elsewhere(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "build", broken)
    monkeypatch.setattr(machine, "rates_of", lambda x: GPU.rates if x is gpu else Rates(*[1.0] * 7))
    with warnings.catch_warnings(record=True, action="always") as caught:
        increment[1, 8](xs := np.zeros(8))
    assert xs.tolist() == [1] * 8 and len(caught) == 1


@ab.kernel
def increment_both(xs, ys):
    xs[simt.grid(1)] += 1
    ys[simt.grid(1)] += 1


def test_a_kernel_is_never_applied_twice(gpu, monkeypatch):
    monkeypatch.setattr(machine, "rates_of", lambda x: GPU.rates if x is gpu else Rates(*[1.0] * 7))
    downloads = iter([gpu.memory.download, broken])
    monkeypatch.setattr(gpu.memory, "download", lambda *args: next(downloads)(*args))
    with pytest.raises(ab.DeviceError, match="on fire"):
        increment_both[1, 8](xs := np.zeros(8), ys := np.zeros(8))
    assert (xs.tolist(), ys.tolist()) == ([1] * 8, [0] * 8)


def test_a_job_beyond_the_limit_does_not_set_the_gpu_aside(gpu, monkeypatch, counted):
    monkeypatch.setattr(machine, "rates_of", lambda x: GPU.rates if x is gpu else Rates(*[1.0] * 7))
    monkeypatch.setattr(config.MEMORY_LIMIT, "_value", [2**12])
    table = np.arange(2.0**10)
    assert ab.tabulate(lambda i: table[i], 9).tolist() == list(range(9))
    assert counted.launches == {"cpu": 1} and gpu not in registry.set_aside


def test_one_slow_run_does_not_banish_a_gpu(gpu):
    request = placing.Request("paused", 1e9, 10**6)
    history = placing._history_of(request.key)
    history.corrections[gpu.name], history.backoffs[gpu.name] = 1e30, 1e-9
    places = [placing.run(request, lambda decision: decision.device.name) for _ in range(2)]
    assert places == ["cpu", gpu.name]


def test_a_write_that_fails_to_compile_loses_nothing(gpu, monkeypatch):
    with ab.on(gpu):
        ab.evaluate(x := ab.arange(10_000, dtype=np.uint16))
    with monkeypatch.context() as patch, ab.on("cpu"), pytest.raises(ab.DeviceError):
        patch.setattr(stores, "_compiled", broken)
        x[::2] = 0
    assert x.tolist() == list(range(10_000))


def test_an_array_that_dies_with_its_device_says_so(gpu, monkeypatch):
    with ab.on(gpu):
        ab.evaluate(x := ab.arange(10) + 1)
    monkeypatch.setattr(gpu.memory, "download", broken)
    with pytest.raises(ab.DeviceError, match="the only copy of this array was on cuda:0"):
        x.numpy()


def test_small_arithmetic_waits_for_no_compiler_until_that_pays():
    script = """
        import sys, numpy as np, abreast as ab
        a = ab.asarray(np.zeros((2, 2)))
        for _ in range(2000):
            a = a + 0.5
        print((a.T * a[0]).tolist(), "llvmlite" in sys.modules)
        x = ab.asarray(np.ones(20_000))
        while not ab.stats().compiles:
            ab.evaluate(x := (x + 2) / 3 * x - 0.0)
        print(x[0])
    """
    assert python(script).stdout == f"{[[1e6] * 2] * 2} False\n1.0\n"


@pytest.mark.parametrize("dtype", [np.int8, np.uint64, np.float32, bool])
def test_numpy_gives_the_kernels_bits(numpy_may_run, dtype, counted):
    def formula(x):
        return (x[::-1] // x + 3) % x[2] * x / 7 - abs(x) < x * np.float32(0.1)

    data = np.array([0, 1, 127, 3, 100]).astype(dtype)
    placing._history_of.cache_clear()
    assert "on NumPy" in ab.explain(lazy := formula(ab.asarray(data)))
    with ab.on("cpu"):
        assert lazy.tolist() == formula(ab.asarray(data)).tolist()


@pytest.mark.parametrize(
    "text", [b"\xff{", b"[]", b'{"format": 0}', b'{"format": 1, "devices": {"x": {"upload": "a"}}}']
)
def test_a_damaged_calibration_is_measured_again(tmp_path, monkeypatch, text):
    monkeypatch.setattr(config.CACHE_DIR, "_value", [tmp_path])
    monkeypatch.setattr(machine, "_learned", {"another": {}})
    (tmp_path / "machine.json").write_bytes(text)
    machine.learn(cpu := registry.find("cpu"), "bandwidth", 1e9, weight=1)
    machine.save()
    machine._learned.clear()
    machine._remembered.cache_clear()
    machine._rates.cache_clear()
    assert machine.rates_of(cpu).bandwidth == pytest.approx(1e9)
    machine._rates.cache_clear()


def test_calibrate_measures_and_remembers(tmp_path):
    done = python(["-m", "abreast", "calibrate", "--json"], ABREAST_CACHE_DIR=tmp_path)
    printed, stored = json.loads(done.stdout), json.loads((tmp_path / "machine.json").read_text())
    assert len(printed["break_even"]) == 3 * (len(printed["rates"]) - 1)
    assert printed["rates"]["cpu"]["additions"] in [
        x["additions"] for x in stored["devices"].values()
    ]


def test_a_short_job_is_weighed_ever_more_seldom(gpu, monkeypatch):
    monkeypatch.setattr(placing, "perf_counter", lambda: 0.0)
    request = placing.Request("repeated", 1e9, 10**6)
    with mock.patch.object(placing, "decide", wraps=placing.decide) as decide:
        places = {placing.run(request, lambda decision: decision.device) for _ in range(100)}
        assert places == {gpu} and decide.call_count < 10
        registry.set_aside.add(gpu)
        assert placing.run(request, lambda decision: decision.device.name) == "cpu"
