"""Random functions do under `fuse` what they do in Python. PROGRAM_SEEDS=a:b picks others."""

import functools
import os

import numpy as np
import pytest
from region_arguments import LARGE
from region_oracle import Outcome, no_warnings
from region_programs import Program

import abreast as ab

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:40").split(":")))


def outcomes(program, path, decorate):
    """Of each call in turn, in a module of their own."""
    module = {"__name__": path.stem, "__file__": str(path)}
    exec(compile(program.source, path, "exec"), module)
    function = decorate(module["program"])
    for call, (length, _, _) in enumerate(program.arguments.sizes):
        arguments, memory = program.arguments.make(call)
        # NumPy reuses a large temporary for a result, which then has the temporary's order.
        with ab.on("cpu"), no_warnings():
            outcome = Outcome(function, arguments, str(path), memory, with_order=length < LARGE)
        outcome.facts["TICKS"] = module["TICKS"]
        yield outcome


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """For a seed, the program and the pairs of outcomes, fused and plain."""
    folder = tmp_path_factory.mktemp("programs")

    def run(seed, decorate=ab.fuse):
        program, path = Program(seed), folder / f"program_{seed}.py"
        path.write_text(program.source)
        plain = outcomes(program, path, lambda function: function)
        return program, [*zip(outcomes(program, path, decorate), plain)]

    return run


LAUNCHED = {}
"""By seed, so that no program is compiled a second time to count them."""


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fused_function_agrees_with_python(seed, run, request):
    if seed % 2:
        request.getfixturevalue("eager_sharing")
    program, pairs = run(seed)
    LAUNCHED[seed] = any(found.launches for found, _ in pairs)
    print(*(f"{n:3} {line}" for n, line in enumerate(program.source.splitlines(), 1)), sep="\n")
    for call, (found, expected) in enumerate(pairs):
        print(*program.arguments.describe(call), sep="\n")
        found.assert_like(expected)


@pytest.mark.skipif(len(SEEDS) < 10, reason="too few programs to judge by")
def test_most_programs_launch_a_region(run):
    for seed in SEEDS[:10]:
        if seed not in LAUNCHED:
            LAUNCHED[seed] = any(found.launches for found, _ in run(seed)[1])
    assert np.mean([*LAUNCHED.values()]) >= 0.7, [k for k, v in LAUNCHED.items() if not v]


def copies_the_arguments(function):
    def call(*arguments):
        return function(*(x.copy("K") if isinstance(x, np.ndarray) else x for x in arguments))

    return call


def runs_twice(function):
    return lambda *arguments: function(*arguments) and function(*arguments)


def changes_results(change):
    return lambda function: lambda *arguments: tuple(map(change, function(*arguments)))


def raises_elsewhere(function):
    def call(*arguments):
        try:
            return function(*arguments)
        except Exception as error:
            raise error.with_traceback(None) from None

    return call


def for_each(kind, change):
    return changes_results(lambda x: change(x) if isinstance(x, kind) else x)


@pytest.mark.parametrize(
    "mistake",
    [
        copies_the_arguments,
        runs_twice,
        raises_elsewhere,
        for_each(np.generic, np.generic.item),
        for_each(np.ndarray, np.ndarray.view),
        for_each(np.ndarray, functools.partial(np.asarray, order="C")),
        for_each(float, lambda x: type(x)(np.nextafter(x, np.inf))),
    ],
)
def test_a_wrong_compiler_would_be_noticed(mistake, run):
    pairs = (pair for seed in range(40) for pair in run(seed, mistake)[1])
    assert any(found.differences(expected) for found, expected in pairs)
