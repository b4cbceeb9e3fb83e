"""The exceptions that a call's checks raise in device code.

A check of the program IR does not say what it tests, since in a region NumPy runs the statement
again and raises. Here too NumPy is asked: the host repeats the call on arrays of the same shapes.
"""

from __future__ import annotations

import itertools
import math
import operator
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from abreast.errors import ShapeError
from abreast.frontend.tracing.context import Context
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import Const, Fault, Value, Var
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.program.nodes import has_checks
from abreast.ir.types import I64
from abreast.numpy.values import Scalar, Tensor
from abreast.span import Span

_INDEXERS = {operator.getitem, operator.setitem, np.take, np.take_along_axis}
_LARGEST_SAMPLE = 2**24


class Failure:
    """The ways in which one call can fail. A thread reports the integers among its arguments."""

    def __init__(
        self,
        function: Any,
        name: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        place: Span | None,
    ) -> None:
        self._function, self._name, self._place = function, name, place
        self._args, self._kwargs = args, kwargs
        self._unknown = [*dict.fromkeys(_integers([*args, *kwargs.values()]))]
        self._fault = Fault(IndexError if function in _INDEXERS else ValueError, self._exception)

    def check(self, ctx: Context, condition: Value) -> None:
        if ctx.checks:
            ctx.check(condition, self._fault, self._unknown[: kernel.MAX_DETAILS])

    def numpys_error(self, integers: Sequence[int] = ()) -> Exception | None:
        """What NumPy raises for zeros of the same shapes. An integer that is not given is 2."""
        values = dict(zip(self._unknown, itertools.chain(integers, itertools.repeat(2))))  # noqa: B905
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                named = {key: _sample(x, values) for key, x in self._kwargs.items()}
                self._function(*_sample(self._args, values), **named)
        except (ArithmeticError, IndexError, TypeError, ValueError) as error:
            return error
        except MemoryError:
            pass
        return None

    def _exception(self, details: Sequence[int]) -> BaseException:
        if len(self._unknown) <= kernel.MAX_DETAILS and (error := self.numpys_error(details)):
            return _at(error, self._place)
        if self._fault.exception is IndexError:
            return _at(IndexError("an index is out of bounds, or shapes do not match"), self._place)
        return ShapeError(
            f"{self._name} cannot take these shapes or values in device code",
            self._place,
            "Lengths must be equal. To broadcast a row of one element, write `row[0]`.",
        )


def _integers(value: Any) -> list[Value]:
    if isinstance(value, tuple | list):
        return [found for item in value for found in _integers(item)]
    if isinstance(value, slice):
        return _integers((value.start, value.stop, value.step))
    parts = value.extents if isinstance(value, Tensor) else getattr(value, "parts", ())
    return [part for part in parts if isinstance(part, Var) and part.type is I64]


def _sample(value: Any, integers: Mapping[Value, int]) -> Any:
    """An argument with the same shape, or the same integer. Any other number is zero."""
    if isinstance(value, tuple | list):
        return type(value)(_sample(item, integers) for item in value)
    if isinstance(value, slice):
        return slice(*_sample((value.start, value.stop, value.step), integers))
    if isinstance(value, Scalar):
        number = value.dtype.type(integers.get(value.parts[0], 0))
        return number.item() if value.weak else number
    if not isinstance(value, Tensor):
        return value
    shape = [n.value if isinstance(n, Const) else integers[n] for n in value.extents]
    if math.prod(shape) > _LARGEST_SAMPLE:
        raise MemoryError
    return np.zeros(shape, value.dtype)


def placed(function: kernel.Function, place: Span | None) -> kernel.Function:
    """A function that was traced on its own, with errors that name the place where it is used."""

    class Placer(Rewriter):
        def statement(self, statement: kernel.Statement) -> None:
            if isinstance(statement, kernel.Check):
                kind, build = statement.fault
                fault = Fault(kind, lambda details: _at(build(details), place))
                statement = kernel.Check(statement.condition, fault, statement.details)
            super().statement(statement)

    return Placer().function(function) if has_checks(function) else function


def _at(error: BaseException, place: Span | None) -> BaseException:
    error.args = (f"{error}\n{place}",) if place else error.args
    return error
