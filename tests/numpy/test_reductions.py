"""Reductions, counts, searches, windows, products and norms, and calls of NumPy's own code."""

import numpy as np
import pytest
import region_oracle

from tests.numpy import table
from tests.numpy.table import sample

CLOSE = 2e-5


def with_nans(*shape):
    array = sample(*shape)
    array.flat[1::5] = np.nan
    return array


# Reductions


def test_totals_and_extrema():
    rows = """
        x.sum(); x.sum(1); x.sum((0, 2), keepdims=True); x.sum(dtype=np.float32); x[0, 0].prod()
        x.min(); x.max(0); x[:0].max(0, initial=2); x.any(-1); (x > 0).all(); x[:0].sum(0)
        x.argmin(); x.argmax(1); x.argmax(0, keepdims=True); x.cumsum(); x.cumsum(1)
        x.mean(1); x.var(); x.std(0, ddof=1); np.ptp(x, 2); np.count_nonzero(x); x.sum(())
        np.count_nonzero(x, 1); x.trace(); np.trace(x[0], 1); np.average(x); np.sum(2.5)
    """
    table.agree(rows, x=sample(2, 3, 4), rtol=CLOSE, layouts="C F rotated", dtypes="f8 f4 u1")


def test_masks_and_initial_values():
    rows = """
        x.sum(where=x > 0); x.sum(1, where=x[0] > 0, initial=n); x.sum(0, initial=n)
        x[0].prod(1, initial=n); x[:0].prod(0, initial=n); np.sum(x[0, 0, 0], where=n > 2)
        x.max(1, where=x < 3, initial=n); x.any(where=x < 0); x.mean(1, where=x[0, 0] > 0)
        x.var(2, where=x > 0, keepdims=True); np.std(x, correction=n); np.nanmean(x, where=x > 0)
    """
    table.agree(rows, x=sample(2, 3, 4), n=2, rtol=CLOSE)


def test_an_initial_value_keeps_a_total_in_range_as_in_numpy():
    rows = "x.prod(initial=0); x.sum(0, initial=-s); (x[0] * [1, -1]).sum(initial=s)"
    table.agree(rows, x=np.full((2, 2), 1e308), s=1e308, layouts="C", dtypes="f8")


def test_complex_numbers_and_bools():
    rows = "x.sum(0); x.mean(); x.var(1); x.cumprod(1); x.any(); np.nansum(x); np.nanvar(x)"
    rows += "; x.max(); x.min(0); x.argmax(); x.argmin(1); np.nanmax(x)"
    table.agree(rows, x=sample(2, 3), rtol=CLOSE, layouts="C", dtypes="c8 ?")


def test_nan_forms():
    rows = """
        np.nansum(x); np.nansum(x, 0); np.nanprod(x, 1); np.nanmin(x); np.nanmax(x, 1)
        np.nanmean(x); np.nanmean(x, 0, keepdims=True); np.nanvar(x, 1, ddof=3); np.nanstd(x)
        np.nanargmin(x); np.nanargmax(x, 1); np.nancumsum(x); np.nancumprod(x, 0)
        np.nanmean(x[:1], 0); np.nanmin(x[:1], 0); np.nanstd(x[:1], 0); x.max(); x.argmin(1)
    """
    table.agree(rows, x=with_nans(3, 4), rtol=CLOSE, layouts="C F", dtypes="f8 f4")


def test_averages():
    rows = """
        np.average(x, weights=x * x); np.average(x, 1, w); np.average(x, 0, x * x, keepdims=True)
        np.average(w, weights=[1, 2, 3, 4]); np.nanmean(x, 0); np.nanstd(x); np.nanargmax(x)
        np.average(x, 0, returned=True); np.average(x, 1, w, True); np.average(w, 0, w, True)
        np.average(x, 1, x * x, True); np.nanvar(x, 0, np.float64)
    """
    table.agree(rows, x=sample(3, 4), w=sample(4), rtol=CLOSE)


