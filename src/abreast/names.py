"""Everything in `ab`, and where it comes from.

Editors and type checkers import this module. `abreast` only reads it, and imports each name when it
is first used, so that a program pays for no more than it needs.
"""

# mypy: implicit-reexport
# ruff: noqa: F401, I001
# fmt: off

from abreast import control, fft, linalg, random, simt
from abreast.errors import (
    AbreastError, CompileError, ConfigError, DeviceError, DTypeError, InternalError,
    OutOfMemoryError, ShapeError, SourceError, TypingError, UnknownDeviceError, UnsupportedError,
)

# Ways in, and the runtime
from abreast.arrays.array import Array, evaluate
from abreast.arrays.running.execution import synchronize
from abreast.explaining import explain
from abreast.kernels.external import In, InOut, Out, external
from abreast.kernels.kernel import kernel
from abreast.regions.offloading.decorator import offload
from abreast.regions.offloading.notebook import load_ipython_extension, unload_ipython_extension
from abreast.regions.decorator import fuse
from abreast.runtime.counters import stats
from abreast.runtime.registry import configure, devices, on
from abreast.runtime.timeline import profile
from abreast.switching.natives import native
from abreast.switching.switchables import switchable

# Skeletons
from abreast.arrays.skeletons.comprehensions import fromiter
from abreast.arrays.skeletons.histograms import bincount, histogram
from abreast.arrays.skeletons.mapping import filter, map, map_rows, tabulate
from abreast.arrays.skeletons.reducing import reduce
from abreast.arrays.skeletons.scanning import scan
from abreast.arrays.skeletons.sorting import argsort, sort

# Dtypes and constants
from numpy import (
    bool, bool_, broadcast_shapes, complex64, complex128, dtype, e, euler_gamma, float32, float64,
    inf, int8, int16, int32, int64, intp, isdtype, issubdtype, nan, newaxis, pi, promote_types,
    uint8, uint16, uint32, uint64,
)
from abreast.arrays.functions.dtypes import (
    __array_api_version__, __array_namespace_info__, can_cast, finfo, iinfo, iscomplexobj,
    isrealobj, ndim, result_type, shape, size,
)

# Creation
from abreast.arrays.creation import asarray, from_dlpack
from abreast.arrays.functions.conversion import array, asanyarray, ascontiguousarray, astype, copy
from abreast.arrays.functions.table import (
    arange, diag, empty, empty_like, eye, full, full_like, identity, linspace, logspace, meshgrid,
    ones, ones_like, tri, tril, triu, zeros, zeros_like,
)

# Elementwise
from abreast.arrays.functions.elementwise import (
    clip, erf, erfc, expit, imag, nan_to_num, ndtr, polyval, real,
)
from abreast.arrays.functions.table import (
    allclose, angle, around, array_equal, isclose, isneginf, isposinf, round, select, sinc, where,
)
from abreast.arrays.functions.ufunc_table import (
    abs, absolute, acos, acosh, add, arccos, arccosh, arcsin, arcsinh, arctan, arctan2, arctanh,
    asin, asinh, atan, atan2, atanh, bitwise_and, bitwise_count, bitwise_invert, bitwise_left_shift,
    bitwise_not, bitwise_or, bitwise_right_shift, bitwise_xor, cbrt, ceil, conj, conjugate,
    copysign, cos, cosh, deg2rad, degrees, divide, divmod, equal, exp, exp2, expm1, fabs,
    float_power, floor, floor_divide, fmax, fmin, fmod, frexp, gcd, greater, greater_equal,
    heaviside, hypot, invert, isfinite, isinf, isnan, lcm, ldexp, left_shift, less, less_equal, log,
    log1p, log2, log10, logaddexp, logaddexp2, logical_and, logical_not, logical_or, logical_xor,
    maximum, minimum, mod, modf, multiply, negative, nextafter, not_equal, positive, pow, power,
    rad2deg, radians, reciprocal, remainder, right_shift, rint, sign, signbit, sin, sinh, spacing,
    sqrt, square, subtract, tan, tanh, true_divide, trunc,
)

# Manipulation
from abreast.arrays.functions.gathering import take, take_along_axis
from abreast.arrays.functions.joining import (
    column_stack, concat, concatenate, dstack, hstack, pad, stack, vstack,
)
from abreast.arrays.functions.methods import copyto, ravel
from abreast.arrays.functions.table import append, repeat, roll, tile
from abreast.arrays.functions.views import (
    array_split, atleast_1d, atleast_2d, atleast_3d, broadcast_arrays, broadcast_to, diagonal,
    dsplit, expand_dims, flip, fliplr, flipud, hsplit, matrix_transpose, moveaxis, permute_dims,
    reshape, rollaxis, rot90, sliding_window_view, split, squeeze, swapaxes, transpose, unstack,
    vsplit,
)

# Products
from abreast.arrays.functions.products import dot, einsum, inner, matmul, tensordot
from abreast.arrays.functions.table import outer, vdot, vecdot

# Reductions and statistics
from abreast.arrays.functions.table import corrcoef, cov
from abreast.arrays.functions.table import (
    all, amax, amin, any, argmax, argmin, average, count_nonzero, max, mean, min, nanargmax,
    nanargmin, nanmax, nanmean, nanmin, nanprod, nanstd, nansum, nanvar, prod, ptp, std, sum, trace,
    var,
)
from abreast.arrays.functions.quantiles import (
    median, nanmedian, nanpercentile, nanquantile, percentile, quantile,
)

# Running totals and windows
from abreast.arrays.functions.table import (
    convolve, correlate, cumprod, cumsum, cumulative_prod, cumulative_sum, diff, nancumprod,
    nancumsum,
)

# Searches and sets
from abreast.arrays.functions.table import (
    argwhere, digitize, flatnonzero, interp, nonzero, searchsorted,
)
from abreast.arrays.functions.sorting import (
    isin, unique, unique_all, unique_counts, unique_inverse, unique_values,
)

# On NumPy
from abreast.arrays.functions.table import (
    choose, compress, cross, delete, fill_diagonal, geomspace, gradient, insert, kron, polyfit, put,
    put_along_axis, ravel_multi_index, trapezoid, unravel_index, vander,
)
