"""What NVRTC makes of our kernels, which needs no GPU. The `device` fixture runs them on any."""

import math
import operator

import numpy as np
import pytest

import abreast as ab
from abreast.backends.reference import ReferenceDevice
from abreast.runtime import registry

compiler = pytest.importorskip("abreast.backends.cuda.compiler", reason="needs the cuda extra")
DATA = np.ones(100, np.float32)


@pytest.fixture
def ptx(monkeypatch):
    listings = []

    class Lister(ReferenceDevice):
        def build(self, kernel):
            listings.append(compiler.compile_kernel(kernel, "sm_90", assembly=True).decode())
            return super().build(kernel)

    device = Lister()
    monkeypatch.setattr(registry, "chosen", lambda: device)
    return listings


def test_a_map_moves_sixteen_bytes_at_a_time_and_fuses_no_multiply_add(ptx):
    ab.map(lambda x, y: x * y + x, DATA, DATA).numpy()
    (listing,) = ptx
    assert "ld.global.v4" in listing and "st.global.v4" in listing
    assert "fma" not in listing and "ftz" not in listing


def test_a_reduction_loads_sixteen_bytes_at_a_time(ptx):
    ab.reduce(operator.add, ab.map(lambda x: math.sqrt(x), DATA), 0).item()
    (listing,) = ptx
    assert "ld.global.v4" in listing and "sqrt.rn.f32" in listing


def test_a_check_never_traps(ptx):
    ab.map(lambda i: DATA[i], [1]).numpy()
    assert "atom" in ptx[0] and "trap" not in ptx[0]
