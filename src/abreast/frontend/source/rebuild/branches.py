"""From branches back to expressions: where their sides meet again, and what their tests spell.

Neighbouring tests that share an outcome are folded into one `and`, `or`, `not` or conditional
expression, until a single test is left. Anything that does not fold is written out as nested
conditionals, which is always right but repeats itself.
"""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Hashable, Iterator
from graphlib import CycleError, TopologicalSorter

from abreast.frontend.source.compare import fingerprint
from abreast.frontend.source.flow import Step
from abreast.frontend.source.rebuild.operations import RebuildError


class Joins:
    """The post-dominator tree of a flow graph. Making it merges the graph's duplicated steps."""

    def __init__(self, entry: Step) -> None:
        steps = _merge_copies(_last_to_first(entry))
        ends = [step for step in steps if not step.successors]
        if [step.name for step in ends] != ["RETURN_VALUE"]:
            raise RebuildError
        self.end = ends[0]
        self._rank = {step: rank for rank, step in enumerate(steps)}
        self._parent: dict[Step, Step] = {}
        for step in steps:
            if onward := _onward(step):
                self._parent[step] = self._meet(onward[0], onward[-1])

    def after(self, step: Step) -> Iterator[Step]:
        """The steps that every way on from `step` passes through, nearest first."""
        while step is not self.end:
            step = self._parent[step]
            yield step

    def _meet(self, one: Step, other: Step) -> Step:
        while one is not other:
            one, other = sorted((one, other), key=self._rank.__getitem__)
            other = self._parent[other]
        return one


def _onward(step: Step) -> list[Step]:
    """Successors as an expression sees them: a loop is one step, and a chain does not break."""
    match step:
        case Step("FOR_ITER", _, [after, _]) | Step("CHAIN", _, [_, after]):
            return [after]
    return step.successors


def _last_to_first(entry: Step) -> list[Step]:
    graph: dict[Step, list[Step]] = {}
    pending = [entry]
    while pending:
        step = pending.pop()
        if step not in graph:
            graph[step] = _onward(step)
            pending += step.successors
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError:
        raise RebuildError from None


def _merge_copies(steps: list[Step]) -> list[Step]:
    """Undo the copying of a short tail into each branch, as of `+ z` in `(x if c else y) + z`."""
    originals: dict[Hashable, Step] = {}
    original_of: dict[Step, Step] = {}
    for step in steps:
        key = _origin(step), step.name, *(original_of[onward] for onward in _onward(step))
        original_of[step] = originals.setdefault(key, step)
    for step in steps:
        step.successors = [original_of[successor] for successor in step.successors]
    return list(originals.values())


def _origin(step: Step) -> Hashable:
    """What copies of a step have in common, and steps that merely look alike do not."""
    if step.name == "RETURN_VALUE":
        return None
    if step.name == "LOAD_FAST" and step.successors[0].name != "RETURN_VALUE":
        return str(step.argument)  # A copy loses its place if it is fused with the load before it.
    if step.place.col_offset is None or step.name in ("FOR_ITER", "CHAIN"):
        return step
    return step.place, step.keeps, fingerprint(step.argument)


class Test:
    """A node in a network of tests: evaluate `value`, then go on to `outcomes[truth]`.

    None there makes `value` the result.
    """

    __slots__ = ("outcomes", "value")

    def __init__(self, value: ast.expr, outcomes: list[Test | None] | None = None) -> None:
        self.value = value
        self.outcomes = outcomes or [None, None]


def expression_of(root: Test) -> ast.expr:
    """One expression that makes the same tests in the same order, and has the same result."""
    while _fold_one(root):
        pass
    return _write_out(root, {})


def condition_of(root: Test) -> ast.expr:
    """The expression for tests whose results are True and False, where only truth matters."""
    match expression_of(root):
        case ast.IfExp(test, ast.Constant(True), ast.Constant(False)):
            return test
        case ast.IfExp(test, ast.Constant(False), ast.Constant(True)):
            return _negated(test)
        case condition:
            return condition


def _fold_one(root: Test) -> bool:
    uses = Counter([root])
    tests = [root]
    for test in tests:
        for outcome in filter(None, test.outcomes):
            if outcome not in uses:
                tests.append(outcome)
            uses[outcome] += 1
    return any(_fold_operator(test, uses) or _fold_choice(test, uses) for test in reversed(tests))


def _fold_operator(test: Test, uses: Counter[Test]) -> bool:
    """Fold an `and` or an `or`, if there is one.

    A test that only `test` leads to, and that shares its other outcome, is a right operand.
    """
    for truth in (True, False):
        right, shared = test.outcomes[truth], test.outcomes[not truth]
        if right is None or uses[right] > 1:
            continue
        if right.outcomes[not truth] is shared:
            test.value = _joined(ast.And() if truth else ast.Or(), test.value, right.value)
        elif right.outcomes[truth] is shared and shared is not None:
            left = _negated(test.value)
            test.value = _joined(ast.Or() if truth else ast.And(), left, right.value)
        else:
            continue
        test.outcomes = right.outcomes
        return True
    return False


def _fold_choice(test: Test, uses: Counter[Test]) -> bool:
    """Fold a conditional expression, if there is one.

    Two tests that only `test` leads to, and that have the same outcomes, are its two arms.
    """
    orelse, body = test.outcomes
    if body is None or orelse is None or uses[body] > 1 or uses[orelse] > 1:
        return False
    if orelse.outcomes == body.outcomes:
        test.value = _choice(test.value, body.value, orelse.value)
    elif orelse.outcomes == body.outcomes[::-1] and None not in body.outcomes:
        test.value = _choice(test.value, body.value, _negated(orelse.value))
    else:
        return False
    test.outcomes = body.outcomes
    return True


def _write_out(test: Test, written: dict[Test, ast.expr]) -> ast.expr:
    """Tests as nested conditionals. One that several lead to is written once, as a part of each."""
    if test not in written:
        match [outcome and _write_out(outcome, written) for outcome in test.outcomes]:
            case [ast.expr() as orelse, ast.expr() as body]:
                written[test] = _choice(test.value, body, orelse)
            case [ast.expr() as right, None]:
                written[test] = _joined(ast.Or(), test.value, right)
            case [None, ast.expr() as right]:
                written[test] = _joined(ast.And(), test.value, right)
            case _:
                written[test] = test.value
    return written[test]


def _choice(test: ast.expr, body: ast.expr, orelse: ast.expr) -> ast.expr:
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        test, body, orelse = test.operand, orelse, body
    return ast.copy_location(ast.IfExp(test, body, orelse), body)


def _joined(operator: ast.boolop, *operands: ast.expr) -> ast.expr:
    values: list[ast.expr] = []
    for operand in operands:
        if isinstance(operand, ast.BoolOp) and type(operand.op) is type(operator):
            values += operand.values
        else:
            values.append(operand)
    return ast.copy_location(ast.BoolOp(operator, values), values[0])


def _negated(condition: ast.expr) -> ast.expr:
    """An expression of the opposite truth, for places where only truth matters."""
    match condition:
        case ast.UnaryOp(ast.Not(), operand):
            return operand
        case ast.BoolOp(operator, values):
            dual = ast.Or() if isinstance(operator, ast.And) else ast.And()
            return _joined(dual, *map(_negated, values))
    return ast.copy_location(ast.UnaryOp(ast.Not(), condition), condition)
