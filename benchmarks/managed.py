"""The managed runtime: placement, transfers, splitting and streaming, with NumPy in and out."""

import contextlib
import functools
import time
from collections.abc import Iterator

import numpy as np

import abreast as ab
from benchmarks import offloaded, timing
from benchmarks.contestants import (
    Contestant,
    round_trips,
    with_abreast,
    with_abreast_arrays,
    with_numpy,
)
from benchmarks.options import Options, is_gpu
from benchmarks.results import OURS, Race, Section, Timing, summarise
from benchmarks.workloads import (
    BLACK_SCHOLES,
    MANDELBROT,
    MATMUL,
    MONTE_CARLO,
    SEQUENCE,
    SUM_ARRAYS,
    TOTAL,
)

BY_SIZE = "_by_size"
"""How the names end of the rows that `size_chart` draws."""

_SIZES = (10, 10**3, 10**5, 10**6, 10**7, 10**8)
_LARGE = 10**7
_SLACK, _SPARE_SECONDS = 1.2, 20e-6
_SPLIT = ((MANDELBROT, 8192), (SEQUENCE, 110_000_000), (MONTE_CARLO, 10**9))
_MATRIX_SIDE = 8192
_PEERS = round_trips.ON_THE_CPU | round_trips.ON_THE_GPU

_sequence = ab.offload(offloaded.sequence)
_FORMS = {
    "sum_arrays": ab.fuse(lambda a, b: a + b),
    "black_scholes": ab.fuse(with_numpy.black_scholes),
    "mandelbrot": lambda *grid: with_abreast.mandelbrot(*grid).numpy(),
    "sequence": lambda n: np.frombuffer(_sequence(n), np.uint8),
    "monte_carlo": lambda draws: with_abreast_arrays.monte_carlo(draws).numpy(),
    "total": ab.fuse(lambda a, b: (a + b).sum()),
    "matmul": ab.fuse(lambda a, b: a @ b),
}


class ManagedSuite:
    name = "managed"
    title = "The managed runtime, NumPy arrays in and out"
    method = (
        "abreast runs NumPy code under `fuse`, mandelbrot with `tabulate` and sequence under "
        "`offload`. Columns that are named for a device force it. In the _by_size rows abreast is "
        "`auto`, whose target is 1.2 times the best other column plus 20 µs. NumPy runs apart "
        "at the two largest sizes. In the _split rows abreast has both devices, and `summed` "
        "comes from their throughputs. It has memory for 80% of the data in matmul_limited, "
        "and a third in total_limited, which sums a + b. The times of peers on a GPU include their "
        "copies. torch is compiled only for black_scholes on the CPU."
    )
    peers = ("NumPy", *_PEERS)
    workloads = (
        *("sum_arrays_by_size", "black_scholes_by_size", "mandelbrot_split", "sequence_split"),
        *("monte_carlo_split", "total_limited", "matmul_limited"),
        *("sum_arrays_auto", "black_scholes_gpu", "black_scholes_auto"),
    )

    def run(self, options: Options, section: Section) -> Iterator[Race]:
        """Peers come last, since loading and compiling them takes most of the time."""
        gpus = [device.name for device in ab.devices() if device.name != "cpu"]
        if not gpus:
            section.skipped["the whole suite"] = "there is no CUDA or OpenCL device"
            return
        run = _Run(options, section, gpus[0].partition(":")[0])
        yield from run.by_size(SUM_ARRAYS, operands=2)
        yield from run.by_size(BLACK_SCHOLES, operands=3)
        for workload, size in _SPLIT:
            yield from run.split(workload, size)
        yield from run.streamed()
        yield from run.blocked()
        yield from run.sum_against_peers()
        yield from run.prices_against_peers()


