"""Random array programs against NumPy. ARRAY_SEEDS=100:600 tries others."""

import os

import numpy as np
import pytest
from array_programs import aliasing_outcome, aliasing_program, outcome, program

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


def bits_of(array):
    """Without the gaps in its records."""
    if array.dtype.names:
        return [bits_of(array[name]) for name in array.dtype.names]
    return array.shape, array.dtype, array.tobytes()


@pytest.mark.parametrize("seed", SEEDS)
def test_views_of_other_dtypes_share_what_numpys_do(device, seed):
    expected = aliasing_outcome(text := aliasing_program(seed), lambda x: x, id)
    found = aliasing_outcome(text, ab.asarray, ab.evaluate)
    assert [*map(bits_of, found)] == [*map(bits_of, expected)], text
