"""The programs of the benchmark's whole functions, at a small size, against the plain ones."""

import copy

import numpy as np
import pytest

import abreast as ab
from benchmarks.whole_functions import CASES, LOOPS, NESTS, are_close


@pytest.mark.parametrize("program", [*LOOPS, *NESTS, *CASES], ids=lambda program: program.name)
def test_a_program_agrees(program, counted):
    inputs = program.inputs(np.random.default_rng(0), min(program.size, 400))
    found = program.drive(ab.fuse(program.function), *copy.deepcopy(inputs))
    assert are_close(found, program.drive(program.function, *inputs))
    assert counted.launches or program in CASES