@pytest.mark.skipif(not hasattr(np, "cumulative_sum"), reason="it is new in NumPy 2.1")
def test_cumulative():
    rows = """
        np.cumulative_sum(x[0]); np.cumulative_sum(x, axis=1, include_initial=True)
        np.cumulative_prod(x, axis=0, include_initial=True); np.cumulative_sum(x[0, 0])
    """
    table.agree(rows, x=sample(3, 4), layouts="C F", dtypes="f8 i2")


def test_refused_reductions():
    rows = """
        x[:0].max(); np.nanargmin(x[:1], 0); np.average(w, weights=w - w); np.average(x, 0, w)
        np.ptp(x > 0); np.nanmean(x, dtype=int); x.sum([0]); x.sum(True); x.sum(where=w)
        x.max(where=x > 0); np.var(x, ddof=1, correction=1); x.argmax((0,)); x.cumsum(True)
    """
    table.refuse(rows, x=with_nans(3, 4), w=sample(4))


# Counting


def test_histograms():
    rows = """
        np.histogram(x); np.histogram(x, n, (-5, s)); np.histogram(x, n, weights=w, density=True)
        np.histogram(x[:1, :1], 3); np.histogram(x, [-9, 0, 0, 5, 5])
        np.histogram(x, edges, weights=w); np.histogram(x[:0], 2, (0, 1))
    """
    arguments = {"n": 7, "s": 20.0, "edges": np.array([-5, 1, 20]), "w": sample(5, 8).astype("f4")}
    table.agree(rows, x=sample(5, 8), **arguments, rtol=CLOSE)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_numbers_at_an_edge_are_counted_as_numpy_counts_them(dtype):
    edges = np.linspace(0.1, 0.9, 1001).astype(dtype)
    x = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, 1), [np.nan, np.inf]])
    rows = "np.histogram(x, 1000, (0.1, 0.9)); np.histogram(x[:-2], 333); np.histogram(x, edges)"
    table.agree(rows, x=x, edges=edges, layouts="C", dtypes=dtype)


def test_bincount():
    rows = """
        np.bincount(k); np.bincount(k, w); np.bincount(k, minlength=n); np.bincount(k[:0])
        np.bincount(k > 1, minlength=1); np.bincount(k[:0], minlength=n)
    """
    table.agree(rows, k=np.array([3, 0, 3, 7, 1], "i2"), w=sample(5), n=11, layouts="C strided")


def test_refused_counts():
    rows = """
        np.bincount(k); np.bincount(abs(k), x); np.bincount(abs(k), minlength=-n); np.histogram(x)
        np.histogram(k, n - n); np.histogram(k, 3, (n, 0)); np.histogram(x, k)
    """
    table.refuse(rows, k=np.array([3, -1]), x=with_nans(4), n=2)


# Searching


def test_searches():
    rows = """
        np.searchsorted(a, x); a.searchsorted(x, "right"); np.searchsorted(a, s); np.argwhere(x > 1)
        np.searchsorted(a[:0], x); np.digitize(x, a); np.digitize(x, a[::-1], right=True)
        np.digitize(s, a[::-1]); np.flatnonzero(x > 0); np.argwhere(a); np.searchsorted(a, 0.1)
        np.searchsorted(a[::-1], x, sorter=6 - np.arange(7)); np.argwhere(x[:, None] > x)
    """
    table.agree(rows, a=np.array([-5, 0, 0, 0.1, 2.5, 2.5, 7]), x=sample(3, 4), s=2.5)


def test_nans_sort_last():
    rows = "np.searchsorted(a, x); np.searchsorted(a, x, side='right'); np.digitize(x, a[:2])"
    a = np.array([0, np.inf, np.nan, np.nan])
    table.agree(rows, a=a, x=with_nans(7), layouts="C", dtypes="f8")


