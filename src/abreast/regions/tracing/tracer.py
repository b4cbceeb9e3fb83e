"""Finding how far a region reaches, for the objects that are there now, and writing its program."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections import Counter
from collections.abc import Sequence
from types import FunctionType
from typing import Any, NamedTuple

from abreast.errors import CompileError
from abreast.frontend.tracing import scopes
from abreast.ir.kernel.nodes import FALSE
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Access, Input, Place
from abreast.ir.program.builder import Leave
from abreast.ir.program.outcomes import Outcome, Refusal
from abreast.numpy.values import Tensor
from abreast.regions.tracing import resuming
from abreast.regions.tracing.calls import is_constant
from abreast.regions.tracing.inputs import Inputs
from abreast.regions.tracing.prospects import is_of_arrays, is_promising, is_recursive
from abreast.regions.tracing.resuming import Form
from abreast.regions.tracing.state import Frame
from abreast.regions.tracing.statements import Statements
from abreast.regions.tracing.syntax import Syntax, own_statements
from abreast.regions.tracing.values import Reference
from abreast.runtime.entry.guards import Roots
from abreast.runtime.placement.payoff import may_repay

MAX_EFFORT = 600
"""The work after which the next region begins, in elementwise operations before fusion."""
_EFFORT_OF_A_LOOP = 4


class TracedRegion(NamedTuple):
    inputs: Sequence[Input]
    objects: Sequence[Any]
    """What the inputs hold now."""
    body: ir.Block | None
    """The region's statements, or None if there is nothing to gain."""
    code: int
    """How Python goes on if the region is not compiled. For a whole call it is a `Form`."""
    outcome: Outcome
    """What `explain` tells, if the region is not compiled."""


def trace_statements(syntax: Syntax, first: ast.stmt, roots: Roots) -> TracedRegion:
    """Trace the longest run from a statement on. The call's variables are the first argument."""
    return _Tracer(roots).run_from(syntax, first)


def trace_call(roots: Roots) -> TracedRegion:
    """Trace a whole call, or else nothing."""
    return _Tracer(roots).whole_call(len(roots.arguments) - 1)


def _gains(body: ir.Block) -> bool:
    """Whether a region is worth entering, by its loops and the arrays that it makes or visits."""
    kinds = Counter(map(type, ir.walk(body.statements)))
    has_pass = any(issubclass(kind, ir.Nest) for kind in kinds)
    fills = kinds[ir.Allocate] and kinds[ir.Write] > 1
    has_arrays = bool((has_pass or fills) and kinds[ir.Return])
    return may_repay(has_arrays=has_arrays, has_loops=bool(kinds[ir.Loop] or kinds[ir.For]))


