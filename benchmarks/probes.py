"""The measurements that `startup` makes in its children: `python -m benchmarks.probes NAME ...`."""

import json
import sys
import time
import tracemalloc

import abreast as ab
from benchmarks import contestants
from benchmarks.results import OURS
from benchmarks.workloads import DOT, MANDELBROT


def first_call(name, side):
    contestant, inputs = contestants.load(name, "cpu"), MANDELBROT.inputs(int(side))
    function, *_ = contestant.forms_of(MANDELBROT.name).values()
    start = time.perf_counter()
    with contestant.scope():
        result = contestant.finish(function(*inputs))
    seconds = time.perf_counter() - start
    _verify(MANDELBROT, inputs, result)
    return {"seconds": seconds, "compiles": ab.stats().compiles}


def dot_memory(size):
    """The most bytes that the call holds at once. NumPy, and so abreast's pool, reports to Python.

    A shorter call comes first, so that the compiler's own memory is not counted.
    """
    contestant, inputs = contestants.load(OURS, "cpu"), DOT.inputs(int(size))
    dot = contestant.forms[DOT.name]
    with contestant.scope():
        dot(*(array[: len(array) // 2] for array in inputs))
        tracemalloc.start()
        result = dot(*inputs)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    _verify(DOT, inputs, result)
    return peak


def _verify(workload, inputs, result):
    if objection := workload.answer(*inputs).objection(result):
        sys.exit(f"wrong result: {objection}")


if __name__ == "__main__":
    probe = {"first_call": first_call, "dot_memory": dot_memory}[sys.argv[1]]
    print(json.dumps(probe(*sys.argv[2:])))
