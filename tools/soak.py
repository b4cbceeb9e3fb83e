"""Run many threads under a tight memory limit for a long time, and judge the process afterwards.

    python tools/soak.py --minutes 10 --devices cpu,cuda

In each round every thread does a few jobs, of which one needs a kernel that was never seen, while
another thread switches a function among the devices. Each result is compared with NumPy's. Between
rounds nothing runs, and the process is measured. The exit status is 1 after a wrong result, an
error, a stall, or growth in memory, threads or open files.
It needs Linux, with glibc 2.33 or later.
"""

from __future__ import annotations

import ctypes
import faulthandler
import functools
import gc
import itertools
import os
import random
import runpy
import statistics
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import abreast as ab
from abreast import simt
from abreast.arrays import sites

JOBS_PER_TURN = 8
ARRAYS_THAT_FIT = 12
LARGE_CACHE = 256
M_TRIM_THRESHOLD = -1
ALLOWED = {"resident": (8 * 2**20, 6000), "heap": (2 * 2**20, 2000), "objects": (20_000, 2)}
"""For noise, and for each kernel. llvmlite loses 1.5 KB with each, which can pin a page."""


def expect(found: Any, wanted: Any) -> None:
    np.testing.assert_array_equal(np.asarray(found), wanted, strict=True)


@ab.kernel
def add(xs, k):
    if simt.grid(1) < len(xs):
        xs[simt.grid(1)] += k


@ab.fuse
def spread(x, k):
    return (x * k - x[::-1]).max()


@ab.offload
def encipher(data, key):
    return bytes((x + key) % 256 for x in data)


@ab.switchable
def price(x, k):
    return np.sqrt(x * x + k)


def price_on(device: str) -> Callable[[Any, int], Any]:
    def implementation(x, k):
        with ab.on(device):
            return ab.map(lambda v: np.sqrt(v * v + k), x).numpy()

    return implementation


class Jobs:
    """Each takes whole numbers as floats, so that a sum is exact in any order."""

    def __init__(self, data: np.ndarray, folder: Path) -> None:
        self._data, self._shared = data, ab.asarray(data)
        self._folder, self._serials = folder, itertools.count()
        self.familiar = [
            self.arrays,
            self.cycle,
            self.fused,
            self.kernel,
            self.offloaded,
            self.skeletons,
            self.switched,
            self.failing,
        ]

    def arrays(self, x: np.ndarray, k: int) -> None:
        lazy, wanted = self._shared * k + ab.asarray(x), self._data * k + x
        ab.evaluate(lazy)
        lazy[::2] = wanted[::2] = 0
        expect(lazy.sum(), wanted.sum())
        expect(lazy, wanted)

    def cycle(self, x: np.ndarray, k: int) -> None:
        """Only the garbage collector can free this array."""
        ring: list[Any] = [ab.asarray(x) + k]
        ring.append(ring)
        expect(ring[0], x + k)

    def fused(self, x: np.ndarray, k: int) -> None:
        expect(spread(x, k), (x * k - x[::-1]).max())

    def kernel(self, x: np.ndarray, k: int) -> None:
        lazy = ab.asarray(x)
        add.forall(len(x))(lazy, k)
        expect(lazy, x + k)

    def offloaded(self, x: np.ndarray, k: int) -> None:
        octets = x.astype(np.uint8)
        expect(np.frombuffer(encipher(octets.tobytes(), k), np.uint8), octets + np.uint8(k))

    def skeletons(self, x: np.ndarray, k: int) -> None:
        expect(ab.scan(lambda a, b: a + b, x), np.cumsum(x))
        expect(ab.filter(lambda v: v > k, x), x[x > k])

    def switched(self, x: np.ndarray, k: int) -> None:
        expect(price(x, k), np.sqrt(x * x + k))

    def failing(self, x: np.ndarray, k: int) -> None:
        """An error belongs to the thread that made it."""
        with np.testing.assert_raises(IndexError):
            ab.map(lambda v: x[int(v) + k * len(x)], x).numpy()

    def novel(self, x: np.ndarray, k: int) -> None:
        """A function from a file of its own, through each way in by turns."""
        serial = next(self._serials)
        path = self._folder / f"novel_{serial}.py"
        path.write_text(_novel_source(serial))
        module = runpy.run_path(str(path))
        expect(module["compiled"](x), module["formula"](x))
        path.unlink()


