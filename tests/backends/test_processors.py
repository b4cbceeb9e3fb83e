"""The CPU back end, for other processors than the one that runs the tests."""

import math
import operator
import platform
import re
import runpy
from random import Random

import llvmlite.binding as llvm
import numpy as np
import pytest
from oracle import agrees, assert_same_bits

import abreast as ab
from abreast import simt
from abreast.backends.cpu import device as cpu_device
from abreast.backends.cpu import toolchain
from abreast.backends.cpu.codegen import generate
from abreast.backends.cpu.device import CpuDevice
from abreast.runtime import registry
from abreast.runtime.memory import pools

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()

rng = np.random.default_rng(4)
DATA, BYTES = rng.normal(size=1001).astype(np.float32), rng.integers(256, size=1001, dtype=np.uint8)


def workload():
    def element(i):
        x, steps = DATA[i], 0
        while abs(x) < 50 and steps < BYTES[i] // 9:
            x, steps = x * 1.5 + math.exp(-x * x) + DATA[BYTES[i]], steps + 1
        return np.floor(x) + i / (1 + steps) + i // (steps + 3)

    values = ab.tabulate(element, len(DATA))
    return values.numpy(), ab.reduce(operator.add, values, 0).numpy()


@pytest.fixture
def pretend(monkeypatch):
    def pretend(device):
        device.name = "pretended"  # Warm calls on "cpu" would run the real one's code.
        monkeypatch.setattr(registry, "chosen", lambda: device)

    return pretend


@pytest.mark.parametrize(
    ("processor", "register"),
    [
        (toolchain.Processor("x86_64-unknown-linux-gnu", "haswell", "+avx,+avx2,+fma"), "ymm"),
        (toolchain.Processor("x86_64-unknown-linux-gnu", "znver4", "+avx512f,+avx512dq"), "zmm"),
        (toolchain.Processor("aarch64-unknown-linux-gnu", "neoverse-n1", "+neon"), ".4s"),
    ],
    ids=["avx2", "avx512", "neon"],
)
def test_code_is_vectorised_for(processor, register, pretend):
    listings = []

    class Lister(CpuDevice):
        def build(self, kernel):
            listings.append(toolchain.assembly(generate(kernel, processor), processor))
            return super().build(kernel)

    device = Lister(toolchain.host())
    device.vector_bytes, device.toolchain = processor.vector_bytes, None
    pretend(device)
    workload()
    assert len(listings) == 2
    assert all(register in listing for listing in listings)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
def test_a_processor_without_avx_or_fma_gives_the_same_bits(pretend):
    with ab.on("cpu"):
        expected = workload()
    pretend(CpuDevice(toolchain.Processor(toolchain.host().triple, "x86-64", "+sse2")))
    assert_same_bits(workload(), expected)


@pytest.mark.parametrize("start", [0, 1])
def test_stores_past_the_cache_at_any_alignment(monkeypatch, start):
    @ab.kernel
    def double(out, xs):
        i = simt.grid(1)
        if i < len(out):
            out[i] = 2 * xs[i]

    monkeypatch.setattr(cpu_device, "least_streamed", lambda: 0)
    out = pools.host_array(2**15, DATA.dtype)[start : start + len(DATA)]
    with ab.on("cpu"):
        double.forall(len(out))(out, DATA)
    assert_same_bits(out, 2 * DATA)


@pytest.mark.parametrize("kind", ["int64", "uint64"])
def test_constant_divisors_of_64_bits_divide_whole_vectors(kind, pretend, tmp_path):
    class Checker(CpuDevice):
        def build(self, kernel):
            assert not re.search(r"[su]div <", generate(kernel, toolchain.host()))
            return super().build(kernel)

    info, random = np.iinfo(kind), Random(6)
    sizes = [3, 7, 10, 2**32 - 1, 2**32 + 1, info.max // 2 + 2, info.max]
    sizes += [random.getrandbits(bits) | 3 for bits in (20, 50, 63)]
    divisors = [*sizes, -3, -1001, -info.max] if info.min else sizes
    ends = [info.min, 0, info.max, *(random.randint(info.min, info.max) for _ in range(9))]
    near = {end // d * d + step for end in ends for d in divisors for step in (-1, 0, 1, d - 1)}
    xs = np.array([x for x in {*ends, *near} if info.min <= x <= info.max], kind)
    results = ", ".join(f"x // {d}, x % {d}" for d in divisors)
    (tmp_path / "divide.py").write_text(f"def divide(x): return {results}")
    pretend(device := Checker(toolchain.host()))
    device.toolchain = None
    agrees(runpy.run_path(str(tmp_path / "divide.py"))["divide"], xs)
