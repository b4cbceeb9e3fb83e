"""How fast the hardware can go, by code that owes nothing to abreast. Each rate is the best seen.

`python -m benchmarks.ceilings host` (or `gpu`) prints a rate a line, in bytes or operations a
second. A run does that in a child, so that no failure, hang or leftover thread can spoil it.
"""

import ctypes
import functools
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import vectors

_PATIENCE = 90
_REPEATS = 6
_HOST_ELEMENTS, _GPU_ELEMENTS, _BUS_ELEMENTS = 2**27, 2**29, 2**26
"""In each of two float32 arrays, which are to be far larger than any cache."""
_GPU_SIDE = 8192
_CHAINS, _STEPS = 12, 2**23
"""Enough chains to hide a multiply-add's latency, and few enough to stay in 16 registers."""


class Ceilings:
    """Measures "host" or "gpu" when it is first asked for."""

    def __init__(self) -> None:
        self.found: dict[str, dict[str, float]] = {}
        self.problems: dict[str, str] = {}

    def rates(self, where: str) -> dict[str, float]:
        if where not in self.found:
            self.found[where] = {}
            try:
                self._measure(where)
            except Exception as error:
                self.problems[where] = f"{type(error).__name__}: {error}"[:200]
        return self.found[where]

    def _measure(self, where):
        done = subprocess.run(
            [sys.executable, "-u", "-m", __name__, where],
            cwd=Path(__file__).parents[1],
            capture_output=True,
            text=True,
            timeout=_PATIENCE,
        )
        for line in done.stdout.splitlines():
            match line.split():
                case ["rate", name, rate]:
                    self.found[where][name] = float(rate)
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2][:200]
            self.problems[where] = last_line or f"exit status {done.returncode}"


def host():
    """Threads that the system places may share a core, and pinned ones a busy core: try both."""
    can_pin = hasattr(os, "sched_getaffinity")
    cores = sorted(os.sched_getaffinity(0)) if can_pin else range(os.cpu_count())
    teams = [[ThreadPoolExecutor(1) for _ in cores]]
    if can_pin:
        teams.append([ThreadPoolExecutor(1, "", os.sched_setaffinity, (0, {x})) for x in cores])

    def together(team, function):
        for started in [thread.submit(function, i) for i, thread in enumerate(team)]:
            started.result()

    def seconds(function):
        return min(_least_seconds(together, team, function) for team in teams)

    a, b = both = np.empty((2, len(cores), _HOST_ELEMENTS // len(cores)), np.float32)
    together(teams[-1], lambda i: both[:, i].fill(1))
    one_stream = seconds(lambda i: (a[i].max(), b[i].max()))
    yield "read", both.nbytes / min(one_stream, seconds(lambda i: np.dot(a[i], b[i])))
    yield "copy", both.nbytes / seconds(lambda i: np.copyto(b[i], a[i]))
    for name, scalar, size in (("float32", "float", 4), ("float64", "double", 8)):
        loop, operations = _multiply_adds(scalar, size)
        yield name, len(cores) * operations / seconds(loop)


def gpu():
    import cupy
    import cupy.cublas
    import cupyx

    def finished(function, *arguments):
        function(*arguments)
        cupy.cuda.runtime.deviceSynchronize()

    seconds = functools.partial(_least_seconds, finished)

    a, b = cupy.ones(_GPU_ELEMENTS, np.float32), cupy.ones(_GPU_ELEMENTS, np.float32)
    yield "copy", 2 * a.nbytes / seconds(cupy.copyto, b, a)
    yield "read", 2 * a.nbytes / seconds(cupy.cublas.dot, a, b)
    for name in ("float32", "float64"):
        square = cupy.ones((_GPU_SIDE, _GPU_SIDE), name)
        yield name, 2 * _GPU_SIDE**3 / seconds(cupy.matmul, square, square)
    pinned, piece = cupyx.zeros_pinned(_BUS_ELEMENTS, np.float32), a[:_BUS_ELEMENTS]
    yield "upload", pinned.nbytes / seconds(piece.set, pinned)
    yield "download", pinned.nbytes / seconds(lambda: piece.get(out=pinned))


def _least_seconds(function, *arguments):
    seconds = []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        function(*arguments)
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def _multiply_adds(scalar, size):
    """A loop of nothing else, and its count of operations. Numba would choose its own width."""
    import llvmlite.binding as llvm

    name, features = vectors.processor()
    lanes = (64 if "+avx512f" in features else 32 if "+avx" in features else 16) // size
    vector, chains = f"<{lanes} x {scalar}>", range(_CHAINS)
    fma = f"{vector} @llvm.fmuladd.v{lanes}f{8 * size}"
    lines = [
        f"declare {fma}({vector}, {vector}, {vector})",
        "define void @spin(ptr %p) {",
        "entry:",
        *(f"%s{i} = load volatile {vector}, ptr %p, align 1" for i in ["", *chains]),
        "br label %loop",
        "loop:",
        "%step = phi i64 [0, %entry], [%next, %loop]",
        *(f"%x{i} = phi {vector} [%s{i}, %entry], [%y{i}, %loop]" for i in chains),
        *(f"%y{i} = call {fma}({vector} %x{i}, {vector} %s, {vector} %s)" for i in chains),
        "%next = add i64 %step, 1",
        f"%more = icmp ult i64 %next, {_STEPS}",
        "br i1 %more, label %loop, label %done",
        "done:",
        *(f"store volatile {vector} %y{i}, ptr %p, align 1" for i in chains),
        "ret void }",
    ]
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(cpu=name, features=features, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("\n".join(lines)), machine)
    engine.finalize_object()

    def loop(_):
        start = np.full(lanes, 0.5, f"f{size}")
        spin = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("spin"))
        spin(start.ctypes.data)

    return loop, 2 * lanes * _CHAINS * _STEPS


if __name__ == "__main__":
    for name, rate in {"host": host, "gpu": gpu}[sys.argv[1]]():
        print("rate", name, rate)
