"""The values and checks of a loop that the host can settle before a kernel runs all of it.

A length that the loop carries is taken to stay as it began, on a condition. If that cannot be
tested beforehand the length is given up, and the rest is found again.
"""

from __future__ import annotations

from typing import Any, cast

from abreast.ir.kernel.nodes import Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import jumps_in
from abreast.ir.program.builder import Builder
from abreast.transforms.parallel.bounds import wrapped


class Invariants:
    def __init__(self, out: Builder, loop: ir.Loop | ir.For) -> None:
        """Compute them in `out`, before the loop."""
        self._out, self._loop = out, loop
        self._statements = inside = [*ir.walk(loop.body.statements)]
        labels = [loop.head, *(ir.label_of(x) for x in inside if isinstance(x, ir.Control))]
        self.passings = [
            pair
            for label, values in jumps_in(ir.Block((loop,), None))
            if label in labels
            for pair in zip(label.params, values, strict=True)
        ]
        """Each parameter of the loop's labels, with each value that it may be given."""
        self.inside = ir.defined_within((loop,)) | {
            x.counter for x in (loop, *inside) if isinstance(x, ir.For)
        }
        self.known: dict[Any, Value] = {}
        """The values of names, and the conditions of checks."""
        self.tests: list[Value] = []
        """The conditions on which all that is `known` holds."""
        steady = self._deciding_sizes()
        while varying := self._find(steady):
            steady -= varying

    def _deciding_sizes(self) -> set[Value]:
        """The parameters of labels on which the sizes of allocations and inner loops rest."""
        sites = [each.result for each in self._statements if isinstance(each, ir.Allocate)]
        needed: set[Any] = {*ir.names_in(tuple(sites))}.difference(sites)
        needed.update(each.count for each in self._statements if isinstance(each, ir.For))
        flows = [
            (x.result, arg) for x in self._statements if isinstance(x, Apply) for arg in x.args
        ]
        while (
            more := {value for name, value in (*flows, *self.passings) if name in needed} - needed
        ):
            needed |= more
        return {param for param, _ in self.passings if isinstance(param, Var) and param in needed}

    def _find(self, steady: set[Value]) -> set[Value]:
        """Compute what is invariant if some lengths are. Return any of those that may not be."""
        out = self._out
        self.known.clear()
        self.tests.clear()

        def arrive(label: ir.Label) -> None:
            for param, value in self.passings:
                if param in steady and param in label.params and (known := self.before(value)):
                    self.known.setdefault(param, known)

        def visit(each: ir.Statement) -> None:
            if isinstance(each, ir.Loop | ir.For):
                arrive(each.head)
            for inner in (x for block in ir.blocks(each) for x in block.statements):
                visit(inner)
            match each:
                case ir.If(done=done) | ir.Scope(done=done):
                    arrive(done)
                case Apply(result, op, args) if all(found := [*map(self.before, args)]):
                    self.known[result] = out.apply(op, *filter(None, found), type=result.type)
                case ir.Index(result, value, extent):
                    if (index := self.before(value)) and (n := self.before(extent)):
                        self.known[result] = at = wrapped(out, index, n)
                        self.tests += out.at_most(0, at), out.less(at, n)
                case ir.Check(Var() as condition) if holds := self.before(condition):
                    self.known[each] = holds
                    self.tests.append(holds)

        visit(self._loop)
        pairs = [
            (param, self.before(param), self.before(value))
            for param, value in self.passings
            if param in steady
        ]
        self.tests += (out.equal(a, b) for _, a, b in pairs if a and b)
        return {cast(Value, param) for param, a, b in pairs if not (a and b)}

    def before(self, value: Any) -> Value | None:
        known: Value | None = self.known.get(value) if value in self.inside else value
        return known
