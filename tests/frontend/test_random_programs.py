"""Random functions give Python's bits on every device. Set PROGRAM_SEEDS=a:b for other seeds."""

import os
import re
import runpy

import numpy as np
import pytest
from mixed_programs import MixedProgram
from oracle import assert_same_bits, in_python, on_device
from programs import Program
from small_array_programs import SmallArrayProgram

import abreast as ab

SEEDS = [*range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:18").split(":"))), 1018]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_device_agrees_with_python(device, seed, tmp_path):
    program = Program(seed)
    print(program.source)
    (tmp_path / "program.py").write_text(program.source)
    function = runpy.run_path(str(tmp_path / "program.py"))["program"]
    a, b, c = program.inputs
    computed = on_device(lambda i: function(i, a[i], b[i], c[i]), len(a), skeleton=ab.tabulate)
    assert_same_bits(computed, in_python(function, range(len(a)), a, b, c))


def outcome(function, items):
    try:
        with np.errstate(all="ignore"):
            return function(*items)
    except (ArithmeticError, TypeError, ValueError) as error:
        return error


@pytest.mark.parametrize("seed", SEEDS)
def test_numbers_keep_their_types_and_raise_as_in_python(device, seed, tmp_path):
    program = MixedProgram(seed)
    print(program.source)
    (tmp_path / "program.py").write_text(program.source)
    function = runpy.run_path(str(tmp_path / "program.py"))["program"]
    outcomes = [outcome(function, items) for items in zip(*program.inputs)]

    def computed(places):
        a, b, c = program.inputs
        return on_device(function, a[places], b[places], [c[i] for i in places])

    failing = [i for i, x in enumerate(outcomes) if isinstance(x, Exception)]
    if failing:
        with pytest.raises((*(type(outcomes[i]) for i in failing), OverflowError, TypeError)):
            computed(failing)
    small = [i for i, x in enumerate(outcomes) if i not in failing and max(map(abs, x)) < 2**24]
    if small:
        for actual, *expected in zip(computed(small), *(outcomes[i] for i in small)):
            np.testing.assert_array_equal(actual.tolist(), [np.array(x).item() for x in expected])


@pytest.mark.parametrize("seed", SEEDS)
def test_small_arrays_alias_as_in_numpy(device, seed, tmp_path):
    """A program that is refused, as one may be for its aliases, gives way to the next."""
    for attempt in range(10):
        program = SmallArrayProgram(10 * seed + attempt)
        print(program.source)
        (path := tmp_path / f"program{attempt}.py").write_text(program.source)
        function = runpy.run_path(str(path), program.captured)["program"]
        try:
            computed = on_device(function, program.rows, skeleton=ab.map_rows)
        except ab.CompileError as error:
            assert re.search("two names|any of over|bytes of local arrays", error.cause)
        else:
            expected = tuple(map(np.array, zip(*map(function, program.rows))))
            return assert_same_bits(computed, expected)
    pytest.fail("every program was refused")
