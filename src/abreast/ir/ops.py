"""The op table: each op once, with its typing, its reference meaning and its cost.

Every op is pure and total: it traps on no input, so it may be computed where it is not needed.
Back ends implement the *primitive* ops, all of which are exact or correctly rounded. The others
are written in the kernel language and expanded before a back end sees them, which is why every
device gives the same bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from abreast.ir import exact
from abreast.ir.types import ALL, BITS, BOOL, F64, FLOATS, I64, INTEGERS, NUMBERS, Type

Typing = Callable[[Sequence[Type]], Type | None]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Op:
    name: str
    operands: tuple[frozenset[Type], ...]
    """The types that each operand may have."""
    typing: Typing | None
    """The result's type, or None if the operands disagree. Conversions are told theirs instead."""
    meaning: Callable[..., Any] | None = None
    """The op on NumPy arrays. Conversions are passed the result's dtype as well."""
    cost: int = 1
    """Roughly, in additions."""
    commutative: bool = False
    primitive: bool = True

    def __post_init__(self) -> None:
        assert self.name not in _BY_NAME
        _BY_NAME[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], Op], tuple[str]]:
        return _named, (self.name,)

    def evaluate(self, args: Sequence[exact.Values], result: Type) -> exact.Values:
        assert self.meaning is not None, f"{self} has no meaning outside a running kernel"
        with np.errstate(all="ignore"):
            values = self.meaning(*args) if self.typing else self.meaning(*args, result.dtype)
        return np.asarray(values, result.dtype)


_BY_NAME: dict[str, Op] = {}


def _named(name: str) -> Op:
    return _BY_NAME[name]


def same_type(types: Sequence[Type]) -> Type | None:
    return types[0] if len(set(types)) == 1 else None


def truth(types: Sequence[Type]) -> Type | None:
    return BOOL if same_type(types) else None


def choice(types: Sequence[Type]) -> Type | None:
    return same_type(types[1:])


def first(types: Sequence[Type]) -> Type:
    return types[0]


def index(types: Sequence[Type]) -> Type:
    return I64


_I64 = frozenset({I64})

ADD = Op("add", (NUMBERS, NUMBERS), same_type, np.add, commutative=True)
SUBTRACT = Op("subtract", (NUMBERS, NUMBERS), same_type, np.subtract)
MULTIPLY = Op("multiply", (NUMBERS, NUMBERS), same_type, np.multiply, commutative=True)
NEGATE = Op("negate", (NUMBERS,), same_type, np.negative)
QUOTIENT = Op("quotient", (INTEGERS, INTEGERS), same_type, exact.quotient, cost=20)

ADD_OVERFLOWS = Op("add_overflows", (_I64, _I64), truth, exact.overflows(np.add), 3, True)
SUBTRACT_OVERFLOWS = Op("subtract_overflows", (_I64, _I64), truth, exact.overflows(np.subtract), 3)
MULTIPLY_OVERFLOWS = Op(
    "multiply_overflows", (_I64, _I64), truth, exact.overflows(np.multiply), 8, True
)

DIVIDE = Op("divide", (FLOATS, FLOATS), same_type, np.divide, cost=8)
SQRT = Op("sqrt", (FLOATS,), same_type, np.sqrt, cost=8)
FMA = Op("fma", (FLOATS, FLOATS, FLOATS), same_type, exact.fma)
ABS = Op("abs", (FLOATS,), same_type, np.abs)
COPYSIGN = Op("copysign", (FLOATS, FLOATS), same_type, np.copysign)
FLOOR = Op("floor", (FLOATS,), same_type, np.floor)
CEIL = Op("ceil", (FLOATS,), same_type, np.ceil)
TRUNC = Op("trunc", (FLOATS,), same_type, np.trunc)
RINT = Op("rint", (FLOATS,), same_type, np.rint)

AND = Op("and", (BITS, BITS), same_type, np.bitwise_and, commutative=True)
OR = Op("or", (BITS, BITS), same_type, np.bitwise_or, commutative=True)
XOR = Op("xor", (BITS, BITS), same_type, np.bitwise_xor, commutative=True)
NOT = Op("not", (BITS,), same_type, np.invert)
SHIFT_LEFT = Op("shift_left", (INTEGERS, INTEGERS), same_type, exact.shift(np.left_shift))
SHIFT_RIGHT = Op("shift_right", (INTEGERS, INTEGERS), same_type, exact.shift(np.right_shift))

EQUAL = Op("equal", (ALL, ALL), truth, np.equal, commutative=True)
NOT_EQUAL = Op("not_equal", (ALL, ALL), truth, np.not_equal, commutative=True)
LESS = Op("less", (ALL, ALL), truth, np.less)
LESS_EQUAL = Op("less_equal", (ALL, ALL), truth, np.less_equal)
SELECT = Op("select", (frozenset({BOOL}), ALL, ALL), choice, np.where)

CAST = Op("cast", (ALL,), None, np.ndarray.astype)
"""A numeric conversion, not to bool. A float that its integer cannot hold gives any value."""
BITCAST = Op("bitcast", (NUMBERS,), None, np.ndarray.view, cost=0)

THREAD_INDEX = Op("thread_index", (), index, cost=0)
BLOCK_INDEX = Op("block_index", (), index, cost=0)
ROTATE = Op("rotate", (ALL, _I64), first)
"""The value that is held a constant number of lanes further on. Only a vector device has it."""
COMPRESS = Op("compress", (ALL, frozenset({BOOL})), first)
"""The values of the lanes where a condition holds, in the first lanes.

Only AVX-512 has it, for one register of words that have 32 or 64 bits.
"""
COUNT_LANES = Op("count_lanes", (frozenset({BOOL}),), index)
"""How many lanes of a vector a condition holds in."""

FLOOR_DIVIDE = Op("floor_divide", (NUMBERS,) * 2, same_type, np.floor_divide, 25, primitive=False)
REMAINDER = Op("remainder", (NUMBERS,) * 2, same_type, np.remainder, 25, primitive=False)


def _approximated(arity: int, cost: int, names: str) -> dict[str, Op]:
    """Ops that mean what the math library computes, which NumPy matches only to a few ulp."""
    operands = (FLOATS,) * arity
    return {
        name: Op(name, operands, same_type, cost=cost, primitive=False) for name in names.split()
    }


MATH = {
    **_approximated(1, 20, "exp exp2 expm1 log log2 log10 log1p erf"),
    **_approximated(1, 40, "cbrt sin cos tan arcsin arccos arctan erfc"),
    **_approximated(1, 50, "sinh cosh tanh arcsinh arccosh arctanh"),
    **_approximated(1, 200, "gamma lgamma"),
    **_approximated(2, 30, "hypot fmod"),
    **_approximated(2, 80, "power arctan2"),
}

HOST_MATH = {
    MATH[name]: Op(
        f"host_{in_c}", (frozenset({F64}),) * len(MATH[name].operands), same_type, cost=60
    )
    for name in MATH.keys() - {"fmod", "gamma", "lgamma"}
    for in_c in [name.replace("arc", "a").replace("power", "pow")]
}
"""For each math op, the one that calls the C library instead, as CPython does. Only CPUs do."""