_WAYS_IN = (
    "def compiled(x): return ab.map(formula, x)",
    "compiled = ab.fuse(formula)",
    "@ab.offload\ndef compiled(x): return [formula(v) for v in x]",
    "@ab.kernel\ndef apply(x):\n    i = simt.grid(1)\n    if i < len(x): x[i] = formula(x[i])\n"
    "def compiled(x): apply.forall(len(x))(x := x.copy()); return x",
)


def _novel_source(serial: int) -> str:
    """The serial number is spelled in operators, since array code passes numbers as arguments."""
    formula = "x"
    for digit in f"{serial:o}":
        term = ("x", "abs(x)", "x * x", "np.floor(x)")[int(digit) // 2]
        formula = f"({formula} {'+-'[int(digit) % 2]} {term})"
    imports = "import numpy as np, abreast as ab\nfrom abreast import simt"
    return f"{imports}\ndef formula(x): return {formula}\n{_WAYS_IN[serial % len(_WAYS_IN)]}\n"


class Sample(NamedTuple):
    kernels: int
    resident: int
    """In bytes."""
    heap: int
    """The bytes that `malloc` has given out."""
    objects: int
    """The blocks that Python's own allocator has."""
    threads: int
    files: int
    device_bytes: int


class _MallocInfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def empty_bounded_caches() -> None:
    """They take thousands of kernels to fill, and until then they would look like a leak."""
    kind = type(functools.cache(len))
    for cache in [each for each in gc.get_objects() if type(each) is kind]:
        if (cache.cache_info().maxsize or 0) >= LARGE_CACHE:
            cache.cache_clear()
    sites._by_code.clear()


def give_back_free_memory() -> None:
    """glibc has up to eight heaps a core, and `malloc_trim` shortens only the first.

    Left alone, each of the others stays as long as it ever was, up to 64 MB of it free. As each
    meets a larger job by chance, that would look like a leak.
    """
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**17)


def measure() -> Sample:
    empty_bounded_caches()
    gc.collect()
    libc = ctypes.CDLL(None)
    libc.malloc_trim(0)
    libc.mallinfo2.restype = _MallocInfo
    *_, mapped, _, _, in_use, _, _ = libc.mallinfo2().fields
    stats, pages = ab.stats(), int(Path("/proc/self/statm").read_text().split()[1])
    threads, files = (len(os.listdir(f"/proc/self/{name}")) for name in ("task", "fd"))
    memory = pages * os.sysconf("SC_PAGE_SIZE"), mapped + in_use, sys.getallocatedblocks()
    return Sample(stats.compiles, *memory, threads, files, stats.device_bytes)


