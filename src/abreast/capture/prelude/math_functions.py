"""The `math` module. A function of floats acts like NumPy's, in its operand's precision."""

import numpy as np

from abreast.capture.intrinsics import primitive
from abreast.capture.prelude.generic import Generic
from abreast.ir import ops


def _as_float(x: Generic) -> Generic:
    return x if isinstance(x, np.floating) else np.float64(float(x))


def _unary(op: ops.Op) -> Generic:
    def function(x: Generic, /) -> Generic:
        result = primitive(op, _as_float(x))
        return result if isinstance(x, np.generic) else float(result)

    return function


sqrt = _unary(ops.SQRT)
exp = _unary(ops.MATH["exp"])
log = _unary(ops.MATH["log"])
erf = _unary(ops.MATH["erf"])
erfc = _unary(ops.MATH["erfc"])
gamma = _unary(ops.MATH["gamma"])
lgamma = _unary(ops.MATH["lgamma"])
