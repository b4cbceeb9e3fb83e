"""What `fuse` leaves to NumPy: small operations, and calls in which lazy arrays would mislead."""

import math
import types

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast.runtime import placement

X = np.random.default_rng(0).random((512, 1024))
STATE = {"x": None, "steps": 0}


def agree(function):
    ours, numpys = X.copy(), X.copy()
    found, expected = ab.fuse(function)(ours), function(numpys)
    assert type(found) is type(expected)
    assert_same_bits(np.asarray(found), np.asarray(expected))
    assert_same_bits(ours, numpys)


def recurrence(x):
    for t in range(1, len(x)):
        x[t] = np.tanh(0.2 * x[t] + 0.8 * x[t - 1] ** 2)
        x[t, ::2] += x[t - 1].max()


def through_views(x):
    row = x[3].reshape(32, 32).T
    row.sort(axis=0)
    np.clip(x[4], 0.2, 0.6, x[4])
    np.negative(x[5], out=x[6], where=x[5] > 0.5)
    row[0] *= 2
    return np.concatenate([x[3][x[3] > 0.5], np.cumsum(x[7]), x[:9].sum(axis=0)])


@pytest.mark.parametrize(
    "function", [recurrence, lambda x: np.exp(x @ x[0]) @ x, lambda x: np.sin(x[:, 1]).std()]
)
def test_small_operations_have_numpys_bits_and_need_no_kernel(function, counted):
    agree(function)
    assert not counted.launches and not counted.fallbacks


def test_small_views_still_write_to_their_arrays():
    agree(through_views)


def test_rows_of_a_lazy_array_do_not_each_take_a_kernel(counted):
    def rows(x):
        doubled = x * 2
        return np.array([doubled[t] + 1 for t in range(len(x))])

    agree(rows)
    assert 0 < counted.launches.total() < 5


def test_small_arguments_that_broadcast_to_many_are_fused(counted):
    def differences(x):
        return abs(x[:, None] - x).max()

    assert ab.fuse(differences)(X[:2].ravel()) == np.ptp(X[:2]) and counted.launches


def test_abreasts_draws_come_back_as_numpys():
    mean = ab.fuse(lambda n: ab.random.default_rng(0).random(n).mean())(10**5)
    assert type(mean) is np.float64 and math.isclose(mean, 0.5, rel_tol=0.01)


class Model:
    def doubled(self, x):
        return x * 2 if isinstance(x, np.ndarray) else x

    def mixed(self, x):
        np.random.default_rng(0).shuffle(x)


def by_two_names(x):
    holder = types.SimpleNamespace(u=x)
    return step, holder, x


def step(holder, x):
    x[:] = 1
    holder.u += 10


def counting(state):
    STATE["steps"] += 1
    return state["x"] * state["steps"]


def with_a_global_container(x):
    STATE.update(x=x, steps=0)
    return counting, STATE


def set_diagonal(x):
    x.flat[::1025] = 0


@pytest.mark.parametrize(
    "call",
    [
        lambda x: (lambda model, x: model.doubled(x), Model(), x),
        lambda x: (lambda model, x: model.mixed(x), Model(), x),
        lambda x: (set_diagonal, x),
        by_two_names,
        with_a_global_container,
    ],
)
def test_a_hazard_sends_the_call_to_numpy(call, counted):
    function, *arguments = call(numpys := X.copy())
    expected = function(*arguments)
    function, *arguments = call(ours := X.copy())
    assert np.array_equal((fused := ab.fuse(function))(*arguments), expected)
    assert np.array_equal(ours, numpys)
    assert counted.fallbacks == 1 and "on NumPy, because" in ab.explain(fused)


def test_pandas_is_given_no_lazy_array(counted):
    pd = pytest.importorskip("pandas")
    series = pd.Series(flat := X.ravel())
    assert ab.fuse(lambda s, x: s[x > 0.5].sum())(series, flat) == series[flat > 0.5].sum()
    assert ab.fuse(lambda x: pd.Series({"most": x.max()}))(flat).dtype == float
    assert counted.fallbacks == 2 and not counted.launches
    assert ab.fuse(lambda s: (np.asarray(s) * 2).max())(series) == 2 * X.max()
    assert counted.launches


