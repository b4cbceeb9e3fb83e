"""Random nests on any number of threads, against Python. PROGRAM_SEEDS=a:b picks others."""

import os

import pytest
from loop_nests import Nest
from region_oracle import Outcome, no_warnings

import abreast as ab
from abreast.runtime.entry.native import runtime

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:40").split(":")))
SHARED = {}


def compiled(seed, tmp_path):
    """A nest's function, and what gives the outcome of one of its calls on a device."""
    nest, path = Nest(seed), tmp_path / f"nest_{seed}.py"
    path.write_text(nest.source)
    exec(compile(nest.source, path, "exec"), module := {"__name__": path.stem})
    print(nest.source)

    def outcome(function, call, device="cpu"):
        arguments, memory = nest.arguments(call)
        with ab.on(device), no_warnings():
            return Outcome(function, arguments, str(path), memory)

    return module["nest"], outcome


@pytest.mark.parametrize("seed", SEEDS[: 6 if "PROGRAM_SEEDS" not in os.environ else None])
def test_a_nest_agrees_with_python_on_a_device(seed, tmp_path, remote):
    plain, outcome = compiled(seed, tmp_path)
    fused = ab.fuse(plain)
    for call in range(4):
        outcome(fused, call, remote).assert_like(outcome(plain, call))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_nest_agrees_with_python(seed, tmp_path, eager_sharing, threads):
    plain, outcome = compiled(seed, tmp_path)
    fused, before = ab.fuse(plain), runtime().batches()
    for call in range(8):
        expected = outcome(plain, call)
        for count in (2, 16) if call else (2, 1):
            threads(count)
            outcome(fused, call).assert_like(expected)
    SHARED[seed] = runtime().batches() > before


def test_many_nests_ran_in_parallel():
    if len(SHARED) < 30:
        pytest.skip("too few nests to judge by")
    assert sum(SHARED.values()) >= len(SHARED) // 4
    print(sum(SHARED.values()), "of", len(SHARED))
