"""NumPy's views, joins, formulas, indexing and ufuncs under `fuse`, against NumPy itself."""

import numpy as np
import pytest

from tests.numpy.table import agree, refuse, sample

V, M, T = sample(19), sample(5, 6), sample(3, 4, 5)
SPECIAL = np.array([0.0, -0.0, 1.5, -2.5, np.inf, -np.inf, np.nan, 1e-3, 7.0])
PICKS = np.array([[2, -1, 0], [-3, 1, 1]])

VIEWS = """
    x.mT; np.matrix_transpose(x); np.moveaxis(x, 0, -1); np.moveaxis(x, (0, 1), (2, 0))
    np.rollaxis(x, 2); np.rollaxis(x, 0, 3); np.rollaxis(x, 1, -1); x.transpose(1, 0, 2)
    x[:, None].squeeze(); np.squeeze(x); np.squeeze(x[:, :1], 1); np.expand_dims(x, (0, 2))
    np.fliplr(x); np.flipud(x); np.flip(x); np.rot90(x); np.rot90(x, n); np.rot90(x, -1, (2, 0))
    np.rot90(x, 4); x.diagonal(); np.diagonal(x, n, 2, 1); np.diagonal(x, -n); x.diagonal(9)
    np.diag(x[0]); np.diag(x[0], -1); np.broadcast_to(x[0, 0], (n, 5)); x.real; x.conj()
    np.split(x, 2, 1); np.split(x, [1, n, 9], -1); np.array_split(x, 3, 2); np.array_split(x, 4)
    np.hsplit(x, n); np.vsplit(x, 3); np.dsplit(x, (n,)); np.hsplit(x[0, 0], [-2])
    np.atleast_1d(x); np.atleast_2d(x[0, 0], x); np.atleast_3d(x[0], x[0, 0], x[0, 0, 0, ...])
    np.broadcast_arrays(x, x[::-1]); np.lib.stride_tricks.sliding_window_view(x, (n, 1, 3))
    np.lib.stride_tricks.sliding_window_view(x, (2, n), (2, 2))
    x[::n, ..., -n::-1]; x[np.s_[1:, n]]; x[n : n + 1]; x[9:]; x[:, n:-n]; x[None, ..., None]
    np.shape(n); np.ndim(x); np.size(x, 1); x.nbytes; np.iscomplexobj(x); np.isrealobj(n)
    x.item(1, n, -1); x[:1, 1, 1].item(); x[0, 0, 0].item(); x[0, 0, 0].conj(); n.conjugate()
"""


def test_views():
    agree(VIEWS, x=T, n=2, layouts="C F strided rotated", dtypes="f8 f4 u2 c16")


def test_formulas_read_through_views():
    rows = """
        np.rot90(x) + 1; x.diagonal(1, 0, 2) * 2; np.moveaxis(x, 0, 1) - 1
        np.lib.stride_tricks.sliding_window_view(x, n, 2).sum(-1); np.unstack(np.array([n, 1]))
    """
    agree(rows, x=T, n=2)


def test_reshaping():
    rows = """
        x.reshape(-1, n); x.reshape(n, -1, order="F"); x.ravel(); x.ravel("F"); x.flatten()
        x.flatten("F"); x[0].reshape(-1); x[:, 0, 0].reshape(1, 3); x.T.reshape(60)
    """
    agree(rows, x=T, n=2, runs="with NumPy")


def test_copies_have_numpys_order():
    rows = """
        x.copy(); np.copy(x); x.astype("f4"); np.zeros_like(x); np.full_like(x, n, order="F")
        np.ascontiguousarray(x); np.asfortranarray(x); np.array(x, ndmin=4); np.asarray(x)
        np.copy(np.broadcast_to(x[0], (n, 4, 5))); np.ones_like(np.broadcast_to(x[0, 0], (n, 5)))
    """
    agree(rows, x=T, n=2, layouts="C F rotated")


def test_creation():
    rows = """
        np.eye(n); np.eye(n, 9, k, "i2", "F"); np.eye(3, k=-n); np.identity(n, bool); np.tri(n)
        np.tri(n, 7, k, complex); np.indices((n, 3)); np.indices([2, n], "f4", sparse=True)
        np.mgrid[:n, k:9:2]; np.ogrid[:n, 9:k:-3]; np.mgrid[k:n]; np.arange(k, n, 0.3)
        np.arange(n, k, -1, "i1"); np.linspace(k, 1, n); np.linspace(0, 1, n, False); np.full(n, k)
        np.array([[n, 2.5], [True, k]]); np.array((n, k), "i2"); np.array([]); np.zeros((n, 0))
        np.arange(stop=n); np.arange(np.float32(k), n, 0.3); np.arange(np.int8(n))
        np.linspace(np.float32(k), 1, n, retstep=True); np.linspace(k, 9, n, dtype=int)
    """
    agree(rows, n=5, k=-2, layouts="C", dtypes="f8")
    rows = "np.logspace(0, n, 7); np.logspace(-1, 1, n, False, 2, 'f4')"
    agree(rows, n=5, layouts="C", dtypes="f8", rtol=1e-15)


