"""Random nests on any number of threads, against Python. PROGRAM_SEEDS=a:b picks others."""

import os

import pytest
from loop_nests import Nest
from region_oracle import Outcome, no_warnings

import abreast as ab
from abreast.runtime.entry.native import runtime

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:40").split(":")))
SHARED = {}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_nest_agrees_with_python(seed, tmp_path, eager_sharing, threads):
    nest, path = Nest(seed), tmp_path / f"nest_{seed}.py"
    path.write_text(nest.source)
    exec(compile(nest.source, path, "exec"), module := {"__name__": path.stem})
    print(nest.source)
    fused, before = ab.fuse(plain := module["nest"]), runtime().batches()

    def outcome(function, call):
        arguments, memory = nest.arguments(call)
        with ab.on("cpu"), no_warnings():
            return Outcome(function, arguments, str(path), memory)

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
