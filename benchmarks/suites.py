"""The suites: which workloads run, at what size, against whom, and the ratio that each aims for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import abreast as ab
from benchmarks import contestants, timing, workloads
from benchmarks.everyday import EverydaySuite
from benchmarks.managed import ManagedSuite
from benchmarks.offloaded import OffloadSuite, SizesSuite
from benchmarks.options import Options, is_gpu
from benchmarks.results import OURS, Check, Race, Section, summarise
from benchmarks.scaling import ScalingSuite
from benchmarks.small_calls import SmallCallsSuite
from benchmarks.startup import StartupSuite
from benchmarks.switching import SwitchingSuite
from benchmarks.whole_functions import CasesSuite, LoopsSuite, NestsSuite
from benchmarks.workloads import Workload


class Line(NamedTuple):
    workload: Workload
    size: int
    target: float
    """For the fastest peer's time over ours."""
    check: Callable[[Workload, tuple], Check] | None = None


@dataclass(frozen=True)
class Suite:
    name: str
    title: str
    method: str
    device: str
    peers: tuple[str, ...]
    lines: tuple[Line, ...]
    rounds: int
    pause: float = 0.0
    ours: str = OURS
    """The contestant that stands for abreast."""

    @property
    def workloads(self) -> list[str]:
        return [line.workload.name for line in self.lines]

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        """Yield each result as it is found. Contestants that cannot run are noted in `section`."""
        try:
            ab.on(self.device)
        except ab.DeviceError as error:
            section.skipped["the whole suite"] = error.cause
            return
        entry = "cpu" if self.device == "cpu" else "gpu"
        entered = {OURS: contestants.load(self.ours, entry)}
        for peer in filter(options.admits, self.peers):
            try:
                entered[peer] = contestants.load(peer, entry)
            except Exception as error:
                section.skipped[peer] = summarise(error)
        place = "gpu" if is_gpu(self.device) else "host"
        rounds = options.rounds or self.rounds
        pause = self.pause if options.pause is None else options.pause
        for workload, full_size, target, check in self.lines:
            if options.wants(workload.name):
                size = workload.scaled(full_size, options.scale_on(self.device))
                inputs = workload.inputs(size)
                timings = timing.race(workload, inputs, entered, rounds, pause)
                work = workload.work(*inputs)
                yield Race(workload.name, workload.describe(size), target, timings, work, place)
                if check:
                    yield check(workload, inputs)


def same_bits(workload: Workload, inputs: tuple) -> Check:
    """Of the form that the CPU suite times, which has no `fastmath`."""

    def bits_on(device):
        with ab.on(device):
            result = contestants.load(OURS, "cpu").forms[workload.name](*inputs)
        return result.view(f"u{result.itemsize}")

    claim = f"{workload.name} has the same bits on CUDA as on the CPU"
    try:
        on_cpu, on_cuda = bits_on("cpu"), bits_on("cuda")
        differing = int(np.count_nonzero(on_cpu != on_cuda))
    except Exception as error:
        return Check(claim, summarise(error), holds=False)
    return Check(claim, f"{differing:,} of {on_cpu.size:,} elements differ", holds=not differing)


