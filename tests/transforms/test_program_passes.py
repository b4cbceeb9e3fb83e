"""What the passes over the program IR achieve, by counting what is left."""

from collections import Counter

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab
from abreast import transforms
from abreast.errors import InternalError
from abreast.ir.kernel.nodes import Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.printer import show
from abreast.ir.program.verifier import verify
from abreast.ir.types import BOOL
from abreast.regions.tracing import tracer
from abreast.runtime.entry.guards import Roots
from abreast.transforms import strips, sweeps
from abreast.transforms.launching import Target
from abreast.transforms.memory import plan_memory
from abreast.transforms.overlap import resolve_overlaps
from abreast.transforms.sweeps import share_sweeps

RNG = np.random.default_rng(0)
X, Y, M = RNG.random(50), RNG.random(50), RNG.random((50, 50))


def optimised(function, *args, apart=True):
    """The function is also run, against itself in Python."""
    agree(
        function, lambda: [np.copy(x) if np.ndim(x) else x for x in args], rtol=1e-13, launches=True
    )
    region = tracer.trace_call(Roots(function, (*args, ())))
    return transforms.optimise(ir.Program(tuple(region.inputs), region.body, apart))


def count(program, *kinds):
    return sum(isinstance(each, kinds) for each in ir.walk(program.body.statements))


def nests(program):
    inside = ir.walk(program.body.statements)
    return Counter(type(each).__name__ for each in inside if isinstance(each, ir.Nest))


def chain(x, y):
    d = x - y
    return np.sqrt(d * d + 1).sum()


def stencil(u, v):
    v[1:-1] = 0.25 * (u[2:] + 2 * u[1:-1] + u[:-2])


def shifted(x):
    dear = np.exp(np.sin(x))
    return dear[1:] - dear[:-1]


def cheap(x):
    twice = 2 * x
    return twice[1:] - twice[:-1]


def diffused(u, v):
    lap = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
    flux = np.maximum(lap[1:] - lap[:-1], u[2:-1, 1:-1] - 1) * u[1:-2, 1:-1]
    v[2:-2, 1:-1] -= flux[1:] - flux[:-1]


def overwritten(x, y):
    before = x + 1
    x[:] = 0
    y[:] = before * 2


def call_and_put(x, y):
    shared = np.exp(x / y)
    return shared - x, y - shared


def unread(x):
    np.sin(x)
    return x.min()


def through_a_mask(x):
    x[x > 0.5] = np.sqrt(x[x > 0.5])


def masked_rows(m, x):
    return m[x > 0.5].sum(axis=0)


@pytest.mark.parametrize(
    ("function", "args", "left"),
    [
        (chain, (X, Y), {"Fold": 1}),
        (stencil, (X, Y), {"Assign": 1}),
        (shifted, (X,), {"Map": 2}),
        (cheap, (X,), {"Map": 1}),
        (diffused, (M, M), {"Assign": 1}),
        (lambda x, m: np.exp(x) * m, (X, M), {"Map": 2}),
        (lambda m, x: 2 * m @ x, (M, X), {"Reduce": 1}),
        (overwritten, (X, Y), {"Map": 1, "Assign": 2}),
        (call_and_put, (X, Y), {"Map": 1}),
        (lambda x: (x.sum(), (x * x).sum()), (X,), {"Fold": 1}),
        (unread, (X,), {"Fold": 1}),
        (through_a_mask, (X,), {"Assign": 1}),
        (lambda x, y: y[x > 0.5].sum(), (X, Y), {"Fold": 1}),
        (masked_rows, (M, X), {"Reduce": 1}),
    ],
)
def test_fusion_leaves(function, args, left):
    assert nests(optimised(function, *args)) == left


def test_a_stencil_that_is_computed_again_reads_what_was_there_before():
    agree(diffused, lambda: (M.copy(), M.copy()), launches=True)
    agree(diffused, lambda: 2 * [M.copy()], launches=True)
    agree(diffused, lambda: ((both := np.vstack([M, M]))[:50], both[3:53]), launches=True)
    agree(diffused, lambda: (M.copy(), M[1:].copy()), raises=ValueError)


def logistic(x, rates):
    for t in range(len(rates)):
        x = rates[t] * x * (1 - x)
    return x


def test_a_loop_goes_inside_the_map_that_it_repeats():
    program = optimised(logistic, X, 3 + RNG.random(150))
    maps = [each for each in ir.walk(program.body.statements) if isinstance(each, ir.Map)]
    assert any(isinstance(x, ir.For) for each in maps for x in each.formula.statements)
    agree(logistic, lambda: (X[::2], np.ones(0)), launches=True)
    agree(logistic, lambda: (M.astype("f4")[:, 1:], np.full(70, 3.7, "f4")), launches=True)
    agree(logistic, lambda: (M.astype("f4").ravel()[::3], np.full(70, 3.7, "f4")), launches=True)


def in_place(x):
    x += x * x


def neighbours(x):
    x[1:] += x[:-1]


def rows(m, i):
    m[i] = m[i - 1] * 2


def spread(m, k):
    m[:] = np.minimum(m, m[:, k, None] + m[k])


