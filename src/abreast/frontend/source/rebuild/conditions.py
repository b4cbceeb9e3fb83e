"""From a network of tests back to `and`, `or`, `not` and conditional expressions.

Neighbouring tests that share an outcome are folded into one until a single test is left. Anything
that does not fold is written out as nested conditionals, which is always right but repeats itself.
"""

from __future__ import annotations

import ast
from collections import Counter


class Test:
    """Evaluate `value`, then go on to `outcomes[truth]`. None there makes `value` the result."""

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
    """Like `expression_of`, where the results are True and False and only truth matters."""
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
    """A test that only `test` leads to, and that shares its other outcome, is a right operand."""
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
    """Two tests that only `test` leads to, and that have the same outcomes, are its two arms."""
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
    """A test that several lead to is written once, and is a part of each."""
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
