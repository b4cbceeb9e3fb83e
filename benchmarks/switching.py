"""What a call costs between switches, what a switch costs, and a relinked program's speed."""

import contextlib
import functools
import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import abreast as ab
from benchmarks import timing
from benchmarks.options import Options
from benchmarks.results import OURS, Check, Race, Section, Timing

_ROUNDS = 9
_CALLS = 1_000_000
_SWITCHES = 5_000
_NATIVE_CALLS = 100_000_000
_BUDGET_SECONDS = 150e-9
_PLAIN = "plain"

_SERVICE = """
import sys, abreast as ab

@ab.switchable
def add(a, b): return a + b

add.add("other", lambda a, b: a + b)
print(ab.control.serve(), flush=True)
for line in sys.stdin:
    print(add(1, 2), add.selected, flush=True)
"""
_LIBRARY = "long NAME(long a, long b) { return a + b + WRONG; }"
_PROGRAM = r"""
#include <stdio.h>
#include <time.h>
long add(long, long);
static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
int main(void) {
    for (long calls; scanf("%ld", &calls) == 1; fflush(stdout)) {
        long sum = 0;
        double start = now();
        for (long i = 0; i < calls; i++) sum = add(sum, 1);
        printf("%ld %.9f\n", sum, now() - start);
    }
}
"""


def add(a, b):
    return a + b


class SwitchingSuite:
    name = "switching"
    title = "Switching implementations"
    method = (
        "The function is `return a + b`. A call's target is the plain function's time plus 150 ns "
        "a call, so over a million calls a millisecond is a nanosecond a call. Threads share the "
        "calls. A relinked program calls a twin of the function that the plain one calls."
    )
    peers = (_PLAIN,)
    workloads = ("switchable_call", "switch_inside", "switch_outside", "relinked_call")

    def run(self, options: Options, section: Section) -> Iterator[Race | Check]:
        rounds = options.rounds or _ROUNDS
        calls, switches, native_calls = (
            max(round(count * options.scale), 20) for count in (_CALLS, _SWITCHES, _NATIVE_CALLS)
        )
        if options.wants("switchable_call"):
            for implementations, threads in itertools.product((2, 16), (1, 20)):
                yield _calling(implementations, threads, calls, rounds)
            yield _routed(calls, rounds)
        if options.wants("switch_inside"):
            yield _switching_inside(switches, rounds)
        if sys.platform != "linux":
            section.skipped["switch_outside and relinked_call"] = "they need Linux"
            return
        with tempfile.TemporaryDirectory(prefix="abreast-bench-") as scratch:
            if options.wants("switch_outside"):
                yield _switching_outside(Path(scratch), switches, rounds)
            if options.wants("relinked_call") and shutil.which("cc") and find_spec("elftools"):
                yield _relinked(Path(scratch), native_calls, rounds)
            elif options.wants("relinked_call"):
                section.skipped["relinked_call"] = "it needs cc and pyelftools"


def _switchable(implementations):
    made = ab.switchable(add)
    for number in range(1, implementations):
        made.add(str(number), lambda a, b: a + b)
    made.select(made.implementations[-1])
    return made


