"""Libraries for the reference device, by NumPy and SciPy, which test all but CUDA's bindings.

They take no more than cuFFT and cuSOLVER promise to, and spoil what those may spoil.
"""

import numpy as np
from scipy.linalg import get_lapack_funcs

from abreast.backends.libraries import Fourier, Lapack


def _elements(allocation, dtype, *shape):
    size = np.prod(shape) * np.dtype(dtype).itemsize
    return allocation.bytes[:size].view(dtype).reshape(shape)


def _stack(form, allocation, rows=None, columns=None):
    shape = form.batch, columns or form.columns, rows or form.rows
    return _elements(allocation, form.dtype, *shape).mT


def _lapack(form, name):
    return get_lapack_funcs(name, dtype=form.dtype)


class HostFourier(Fourier):
    name = "pocketfft"

    def transform(self, form, is_forward, scratch, source, result):
        assert 1 <= len(form.lengths) <= 3 and min(form.lengths) > 1
        scratch(100)

        def view(allocation, dtype):
            is_half = dtype.kind == "c" and form.source != form.result
            shape = *form.lengths[:-1], form.lengths[-1] // 2 + 1 if is_half else form.lengths[-1]
            if form.is_interleaved:
                return np.moveaxis(_elements(allocation, dtype, *shape, form.batch), -1, 0)
            return _elements(allocation, dtype, form.batch, *shape)

        given, made = view(source, form.source), view(result, form.result)
        name = "i" * (not is_forward) + "r" * (form.source != form.result) + "fftn"
        options = form.lengths, range(1, given.ndim), "backward" if is_forward else "forward"
        made[...] = getattr(np.fft, name)(given, *options)
        if name == "irfftn":
            if np.isfinite(given).all():
                assert np.allclose(np.fft.rfftn(made, *options), given, atol=1e-3)
            given[...] = np.nan


class HostLapack(Lapack):
    name = "LAPACK"

    def gesv(self, form, sides, scratch, a, b, info):
        a, b, info = _stack(form, a), _stack(form, b, columns=sides), self._info(form, info)
        for i in range(form.batch):
            a[i], _, b[i], info[i] = _lapack(form, "gesv")(a[i], b[i])

    def potrf(self, form, scratch, a, info):
        a, info = _stack(form, a), self._info(form, info)
        for i in range(form.batch):
            a[i], info[i] = _lapack(form, "potrf")(a[i], lower=True, clean=False)

    def geqrf(self, form, scratch, a, tau):
        a, tau = _stack(form, a), _elements(tau, form.dtype, form.batch, min(form[2:]))
        for i in range(form.batch):
            a[i], tau[i], *_ = _lapack(form, "geqrf")(a[i])

    def ungqr(self, form, reflectors, scratch, tau, a):
        a, tau = _stack(form, a), _elements(tau, form.dtype, form.batch, reflectors)
        for i in range(form.batch):
            a[i], *_ = _lapack(form, "orgqr")(a[i], tau[i])

    def heevd(self, form, with_vectors, scratch, a, w, info):
        a, w = _stack(form, a), _elements(w, float, form.batch, form.rows)
        w[...], a[...] = np.linalg.eigh(a)
        self._info(form, info)[:] = 0

    def gesvd(self, form, vectors, scratch, a, s, u, vh, info):
        assert form.rows >= form.columns
        found = np.linalg.svd(_stack(form, a), full_matrices=vectors == "A")
        _elements(s, float, *found.S.shape)[...] = found.S
        if vectors != "N":
            _stack(form, u, *found.U.shape[1:])[...] = found.U
            _stack(form, vh, *found.Vh.shape[1:])[...] = found.Vh
        _stack(form, a)[...], self._info(form, info)[:] = np.nan, 0

    def gesvdj(self, form, with_vectors, scratch, a, s, u, v, info):
        assert form.rows <= self.LARGEST_FOR_JACOBI
        self.gesvd(form, "A" if with_vectors else "N", scratch, a, s, u, v, info)
        v = _stack(form, v, form.columns)
        v[...] = v.conj().mT.copy()

    def _info(self, form, allocation):
        return _elements(allocation, np.int32, form.batch)
