"""`matmul` and its relatives, against NumPy."""

import operator

import numpy as np
import pytest

import abreast as ab
from abreast.runtime import registry
from abreast.runtime.placement import placing

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def nothing_runs_on_numpy(counted):
    yield
    assert counted.fallbacks == 0


@pytest.fixture
def quick(device):
    if registry.find(device).uses_host_cores:
        pytest.skip("slow to compile")
    return device


def whole_numbers(shape, dtype="f4"):
    """Their products are exact in any order."""
    real, imag = RANDOM.integers(-3, 4, (2, *shape))
    return np.array(real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def check(function, *operands):
    found = function(*map(ab.asarray, operands))
    assert isinstance(found, ab.Array)
    np.testing.assert_array_equal(found.numpy(), function(*operands), strict=True)


def test_matmul_takes_vectors_matrices_and_batches(quick):
    for shapes in [
        ((20, 5), (5, 18)),
        ((4, 5), (5,)),
        ((5,), (5, 3)),
        ((5,), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 1, 4, 5), (3, 5, 2)),
        ((3, 0), (0, 2)),
        ((0, 3), (3, 2)),
        ((0, 2, 3), (3,)),
        ((0,), (0,)),
    ]:
        check(lambda a, b: a @ b, *map(whole_numbers, shapes))


@pytest.mark.parametrize("dtypes", ["??", "bb", "Bb", "if", "?f", "fF", "Ql"])
def test_promotion_and_wrapping_are_numpys(dtypes):
    for shapes in ((3, 300), (300, 2)), ((300,), (300,)):
        a, b = (abs(whole_numbers(s, "i8")).astype(t) for s, t in zip(shapes, dtypes))
        check(np.matmul, a, b)


def test_a_product_is_lazy_and_takes_views_without_a_copy(device, counted):
    a, b = whole_numbers((6, 5)), whole_numbers((7, 4))
    x, y = ab.asarray(a), ab.asarray(b)
    product = x.T[1:] @ y[1:, :3]
    assert not counted.launches
    np.testing.assert_array_equal(product, a.T[1:] @ b[1:, :3])
    assert counted.launches == {device: 1}


def test_any_view_or_expression_can_be_an_operand(quick):
    a, b = whole_numbers((6, 6)), whole_numbers((6,))
    check(lambda a, b: a[::-1, ::2] @ b[::-2], a, b)
    check(lambda a, b: np.broadcast_to(b, (3, 6)) @ (a + 1).T * 2, a, b)
    check(lambda a, b: a @ a @ a[:, 2] + b, a, b)


def test_a_numpy_operand_is_used_at_once_or_copied(quick):
    for rows in 3, 300:
        a, b = whole_numbers((rows, 300)), whole_numbers((300, 2))
        x, expected = ab.asarray(b), a @ b
        products = a @ x, (x.T @ a.T).T, np.dot(a.astype("f8"), x), np.inner(a, x.T)
        a[:] = 0
        for product in products:
            np.testing.assert_array_equal(product, expected)


def test_two_vectors_are_one_fused_pass(counted):
    a = whole_numbers((100,))
    check(lambda a: (a + 1) @ (a * 2), a)
    assert counted.launches == {"cpu": 1}


def test_a_later_write_does_not_reach_a_product(quick):
    def program(a):
        a = a.copy()
        product = a.T @ a
        a[0] = 9
        return product + a

    check(program, whole_numbers((3, 3)))


def test_out_and_the_operators():
    def program(a, b):
        a, out = a.copy(), a * 0
        assert np.matmul(a, b, out=out) is out
        row = a[0]
        a @= b
        np.matmul(a, a, out=a)
        return np.dot(out, b[1], out=b[0] * 0) + np.eye(3) @ row

    check(program, whole_numbers((3, 3)), whole_numbers((3, 3)))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (np.dot, [((), (3,)), ((3,), (3,)), ((2, 3), (3, 4))]),
        (np.dot, [((2, 5, 3), (4, 3, 2)), ((3,), (2, 3, 4))]),
        (np.inner, [((), (3, 2)), ((3,), (3,)), ((2, 4, 3), (5, 3))]),
        (np.vdot, [((2, 3), (6,)), ((), ())]),
        (np.outer, [((2, 3), (4,)), ((), (2,))]),
        (np.vecdot, [((3,), (3,)), ((2, 1, 3), (4, 3))]),
        (lambda a, b: np.vecdot(a, b, axis=0), [((3, 2), (3,))]),
        (np.tensordot, [((2, 3, 4), (3, 4, 5)), ((3, 4), (3, 4))]),
        (lambda a, b: np.tensordot(a, b, 0), [((2, 3), (4,))]),
        (lambda a, b: np.tensordot(a, b, ([2, 0], [-1, 1])), [((2, 3, 4), (5, 2, 4))]),
        (lambda a, b: np.tensordot(a, b, (0, 1)), [((2, 3), (4, 2))]),
        (lambda a, b: np.matrix_transpose(a) @ b, [((2, 3, 4), (3,))]),
    ],
)
def test_the_relatives(function, shapes):
    for pair in shapes:
        check(function, *(whole_numbers(shape, "c8") for shape in pair))


@pytest.mark.parametrize(
    ("function", "left", "right"),
    [
        (np.matmul, (2, 3), (2, 3)),
        (np.matmul, (3,), (1,)),
        (np.matmul, (), (3,)),
        (np.matmul, (2, 3, 3), (4, 3, 3)),
        (operator.imatmul, (2, 2), (2,)),
        (np.dot, (2, 3), (2,)),
        (np.inner, (2, 3), (3, 2)),
        (np.vdot, (3,), (1,)),
        (np.vecdot, (2, 3), (2, 1)),
        (np.vecdot, (), (2,)),
        (np.tensordot, (2, 3), (3, 2)),
        (lambda a, b: np.tensordot(a, b, ([0, 1], [0])), (2, 2), (2, 2)),
        (lambda a, b: np.tensordot(a, b, ([0, 0], [0, 1])), (2, 2), (2, 2)),
        (lambda a, b: np.matrix_transpose(a), (3,), ()),
    ],
)
def test_shapes_that_do_not_fit_are_refused_at_once(function, left, right, counted):
    for make in np.asarray, ab.asarray:
        with pytest.raises(ValueError):
            function(make(np.ones(left)), make(np.ones(right)))
    assert not counted.launches
    counted.reset()  # NumPy may have been asked for the error.


def test_placement_is_told_the_true_cost(monkeypatch):
    asked = []

    def run(request, job):
        asked.append((sorted(x.size for x in request.inputs), request.additions, request.output))
        return job(placing.Decision(registry.find("cpu")))

    monkeypatch.setattr(placing, "run", run)
    check(np.matmul, whole_numbers((2, 3, 5)), whole_numbers((5, 7)))
    assert asked == [([30, 35], 2 * 2 * 3 * 5 * 7, 2 * 3 * 7 * 4)]
