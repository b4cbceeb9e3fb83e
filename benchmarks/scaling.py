"""Whether time and memory grow faster than the job, and compiling faster than the function."""

import ctypes
import functools
import gc
import math
import os
import random
import runpy
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import abreast as ab
from abreast.runtime import disk_cache
from abreast.runtime.entry.native import runtime
from abreast.runtime.memory import pools
from benchmarks import contestants, everyday, offloaded
from benchmarks.options import Options
from benchmarks.report import milliseconds
from benchmarks.results import Check, Section, summarise
from benchmarks.workloads import Answer

_GROWTH = 10
_TIME_SLACK, _MEMORY_SLACK, _SPARE_BYTES = 2.0, 1.5, 16_000_000
_ROUNDS, _ENOUGH_SECONDS, _LONG_SECONDS = 5, 0.5, 3.0
_MULTIPLES = (1, 2, 4, 8)
_COMPILE_SLACK = 1.5

_JOBS = {
    **dict.fromkeys(("matmul", "tiled_matmul"), lambda n: n**1.5),
    **dict.fromkeys(("sort", "collatz_search"), lambda n: n * math.log(n)),
    "primes": lambda n: n**1.5 / math.log(n),
}
"""How the jobs grow that are not linear in their elements."""
_COMPILED = {
    # The steps at 1×, one step, and whether the function is array code.
    "statements": (100, "x, y = x * y + {i}.5, x - y", False),
    "branches": (25, "if x > y + {i}:\n        x = x * y - 1\n    else:\n        y += x", False),
    "loops": (10, "while x > {i}.5:\n        x = x * 0.5\n        y += x", False),
    "math calls": (4, "x, y = np.exp(-x * y), x + {i}.5", False),
    "array statements": (50, "x, y = x * y {sign} {i}.5, x - y", True),
}


class _Case(NamedTuple):
    name: str
    way: str
    function: Callable
    inputs: Callable[[int], tuple]
    size: int
    """The usual one, in elements."""
    answer: Callable[..., Answer] | None = None


class ScalingSuite:
    name = "scaling"
    title = "Growth"
    method = (
        f"abreast alone, forced onto the CPU, at the usual size and with {_GROWTH} times the "
        f"elements. The least time may grow {_TIME_SLACK:g} times as much as the job, since the "
        "smaller may fit a cache. Memory is the rise in peak resident size in a call, the result "
        f"included, and may grow {_MEMORY_SLACK:g} times as much as the data, plus "
        f"{_SPARE_BYTES / 1e6:g} MB. Comprehensions and everyday programs are not checked against "
        "a reference here. Compiling is a first call's processor time, which may grow "
        f"{_COMPILE_SLACK:g} times as much as the function."
    )
    peers = ()

    def __init__(self, *suites) -> None:
        self._suites = suites
        names = [name for suite in suites for name in suite.workloads]
        names += [function.__name__ for function in offloaded.USUAL_SIZES]
        self.workloads = (*names, *everyday.EverydaySuite.workloads, "compiling")

    def run(self, options: Options, section: Section) -> Iterator[Check]:
        cases = [*_of_suites(self._suites), *_of_plain_python(), *_of_everyday()]
        try:
            _reset_peak()
        except (OSError, IndexError) as error:
            section.skipped["all but compiling"] = f"no peak of memory here: {summarise(error)}"
            cases = []
        for case in cases:
            if options.wants(case.name):
                yield _guarded(f"{case.name} ({case.way})", _growth, case, options)
        if options.wants("compiling"):
            for what, shape in _COMPILED.items():
                yield _guarded(f"compiling {what}", _compiling, *shape, options)


def _guarded(subject, investigate, *arguments):
    try:
        with ab.on("cpu"):
            return investigate(subject, *arguments)
    except Exception as error:
        return Check(f"{subject} runs at every size", summarise(error), holds=False)


def _of_suites(suites):
    for suite in suites:
        forms = contestants.load(suite.ours, "cpu").forms
        for workload, size, *_ in suite.lines:
            inputs = functools.partial(_by_elements, workload)
            function, size = forms[workload.name], size**workload.dimensions
            yield _Case(workload.name, suite.name, function, inputs, size, workload.answer)


def _by_elements(workload, count):
    return workload.inputs(round(count ** (1 / workload.dimensions)))


def _of_plain_python():
    for function, size in offloaded.USUAL_SIZES.items():
        name, make = function.__name__, offloaded.INPUTS[function]
        yield _Case(name, "offload", ab.offload(function), lambda n, f=make: (f(n),), size)


