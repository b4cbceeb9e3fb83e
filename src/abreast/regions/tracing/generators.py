"""A generator expression that `sum`, `min`, `max`, `any` or `all` consumes, as a nest of loops.

Python cannot take over in the middle of one. So it must write to nothing but its own arrays, and
whatever fails in it leaves by the checkpoint from before it, to have Python run all of it.
"""

from __future__ import annotations

import ast
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

from abreast.ir.kernel.nodes import ONE, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.builder import Leave
from abreast.numpy.trace import unsupported
from abreast.numpy.values import as_scalar, is_number
from abreast.regions.tracing import prelude
from abreast.regions.tracing.expressions import Expressions
from abreast.regions.tracing.flow import Join
from abreast.regions.tracing.state import Accumulator, live_during

_FIRST: dict[Any, Any] = {sum: 0, min: None, max: None, any: False, all: True}
_SUM_IS_COMPENSATED = sys.version_info >= (3, 12)


class Consumer:
    def __init__(self, t: Expressions, function: Any, node: ast.GeneratorExp) -> None:
        if not any(function is each for each in _FIRST):
            unsupported("only sum, min, max, any and all are compiled for a generator expression")
        if any(isinstance(part, ast.NamedExpr) for part in ast.walk(node)):
            unsupported("a comprehension assigns to a variable")
        self._t, self._function, self._node, self._total = t, function, node, Accumulator(node)

    def result(self) -> Any:
        t, frame = self._t, self._t.frame
        source = t.value_of(self._node.generators[0].iter)
        outer, mark = (t.replay, t.path, frame.hidden), t.mark()
        t.replay = t.replay or t.latest
        try:
            t.variables[self._total] = _FIRST[self._function]
            result = t.scope(functools.partial(self._consume, source))
            t.save()
        finally:
            t.replay, t.path, frame.hidden = outer
            t.variables.pop(self._total, None)
        if _has_effects(t.statements[mark.statements :]):
            unsupported("a generator expression has effects", "Write it as a loop.")
        return t.without(result, None)

    def _consume(self, source: Any, done: Join) -> Any:
        self._each(self._node.generators, source, lambda: self._take(done))
        return self._t.variables[self._total]

    def _each(
        self, clauses: Sequence[ast.comprehension], source: Any, use: Callable[[], None]
    ) -> None:
        t, (clause, *inner) = self._t, clauses
        hidden, path = t.frame.hidden, (*t.path, clause)

        def filtered(tests: Sequence[ast.expr]) -> None:
            if tests:
                t.branch(t.condition(tests[0]), lambda: filtered(tests[1:]), lambda: None)
            elif inner:
                self._each(inner, t.value_of(inner[0].iter), use)
            else:
                use()

        def turn(item: Any, position: int | None = None) -> None:
            t.frame.hidden, t.path = dict(hidden), (*path, position)
            t.hide(clause.target, item)
            filtered(clause.ifs)

        def iteration(counter: Value, head: Join) -> ir.Jump:
            t.save()
            t.emit(ir.Poll(ONE, (t.frame.syntax.definition.filename, self._node.lineno)))
            turn(counted.item(counter))
            return head.jump()

        if t.is_sequence(source) or getattr(source, "is_unrolled", False):
            for position, item in enumerate(prelude.items_of(t, source)):
                turn(item, position)
        else:
            counted = prelude.as_counted(t, source)
            t.loop(path, live_during(t.frame), [self._total], counted.length, iteration)
            t.save()

    def _take(self, done: Join) -> None:
        t, function, element = self._t, self._function, self._node.elt

        def stop() -> None:
            raise Leave(done.jump(function is any))

        if function in (any, all):
            holds = t.condition(element)
            t.branch(holds if function is any else t.negated(holds), stop, lambda: None)
        else:
            item = t.value_of(element)
            t.variables[self._total] = t.dispatch(self._combined, t.variables[self._total], item)

    def _combined(self, total: Any, item: Any) -> Any:
        t = self._t
        if not is_number(item):
            unsupported("a generator expression gives something other than numbers")
        if self._function is not sum:
            return item if total is None else t.call(self._function, total, item)
        if _SUM_IS_COMPENSATED and (x := as_scalar(t, item)).weak and x.dtype.kind in "fc":
            unsupported("sum() compensates the rounding of Python's floats", "Add them in a loop.")
        return t.call(operator.add, total, item)


def _has_effects(statements: Sequence[ir.Statement]) -> bool:
    inside = [*ir.walk(tuple(statements))]
    own = {
        x for each in inside if isinstance(each, ir.Allocate | ir.Nest) for x in ir.defined(each)
    }
    return any(
        isinstance(each, ir.Foreign)
        or (isinstance(each, ir.Call) and each.has_effects)
        or not own.issuperset(ir.written(each))
        for each in inside
    )
