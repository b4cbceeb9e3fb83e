"""`sum`, over one piece after another, to the bit and to any size."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.graph import Elementwise, Output
from abreast.arrays.recording import Recording
from abreast.arrays.skeletons.reducing import reduce
from abreast.errors import UnsupportedError
from abreast.frontend.prelude import summation
from abreast.frontend.tracing.exact import ExactTracer
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import ArraySpec, KnownSpec, NumberSpec, PartialSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.regions.offloading.pieces import Piece
from abreast.runtime import registry

_LARGE = "its sum has floats after large ints"
"""A reason to decline: CPython stops compensating once a total has overflowed a C long."""


class RunningSum:
    """The state of CPython's `sum` between pieces: the total, and its compensation."""

    def __init__(self, start: Any, reorders: bool) -> None:
        self._total, self._error, self._reorders = start, 0.0, reorders
        self._was_whole = type(start) is int and abs(start) >= 2**31

    def add(self, piece: Piece) -> None:
        number = piece.number
        if not piece.count:
            return
        is_whole = number and number.weak and number.dtype.kind in "biu"
        if not is_whole and self._was_whole:
            raise UnsupportedError(_LARGE)
        if number is None or number.dtype.names:
            self._add_items(piece.items())
        elif is_whole and type(self._total) is int:
            self._total, self._was_whole = self._total + _exact_total(piece), True
        elif self._reorders and number.dtype.kind == "f":
            total = np.asarray(reduce(operator.add, piece.column, 0))[()]
            self._total += total.item() if number.weak else total
        else:
            self._add_in_order(np.asarray(piece.column), number)

    def total(self) -> Any:
        total = summation.finished(self._total, self._error)
        if total != total:
            raise UnsupportedError("its sum is NaN")
        return total

    def _add_items(self, items: list[Any]) -> None:
        if type(self._total) is int:
            whole = itertools.takewhile(lambda item: type(item) in (bool, int), items)
            if abs(self._total) + sum(map(abs, whole)) >= 2**31:
                raise UnsupportedError(_LARGE)
        self._total, self._error = summation.continued(items, self._total, self._error)

    def _add_in_order(self, column: Any, number: NumberSpec) -> None:
        """Add a column's numbers one by one, on one core. The first gives the total its type."""
        self._add_items([column[0].item() if number.weak else column[0]])
        recording, reflector = Recording(), Reflector()
        items = reflector.array(column[1:])
        assert isinstance(items, ArraySpec)
        state = map(reflector.spec, (self._total, self._error))
        given = (items._replace(weak=number.weak), *state)
        spec = PartialSpec(KnownSpec(summation.continued), given)
        call = recording.call(trace_call(spec, (), (), ExactTracer), reflector)
        with registry.on("cpu"):
            node = recording.node((), Elementwise(call, ()))
        total, error = (np.asarray(Array(Output(node, i)))[()] for i in range(2))
        is_typed = isinstance(self._total, np.generic)
        self._total, self._error = total if is_typed else total.item(), error.item()


def _halves(x: int) -> tuple[int, int]:
    return x >> 32, x & 0xFFFFFFFF


def _add_halves(a: Any, b: Any) -> Any:
    return a[0] + b[0], a[1] + b[1]


def _exact_total(piece: Piece) -> int:
    """The sum of some integers. Their halves are added apart, with room for all the carries."""
    high, low = reduce(_add_halves, piece.map(_halves), (0, 0), associative=True)
    return (int(high) << 32) + int(low)
