"""The benchmark's everyday programs, compiled whatever their size, against the plain functions."""

import numpy as np
import pytest

import abreast as ab
from benchmarks.everyday import PROGRAMS


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.function.__name__)
def test_a_program_agrees(program, counted):
    inputs = program.inputs(np.random.default_rng(0), 600)
    with ab.on("cpu"):
        found = (ab.fuse if program.is_numpy else ab.offload)(program.function)(*inputs)
    np.testing.assert_allclose(found, program.function(*inputs), rtol=1e-5, atol=1e-9)
    assert counted.launches
