"""The plain-Python suites: the same source in CPython and under `ab.offload`."""

import contextlib
import functools
import math
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import abreast as ab
from benchmarks import timing
from benchmarks.floors import Work
from benchmarks.options import Options
from benchmarks.results import OURS, Check, Race, Section, Timing

CPYTHON = "CPython"
_ROUNDS = 7
_SIZES = {
    "cipher": (300_000, 1_000_000, 3_000_000, 10_000_000, 20_000_000, 44_000_000),
    "sequence": (1_000, 10_000, 100_000, 1_000_000, 10_000_000, 110_000_000),
}
_CALLS = 20_000
_SMALL_SITES = {
    "a list": lambda xs: [x + 1 for x in xs],
    "a sum": lambda xs: sum(x + 1 for x in xs),
    "a zip": lambda xs: [x + y for x, y in zip(xs, xs)],  # noqa: B905
    "a site that cannot compile": lambda xs: [hash(x) for x in xs],
}
_NOTHING_TO_GAIN = """
import collections, time
def main():
    lines = [" ".join(str(i * j % 97) for j in range(12)) for i in range(ROUNDS)]
    counts = collections.Counter()
    for line in lines:
        words = [word for word in line.split() if word]
        lengths = [len(word) for word in words]
        counts[max(len(word) for word in words), sum(n - 1 for n in lengths)] += 1
        counts.update(sorted(word.zfill(2) for word in words))
start = time.perf_counter()
main()
print(time.perf_counter() - start)
"""


def cipher(data):
    return bytes((x + 1) % 256 for x in data)


def sequence(n):
    return bytes(x % 256 for x in range(1, n + 1))


def is_prime(n):
    if n < 2:
        return False
    d = 2
    while d * d <= n:
        if n % d == 0:
            return False
        d += 1
    return True


def primes(count):
    return sum(is_prime(n) for n in range(count))


def floats(xs):
    return [math.sin(x) * math.exp(-x) + math.sqrt(x) for x in xs]


def cipher_in_numpy(data):
    return (np.frombuffer(data, np.uint8) + np.uint8(1)).tobytes()


def sequence_in_numpy(n):
    return np.arange(1, n + 1, dtype=np.uint32).astype(np.uint8).tobytes()


_rng = np.random.default_rng(0)
USUAL_SIZES = {cipher: 44_000_000, sequence: 110_000_000, primes: 2_000_000, floats: 2_000_000}
INPUTS = {
    cipher: _rng.bytes,
    sequence: int,
    primes: int,
    floats: lambda n: _rng.random(n).tolist(),
}
_WORK = {cipher: lambda n: Work(n, n, 0), sequence: lambda n: Work(0, n, 0)}
"""The others have no floor: no ceiling says how fast integers divide, or objects are made."""


class OffloadSuite:
    name = "offload"
    title = "Plain Python"
    method = (
        "The same function in CPython and under `ab.offload`, on `auto`, once it has been called "
        "often enough to compile. Every result must equal CPython's."
    )
    peers = (CPYTHON, "NumPy")
    workloads = ("cipher", "sequence", "primes", "floats", "small_sites", "nothing_to_gain")

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        for function, peer, target in (
            (cipher, cipher, 60),
            (cipher, cipher_in_numpy, 1),
            (sequence, sequence, 60),
            (sequence, sequence_in_numpy, 1),
            (primes, primes, 25),
            (floats, floats, 2.5),
        ):
            if options.wants(function.__name__):
                entrants = {
                    OURS: ab.offload(function),
                    CPYTHON if peer is function else "NumPy": peer,
                }
                yield _race(function, USUAL_SIZES[function], target, entrants, options)
        if options.wants("small_sites"):
            yield from (_small(what, site, options) for what, site in _SMALL_SITES.items())
        if options.wants("nothing_to_gain"):
            yield _nothing_to_gain(options)


class SizesSuite:
    name = "sizes"
    title = "Plain Python at six sizes"
    method = (
        "abreast is `auto`, and the other columns force a device. The target is to be within 1.2 "
        "times the best of them."
    )
    peers = (CPYTHON, "cpu", "cuda")
    workloads = tuple(_SIZES)

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        devices = [name for name in ("cpu", "cuda") if options.admits(name)]
        if not any(device.name == "cuda:0" for device in ab.devices()):
            section.skipped["cuda"] = "there is no such device"
            devices = devices[: "cpu" in devices]
        for function in filter(lambda f: options.wants(f.__name__), (cipher, sequence)):
            offloaded = ab.offload(function)
            entrants = {OURS: offloaded, CPYTHON: function}
            entrants |= {name: functools.partial(_forced, name, offloaded) for name in devices}
            for size in _SIZES[function.__name__]:
                yield _race(function, size, 1 / 1.2, entrants, options)


def _forced(device, function, argument):
    with ab.on(device):
        return function(argument)


def _race(workload, full_size, target, entrants, options):
    """The second entrant gives the answer, and that call counts as one of its rounds."""

    def measure(function):
        start = time.perf_counter()
        result = function(argument)
        seconds = time.perf_counter() - start
        if result != answer:
            raise RuntimeError("wrong result")
        return seconds

    argument = INPUTS[workload](size := max(round(full_size * options.scale), 16))
    timings = [Timing(name) for name in entrants]
    start = time.perf_counter()
    answer = [*entrants.values()][1](argument)
    timings[1].seconds.append(first := time.perf_counter() - start)
    with contextlib.suppress(ZeroDivisionError):
        for _ in range(min(round(0.2 * options.scale / first), 5000)):
            entrants[OURS](argument)
    measures = [functools.partial(measure, function) for function in entrants.values()]
    entries = [*zip(timings, measures, strict=True)]
    # A run of seconds varies little, and needs no warming up.
    timing.interleave([*entries[:1], *entries[1 + (first > 1) :]], options.rounds or _ROUNDS, 0)
    work = _WORK[workload](size) if workload in _WORK else None
    return Race(workload.__name__, f"{size:,}", target, timings, work)


def _small(what, site, options):
    calls, numbers = max(round(_CALLS * options.scale), 20), [*range(10)]
    entries = [
        (
            Timing(name),
            functools.partial(timeit.timeit, functools.partial(f, numbers), number=calls),
        )
        for name, f in ((OURS, ab.offload(site)), (CPYTHON, site))
    ]
    timing.interleave(entries, 3 * (options.rounds or _ROUNDS), 0)
    ours, plain = (recorded for recorded, _ in entries)
    allowed = plain.median / (plain.median + calls * 1e-6)
    return Race("small_sites", f"{calls:,} calls of {what}, 1 µs to spare", allowed, [ours, plain])


def _nothing_to_gain(options):
    def measure(*command):
        return float(subprocess.check_output([sys.executable, *command, script]))

    lines = max(round(100_000 * options.scale), 16)
    with tempfile.TemporaryDirectory(prefix="abreast-bench-") as folder:
        (script := Path(folder, "words.py")).write_text(
            _NOTHING_TO_GAIN.replace("ROUNDS", str(lines))
        )
        ours = functools.partial(measure, "-m", "abreast", "run")
        entries = [(Timing(OURS), ours), (Timing(CPYTHON), measure)]
        timing.interleave(entries, options.rounds or _ROUNDS, 0)
    size = f"{lines:,} lines of words, start-up aside"
    return Race("nothing_to_gain", size, 1 / 1.05, [recorded for recorded, _ in entries])