def _of_everyday():
    """Each has several sizes, of which the third stands for the usual."""
    for function, make, sizes, is_numpy in everyday.PROGRAMS:
        name, decorated = function.__name__, (ab.fuse if is_numpy else ab.offload)(function)
        inputs = functools.partial(make, np.random.default_rng(0))
        yield _Case(name, "everyday", decorated, inputs, sizes[2])


class _Cost(NamedTuple):
    size: int
    seconds: float
    peak_bytes: int
    input_bytes: int


def _growth(subject, case, options):
    size = max(round(case.size * options.scale), 64 * _GROWTH)
    usual = _cost(case, size, options, needs_compiling=True)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    fits = _GROWTH * (usual.input_bytes + usual.peak_bytes) < memory / 3
    other = _cost(case, size * _GROWTH if fits else size // _GROWTH, options)
    small, large = sorted([usual, other])
    job_of = _JOBS.get(case.name, float)
    job, slower = job_of(large.size) / job_of(small.size), large.seconds / small.seconds
    found = (
        f"{small.size:,} to {large.size:,} elements, {job:.0f}× the job: "
        f"{milliseconds(small.seconds)} to {milliseconds(large.seconds)} ms ({slower:.1f}×), "
        f"{small.peak_bytes / 1e6:,.0f} to {large.peak_bytes / 1e6:,.0f} MB"
    )
    if not fits:
        found += f". From a tenth, since {_GROWTH} times the usual size would not fit"
    is_lean = large.peak_bytes <= _MEMORY_SLACK * _GROWTH * small.peak_bytes + _SPARE_BYTES
    holds = is_lean and slower <= _TIME_SLACK * job
    return Check(f"{subject} grows with its job", found, holds, rests_on_the_clock=is_lean)


def _cost(case, size, options, needs_compiling=False):
    """Memory is that of a call with an empty pool. A job of seconds is called only that once."""

    def timed():
        start = time.perf_counter()
        result = case.function(*inputs)
        times.append(time.perf_counter() - start)
        return result

    inputs, times = case.inputs(size), []
    if needs_compiling:
        case.function(*inputs)
    before = _reset_peak()
    result = timed()
    # A kernel fills an array that it may have been given before.
    peak = max(_resident_peak() - before, getattr(result, "nbytes", 0))
    if case.answer and (objection := case.answer(*inputs).objection(np.asarray(result))):
        raise RuntimeError(f"wrong result for {size:,} elements: {objection}")
    del result
    for _ in range(options.rounds or _ROUNDS):
        if times[0] < _LONG_SECONDS and sum(times[1:]) < _ENOUGH_SECONDS:
            timed()
    return _Cost(size, min(times), peak, sum(getattr(each, "nbytes", 0) for each in inputs))


def _reset_peak():
    """Idle memory goes back to the system first, or a call could use it unseen."""
    gc.collect()
    pools._host.release_idle()
    runtime().trim_pool(0)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return _resident_peak()


def _resident_peak():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def _compiling(subject, steps, step, is_array_code, options):
    steps = max(round(steps * min(options.scale, 1)), 2)
    _first_call(step, 1, is_array_code)
    counts = [steps * multiple for multiple in _MULTIPLES]
    times = [_first_call(step, count, is_array_code) for count in counts]
    slower = times[-1] / times[0]
    found = (
        f"{', '.join(map(str, counts))} steps: "
        f"{', '.join(map(milliseconds, times))} ms ({slower:.1f}× for {_MULTIPLES[-1]}×)"
    )
    holds = slower <= _COMPILE_SLACK * _MULTIPLES[-1]
    return Check(f"{subject} takes linear time", found, holds, rests_on_the_clock=True)


def _first_call(step, count, is_array_code):
    """The signs are random, or one kernel could serve for each stretch of array code."""
    signs = random.Random(count).choices("+-", k=count)
    body = "".join(f"    {step.format(i=i, sign=sign)}\n" for i, sign in enumerate(signs))
    with tempfile.TemporaryDirectory(prefix="abreast-bench-") as folder:
        path = Path(folder, "generated.py")
        path.write_text(f"import numpy as np\ndef f(x, y):\n{body}    return x + y\n")
        function, zeros = runpy.run_path(str(path))["f"], np.zeros(1000, np.float32)
        with mock.patch.object(disk_cache, "folder", lambda: None), np.errstate(all="ignore"):
            x, y, start = ab.asarray(zeros), ab.asarray(zeros), time.thread_time()
            np.asarray(function(x, y) if is_array_code else ab.map(function, x, y))
            return time.thread_time() - start