class _Run:
    def __init__(self, options: Options, section: Section, gpu: str) -> None:
        self._options, self._section, self._gpu = options, section, gpu
        self._size = BLACK_SCHOLES.scaled(_SIZES[-1], options.scale)
        self._side = MATMUL.scaled(_MATRIX_SIDE, options.scale_on(gpu))
        self._forced, self._free = ("bus", "both") if is_gpu(gpu) else ("host", "host")
        """The places for the floors of rows that force the GPU, and of those that do not."""

    def by_size(self, workload, operands):
        if not self._options.wants(name := workload.name + BY_SIZE):
            return
        for full_size in _SIZES:
            size = min(full_size, workload.scaled(full_size, self._options.scale))
            inputs, is_large = self._inputs(operands, size), full_size >= _LARGE
            entered = {OURS: _on("auto"), "cpu": _on("cpu"), self._gpu: _on(self._gpu)}
            numpy = {"NumPy": with_numpy.cpu()} if self._options.admits("NumPy") else {}
            if is_large:
                timings = self._race(workload, inputs, entered, rounds=5)
                timings += [_briefly(x, numpy[x].forms[workload.name], inputs) for x in numpy]
            else:
                timings = self._race(workload, inputs, entered | numpy, rounds=15)
            work = workload.work(*inputs)
            race = Race(name, workload.describe(size), 1 / _SLACK, timings, work, self._free)
            if best := race.fastest_peer:
                race.target = best.median / (_SLACK * best.median + _SPARE_SECONDS)
            yield race

    def split(self, workload, full_size):
        if not self._options.wants(name := f"{workload.name}_split"):
            return
        size, devices = workload.scaled(full_size, self._options.scale), ("cpu", self._gpu)
        entered = {OURS: _on(*devices), **{device: _on(device) for device in devices}}
        timings = self._race(workload, inputs := workload.inputs(size), entered, rounds=5)
        work = workload.work(*inputs)
        is_summed = workload is MONTE_CARLO
        race = Race(
            name, workload.describe(size), 0.85 if is_summed else 0.9, timings, work, self._free
        )
        if is_summed and all(alone := [*map(race.best, devices)]):
            timings.append(Timing("summed", seconds=[1 / sum(1 / x.median for x in alone)]))
        yield race

    def streamed(self):
        if not self._options.wants(name := "total_limited"):
            return
        inputs = self._inputs(2, self._size)
        limited = _on(self._gpu, limit=sum(x.nbytes for x in inputs) // 3)
        timings = self._race(TOTAL, inputs, {OURS: limited}, rounds=5)
        uploads = Timing("upload"), functools.partial(_upload_seconds, inputs, self._gpu)
        timing.interleave([uploads], self._options.rounds or 5, 0)
        timings, work = [*timings, uploads[0]], TOTAL.work(*inputs)
        yield Race(name, TOTAL.describe(self._size), 0.7, timings, work, self._forced)

    def blocked(self):
        if not self._options.wants(name := "matmul_limited"):
            return
        side = self._side
        inputs = tuple(x.reshape(side, side) for x in self._inputs(2, side * side))
        limit = int(0.8 * 3 * inputs[0].nbytes)
        entered = {OURS: _on(self._gpu, limit=limit), self._gpu: _on(self._gpu)}
        timings = self._race(MATMUL, inputs, entered, rounds=3)
        yield Race(name, MATMUL.describe(side), 0.85, timings, MATMUL.work(*inputs), self._forced)

    def sum_against_peers(self):
        if self._options.wants(name := "sum_arrays_auto"):
            entered = {OURS: _on("auto"), **self._peers(_PEERS)}
            timings = self._race_peers(SUM_ARRAYS, 2, entered)
            work = SUM_ARRAYS.work(self._size)
            yield Race(name, SUM_ARRAYS.describe(self._size), 1.5, timings, work, self._free)

    def prices_against_peers(self):
        """The peers on the GPU are slow, so the first row's times for them serve in the second."""
        size, theirs = BLACK_SCHOLES.describe(self._size), []
        for name, device, peers, target in (
            ("black_scholes_gpu", self._gpu, round_trips.ON_THE_GPU, 4.0),
            ("black_scholes_auto", "auto", _PEERS, 1.5),
        ):
            if self._options.wants(name):
                timed = {x.contestant for x in theirs}
                entered = {OURS: _on(device), **self._peers(x for x in peers if x not in timed)}
                ours, *others = self._race_peers(BLACK_SCHOLES, 3, entered)
                theirs += others
                work = BLACK_SCHOLES.work(self._size)
                place = self._free if device == "auto" else self._forced
                yield Race(name, size, target, [ours, *theirs], work, place)

    def _inputs(self, count, size):
        """All rows share one set of arrays, which the workload keeps."""
        arrays = BLACK_SCHOLES.inputs(max(self._size, self._side**2))
        return tuple(array[:size] for array in arrays[:count])

    def _peers(self, names):
        loaded = {}
        for name in filter(self._options.admits, names):
            try:
                loaded[name] = _PEERS[name]()
            except Exception as error:
                self._section.skipped[name] = summarise(error)
        return loaded

    def _race(self, workload, inputs, entered, rounds):
        rounds, pause = self._options.rounds or rounds, self._options.pause or 0
        return timing.race(workload, inputs, entered, rounds, pause)

    def _race_peers(self, workload, operands, entered):
        inputs, options = self._inputs(operands, self._size), self._options
        pause = 0.05 if options.pause is None else options.pause
        return timing.race(workload, inputs, entered, options.rounds or 3, pause, rehearse=False)


def _on(*devices, limit="none"):
    @contextlib.contextmanager
    def scope():
        ab.configure(memory_limit=limit)
        try:
            with ab.on(*devices):
                yield
        finally:
            ab.configure(memory_limit="none")

    return Contestant(_FORMS, scope)


def _briefly(name, function, inputs):
    """For a contestant that may take seconds, and needs no warming up."""
    seconds = []
    while len(seconds) < 5 and sum(seconds) < 0.5:
        start = time.perf_counter()
        function(*inputs)
        seconds.append(time.perf_counter() - start)
    return Timing(name, seconds=seconds)


def _upload_seconds(arrays, gpu):
    before, start = ab.stats().bytes_to_device, time.perf_counter()
    ab.evaluate([ab.asarray(array, copy=False).to_device(gpu) for array in arrays])
    ab.synchronize()
    seconds = time.perf_counter() - start
    if ab.stats().bytes_to_device - before != sum(array.nbytes for array in arrays):
        raise RuntimeError("the arrays were not each uploaded once")
    return seconds
