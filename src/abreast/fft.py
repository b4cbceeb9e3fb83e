"""`numpy.fft` for lazy arrays. The transforms are cuFFT's on CUDA, and elsewhere NumPy's."""

from typing import Any

from numpy import fft as _numpy

from abreast.arrays.array import Array
from abreast.arrays.creation import asarray
from abreast.arrays.functions.fallback import delegated

__all__ = [
    "fft",
    "fft2",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifft2",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfft2",
    "irfftn",
    "rfft",
    "rfft2",
    "rfftfreq",
    "rfftn",
]

fft = delegated(_numpy.fft)
fft2 = delegated(_numpy.fft2)
fftn = delegated(_numpy.fftn)
fftshift = delegated(_numpy.fftshift)
hfft = delegated(_numpy.hfft)
ifft = delegated(_numpy.ifft)
ifft2 = delegated(_numpy.ifft2)
ifftn = delegated(_numpy.ifftn)
ifftshift = delegated(_numpy.ifftshift)
ihfft = delegated(_numpy.ihfft)
irfft = delegated(_numpy.irfft)
irfft2 = delegated(_numpy.irfft2)
irfftn = delegated(_numpy.irfftn)
rfft = delegated(_numpy.rfft)
rfft2 = delegated(_numpy.rfft2)
rfftn = delegated(_numpy.rfftn)


def fftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """Return the frequencies of the elements of an `fft` of `n` samples that are `d` apart."""
    return asarray(_numpy.fftfreq(n, d), dtype, device=device)


def rfftfreq(n: int, /, d: float = 1.0, *, dtype: Any = None, device: Any = None) -> Array:
    """As `fftfreq`, for an `rfft`."""
    return asarray(_numpy.rfftfreq(n, d), dtype, device=device)
