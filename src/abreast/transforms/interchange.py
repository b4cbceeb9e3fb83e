"""Put a loop inside the one map that it repeats, if each element needs only its own past.

for _ in range(n):              Each element then takes a whole stretch of iterations in registers,
    x = r * x * (1 - x)         where every iteration was a pass over memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from abreast.ir.kernel.nodes import Apply, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import rewrite_statements
from abreast.transforms.formulas import Accesses, own_position
from abreast.transforms.stretches import Stretches

_SCALAR = Apply | ir.Read | ir.Check | ir.Index | ir.Alias | ir.Checkpoint | ir.Poll


def interchange_loops(program: ir.Program) -> ir.Program:
    def interchange(out: Builder, statement: ir.Statement) -> None:
        if not (isinstance(statement, ir.For) and _interchanged(out, statement)):
            out.emit(statement)

    return rewrite_statements(program, interchange)


def _interchanged(out: Builder, loop: ir.For) -> bool:
    body, arrays = loop.body, [x for x in loop.head.params if isinstance(x, Array)]
    others = [each for each in body.statements if not isinstance(each, _SCALAR)]
    if not (len(others) == 1 and isinstance(made := others[0], ir.Map)):
        return False
    if not (body.exit and body.exit.target is loop.head and arrays):
        return False
    following: dict[Any, Any] = dict(zip(loop.head.params, body.exit.values, strict=True))
    only_arrays = {*loop.head.params} <= {*ir.names_in(tuple(arrays))}
    are_results = sorted(map(id, map(following.get, arrays))) == sorted(map(id, made.results))
    if not (only_arrays and are_results):
        return False
    if not _reads_only_its_past(out, loop, made, arrays):
        return False
    lengths = [x for array in arrays for x in array.shape if x in loop.head.params]
    stretches = _ElementStretches(out, loop, lengths)
    pairs = [(stretches.before(x), stretches.before(following[x])) for x in lengths]
    checks = {each for each in body.statements if isinstance(each, ir.Check | ir.Index)}
    if not (checks <= stretches.proven and all(after for _, after in pairs)):
        return False
    stretches.conditions += [out.equal(now, after) for now, after in pairs if now and after]
    stretches.made, stretches.following = made, following
    stretches.emit()
    return True


def _reads_only_its_past(out: Builder, loop: ir.For, made: ir.Map, arrays: Sequence[Array]) -> bool:
    """Whether each element of a map needs only its own earlier values.

    Nor may the map walk down columns, as it would by taking a new row in each iteration.
    """
    formula, scalar = made.formula, [x for x in loop.body.statements if x is not made]
    accesses, defined = Accesses(formula, out.forms), {loop.counter}.union(*map(ir.defined, scalar))
    for read in ir.reads(formula):
        terms = {term for index in read.indices for term in out.forms(index).terms}
        if read.array in arrays:
            if read.indices != own_position(formula):
                return False
        elif read.array in defined or (terms & defined and accesses.indices_of(read.indices)):
            return False
    views = {each.result for each in scalar if isinstance(each, ir.Alias)}
    return not any(
        isinstance(x, ir.Read) and x.array in {*arrays, *views, *made.results} for x in scalar
    )


class _ElementStretches(Stretches):
    length = 64
    made: ir.Map
    following: dict[Any, Any]
    """What each parameter is in the next iteration."""

    def stretch(
        self, first: Value, count: Value, state: Sequence[ir.Operand]
    ) -> tuple[ir.Operand, ...]:
        out, loop, made, outer = self.out, self.loop, self.made, self.unchecked()
        arrays = [param for param in loop.head.params if isinstance(param, Array)]
        steps = [x for x in loop.body.statements if isinstance(x, Apply | ir.Read | ir.Index)]
        outer.bind((loop.counter, *loop.head.params), (first, *state))
        outer.statements(steps)
        sources = outer.renamed(tuple(arrays))

        def element(at: Sequence[Value]) -> Sequence[Value]:
            def iteration(counter: Value, *parts: Value) -> Sequence[Value]:
                past = dict(zip(sources, ir.grouped(arrays, parts), strict=True))
                inner = self.unchecked()
                inner.bind((loop.counter, *loop.head.params), (out.add(first, counter), *state))
                inner.statements(steps)
                in_registers = inner.nested(lambda array, _: past.get(array))
                values = in_registers.values(made.formula, at)
                results = dict(zip(made.results, ir.grouped(made.results, values), strict=True))
                return [part for array in arrays for part in results[self.following[array]]]

            where = own_position(made.formula, at)
            initial = [x for source in sources for x in out.read(source, where)]
            return out.repeat(count, initial, iteration)

        formula = out.formula(outer.renamed(made.formula.shape), element, made.formula.lines)
        outer.define(results := [self.following[array] for array in arrays])
        out.emit(ir.Map(outer.renamed(tuple(results)), formula))
        return outer.renamed(tuple(self.following[param] for param in loop.head.params))