def test_matrices():
    rows = """
        np.tril(x); np.triu(x, k); np.tril(x[0], -k); np.triu(x[0, 0]); np.diag(x[0, 0], -k)
        np.meshgrid(x[0, 0], x[1]); np.meshgrid(x[0, 0], [1, k], k, indexing="ij", sparse=True)
        np.array([x[0], x[1]]); np.meshgrid(x[0, 0], x[1, 1], copy=False, sparse=True)
    """
    agree(rows, x=T, k=1)


def test_joining():
    rows = """
        np.concatenate([x, x[1:]]); np.concat((x, x, y), -1); np.concatenate([x[0], y], None)
        np.stack([x, x]); np.stack([x, y], 1); np.stack((x[0], x[1]), -1, dtype="c16")
        np.hstack([x[0, 0], 1.5]); np.vstack([x[0], x[1, 1]]); np.dstack([x[0], x[1]])
        np.column_stack([x[0], x[0, :, 0]]); np.append(x[0], 3); np.append(x, y[:1], 0)
    """
    agree(rows, x=T, y=T.astype("i2"), layouts="C F rotated")


def test_rolling():
    rows = """
        np.roll(x, n); np.roll(x, 1, 0); np.roll(x, -n, -1); np.roll(x, (n, 1, 1), (0, 2, 0))
        np.roll(x, 1, 2) + np.roll(x, -1, 2) - 2 * x; np.roll(x[:0], n, 0); np.roll(x[0], 1, (0, 1))
    """
    agree(rows, x=sample(3, 4, 21), n=7, dtypes="f8 i2 c8")


@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap"])
def test_padding(mode):
    agree(f"np.pad(x, ((n, 0), (1, 3)), '{mode}')", x=M, n=2, layouts="C F", dtypes="f8 u1")


def test_padding_with_constants():
    rows = """
        np.pad(x, n); np.pad(x[0], (1, n), constant_values=-1.5)
        np.pad(x, [[1], [0]], constant_values=((1, n), (3, 4)))
        np.pad(x, 1, constant_values=x[0, :2])
    """
    agree(rows, x=M, n=2)


def test_other_ways_of_padding_and_repeating_call_numpy():
    rows = "np.pad(x, 1, 'maximum'); np.repeat(x[:2], [1, 2], 0)"
    agree(rows, x=M, layouts="C", dtypes="f8", runs="anyhow")
    agree("np.pad(x, 9, 'reflect')", x=M, layouts="C", dtypes="f8", runs="anyhow")


def test_picking():
    rows = """
        np.take(x, i); x.take(i, 1); x.take(n); np.take(x, n, 0); np.take(x, i * 5, 2, mode="clip")
        x.take(i * 5, 0, mode="wrap"); np.take_along_axis(x[:2, 0], i, 1)
        np.take_along_axis(x[0], i[:, :1], 0); np.take_along_axis(x, i[0], None)
        np.repeat(x, n); x.repeat(n, 1); np.repeat(x[..., None], n, 3); np.repeat(n, 3)
        x.repeat(n + 3, 2); x.repeat(0, 0); np.tile(x, n); np.tile(x[0], (n, 1, 3)); np.tile(x, 1)
        np.repeat(x, [n], 0); np.repeat(n, 3, 0)
    """
    agree(rows, x=T, i=PICKS.astype("i1"), n=2)


def test_fancy_indexing():
    rows = """
        x[i]; x[:, i]; x[..., i[0]]; x[i[0], :, i[1]]; x[i, i]; x[i, i, i]; x[1, :, i[0]]
        x[:, 1, i]; x[[0, 2], None]; x[x > 0]; x[:, x[0] > 0]; x[x[:, 0, 0] > 0, 1:]; x[[]]
        x[:, i[0], i[1]]; x[0, 0][i]; np.nonzero(x > 3); x[i[0, 0, ...]]; x[True, 1]; x[:, False]
        x[i[0, 0, ...], 1, 1]; x[abs(i).astype("u8") % 3]; x[i.T, i.T, :1]
    """
    agree(rows, x=T, i=PICKS, layouts="F rotated", dtypes="f8 i4")


def test_exact_formulas():
    rows = """
        np.select([x > 5, x[0] < 0], [x, 2], n); np.select([x > 0], [n], 0.5); np.round(x)
        (x / 7).round(n); np.around(x, -1); x.round(1); np.round(n / 3, 1); np.round(n)
        x[0, 0].round(); np.polyval([1, n, 0.5], x); np.polyval(x[0, :3], x); np.polyval(x[0], n)
        np.array_equal(x, x + 0); np.array_equal(x, x[1:]); np.array_equal(x, x[0])
        np.array_equal(x, x[::-1]); np.array_equal(x[:1], x[:n]); np.array_equal(n, 2.0)
        np.isclose(x, x[0], 0.5, n); np.allclose(x, x + 1e-9); np.isclose(n, 2); np.nan_to_num(x)
        np.clip(x, 0, n); x.clip(n); np.clip(x, max=x[0]); np.where(x > 0, x, n)
        np.isclose(x, 1, atol=abs(x[0])); np.clip(x, None, None)
    """
    agree(rows, x=M, n=2)


