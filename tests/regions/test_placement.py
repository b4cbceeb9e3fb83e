"""Where `auto` runs a region, with the reference device standing in for a GPU."""

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab
from abreast import config
from abreast.regions import decorator
from abreast.runtime import registry
from abreast.runtime.placement import machine, placing, regions
from abreast.runtime.placement.regions import Costs, Placer


@pytest.fixture
def gpu(monkeypatch):
    """The costs that regions have asked with. The CPU is made to seem very slow."""
    reference, asked, ask = registry.find("reference"), [], Placer.is_elsewhere
    slow = machine.usual_cpu()._replace(additions=1e5, bandwidth=1e7)

    def spy(placer, costs, buffers=None):
        asked.append(costs)
        return ask(placer, costs, buffers)

    monkeypatch.setattr(registry, "lacks_gpus", lambda: False)
    monkeypatch.setattr(placing, "usable_gpus", lambda: [reference])
    monkeypatch.setattr(machine, "rates_of", lambda x: machine.USUAL_GPU if x.memory else slow)
    monkeypatch.setattr(regions, "LEAST_ON_A_CORE", 2**12)
    monkeypatch.setattr(Placer, "is_elsewhere", spy)
    monkeypatch.setattr(Placer, "note_run", lambda *_: None)
    monkeypatch.setattr(decorator, "_site", decorator._site.__wrapped__)
    monkeypatch.setattr("abreast.regions.versions.VersionStore.find", lambda *_: None)
    ab.configure(threads=config.THREADS.get())
    yield asked
    monkeypatch.undo()
    ab.configure(threads=config.THREADS.get())


def smooth(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    return u.sum()


def test_a_region_goes_where_its_whole_work_is_quicker(gpu, counted):
    fused = ab.fuse(smooth)
    assert fused(np.ones(8), 2) == 8
    assert (gpu, counted.launches) == ([], {"cpu": 1})
    counted.reset()
    assert fused(np.ones(500), 30) == 500
    assert set(counted.launches) == {"reference"}
    assert (gpu[0].given, gpu[0].written, gpu[0].launches) == (4000, 4000, 32)
    assert "a kernel on the device" in ab.explain(fused)


def test_serial_work_is_never_asked_about(gpu, counted):
    def substitute(a):
        for i in range(len(a)):
            for j in range(i):
                a[i, j] -= a[i, :j] @ a[:j, j]

    agree(substitute, lambda: (np.eye(60) + np.tri(60) / 64,), rtol=1e-12)
    assert not gpu and set(counted.launches) == {"cpu"}


def test_lazy_arrays_are_run_where_they_are(gpu, counted):
    u = ab.ones(500).to_device("reference")
    counted.reset()
    assert ab.fuse(smooth)(u, 3) == 500
    assert set(counted.launches) == {"reference"} and counted.bytes_to_host < 100


def test_light_work_on_the_hosts_arrays_stays_there():
    size, nothing = 8e8, Costs(*[0.0] * len(Costs._fields))
    light = nothing._replace(on_a_core=1e7, work=2e8, traffic=2 * size, given=size, returned=size)
    product = light._replace(products=1e12, calls=1)
    cpu, gpu = machine.usual_cpu(), machine.USUAL_GPU

    def gains(costs):
        return regions.on_a_device(costs, gpu) + regions.copies(costs, gpu) < regions.on_the_cpu(
            costs, cpu
        )

    assert gains(product) and not gains(light)


def test_explain_says_when_a_device_has_no_library():
    def spectrum(x):
        return np.abs(np.fft.fft(x * 2))

    with ab.on("reference"):
        agree(spectrum, lambda: (np.arange(8.0),), rtol=1e-12)
        (fused := ab.fuse(spectrum))(np.arange(8.0))
    assert "since reference has no library for it" in ab.explain(fused)


def test_a_device_that_proves_slow_is_left_and_tried_again_later(monkeypatch):
    reference, placer = registry.find("reference"), Placer(kernels=1)
    monkeypatch.setattr(placing, "usable_gpus", lambda: [reference])
    monkeypatch.setattr(
        machine, "rates_of", lambda x: machine.USUAL_GPU if x.memory else machine.usual_cpu()
    )
    costs = Costs(*[0.0] * len(Costs._fields))._replace(products=1e12)
    assert placer.is_elsewhere(costs)
    placer.note_run(reference, regions.placed.seconds, 1e4)
    choices = [placer.is_elsewhere(costs) for _ in range(200)]
    regions.placed.placer = None
    assert not any(choices[:10]) and choices[-1]