_KERNELS = (
    "tiled_matmul is one algorithm for all, with fast math and no checks of indices. lambda_kernel "
    'is a kernel given a lambda, and "written-in" is that kernel with the body in its place. '
    "Kernels such as these fill the same array at each call."
)
CPU = Suite(
    "cpu",
    "CPU, NumPy arrays in and out",
    "Each call makes a new result. abreast takes its memory from a pool, and so saves the page "
    "faults of fresh memory. Inputs are aligned to 64 bytes, so that JAX need not copy them. "
    + _KERNELS,
    device="cpu",
    peers=("NumPy", "Numba", "numexpr", "JAX", "PoCL", "written-in"),
    lines=(
        Line(workloads.SUM_ARRAYS, 20_000_000, target=1.0),
        Line(workloads.DOT, 20_000_000, target=0.95),
        Line(workloads.NEAREST, 20_000_000, target=0.95),
        Line(workloads.BLACK_SCHOLES, 20_000_000, target=2.0),
        Line(workloads.MANDELBROT, 2048, target=4.0),
        Line(workloads.JULIA, 2048, target=4.0),
        Line(workloads.FILTER, 20_000_000, target=2.0),
        Line(workloads.CUMSUM, 20_000_000, target=0.95),
        Line(workloads.SORT, 20_000_000, target=1.3),
        Line(workloads.HISTOGRAM, 20_000_000, target=0.95),
        Line(workloads.LAMBDA_KERNEL, 20_000_000, target=1.0),
        Line(workloads.TILED_MATMUL, 1024, target=1.0),
    ),
    rounds=9,
    pause=0.15,
)
GPU = Suite(
    "gpu",
    "GPU, data resident",
    "Inputs are on the device already. A call is timed on the host, until the device has finished, "
    "and its result stays there. CuPy and numba-cuda use fast math. abreast has it only for "
    "julia, as a kernel, and for tiled_matmul. " + _KERNELS,
    device="cuda",
    peers=("CuPy", "torch.compile", "JAX", "numba-cuda", "written-in"),
    lines=(
        Line(workloads.SUM_ARRAYS, 200_000_000, target=0.95, check=same_bits),
        Line(workloads.DOT, 200_000_000, target=0.95, check=same_bits),
        Line(workloads.NEAREST, 200_000_000, target=0.95, check=same_bits),
        Line(workloads.BLACK_SCHOLES, 200_000_000, target=0.95, check=same_bits),
        Line(workloads.JULIA, 8192, target=0.9, check=same_bits),
        Line(workloads.FILTER, 200_000_000, target=1.5, check=same_bits),
        Line(workloads.CUMSUM, 200_000_000, target=0.9, check=same_bits),
        Line(workloads.SORT, 200_000_000, target=0.5, check=same_bits),
        Line(workloads.HISTOGRAM, 200_000_000, target=0.9, check=same_bits),
        Line(workloads.LAMBDA_KERNEL, 200_000_000, target=1.0, check=same_bits),
        Line(workloads.TILED_MATMUL, 4096, target=1.0),
    ),
    rounds=31,
)
ARRAYS = Suite(
    "arrays",
    "NumPy code on the CPU",
    "abreast runs NumPy's own code under `fuse`, with NumPy arrays in and out. python_loop has 200 "
    "steps. Each library draws its own random numbers.",
    device="cpu",
    peers=("NumPy", "Numba", "numexpr", "JAX"),
    lines=(
        Line(workloads.NEAREST, 20_000_000, target=0.95),
        Line(workloads.BLACK_SCHOLES, 20_000_000, target=2.0),
        Line(workloads.python_loop(200), 2_000_000, target=2.0),
        Line(workloads.MONTE_CARLO, 20_000_000, target=4.0),
        Line(workloads.JACOBI, 2048, target=2.0),
        Line(workloads.MATMUL, 2048, target=0.95),
    ),
    rounds=9,
    pause=0.15,
    ours="abreast-arrays",
)
GPU_ARRAYS = Suite(
    "gpu-arrays",
    "NumPy code on a GPU, data resident",
    "python_loop, which has 1,000 steps, and jacobi are under `fuse`. recording is 1,000 small "
    "additions, of which only the last is read. fft is `fft2` of complex64, and solve is in "
    "float64.",
    device="cuda",
    peers=("CuPy", "torch.compile", "JAX", "numba-cuda"),
    lines=(
        Line(workloads.NEAREST, 200_000_000, target=0.95),
        Line(workloads.BLACK_SCHOLES, 200_000_000, target=0.95),
        Line(workloads.BLACK_SCHOLES_FASTMATH, 200_000_000, target=1.0),
        Line(workloads.MONTE_CARLO, 200_000_000, target=0.8),
        Line(workloads.python_loop(1000), 10_000_000, target=1.0),
        Line(workloads.JACOBI, 4096, target=1.2),
        Line(workloads.MATMUL, 8192, target=0.95),
        Line(workloads.FFT, 8192, target=0.9),
        Line(workloads.SOLVE, 4096, target=0.9),
        Line(workloads.RECORDING, 1000, target=2.0),
    ),
    rounds=15,
    ours="abreast-arrays",
)
OPENCL = Suite(
    "opencl",
    "The matrix product on OpenCL, data resident",
    "abreast's own tuned kernel, against cuBLAS. The target is about half of an H200's peak.",
    device="opencl",
    peers=("CuPy",),
    lines=(Line(workloads.MATMUL, 8192, target=0.66),),
    rounds=5,
    ours="abreast-opencl",
)

SUITES = {
    suite.name: suite
    for suite in (
        CPU,
        ARRAYS,
        EverydaySuite(),
        LoopsSuite(),
        NestsSuite(),
        CasesSuite(),
        SmallCallsSuite(),
        StartupSuite(),
        ScalingSuite(CPU, ARRAYS),
        OffloadSuite(),
        SizesSuite(),
        SwitchingSuite(),
        GPU,
        GPU_ARRAYS,
        OPENCL,
        ManagedSuite(),
    )
}
