"""Random kernels with barriers in branches and loops, against Python run thread by thread."""

import os
import random
import types

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab

BLOCKS, THREADS = 3, 40
SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:5").split(":")))
CRASHED_POCL_5, HUNG_POCL_3 = 206976184, 786492567


def statements(rng, depth, in_loop):
    """`u` is the same for a whole block, and `x` is each thread's own."""
    for _ in range(rng.randint(1, 3)):
        n = rng.randint(2, 5)
        common = rng.choice([f"(u + b) % {n} == 0", f"limits[b] > u % {n + 4}", f"b == {n % 3}"])
        match rng.randrange(9 if depth else 5):
            case 0 | 1:
                yield from (
                    "cells[t] = x",
                    "sync()",
                    f"x += cells[(t + {n}) % {THREADS}]",
                    "sync()",
                )
            case 2:
                yield from (f"if x % {n}:", "    x = x * 3 % 1009 + u", f"u += {n}")
            case 3:
                yield from (f"if x % {n + 9} == 0:", "    out[b, t] = -x", "    return")
            case 4:
                leave = rng.choice(["break", "continue", "return"] if in_loop else ["return"])
                yield from (f"if {common}:", "    out[b, t] = x", f"    {leave}")
            case 5:
                yield f"for _ in range({rng.choice([n, 'limits[b]'])}):"
                yield from indented(["u += 1", *statements(rng, depth - 1, True)])
            case 6:
                # A variable that is carried past such a `continue` counts as each thread's own.
                yield f"for u in range({n}):"
                yield from indented(["sync()", *statements(rng, depth - 1, True), "x += 1"])
                yield from indented([f"if t % {n}:", "    continue", f"if {common}:", "    return"])
                yield f"u = {n}"
            case _:
                for head in (f"if {common}:", "else:"):
                    yield head
                    yield from indented(statements(rng, depth - 1, in_loop))


def indented(lines):
    return [f"    {line}" for line in lines]


def source(lines):
    start = ["b, t, u = simt.blockIdx.x, simt.threadIdx.x, 0", "x = xs[b, t]"]
    start += [f"cells = simt.shared.array({THREADS}, np.int64)", "cells[t] = 0", "sync()"]
    body = [*start, *lines, "out[b, t] = x"]
    return "\n".join(["def function(xs, limits, out):", *indented(body), ""])


def run_in_python(text, *args):
    """Each thread is a generator, which pauses at a barrier."""
    for block in range(BLOCKS):
        shared = types.SimpleNamespace(array=lambda *_, cells=np.zeros(THREADS, int): cells)  # noqa: B008
        threads = []
        for thread in range(THREADS):
            at = {"blockIdx": block, "threadIdx": thread}
            places = {name: types.SimpleNamespace(x=x) for name, x in at.items()}
            scope = {"np": np, "simt": types.SimpleNamespace(shared=shared, **places)}
            exec(text.replace("sync()", "yield True"), scope)
            threads.append(scope["function"](*args))
        while threads:
            threads = [thread for thread in threads if next(thread, False)]


def assert_agrees(body, seed, tmp_path):
    (path := tmp_path / "random_kernel.py").write_text(text := source(body))
    scope = {"np": np, "simt": ab.simt, "sync": ab.simt.syncthreads}
    exec(compile(text, str(path), "exec"), scope)
    rng = np.random.default_rng(seed)
    inputs = rng.integers(1000, size=(BLOCKS, THREADS)), rng.integers(6, size=BLOCKS)
    expected, actual = np.zeros((2, BLOCKS, THREADS), int)
    with np.errstate(over="ignore"):
        run_in_python(text, *inputs, expected)
    ab.kernel(scope["function"])[BLOCKS, THREADS](*inputs, actual)
    assert_same_bits(actual, expected)


@pytest.mark.parametrize("seed", [*SEEDS, CRASHED_POCL_5])
def test_a_random_kernel_agrees_with_python(device, seed, tmp_path):
    assert_agrees(statements(random.Random(seed), 3, False), seed, tmp_path)


def test_threads_that_part_after_a_barrier_keep_what_the_block_has_in_common(device, tmp_path):
    mix = indented(["cells[t] = x", "sync()", f"x += cells[(t + 4) % {THREADS}]", "sync()"])
    step = "x = x * 3 % 1009 + u"
    lines = ["if limits[b] > 0:", *indented(["for _ in range(b):", "    u += 1", *mix])]
    lines += ["else:", *indented(["sync()", "if x % 2:", f"    {step}"]), step]
    lines += ["for u in range(3):", "    if (u + b) % 4:"]
    lines += indented(indented(["for _ in range(limits[b]):", *mix]))
    for seed in range(4):
        assert_agrees(lines, seed, tmp_path)


@pytest.mark.parametrize("name", [device.name for device in ab.devices()])
def test_a_loop_whose_exits_llvm_makes_invariant(name, tmp_path):
    with ab.on(name):
        test_a_random_kernel_agrees_with_python(name, HUNG_POCL_3, tmp_path)