def test_changes_to_a_container_by_others_are_kept():
    listed, named = [X], {"x": X}

    def interfering():
        listed.append(1)
        named["new"] = 2

    def function(items, table, others):
        others.pop()()
        items.append(3)
        table["most"] = table["x"].max()

    ab.fuse(function)(listed, named, [interfering])
    assert listed[1:] == [1, 3] and (named["new"], named["most"]) == (2, X.max())


def test_a_copy_that_another_library_keeps_is_not_the_argument():
    kept = ab.fuse(lambda x: np.ma.array(x.copy()))(x := X.copy())
    x[:] = 0
    assert np.array_equal(kept, X)


def test_a_loop_of_small_steps_is_then_left_to_numpy(numpy_may_run):
    fused, expected = ab.fuse(recurrence), X.copy()
    recurrence(expected)
    for is_left in (False, True):
        fused(found := X.copy())
        assert_same_bits(found, expected)
        assert ("mostly small steps" in ab.explain(fused)) == is_left
    fused(np.vstack([X, X]))
    assert "mostly small steps" not in ab.explain(fused)


def test_a_call_whose_bits_are_not_numpys_is_never_left_to_it(numpy_may_run, counted):
    @ab.fuse
    def mixed(x):
        recurrence(x)
        return np.exp(x)

    first = mixed(X.copy())
    counted.reset()
    assert_same_bits(mixed(X.copy()), first)
    assert counted.launches


def test_a_branch_that_was_not_taken_is_not_left_to_numpy(numpy_may_run):
    fused = ab.fuse(lambda x: np.exp(x) if x[0, 0] else x)
    first = fused(X)
    fused(np.zeros_like(X))
    assert_same_bits(fused(X), first)
    assert "small steps" not in ab.explain(fused)


def test_a_call_with_other_floats_is_not_left_to_numpy(numpy_may_run):
    fused = ab.fuse(lambda x, share: np.exp(x[: int(share * len(x))]))
    first = fused(X, 1.0)
    fused(X, 0.01)
    assert_same_bits(fused(X, 1.0), first)
    assert "small steps" not in ab.explain(fused)


def test_a_call_with_other_keywords_is_not_like_an_earlier_one(numpy_may_run):
    fused = ab.fuse(lambda x, first=0, second=0: recurrence(x))
    fused(X.copy(), first=1)
    fused(X.copy(), second=1)
    assert "small steps" not in ab.explain(fused)
    fused(X.copy(), first=1)
    assert "small steps" in ab.explain(fused)


def test_the_kernels_of_an_inner_fused_call_count(numpy_may_run):
    inner = ab.fuse(lambda x: float(x.sum()))
    outer = ab.fuse(lambda x: [inner(x) for _ in range(2)])
    assert outer(X[:40]) == outer(X[:40])
    assert "reduces" in ab.explain(outer)


@pytest.mark.parametrize("form", [lambda x: (2 * x) @ x[0], lambda x: (2 * x.T) @ x[:, 0]])
def test_a_thin_matrix_that_multiplies_a_vector_is_not_stored(form):
    fused, thin = ab.fuse(form), X.reshape(-1, 16)
    np.testing.assert_allclose(fused(thin), form(thin), rtol=1e-12)
    assert "reduces" in ab.explain(fused) and "multiplies" not in ab.explain(fused)


def test_a_product_does_not_show_whether_its_matrix_was_computed():
    with ab.on("cpu"):
        matrix, vector = ab.asarray(X.reshape(-1, 16)) * 2, X[0, :16]
        first = (matrix @ vector).numpy()
        ab.evaluate(matrix)
        assert_same_bits((matrix @ vector).numpy(), first)


def test_a_write_to_a_scalar_with_a_new_axis_leaves_the_scalar():
    def overwrite(x):
        most = x.max()
        most[None][0] = -1
        return most

    agree(overwrite)
    with pytest.raises(IndexError):
        ab.zeros(3)[(None,) * 64]


def test_a_habit_gives_numpy_no_job_that_it_cannot_do(numpy_may_run):
    request = placement.Request(object(), 100, 100, is_guess=True, numpy_calls=1)
    assert not any(placement.run(request, lambda decision: decision.device) for _ in range(2))
    assert placement.run(request._replace(numpy_calls=0), lambda decision: decision.device)