def growth(samples: Sequence[Sample], limit: int) -> Iterator[tuple[bool, str]]:
    """Whether each measure held steady over the later rounds, and by how much it moved."""
    settled = samples[max(2, len(samples) // 3) :]
    if len(settled) < 4:
        yield True, "growth: not judged, which takes 6 rounds"
        return
    early, late = settled[: len(settled) // 2], settled[len(settled) // 2 :]

    def rise(name: str, summary: Callable[[list[int]], float]) -> float:
        before, after = ([getattr(sample, name) for sample in half] for half in (early, late))
        return summary(after) - summary(before)

    kernels = rise("kernels", statistics.median)
    for name, (noise, each) in ALLOWED.items():
        risen = rise(name, statistics.median)
        yield risen <= noise + each * kernels, f"{name}: {risen:+,.0f} over {kernels:,.0f} kernels"
    for name in ("threads", "files"):
        yield rise(name, min) <= 0, f"{name}: {rise(name, min):+}"
    most = max(sample.device_bytes for sample in samples)
    yield most <= limit, f"device memory at rest: at most {most} bytes"


class Soak:
    def __init__(self, jobs: Jobs, devices: Sequence[str], size: int) -> None:
        self._jobs, self._devices, self._size = jobs, devices, size
        self.progress = threading.Event()
        self.over = threading.Event()
        self.failures: list[str] = []
        self.switches = 0

    def turn(self, seed: str) -> None:
        """One thread's share of a round."""
        chance = random.Random(seed)
        numbers = np.random.default_rng(chance.getrandbits(64))
        jobs = [self._jobs.novel, *chance.choices(self._jobs.familiar, k=JOBS_PER_TURN - 1)]
        chance.shuffle(jobs)
        for job in jobs:
            device = chance.choice(self._devices)
            x = numbers.integers(0, 256, self._size).astype(np.float64)
            try:
                with ab.on(device):
                    job(x, chance.randrange(1, 200))
            except Exception:
                self.failures.append(f"{job.__name__} on {device}:\n{traceback.format_exc()}")
            self.progress.set()

    def switch(self) -> None:
        """Implementations come and go while other threads are inside them."""
        for device in itertools.cycle(self._devices):
            try:
                price.add(device, price_on(device))
                price.select(device)
                self.over.wait(0.05)
                price.remove(device)
            except Exception:
                self.failures.append(f"switching to {device}:\n{traceback.format_exc()}")
            self.switches += 1
            if self.over.wait(0.01):
                return

    def watch(self, patience: float) -> None:
        """faulthandler's timer needs no GIL. When it runs out, it prints the stacks and exits."""
        while not self.over.is_set():
            faulthandler.dump_traceback_later(patience, exit=True)
            self.over.wait(1)
            self.progress.wait()
            self.progress.clear()
        faulthandler.cancel_dump_traceback_later()

    def rounds(self, threads: int, seed: int, patience: float) -> Iterator[Sample]:
        """Every round has threads of its own, so that what a thread leaves behind is seen."""
        attendants = [
            threading.Thread(target=self.switch, daemon=True),
            threading.Thread(target=self.watch, args=[patience], daemon=True),
        ]
        for attendant in attendants:
            attendant.start()
        start = threading.Barrier(threads)
        try:
            for number in itertools.count():
                with ThreadPoolExecutor(threads, initializer=start.wait) as pool:
                    list(pool.map(self.turn, [f"{seed} {number} {i}" for i in range(threads)]))
                ab.synchronize()
                yield measure()
        finally:
            self.over.set()
            self.progress.set()


@click.command(help=__doc__)
@click.option("--minutes", default=10.0, show_default=True, help="No round starts after this.")
@click.option("--devices", metavar="A,B", help="The default is all that `abreast devices` finds.")
@click.option("--threads", default=200, show_default=True)
@click.option("--size", default=20_000, show_default=True, help="Elements in an array.")
@click.option("--patience", default=120.0, show_default=True, help="Seconds with no job finished.")
@click.option("--seed", default=0, show_default=True)
def main(
    minutes: float, devices: str | None, threads: int, size: int, patience: float, seed: int
) -> None:
    give_back_free_memory()
    names = devices.split(",") if devices else [device.name for device in ab.devices()]
    data, samples, began = np.arange(float(size)), [], time.monotonic()
    with tempfile.TemporaryDirectory(prefix="abreast-soak-") as folder:
        ab.configure(cache_dir=folder, memory_limit=ARRAYS_THAT_FIT * data.nbytes)
        try:
            for name in names:
                with ab.on(name):
                    expect(ab.asarray(data) + 1, data + 1)
        except ab.DeviceError as error:
            raise click.UsageError(str(error)) from None
        soak = Soak(Jobs(data, Path(folder)), names, size)
        print("seconds  kernels  resident MiB  heap MiB  objects  threads  files  failures")
        for sample in soak.rounds(threads, seed, patience):
            samples.append(sample)
            seconds = time.monotonic() - began
            print(
                f"{seconds:7.0f}  {sample.kernels:7}  {sample.resident / 2**20:12.1f}"
                f"  {sample.heap / 2**20:8.1f}  {sample.objects:7}"
                f"  {sample.threads:7}  {sample.files:5}  {len(soak.failures):8}",
                flush=True,
            )
            if seconds > 60 * minutes or soak.failures:
                break
    stats, jobs = ab.stats(), len(samples) * threads * JOBS_PER_TURN
    print(*soak.failures[:5], sep="\n")
    print(f"{soak.switches} switches, {stats.evictions} evictions, {stats.fallbacks} fallbacks")
    print(f"launches: {dict(stats.launches)}")
    verdicts = [
        (not soak.failures, f"results: {len(soak.failures)} failures in {jobs} jobs"),
        *growth(samples, len(names) * data.nbytes * 2),
    ]
    for passed, text in verdicts:
        print("ok    " if passed else "FAILED", text)
    sys.exit(not all(passed for passed, _ in verdicts))


if __name__ == "__main__":
    main()