def test_interp():
    rows = """
        np.interp(x, xp, fp); np.interp(x, xp, fp, -1, s); np.interp(s, xp, fp)
        np.interp(x, xp[:1], fp[:1]); np.interp(xp, xp, fp); np.interp(x, [0, 3], [1, 2])
    """
    xp, fp = np.array([-4, 0, 1, 1, 3, 5, 7.5]), np.array([1, 0.3, 4, 2, np.inf, np.inf, 2])
    table.agree(rows, x=with_nans(3, 5), xp=xp, fp=fp, s=0.3, layouts="C F", dtypes="f8 f4")


def test_refused_searches():
    rows = "np.digitize(1, x); np.interp(x, x, x[1:]); np.interp(1, x[:0], x[:0])"
    rows += "; np.searchsorted(x, 2, sorter=[0, 3, 1]); np.searchsorted(x, 2, sorter=[0, 1])"
    table.refuse(rows, x=np.array([1.0, 3, 2]))


# Windows


def test_differences():
    rows = """
        np.diff(x); np.diff(x, 2, 0); np.diff(x + 1, 0); np.diff(x > 0); np.diff(x[:1], axis=0)
        np.diff(x[0], prepend=0); np.diff(x, append=x); np.diff(x, axis=0, prepend=1.5)
    """
    table.agree(rows, x=sample(3, 4))


def test_convolutions():
    rows = """
        np.convolve(x, v); np.convolve(x, v, "same"); np.convolve(x, v[1:], mode="same")
        np.convolve(x, [1, 2], "valid"); np.correlate(x, v); np.correlate(x, v, "same")
        np.convolve(x.real > 9, v.real > 0)
    """
    table.agree(rows, x=sample(41), v=sample(4), layouts="C strided", dtypes="f8 c8 i2")


def test_large_cases_are_numpys():
    rows = """
        np.convolve(x[:4], x, "same"); np.correlate(x[:5], x, "full"); np.convolve(x, x, "valid")
        np.interp(x, np.sort(x), x); m @ m.T; np.tensordot(m, m, (0, 0))
        m.argmax(); m.argmin(1); (-m).argmax(); np.flatnonzero(m > 9); b.any(); b.all(); b.argmin()
    """
    arrays = {"x": sample(300), "m": sample(40, 30), "b": sample(40_000) > 0}
    table.agree(rows, **arrays, layouts="C", dtypes="f8", runs="with NumPy")


# Products and norms


def test_products():
    rows = """
        m @ v; v @ m.T; m @ m.T; v.dot(v); s @ v; np.outer(v, m); np.inner(m, m); np.inner(v, v)
        np.vdot(m, m); np.vecdot(s, v); np.vecdot(m, m, axis=0); np.tensordot(s, m)
        np.tensordot(m, m); np.tensordot(s, m, (1, 0)); np.tensordot(v, v, 0)
        np.cross(v, m[0]); np.cross(m, v); np.cross(s, m)
    """
    table.agree(rows, m=sample(4, 3), v=sample(3), s=sample(2, 4, 3), dtypes="f8 c8 i2")


def test_stacks_in_another_order():
    rows = "s @ v; s @ s.swapaxes(2, 3); s.dot(v); np.inner(s, s); np.dot(2, v)"
    table.agree(
        rows, s=sample(2, 3, 4, 3), v=sample(3), layouts="F", dtypes="f8", runs="with NumPy"
    )


def test_norms():
    rows = """
        np.linalg.norm(x); np.linalg.norm(x, axis=1); np.linalg.norm(x[0, 0], 1)
        np.linalg.norm(x, np.inf, 0, True); np.linalg.norm(x[0], "fro"); np.linalg.norm(x[0], 1)
        np.linalg.matrix_norm(x, ord=np.inf); np.linalg.matrix_norm(x, keepdims=True)
        np.linalg.vector_norm(x, ord=n); np.linalg.vector_norm(x, axis=(0, 2)); np.linalg.norm(n)
    """
    table.agree(rows, x=sample(2, 3, 4), n=1, rtol=CLOSE, dtypes="f8 c8 i4")


