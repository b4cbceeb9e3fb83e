"""A new array has NumPy's memory order, since that decides whether a `reshape` of it is a view."""

import copy
import pickle

import numpy as np
import pytest

import abreast as ab

CUBE = np.arange(60.0).reshape(3, 4, 5)
OPERANDS = ["x.T", "x.transpose(1, 2, 0)", "x[0].T", "x.T[::2, ::-1]", "x.T[:, :1]", "x"]
CASES = """
    a + 1 | -a | a + a.copy() | a * a[..., :1] | a - a[0] | np.divmod(a, 2)[1] | a + np.array(a)
    np.add(a, 1, dtype="f4") | a ** 2 | a > 3 | np.where(a > 3, a, 0) | np.clip(a, 2, 7)
    np.clip(a, None, None) | np.round(a) | np.round(a, 1) | np.round(a.astype(int)) | np.sinc(a * 0)
    np.round(a * 1j) | np.nan_to_num(a) | np.isclose(a, 3) | np.isposinf(a) | np.angle(a) | a.imag
    (a * 1j).imag | np.select([a > 3], [a]) | np.polyval([1, 2], a) | a.view("i8") + 1 | a.copy()
    a.copy("K") | a.copy("A") | a.copy("F") | np.copy(a) | xp.array(a) | a.astype(int)
    xp.array(a, order="A") | a.astype(int, order="C") | a.astype(float, order="F", copy=False)
    xp.asarray(a, "f4") | xp.asarray(np.array(a)) | xp.array([a, a]) | xp.ascontiguousarray(a)
    copy.copy(a) | copy.deepcopy(a) | np.zeros_like(a) | np.full_like(a, 2) | np.full_like(a, a[0])
    np.ones_like(a, order="C") | np.ones_like(a, shape=(2, 3)) | xp.full(a.shape, a, order="F")
    a.ravel("K") | a.ravel("A") | a.flatten("K") | a.flatten("A") | a.reshape(-1, len(a), order="A")
    a[[1, 0]] | a[:, [0, 0]] | a[..., [2, 0]] | a[[0, 1], [0, 0]] | a[[0, 1], ..., [1, 0]]
    a.ravel()[a.astype(int) % 3] | a[..., a.shape[-1] * [True]] | np.take(a, [1, 0], -1)
    np.take_along_axis(a, a.astype(int) % 2, 0) | np.repeat(a, 2, 0) | np.concatenate([a, a])
    np.concatenate([a, a.copy()], -1) | np.stack([a, a]) | np.vstack([a, a]) | np.stack([a, a], -1)
    np.stack([a] * 9, 1) | np.concatenate([a] * 9 + [a.copy()]) | np.pad((a * 1j).imag, 1)
    np.zeros_like(np.broadcast_to(a[0], a.shape)) | np.broadcast_to(a[0], a.shape)[[0, 1]]
    np.roll(a, 1, 0) | np.roll(a, 1) | np.pad(a, 1) | np.tile(a, 2) | np.tile(a, 1) | np.tril(a)
    np.sort(a) | np.sort(a, 0) | np.argsort(a) | np.diff(a) | np.cumsum(a, 0) | np.nancumsum(a, -1)
    np.maximum.accumulate(a) | a.sum(1) | a.max(-1, keepdims=True) | a.mean(0) | a.argmax(0)
    np.ptp(a, 0) | a.any(0) | a.sum(0, where=a > 2) | np.median(a, 0) | np.quantile(a, 0.5, 1)
    a.var(0) | np.quantile(a, [0.5, 1], 0) | np.isin(a, [1, 2]) | np.searchsorted(xp.arange(9), a)
    np.interp(a, [0, 64], [0, 64]) | np.digitize(a, [1, 5]) | np.multiply.outer(a, a[0]) | a @ a.mT
    np.outer(a, a) | np.argwhere(a > 3) | np.vecdot(a, a) | np.gradient(a, axis=0)
    np.cross(a[..., :3], a[..., :3]) | np.einsum("...i,...i->...i", a, a)
    np.meshgrid(a.ravel(), a.ravel())[0] | np.unique_inverse(a).inverse_indices
    np.linalg.norm(a, axis=0) | np.count_nonzero(a, 0)
"""


def outcome(case, operand, xp):
    names = {"np": np, "xp": xp, "copy": copy, "x": xp.array(CUBE)}
    return eval(case, names | {"a": eval(operand, names)})


def order_of(array):
    moving = [axis for axis, length in enumerate(array.shape) if length > 1 and array.size]
    return sorted(moving, key=lambda axis: -abs(array.strides[axis]))


@pytest.mark.parametrize("case", [x.strip() for x in CASES.strip().replace("\n", "|").split("|")])
def test_a_result_has_numpys_order(case, numpy_may_run):
    for operand in OPERANDS:
        found, expected = outcome(case, operand, ab), outcome(case, operand, np)
        assert isinstance(found, ab.Array)
        np.testing.assert_allclose(found.numpy(), expected, err_msg=operand)
        assert order_of(found) == order_of(expected), operand


@pytest.mark.parametrize("rows", [4, 200_000])
def test_a_reshape_of_gathered_columns_is_a_copy(device, rows, counted):
    m = ab.ones((rows, 3))
    b = m[:, [2, 0, 1]]
    b.reshape(-1)[:] = 0
    assert b.sum() == m.size
    b.T.reshape(-1)[:] = 0
    assert b.sum() == 0 and counted.fallbacks == 0


def test_updates_of_an_array_in_fortran_order_stay_lazy(device, counted):
    data = np.asfortranarray(CUBE)
    x, y = ab.asarray(data), ab.asarray(data)
    x += y
    x[x > 50] = 0
    y[...] = x * y
    assert not counted.launches
    np.testing.assert_array_equal(y.numpy(), np.where(CUBE > 25, 0, 2 * CUBE) * CUBE)
    assert counted.launches == {device: 1}


def test_a_pickle_and_the_callers_own_copy_keep_the_order():
    x = ab.asarray(np.asfortranarray(CUBE))
    for twin in (pickle.loads(pickle.dumps(x)), x.numpy(), (x + 0).numpy()):
        assert twin.flags.f_contiguous and np.array_equal(twin, CUBE)


@pytest.mark.parametrize("operand", OPERANDS)
def test_a_fused_function_keeps_the_order_of_a_lazy_argument(device, operand):
    def doubled(a):
        for _ in range(2):
            a = a + a
        return a

    found, expected = ab.fuse(doubled)(outcome("a", operand, ab)), outcome("a * 4", operand, np)
    assert order_of(found) == order_of(expected) and np.array_equal(found, expected)
