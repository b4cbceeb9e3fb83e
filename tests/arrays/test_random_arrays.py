"""Random array programs against NumPy. ARRAY_SEEDS=100:600 tries others."""

import os

import numpy as np
import pytest
from array_programs import outcome, program

import abreast as ab

SEEDS = range(*map(int, os.environ.get("ARRAY_SEEDS", "0:12").split(":")))


@pytest.mark.parametrize("seed", SEEDS)
def test_program_agrees_with_numpy(device, seed, counted):
    text = program(seed)
    expected = outcome(text, np.array, np.sum, lambda *arrays: None)
    found = outcome(text, ab.asarray, ab.sum, ab.evaluate)
    for ours, numpys in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, numpys, text, strict=True)
    assert counted.launches[device] and not counted.fallbacks, text


@pytest.mark.parametrize("seed", SEEDS)
def test_program_agrees_when_it_is_called_through_fuse(seed):
    expected = outcome(text := program(seed), np.array, np.sum, lambda *arrays: None)
    found = ab.fuse(outcome)(text, ab.asarray, np.sum, ab.evaluate)
    for ours, numpys in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, numpys, text, strict=True)