def _call_from_threads(function, threads, calls):
    def call():
        total = 0
        for _ in itertools.repeat(None, calls // threads):
            total = function(total, 1)
        totals.append(total)

    totals, callers = [], [threading.Thread(target=call) for _ in range(threads)]
    start = time.perf_counter()
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    seconds = time.perf_counter() - start
    _require(totals == [calls // threads] * threads)
    return seconds


def _calling(implementations, threads, calls, rounds):
    ours, plain = _measure(
        rounds,
        functools.partial(_call_from_threads, _switchable(implementations), threads, calls),
        functools.partial(_call_from_threads, add, threads, calls),
    )
    size = f"{calls:,} calls, {implementations} implementations, {threads} thread(s)"
    allowed = plain.median / (plain.median + calls * _BUDGET_SECONDS)
    return Race("switchable_call", size, allowed, [ours, plain])


def _routed(calls, rounds):
    (switchable := _switchable(2)).select("default", thread=threading.current_thread())
    ours, plain = _measure(
        rounds, *(functools.partial(_call_from_threads, f, 1, calls) for f in (switchable, add))
    )
    claim = "calls are right while a thread has a selection of its own"
    return _check(claim, ours, lambda: f"{(ours.median - plain.median) / calls * 1e9:.0f} ns added")


def _switching_inside(switches, rounds):
    def alternate():
        total, start = 0, time.perf_counter()
        for name in _alternating(switchable.implementations, switches):
            switchable.select(name)
            total = switchable(total, 1)
        seconds = time.perf_counter() - start
        _require(total == switches)
        return seconds

    switchable = _switchable(2)
    return _each_switch("inside", *_measure(rounds, alternate), switches)


def _switching_outside(scratch, switches, rounds):
    def alternate():
        """Only the request is timed. The call after it shows that it took effect."""
        seconds = []
        for name in _alternating(("default", "other"), switches):
            start = time.perf_counter()
            ask(command="select", name="add", implementation=name)
            seconds.append(time.perf_counter() - start)
            _require(_converse(service, "") == ["3", name])
        return sum(seconds)

    with (
        _started(scratch, sys.executable, "-c", _SERVICE) as service,
        _connected(service.stdout.readline().strip()) as ask,
    ):
        return _each_switch("outside", *_measure(rounds, alternate), switches)


def _relinked(scratch, calls, rounds):
    def compile_c(name, source, *flags):
        command = ["cc", "-O2", "-o", scratch / name, "-xc", "-", "-xnone", *flags]
        subprocess.run(command, input=source, text=True, check=True)
        return scratch / name

    def library(name, symbol, wrong=0):
        return compile_c(name, _LIBRARY, "-shared", "-fPIC", f"-DNAME={symbol}", f"-DWRONG={wrong}")

    def run(program):
        total, seconds = _converse(program, calls)
        _require(int(total) == calls)
        return float(seconds)

    # The one to be relinked starts with a wrong function, so its sum shows that the relink held.
    plain = compile_c("plain", _PROGRAM, library("libplain.so", "add"))
    wrong = compile_c("wrong", _PROGRAM, library("libwrong.so", "add", wrong=1))
    twin = library("libtwin.so", "twin")
    command = sys.executable, "-m", "abreast", "exec", "--library", twin, "--", wrong
    with _started(scratch, plain) as theirs, _started(scratch, *command) as ours:
        _converse(ours, 1)
        with _connected(scratch / f"{ours.pid}.sock") as ask:
            ask(command="relink", name="add", target=f"{twin}:twin")
        timings = _measure(rounds, functools.partial(run, ours), functools.partial(run, theirs))
    return Race("relinked_call", f"{calls:,} calls", 0.95, timings)


def _measure(rounds, *measures):
    """Ours first, and then any plain one."""
    entries = [(Timing(name), each) for name, each in zip((OURS, _PLAIN), measures, strict=False)]
    timing.interleave(entries, rounds, pause=0)
    return [recorded for recorded, _ in entries]


def _alternating(names, count):
    return itertools.islice(itertools.cycle(names), count)


def _each_switch(whence, ours, switches):
    claim = f"every call is right after a switch from {whence}"
    return _check(claim, ours, lambda: f"{ours.median / switches * 1e6:.1f} µs a switch")


def _check(claim, ours, finding):
    return Check(claim, ours.problem or finding(), holds=not ours.problem)


def _require(is_right):
    if not is_right:
        raise RuntimeError("wrong result")


def _started(scratch, *command):
    environment = os.environ | {"ABREAST_CONTROL_DIR": str(scratch)}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)


def _converse(program, line):
    print(line, file=program.stdin, flush=True)
    return program.stdout.readline().split()


@contextlib.contextmanager
def _connected(path):
    def ask(**request):
        connection.sendall(json.dumps(request).encode() + b"\n")
        if not (reply := json.loads(replies.readline()))["ok"]:
            raise RuntimeError(reply["error"])

    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        connection.connect(str(path))
        yield ask