@pytest.mark.parametrize(
    ("function", "args", "apart", "maps", "tests"),
    [
        (in_place, (X,), True, 0, 0),
        (stencil, (X, Y), True, 0, 0),
        (stencil, (X, Y), False, 0, 2),
        (neighbours, (X,), True, 0, 2),
        (rows, (M, 3), True, 0, 2),
        (spread, (M, 3), True, 2, 0),
    ],
)
def test_only_what_may_overlap_is_copied(function, args, apart, maps, tests):
    program = resolve_overlaps(optimised(function, *args, apart=apart))
    assert (count(program, ir.Map), count(program, ir.If)) == (maps, tests)


def running(x, y):
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i]


def lowered(program):
    return plan_memory(transforms.lower_for_cpu(program, Target(32, 2**25), []))


def test_the_fast_twin_of_a_loop_neither_checks_nor_polls():
    statements = ir.walk(lowered(optimised(running, X, Y)).body.statements)
    loops = [
        x
        for x in statements
        if isinstance(x, ir.For) and count(ir.Program((), x.body), ir.For) == 0
    ]
    assert sorted(any(map(ir.can_fail, ir.walk(x.body.statements))) for x in loops) == [False, True]


def temporaries(x):
    for _ in range(3):
        x = np.cumsum(np.cumsum(np.cumsum(x)[::-1]))
    return x


def test_an_array_is_released_after_its_last_use():
    (loop,) = (
        x for x in lowered(optimised(temporaries, X)).body.statements if isinstance(x, ir.For)
    )
    changes = [isinstance(x, ir.Allocate) - isinstance(x, ir.Release) for x in loop.body.statements]
    assert np.cumsum(changes).max() == 2


def swaps(u, v, w):
    for _ in range(3):
        v[:] = u * w
        u, v = v, u


def test_what_a_loop_carries_may_be_written():
    aliasing = Aliasing(optimised(swaps, X, Y, X))
    first, second, _ = aliasing.inputs.values()
    assert aliasing.written_inputs() == {first, second}


def test_the_printer_shows_a_formula_under_its_statement():
    lines = [line.strip() for line in show(optimised(stencil, X, Y)).splitlines()]
    start = next(i for i, line in enumerate(lines) if line.startswith("assign("))
    assert sum("multiply(" in line for line in lines[start:]) == 2
    assert lines[-2].startswith("give") and lines[-1].startswith("return")


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        (lambda statements: (*statements, ir.Check(Var(BOOL))), "not visible"),
        (lambda statements: statements[1:], "no checkpoint"),
        (lambda statements: statements + statements, "defined twice"),
    ],
)
def test_the_verifier_refuses(change, problem):
    program = optimised(chain, X, Y)
    with pytest.raises(InternalError, match=problem):
        verify(ir.Program(program.inputs, ir.Block(change(program.body.statements), None)))


def smooth_rows(u):
    u[2:-1] += u[:-3] - 0.5 * u[3:]


def smooth_plate(u):
    u[1:-1, 1:] = u[:-2, 1:] + u[2:, :-1] * u[1:-1, 1:]


def shift_far(u):
    u[7:, 1] = u[:-7, 1]


def shift_and_spread(u):
    u[1:] = u[:-1] + u[1]


def shift_backwards(u):
    u[::-1][1:] = u[::-1][:-1]


@pytest.mark.parametrize(
    "function", [smooth_rows, smooth_plate, shift_far, shift_and_spread, shift_backwards]
)
@pytest.mark.parametrize("order", "CF")
def test_a_stencil_goes_in_strips(function, order, monkeypatch):
    monkeypatch.setattr(strips, "BYTES_FOR_A_CORE", 20)
    for shape in ((3, 2), (4, 0 if function is smooth_rows else 2), (8, 2), (23, 2), (50, 37)):
        grid = RNG.random(shape)
        agree(function, lambda grid=grid: [grid.copy(order)], launches=True)


def there_and_back(m, x, y):
    return (m @ x) @ m


def both_ways(m, x, y):
    return y @ m, m.max(axis=1)


def updates_both(m, x, y):
    y += m @ x
    x += np.abs(m).sum(axis=0)


def needs_the_update(m, x, y):
    y += m @ x
    x += y @ m


def needs_all_columns(m, x, y):
    return m @ (y @ m)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "function", [there_and_back, both_ways, updates_both, needs_the_update, needs_all_columns]
)
def test_two_sweeps_of_a_matrix_share_its_strips_and_keep_their_bits(function, order, monkeypatch):
    monkeypatch.setattr(sweeps, "_BYTES_FOR_A_CORE", 2**16)
    rng = np.random.default_rng(0)
    args = np.array(rng.random((900, 501)), order=order), rng.random(501), rng.random(900)
    is_shared = function not in (
        needs_the_update,
        needs_all_columns if order == "C" else there_and_back,
    )
    assert count(share_sweeps(optimised(function, *args)), ir.For) == is_shared

    def results(fused):
        given = [x.copy("K") for x in args]
        return given, fused(*given)

    shared = results(ab.fuse(function))
    monkeypatch.setattr(transforms, "share_sweeps", lambda program: program)
    np.testing.assert_equal(results(ab.fuse(lambda m, x, y: function(m, x, y))), shared)
