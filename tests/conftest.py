"""Fixtures that force each device in turn, and check that kernels really ran on it."""

import importlib.util
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

os.environ["ABREAST_VERIFY"] = "1"
os.environ.pop("ABREAST_DEVICE", None)
_cache = tempfile.TemporaryDirectory(prefix="abreast-tests-")
os.environ["ABREAST_CACHE_DIR"] = _cache.name

import abreast as ab  # noqa: E402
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


def _has_nvrtc():
    return importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")


@pytest.fixture(scope="session", autouse=True)
def nvrtc_compiles_every_kernel():
    """With no GPU, what the reference device runs is compiled for one too. They share tilings."""
    if any(name.startswith("cuda") for name in DEVICES) or not _has_nvrtc():
        yield
        return
    from abreast.backends.cuda.compiler import compile_kernel  # noqa: PLC0415

    interpret = ReferenceDevice.build

    def build(device, kernel):
        assert compile_kernel(kernel, "sm_90").startswith(b"\x7fELF")
        return interpret(device, kernel)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ReferenceDevice, "build", build)
        yield


@pytest.fixture(params=DEVICES)
def device(request):
    with ab.on(request.param):
        yield request.param


@pytest.fixture(params=WITH_OWN_MEMORY)
def remote(request):
    """A device whose data has to travel."""
    with ab.on(request.param):
        yield request.param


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
