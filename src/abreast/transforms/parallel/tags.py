"""The tags that a loop carries: small constants that say which type a variable has just now.

A variable that begins as `0.0` and is given NumPy's floats has one, and each use of it branches on
that. One that begins as `0` also has a value for each type, and its arms then really differ.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Const, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import jumps_in
from abreast.ir.program.rewriter import Copier


class Origins(NamedTuple):
    """What a value may be a copy of."""

    constants: list[Const]
    others: set[Any]
    copies: set[Any]
    """All the values on the way."""


class Tags:
    """Which constants each of a loop's values can be."""

    def __init__(self, loop: ir.For) -> None:
        self._loop = loop
        self._sources: dict[object, list[Any]] = {}
        for label, values in jumps_in(ir.Block((loop,), None)):
            for param, value in zip(label.params, values, strict=True):
                self._sources.setdefault(param, []).append(value)
        inside = ir.walk(loop.body.statements)
        self.steps: dict[Value, Apply] = {x.result: x for x in inside if isinstance(x, Apply)}
        self.assumed: dict[Value, list[Const]] = {}
        """The tags from before the loop, and the values that each is taken to be among."""

    def tested(self, condition: Value) -> tuple[Value, Const] | None:
        match self.steps.get(condition):
            case Apply(_, ops.EQUAL, (tag, Const() as constant)):
                return tag, constant
        return None

    def origins(self, value: Any) -> Origins:
        seen, pending, ends = set[Any](), [value], list[Any]()
        while pending:
            if (each := pending.pop()) not in seen:
                seen.add(each)
                step = self.steps.get(each)
                arms = step.args[1:] if step and step.op is ops.SELECT else ()
                pending += (sources := self._sources.get(each, arms))
                ends += [each] * (not sources)
        constants = [x for x in ends if isinstance(x, Const)]
        return Origins(constants, {*ends}.difference(constants), seen)

    def settled(self) -> dict[Any, Const]:
        """A guess at the value that each tag comes to keep, for the parameters of all the loops."""
        loop, found = self._loop, dict[Any, Const]()
        tested = {test[0] for test in map(self.tested, self.steps) if test}
        loops = (x for x in ir.walk((loop,)) if isinstance(x, ir.Loop | ir.For))
        carried = {param for each in loops for param in each.head.params}
        for param, first in zip(loop.head.params, loop.initial, strict=True):
            constants, others, copies = self.origins(param)
            later = [x for x in constants if x != first]
            if len(later) == 1 and not others and copies & tested:
                found |= dict.fromkeys(copies & carried, later[0])
        return found

    def merged(self, copier: Copier, condition: Value, a: Value, b: Value) -> Value | None:
        """A choice by a tag, with no test of it: where the tag is known, a constant is the tag.

        The condition is the loop's own. The other values are those of its copy.
        """
        out, test = copier.out, self.tested(condition)
        tags, given, _ = self.origins(test and test[0])
        if not (test and len(tags) == 2 and test[1] in tags and given <= {*self._loop.initial}):
            return None

        def merge(a: Value, b: Value) -> Value | None:
            if a == b or (a == test[1] and b in tags):
                return a if a == b else copier.renamed(test[0])
            for value in (a, b):
                match out.facts.definitions.get(value):
                    case (ops.SELECT, (holds, _, _), _):
                        x, y = (merge(arm(a, holds, k), arm(b, holds, k)) for k in (1, 2))
                        return out.select(holds, x, y) if x and y else None
            return None

        def arm(value: Value, holds: Value, position: int) -> Value:
            op, args, _ = out.facts.definitions.get(value, (None, (), None))
            return args[position] if op is ops.SELECT and args[0] is holds else value

        if (found := merge(a, b)) and a != b:
            self.assumed.update(dict.fromkeys(given, tags))
        return found
