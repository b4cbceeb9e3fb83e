"""Typical values for a program's integers, as they can be computed before any of it runs.

A counter is taken half way, and what a loop carries as it begins. Only estimates may rest on them.
"""

from __future__ import annotations

from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import jumps_in
from abreast.ir.program.builder import Builder, integer
from abreast.ir.types import BOOL, I64

_UNKNOWN_LENGTH = 16


class Typical:
    def __init__(self, out: Builder, statements: tuple[ir.Statement, ...], given: int = 0) -> None:
        """Values are computed as they are asked for, in `out`, before the statements.

        With a number to pretend that all `given` integers are, they come out as constants.
        """
        self._out, self._given = out, given
        self.known: dict[Value, Value | None] = {}
        self._inside, self._hoped = set[ir.Name](), set[Value]()
        self._makers: dict[object, ir.Statement] = {}
        self._sources: dict[object, ir.Operand] = {}
        self.learn(statements)

    def learn(self, statements: tuple[ir.Statement, ...]) -> None:
        self._inside |= ir.defined_within(statements)
        for each in ir.walk(statements):
            self._makers |= dict.fromkeys(ir.defined(each), each)
            if isinstance(each, ir.For):
                self._makers[each.counter] = each
                self._inside.add(each.counter)
        for label, values in jumps_in(ir.Block(statements, None)):
            for param, value in zip(label.params, values, strict=True):
                self._sources.setdefault(param, value)

    def __call__(self, value: Value) -> Value | None:
        """None for a value that the elements decide."""
        if not isinstance(value, Var):
            return value
        if value not in self._inside and value not in self.known:
            return (integer(self._given) if value.type is I64 else None) if self._given else value
        if value not in self.known:
            self.known[value] = None
            self.known[value] = self._computed(value)
        return self.known[value]

    def length(self, value: Value) -> Value:
        return self._out.maximum(self(value) or integer(_UNKNOWN_LENGTH), 0)

    def _computed(self, value: Var) -> Value | None:
        out = self._out
        if isinstance(source := self._sources.get(value), Value):
            return self(source)
        match self._makers.get(value):
            case Apply(_, ops.AND, args) if value.type is BOOL:  # What is unknown is hoped to hold.
                if not all(map(self, args)) or self._hoped.intersection(args):
                    self._hoped.add(value)
                return out.all(filter(None, map(self, args)))
            case Apply(_, ops.NOT, (negated,)) if not self(negated) or negated in self._hoped:
                return None
            case Apply(_, op, args) if not value.type.is_float:
                known = [x for arg in args if (x := self(arg))]
                return out.apply(op, *known, type=value.type) if len(known) == len(args) else None
            case ir.Index(_, index):
                return self(index)
            case ir.For(count):
                return out.apply(ops.SHIFT_RIGHT, self.length(count), integer(1))
            case ir.Fold(_, formula) if value.type is I64:  # It may count what a mask selects.
                return out.apply(
                    ops.SHIFT_RIGHT, out.multiply(*map(self.length, formula.shape)), integer(1)
                )
        return None
