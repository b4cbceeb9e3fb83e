"""What only a fresh process can show: importing, compiling, the disk cache and peak memory."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from benchmarks import timing, vectors, workloads
from benchmarks.options import Options
from benchmarks.results import OURS, Check, Race, Section, Timing, summarise

_ROUNDS = 5
_SIDE = 64
_DOT_SIZE = 10**8
_IMPORT = "import time; t = time.perf_counter(); import numpy, {}; print(time.perf_counter() - t)"


class StartupSuite:
    name = "startup"
    title = "Fresh processes"
    method = (
        "first_call is mandelbrot with an empty kernel cache, from after the imports to the "
        "finished result, so it includes the modules that each loads on first use. abreast's "
        "import is timed together with NumPy's. Python's bytecode caches are warm."
    )
    peers = ("NumPy", "Numba")
    workloads = ("first_call", "import", "second_process", "dot_memory")

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        if vectors.are_narrowed():
            section.skipped["the whole suite"] = "--vectors would load LLVM before the clock starts"
            return
        peers = list(filter(options.admits, self.peers))
        section.skipped |= {peer: "not installed" for peer in peers if not find_spec(peer.lower())}
        entered = {OURS, *peers} - section.skipped.keys()
        with tempfile.TemporaryDirectory(prefix="abreast-bench-") as scratch:
            processes = _Processes(Path(scratch))

            def timings(measure, peer):
                names = [name for name in (OURS, peer) if name in entered]
                entries = [(Timing(name), functools.partial(measure, name)) for name in names]
                timing.interleave(entries, options.rounds or _ROUNDS, pause=0)
                return [recorded for recorded, _ in entries]

            if options.wants("first_call"):
                size = workloads.MANDELBROT.describe(_SIDE)
                yield Race("first_call", size, 5.0, timings(processes.first_call, "Numba"))
            if options.wants("import"):
                yield Race("import", "", 1 / 1.5, timings(processes.importing, "NumPy"))
            if options.wants("second_process"):
                yield _check("a second process compiles nothing", processes.second_process)
            if options.wants("dot_memory"):
                size = workloads.DOT.scaled(_DOT_SIZE, options.scale)
                claim = f"dot over {size:,} elements allocates no array of that length"
                yield _check(claim, functools.partial(processes.dot_memory, size))


def _check(claim, investigate):
    try:
        return Check(claim, *investigate())
    except RuntimeError as error:
        return Check(claim, summarise(error), holds=False)


class _Processes:
    """Children that share a bytecode cache. Each has an empty kernel cache, unless given one."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch

    def first_call(self, contestant: str) -> float:
        return self._probe("first_call", contestant, _SIDE)["seconds"]

    def importing(self, contestant: str) -> float:
        return self._python("-c", _IMPORT.format(contestant.lower()))

    def second_process(self) -> tuple[str, bool]:
        cache = tempfile.mkdtemp(dir=self._scratch)
        first, second = (self._probe("first_call", OURS, _SIDE, cache=cache) for _ in range(2))
        found = (
            f"compiles: {first['compiles']}, then {second['compiles']}, "
            f"whose first call took {second['seconds'] * 1e3:.0f} ms"
        )
        return found, first["compiles"] > 0 and second["compiles"] == 0

    def dot_memory(self, size: int) -> tuple[str, bool]:
        peak, array = self._probe("dot_memory", size), 4 * size
        return f"{peak:,} bytes at the peak; such an array has {array:,}", peak < array

    def _probe(self, *arguments, cache=None):
        return self._python("-m", "benchmarks.probes", *map(str, arguments), cache=cache)

    def _python(self, *arguments, cache=None):
        paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]
        environment = os.environ | {
            "ABREAST_CACHE_DIR": cache or tempfile.mkdtemp(dir=self._scratch),
            "PYTHONPATH": os.pathsep.join(filter(None, paths)),
            "PYTHONPYCACHEPREFIX": str(self._scratch / "bytecode"),
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True
        )
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise RuntimeError(f"exit status {done.returncode}: {last_line}")
        return json.loads(done.stdout.splitlines()[-1])