class _Tracer(Statements):
    def __init__(self, roots: Roots) -> None:
        super().__init__()
        self.inputs = Inputs(self, roots, is_constant)

    def _region(self, body: ir.Block | None, code: int, refusal: Refusal | None) -> TracedRegion:
        body = body and self.with_patterns_checked(body)
        inputs = self.inputs.finished(self.written)
        outcome = Outcome(frozenset(self.lines), refusal, delegated=frozenset(self.delegated))
        region = TracedRegion(inputs, self.inputs.objects, body, code, outcome)
        # Its values refer to it, and so the caller's arrays would wait for the collector.
        vars(self.inputs).clear()
        vars(self).clear()
        return region

    def whole_call(self, count: int) -> TracedRegion:
        callee, args = self.inputs.look(Place(Access.CALLEE)), list[Any]()

        def write() -> None:
            if not isinstance(callee, Reference):
                raise CompileError("it is no function of the user's")
            args.extend(self.inputs.look(Place(Access.ARGUMENT, key=i)) for i in range(count))
            names = self.inputs.fixed(self.inputs.kind_at(Place(Access.ARGUMENT, key=-1)))
            first, named = count - len(names), dict(zip(names[::-1], args[::-1], strict=False))
            self.check_keepable(result := self.call(callee, *args[:first], **named))
            self.leave(frozenset(), result)

        body = refusal = None
        try:
            body = self.block(write)
        except CompileError as error:
            refusal = self.line and Refusal(self.line, error.cause, error.remedy, error.span)
        except RecursionError:
            pass
        if body and _effort(body.statements) <= MAX_EFFORT:
            return self._region(body if _gains(body) else None, Form.AS_WRITTEN, None)
        if len(args) == count and not self._may_have_regions(self.inputs.objects[0], args):
            return self._region(None, Form.AS_WRITTEN, refusal)
        self.lines.clear()
        return self._region(None, Form.WITH_REGIONS, None)

    @staticmethod
    def _may_have_regions(callee: Any, args: Sequence[Any]) -> bool:
        """Whether a call that does not compile whole is worth rewriting.

        Any object may lead to arrays, but a function that calls itself is called too often.
        """
        objects = [each.object for each in args if isinstance(each, Reference)]
        if any(isinstance(x, Tensor) for x in args) or any(map(is_promising, [callee, *objects])):
            return True
        are_builtin = all(type(x).__module__ == "builtins" and not callable(x) for x in objects)
        return not (isinstance(callee, FunctionType) and (are_builtin or is_recursive(callee)))

    def run_from(self, syntax: Syntax, first: ast.stmt) -> TracedRegion:
        function = self.inputs.look(Place(Access.CALLEE))
        cells = self.inputs.kind_at(Place(Access.ARGUMENT, key=0))
        self.frames, self.first = [Frame(syntax, function, cells)], first
        self.inputs.is_whole_call = False
        block, liveness = [first, *syntax.following(first)], syntax.liveness
        stop, refusal = resuming.END, None

        def write() -> None:
            nonlocal stop, refusal
            effort = 0
            for statement in block:
                mark, before, lines = self.mark(), self.snapshot(), set(self.lines)
                try:
                    if effort > MAX_EFFORT:
                        stop = resuming.code_of(syntax, statement, Form.BY_ITS_REGION)
                        return self.leave(liveness.before[statement], stop)
                    self.statement(statement)
                    effort += (own := _effort(self.statements[mark.statements :]))
                    if own <= 2 * MAX_EFFORT:
                        continue
                    error = CompileError("it is too long to compile", remedy="Split the function.")
                except Leave:
                    if not (self.statements[-1:] and _always_fails(self.statements[-1])):
                        raise
                    error = CompileError("it raises an exception")
                except CompileError as cause:
                    error = cause.with_traceback(None)
                except RecursionError:
                    error = CompileError("it is nested too deeply", remedy="Split it up.")
                self.take(mark)
                self.restore(before)
                self.lines, self.steps = lines, 0
                place = syntax.definition.filename, statement.lineno
                refusal = Refusal(place, error.cause, error.remedy, error.span)
                stop = resuming.code_of(syntax, statement, self._form_of(statement))
                return self.leave(liveness.before[statement], stop)
            self.leave(liveness.after[block[-1]], resuming.END)

        if _gains(body := self.block(write)):
            return self._region(body, resuming.code_of(syntax, first, Form.AS_WRITTEN), refusal)
        return self._region(None, -stop, refusal)

    def _form_of(self, statement: ast.stmt) -> Form:
        """How Python is to run a refused statement: with regions, which cost, if any is likely."""
        inner = [*own_statements([statement])][1:]
        if any(isinstance(each, ast.For | ast.While) for each in inner):
            return Form.WITH_REGIONS
        self.frame.statement, self.frame.evaluated, self.frame.targets = statement, [], []
        paths = sorted({*scopes.paths(statement)})
        return Form.WITH_REGIONS if any(map(self._is_promising, paths)) else Form.AS_WRITTEN

    def _is_promising(self, path: scopes.Path) -> bool:
        """Whether a name leads to arrays, or to a function that has loops or uses NumPy."""
        with contextlib.suppress(CompileError):
            value = self.read_variable(self.variable(path[0]))
            for name in path[1:]:
                if not isinstance(value, Reference) or is_of_arrays(value.object):
                    break
                owner = value.object
                found = inspect.getattr_static(owner, name, None)
                if isinstance(found, property):
                    return True
                value = self.attribute_of(value, name)
            if isinstance(value, Reference) and type(value.object) in (list, tuple):
                value = self.inputs.part(value, Access.INDEX, 0)
            return isinstance(value, Tensor) or (
                isinstance(value, Reference) and is_promising(value.object)
            )
        return False


def _effort(statements: Sequence[ir.Statement]) -> int:
    """The work of compiling statements. Maps fuse, but the others become loops of their own."""
    kinds = [type(each) for each in ir.walk(tuple(statements))]
    loops = sum(
        issubclass(kind, ir.Nest | ir.For | ir.Loop) for kind in kinds if kind is not ir.Map
    )
    return kinds.count(ir.Map) + _EFFORT_OF_A_LOOP * loops


def _always_fails(statement: ir.Statement) -> bool:
    return isinstance(statement, ir.Check) and statement.condition == FALSE
