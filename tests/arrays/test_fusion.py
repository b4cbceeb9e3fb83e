"""What is fused, shared and left out, by counting launches and bytes."""

import operator

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast.patterns import jobs
from abreast.patterns.plans import Compute

GRID = np.random.default_rng(0).random((9, 70))
PLACES = np.array([5, -1, 0, 5])


@pytest.fixture
def plans(monkeypatch):
    """Those that are launched."""
    seen, job = [], jobs.Job
    monkeypatch.setattr(jobs, "Job", lambda *args: seen.append(args[2]) or job(*args))
    return seen


ONE_KERNEL = {
    "stencil": lambda u, _: u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:],
    "differences of a formula": lambda u, _: (y := np.sqrt(u))[:, 1:] - y[:, :-1],
    "transposed formula": lambda u, _: (u * 2).T + 1,
    "outer product": lambda u, _: (u[0, 0] + u.reshape(-1))[:9, None] * u[0],
    "reshaped formula": lambda u, _: (u + 1).reshape(70, 9) * u.T,
    "gather of a formula": lambda u, places: (u * 2 + 1)[places] - 3,
    "gather by a formula": lambda u, places: u.reshape(-1)[places // 2 + 1] * 2,
    "masked assignment": lambda u, _: operator.setitem(v := u * 2, u > 0.5, -1) or v + 1,
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_views_gathers_and_broadcasts_fuse(device, counted, name):
    function = ONE_KERNEL[name]
    assert_same_bits(function(ab.asarray(GRID), ab.asarray(PLACES)), function(GRID, PLACES))
    assert counted.launches == {device: 1}


def test_a_generator_fuses_through_a_reshape_into_a_reduction(device, plans):
    table = ab.fromiter(i * j for i in range(3) for j in range(4)).reshape(3, 4)
    assert ab.reduce(operator.add, table * table, 0).item() == 70
    assert len(plans) == 1


def test_a_step_of_a_stencil_is_one_kernel(device, counted):
    ours, numpys = ab.asarray(GRID), GRID.copy()
    for u in (ours, numpys):
        for _ in range(7):
            u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    assert_same_bits(ours, numpys)
    launches = 1 if device == "cpu" else 7  # On the CPU the whole loop is one program.
    assert counted.launches == {device: launches} and counted.compiles <= 1


def test_several_results_share_a_pass(device, counted):
    x = ab.asarray(GRID)
    root = np.sqrt(x)
    ab.evaluate(a := root + 1, b := root * x)
    assert counted.launches == {device: 1}
    assert_same_bits(a, np.sqrt(GRID) + 1)
    assert_same_bits(b, np.sqrt(GRID) * GRID)


def test_reductions_share_a_pass_and_keep_their_bits(device, plans):
    x = ab.asarray(GRID)
    alone = [float(ab.reduce(operator.add, x, 0.0)), float(ab.reduce(max, x * x, 0.0))]
    plans.clear()
    total = ab.reduce(operator.add, x, 0.0)
    most = ab.reduce(max, x * x, 0.0)
    ab.evaluate(total, most)
    assert [float(total), float(most)] == alone and len(plans) == 1


def test_a_failure_in_a_shared_pass_spares_the_others(device):
    x = ab.asarray([1, 5])
    ab.evaluate(good := x + 1, bad := ab.map(lambda i: (7, 8)[i], x))
    assert good.tolist() == [2, 6]
    with pytest.raises(IndexError):
        bad.numpy()


def test_common_and_unread_expressions_cost_nothing(plans):
    x = ab.asarray(GRID)
    unread = np.exp(x[1:]), ab.reduce(operator.add, x, 0.0)
    assert_same_bits(np.sqrt(x + 1) * np.sqrt(x + 1), np.sqrt(GRID + 1) * np.sqrt(GRID + 1))
    assert [sum(isinstance(step, Compute) for step in plan.steps) for plan in plans] == [3]
    assert "kernel 1" in ab.explain(unread[0])


def test_zeros_of_two_signs_are_not_one_subexpression():
    x = ab.asarray([1.0])
    ab.evaluate(a := x * 0.0, b := x * -0.0)
    assert [np.signbit(y.numpy()[0]) for y in (a, b)] == [False, True]


def test_a_long_formula_is_cut_into_kernels(counted):
    arrays = [np.full(3, k) for k in range(400)]
    text = "+".join(f"x[{k}] * {k}" for k in range(400))
    found = eval(text, {"x": [*map(ab.asarray, arrays)]})
    assert_same_bits(found, eval(text, {"x": arrays}))
    assert 2 < counted.launches["cpu"] < 40
