"""Random functions give Python's bits on every device. Set PROGRAM_SEEDS=a:b for other seeds."""

import os
import runpy

import pytest
from oracle import assert_same_bits, in_python, on_device
from programs import Program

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