def test_clip_keeps_the_signs_of_zeros_and_ignores_bounds_beyond_the_type():
    rows = """
        np.signbit(np.clip(x, z, 1)); np.signbit(np.clip(x, -1, -z)); np.signbit(x.clip(-x, 1))
        np.signbit(x.clip(x[:1], 1)); np.signbit(x[1:2].clip(x[:1], 1))
        np.clip(u, -n, n); np.clip(u, max=n); np.clip(u, 400.5, n); np.clip(u, u.astype("i2"), n**2)
    """
    x, u = np.array([0.0, -0.0, 2, -2]), np.array([0, 5, 255], np.uint8)
    agree(rows, x=x, u=u, z=0.0, n=300, layouts="C", dtypes="f8 f4")


def test_formulas_of_special_values():
    rows = """
        np.nan_to_num(x); np.nan_to_num(x, nan=n, posinf=9); np.nan_to_num(x[6]); np.round(x, 2)
        np.isclose(x, x); np.isclose(x, x, equal_nan=True); np.allclose(x, x); x.conjugate()
        np.array_equal(x, x); np.array_equal(x, x, equal_nan=True); np.isposinf(x.real)
        np.isneginf(x.real); np.isposinf(n)
    """
    agree(rows, x=SPECIAL, n=2, layouts="C", dtypes="f8 f4 c16")


def test_transcendental_formulas():
    rows = "np.angle(x); np.angle(x, deg=True); np.angle(n); np.sinc(x / 64); np.sinc(n - 2)"
    agree(rows, x=M, n=2, dtypes="f8 c8 i2", rtol=1e-5)


@pytest.mark.parametrize(
    "row",
    [
        "np.fill_diagonal(x, n)",
        "np.fill_diagonal(x, x[::-1, 0])",
        "np.fill_diagonal(x[:, :2], [n, 7])",
        "np.nan_to_num(x, copy=False)",
        "np.copyto(x, n, where=x[0] > 0)",
        "np.copyto(x, x[::-1] / 3, 'unsafe')",
        "np.add.at(x, (i, i), x[0, :3])",
        "np.maximum.at(x, i[0], x[0])",
        "np.add(x, n, out=x, where=x > 0)",
        "np.clip(x[0], 0, n, x)",
    ],
)
def test_writes(row):
    agree(row, x=M, i=PICKS, n=2, layouts="F strided", dtypes="f8 i4")


UFUNCS = sorted(
    {
        f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc) and not f.signature
    }.items()
)


def _takes(ufunc, dtype):
    try:
        loop = ufunc.resolve_dtypes((*[np.dtype(dtype)] * ufunc.nin, *[None] * ufunc.nout))
    except TypeError:
        return False
    return np.float16 not in loop


@pytest.mark.parametrize("dtype", ["f8", "i2", "u8", "?", "c8"])
def test_every_ufunc(dtype):
    rows = [f"np.{name}({'x, y'[: 3 * f.nin - 2]})" for name, f in UFUNCS if _takes(f, dtype)]
    agree(rows, x=V / 4, y=abs(V[::-1]) / 3, layouts="C", dtypes=dtype, rtol=1e-5)


def test_forms_of_ufunc_calls():
    rows = """
        np.add.outer(x, x[0]); np.subtract.outer(n, x); np.add(x, 1, dtype="f8"); x ** 2; x ** n
        np.less(x, 300); np.add(n, 1); np.multiply(x, [1, 2, 3, 4, 5, 6]); x[-1:] + x[:, :1]
        np.negative(x, out=np.empty((2, 5, 6))); (x > 0) ** 2; divmod(x, n); np.ldexp(x, n)
    """
    agree(rows, x=M, n=2, dtypes="f8 f4 i2")


def test_errors_are_numpys():
    rows = """
        np.concatenate([x, x.T]); np.stack([x, x[1:]]); np.concatenate([x], dtype=int); x.take(99)
        np.split(x, n); np.squeeze(x, 0); np.repeat(x, -n); np.pad(x, -n); np.pad(x[:0], 1, "edge")
        np.take_along_axis(x, i * 99, None); np.roll(x, 1, 2); np.diagonal(x, 0, 1, 1); np.eye(-n)
        np.lib.stride_tricks.sliding_window_view(x, 9, 0); np.select([x], [x]); x.item()
        np.copyto(i, 1.5); np.copyto(x.diagonal(), 1); np.zeros(n, order="K"); np.clip(x, n)
        np.add(x, x, x, out=x); np.add(x, 1, out=x, where=x[None] > 0); x.reshape(7, -1)
        np.tile(x, (2**40, 2**40)); np.zeros((2**40, 2**40)); np.indices(n); np.rot90(x[0])
        np.zeros(n > 0)
    """
    refuse(rows, x=M, i=PICKS[0], n=2)