def test_refused_products():
    rows = """
        m @ m; np.cross(m, m); np.vecdot(m, m[:, :1]); np.tensordot(m, m, 1)
        np.convolve(m[0, :0], m[0])
    """
    table.refuse(rows, m=sample(3, 4))


# NumPy's own code, called from a region

LIBRARY = {
    "sorting": """
        np.sort(x); np.sort(x, None); np.sort(x, axis); x.argsort(0); np.partition(x, 8); x.sort(0)
        np.argsort(v, kind="stable")[::-1]; x.argpartition(n); np.lexsort((v, v)); v[::2].sort()
    """,
    "quantiles": """
        np.median(x); np.median(x, axis, keepdims=flag); np.percentile(x, [25, 75], 1)
        np.quantile(x, q, axis=0); np.nanmedian(s, 1); np.nanpercentile(x, 90 + q, axis=1)
        np.percentile(s, n, 1, method="nearest"); np.nanquantile(s, [q, 1], 0); np.median(s, 1)
    """,
    "sets": """
        np.unique(x); np.unique(v, return_counts=flag); np.unique(x, axis=1); np.unique_all(x)
        np.unique_counts(v).counts; np.unique_inverse(x); np.isin(x, v); np.isin(v, [0, n])
        np.intersect1d(v, [n]); np.unique(x > 99); np.setdiff1d(v, x)
    """,
    "linalg": """
        np.linalg.solve(m, m[0]); np.linalg.solve(np.array([[2, q], [0, 1]]), v[:n])
        np.linalg.inv(m); np.linalg.pinv(x); np.linalg.pinv(x.T); np.linalg.det(m); np.linalg.qr(x)
        np.linalg.eigh(m).eigenvalues; np.linalg.svd(x, flag); np.linalg.slogdet(m)
        np.linalg.lstsq(x.T, v); np.linalg.cholesky(m); np.linalg.norm(x, n); np.linalg.norm(v, 3)
        np.linalg.matrix_power(m, n); np.linalg.matrix_rank(x)
    """,
    "fft": """
        np.fft.fft(x); np.fft.rfft(x, axis=axis); np.fft.irfft(v, 8 * n); np.fft.fft2(s)
        np.fft.fftfreq(n * 4, q); np.fft.fftshift(x); np.fft.irfftn(np.fft.rfftn(s))
    """,
    "others": """
        np.gradient(x); np.einsum("ij,kj->ik", x, x); np.kron(m, x)
        np.delete(x, 8, 1); np.insert(x, n, 0, 0); np.polyfit(v, v, n); np.sum(x, where=x > 0)
        np.histogram(v, "auto"); np.unravel_index(n, x.shape); np.average(x, 0, returned=flag)
    """,
}


@pytest.mark.parametrize("name", LIBRARY)
def test_library_calls_stay_in_the_region(name):
    arrays = {"x": sample(4, 9), "v": sample(9), "s": sample(2, 3, 4), "m": 9 * np.eye(4) + 1}
    table.agree(LIBRARY[name], **arrays, n=2, q=0.3, axis=0, flag=True, runs="with NumPy")


def test_small_factorisations_have_numpys_bits_and_errors():
    def solved(a, b):
        for _ in range(1):
            both = np.linalg.solve(a, b), np.linalg.solve(a, b[:, 0])
            made = np.linalg.inv(a), np.linalg.cholesky(a), *both
        return made

    a, b = np.eye(3) + 1, np.arange(12.0).reshape(3, 4)
    for pair in ((a, b), (a.T + 0j, b[:, ::2] * 1j), (a.astype("f4"), b)):
        region_oracle.agree(solved, lambda: pair, launches=True)
    for bad in (a * 0, -a):
        region_oracle.agree(solved, lambda: (bad, b), raises=np.linalg.LinAlgError, launches=True)
