"""The elementary functions, written once in the kernel language for float32 and float64.

They use only operations that IEEE 754 defines to the bit, so every device gives the same results.
Common arguments take a straight path with no table in it; rare ones are put right behind an `if`,
which vector lanes skip together. docs/math.md has the methods and the measured errors.
"""

from abreast.mathlib.division import fmod
from abreast.mathlib.erf_and_gamma import erf, erfc, gamma, lgamma
from abreast.mathlib.exponential import exp, exp2, expm1
from abreast.mathlib.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from abreast.mathlib.logarithm import log, log1p, log2, log10
from abreast.mathlib.powers import cbrt, hypot, power
from abreast.mathlib.trigonometric import arccos, arcsin, arctan, arctan2, cos, sin, tan

__all__ = [
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "cbrt",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "gamma",
    "hypot",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "power",
    "sin",
    "sinh",
    "tan",
    "tanh",
]
