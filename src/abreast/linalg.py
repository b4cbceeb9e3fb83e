"""`numpy.linalg` for lazy arrays. Its factorisations are cuSOLVER's on CUDA, elsewhere NumPy's."""

from numpy import linalg as _numpy

from abreast.arrays.functions import table
from abreast.arrays.functions.fallback import delegated

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

LinAlgError = _numpy.LinAlgError

norm, matrix_norm, vector_norm = table.norm, table.matrix_norm, table.vector_norm

cholesky = delegated(_numpy.cholesky)
cond = delegated(_numpy.cond)
cross = delegated(_numpy.cross)
det = delegated(_numpy.det)
diagonal = delegated(_numpy.diagonal)
eig = delegated(_numpy.eig)
eigh = delegated(_numpy.eigh)
eigvals = delegated(_numpy.eigvals)
eigvalsh = delegated(_numpy.eigvalsh)
inv = delegated(_numpy.inv)
lstsq = delegated(_numpy.lstsq)
matmul = delegated(_numpy.matmul)
matrix_power = delegated(_numpy.matrix_power)
matrix_rank = delegated(_numpy.matrix_rank)
matrix_transpose = delegated(_numpy.matrix_transpose)
multi_dot = delegated(_numpy.multi_dot)
outer = delegated(_numpy.outer)
pinv = delegated(_numpy.pinv)
qr = delegated(_numpy.qr)
slogdet = delegated(_numpy.slogdet)
solve = delegated(_numpy.solve)
svd = delegated(_numpy.svd)
svdvals = delegated(_numpy.svdvals)
tensordot = delegated(_numpy.tensordot)
tensorinv = delegated(_numpy.tensorinv)
tensorsolve = delegated(_numpy.tensorsolve)
trace = delegated(_numpy.trace)
vecdot = delegated(_numpy.vecdot)
