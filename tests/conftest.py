"""Fixtures that force each device in turn, and check that kernels really ran on it."""

import gc
import importlib.util
import os
import tempfile
import zlib

import pytest
from hypothesis import HealthCheck, settings

os.environ["ABREAST_VERIFY"] = "1"
os.environ.pop("ABREAST_DEVICE", None)
_cache = tempfile.TemporaryDirectory(prefix="abreast-tests-")
os.environ["ABREAST_CACHE_DIR"] = _cache.name
os.environ["POCL_CACHE_DIR"] = os.path.join(_cache.name, "pocl")

import abreast as ab  # noqa: E402
from abreast.arrays.running import uncompiled  # noqa: E402
from abreast.backends.reference import ReferenceDevice  # noqa: E402

settings.register_profile(
    "abreast",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("abreast")

DEVICES = ["reference", *(device.name for device in ab.devices())]
WITH_OWN_MEMORY = [name for name in DEVICES if name != "cpu"]
_ON_POCL = {
    "tests/frontend/prelude/": 24,
    "tests/mathlib/": 32,
    "tests/arrays/": 72,
    "tests/patterns/": 72,
    "tests/backends/test_rewrites.py": 4,
    "tests/frontend/test_random_programs.py": 6,
    "tests/frontend/": 5,
    "tests/ir/": 3,
    "tests/regions/offloading/": 3,
    "tests/numpy/test_contractions.py": 72,
    "tests/regions/test_sparse.py": 8,
    "tests/kernels/": 8,
    "tests/runtime/": 6,
    "tests/switching/": 2,
}
SAMPLED = {device.name: _ON_POCL for device in ab.devices() if device.uses_host_cores}
SAMPLED["reference"] = {
    "tests/frontend/prelude/": 5,
    "tests/mathlib/": 10,
    "tests/arrays/": 12,
    "tests/patterns/": 12,
    "tests/runtime/test_splitting.py": 3,
    "tests/backends/test_libraries.py": 5,
    "tests/numpy/test_contractions.py": 12,
    "tests/backends/test_rewrites.py": 4,
    "tests/frontend/test_random_programs.py": 3,
}
"""Of the tests in these places, a slow device runs one in so many. PoCL takes 0.4 s a kernel."""


def pytest_addoption(parser):
    parser.addoption(
        "--devices",
        metavar="A,B",
        help="of the tests that run on each device, keep those for these: cpu,opencl:1,cuda",
    )
    parser.addoption(
        "--everywhere",
        action="store_true",
        help="run all the exhaustive tests on the slow devices too, and not a sample",
    )


def pytest_collection_modifyitems(config, items):
    wanted = _wanted_devices(config)
    dropped = {item for item in items if _device_of(item) not in (None, *wanted)}
    if not config.getoption("--everywhere"):
        dropped.update(item for item in items if _is_left_out_of_the_sample(item))
    config.hook.pytest_deselected(items=list(dropped))
    items[:] = [item for item in items if item not in dropped]


def pytest_collection_finish():
    """Or every collection of garbage would go through all the tests and all that they import."""
    gc.freeze()
    gc.set_threshold(10_000)


def _wanted_devices(config):
    if not (option := config.getoption("--devices")):
        return DEVICES
    wanted = []
    for name in map(str.strip, option.split(",")):
        found = [device for device in DEVICES if name in (device, device.partition(":")[0])]
        if not found:
            raise pytest.UsageError(f"--devices: {name!r} is none of {', '.join(DEVICES)}")
        wanted += found
    return wanted


def _is_left_out_of_the_sample(item):
    """By a hash of the name, so that a test's fate does not depend on what else is collected."""
    if not (places := SAMPLED.get(_device_of(item))):
        return False
    name = item.nodeid.replace(_device_of(item), "")
    one_in = next((n for start, n in places.items() if name.startswith(start)), 1)
    return zlib.crc32(name.encode()) % one_in != 0


def _device_of(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    return params.get("device") or params.get("remote")


def _has_nvrtc():
    return importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")


@pytest.fixture(scope="session", autouse=True)
def nvrtc_compiles_the_kernels(request):
    """With no GPU, what the reference device runs is compiled for one too. They share tilings.

    Without `--everywhere` that is one kernel in six, chosen by a hash of its text.
    """
    if any(name.startswith("cuda") for name in DEVICES) or not _has_nvrtc():
        yield
        return
    from abreast.backends.cuda import compiler  # noqa: PLC0415

    interpret, one_in = ReferenceDevice.build, 1 if request.config.getoption("--everywhere") else 6
    hastily = ["--Ofast-compile=mid"] * (compiler.version() >= (13, 0))
    options = [*compiler.FLAGS, "--gpu-architecture=sm_90", *hastily]

    def build(device, kernel):
        if zlib.crc32((source := compiler.source_of(kernel)).encode()) % one_in == 0:
            compiled = compiler.run_nvrtc(source, "kernel.cu", options, {}, [])
            assert compiled.code.startswith(b"\x7fELF")
        return interpret(device, kernel)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ReferenceDevice, "build", build)
        yield


@pytest.fixture(autouse=True)
def everything_is_compiled(request, monkeypatch):
    """Under `auto`, NumPy would do small jobs of plain arithmetic."""
    if "numpy_may_run" not in request.fixturenames:
        monkeypatch.setattr(uncompiled, "can_compute", lambda nodes: False)


@pytest.fixture
def numpy_may_run():
    pass


@pytest.fixture(params=DEVICES)
def device(request):
    with ab.on(request.param):
        yield request.param


@pytest.fixture(params=WITH_OWN_MEMORY)
def remote(request):
    """A device whose data has to travel."""
    with ab.on(request.param):
        yield request.param


@pytest.fixture
def no_garbage():
    """Arrays of other tests, freed during this one, would lower its counts of bytes."""
    gc.collect()


class Counted:
    """How far each of `ab.stats()` has moved since the test began, or since `reset`."""

    def __init__(self):
        self.reset()

    def reset(self):
        self._start = ab.stats()

    def __getattr__(self, name):
        return getattr(ab.stats(), name) - getattr(self._start, name)


@pytest.fixture
def counted():
    return Counted()


@pytest.fixture(autouse=True)
def no_error_is_left_waiting():
    yield
    ab.synchronize()
