"""How large and how deep a function may be. Past a limit it is refused, before it can take long."""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Iterable, Iterator, Sequence

from abreast.errors import UnsupportedError
from abreast.frontend.tracing.values import Value
from abreast.ir.kernel import nodes as ir

MAX_CALLS = 10_000
MAX_STEPS = 100_000
"""The most statements and expressions of the user's, counted each time that they are traced."""
STEPS_PER_LOOP = 25
MAX_WORK = 200_000
"""The most steps with abreast's own, and with their ops: two or three seconds of tracing."""
WORK_PER_BRANCH = 8
MAX_CODE_BYTES = 300_000
"""The most bytecode in one function. Reading and checking so much source takes about a second."""
MAX_ITEMS = 4096
"""The most items in a tuple, with those of the tuples inside it."""
MAX_DEPTH = 64
"""The deepest nesting of the IR's regions. A pass takes up to 12 of Python's frames for each."""
MAX_LOCAL_BYTES = 2**16
"""The most bytes in the arrays that one thread keeps in memory."""
_MAX_BITS = 2**16
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr)
_LEAVING = (ast.Return, ast.Raise, ast.Assert, ast.Break, ast.Continue, ast.While)
_WHOLLY_TRACED = (*_SIMPLE, ast.BinOp, ast.UnaryOp, ast.Subscript, ast.Tuple)

TOO_MANY_CALLS = (
    f"every call is inlined, and this function comes to over {MAX_CALLS:,}",
    "Make the repeated calls in a loop.",
)
TOO_LONG = (
    f"inlined and unrolled, this function comes to over {MAX_STEPS:,} expressions",
    "Split it, or loop over arrays in place of tuples. In nested loops, start a float sum at 0.0.",
)
TOO_MUCH_WORK = (
    f"this function comes to over {MAX_WORK:,} operations, and would be slow to compile",
    "Split it, or put what it repeats in a loop.",
)
TOO_MUCH_CODE = (
    f"this function has over {MAX_CODE_BYTES:,} bytes of bytecode, and too many expressions",
    "Split it, or put what it repeats in a loop.",
)
TOO_MANY_ITEMS = (
    f"a tuple or list that a device function makes can have {MAX_ITEMS:,} items in all",
    "Make an array outside the function, and capture that.",
)


def count_items(items: Sequence[Value]) -> int:
    return len(items) + sum(count_items(item) for item in items if isinstance(item, tuple))


def stretches(statements: Sequence[ast.stmt]) -> Iterator[Sequence[ast.stmt]]:
    """A block, in parts of which each is traced to its end once it is begun."""
    start = 0
    for stop, statement in enumerate(statements, 1):
        if stop == len(statements) or _may_leave(statement):
            yield statements[start:stop]
            start = stop


def _may_leave(statement: ast.stmt) -> bool:
    return not isinstance(statement, _SIMPLE) and any(
        isinstance(part, _LEAVING) for part in ast.walk(statement)
    )


def least_steps(statements: Sequence[ast.stmt]) -> int:
    """The fewest steps that a stretch takes. Counting is up to fifty times as fast as tracing."""
    count, uncounted = 0, list[ast.AST](statements)
    while uncounted:
        count += isinstance(node := uncounted.pop(), ast.stmt | ast.expr)
        uncounted += _sure_parts(node)
    return count


def _sure_parts(node: ast.AST) -> Iterable[ast.AST]:
    match node:
        case ast.AnnAssign(value=first) | ast.Return(first) | ast.IfExp(first) | ast.If(first):
            return [first] if first else []
        case ast.BoolOp(_, [first, *_]) | ast.Compare(first):
            return [first]
        case ast.Call(args=parts):
            return [part for part in parts if not isinstance(part, ast.Starred)]
    return ast.iter_child_nodes(node) if isinstance(node, _WHOLLY_TRACED) else ()


def is_too_deep(block: ir.Block) -> bool:
    level = [block]
    for _ in range(MAX_DEPTH + 1):
        regions = [s for each in level for s in each.statements if isinstance(s, ir.Region)]
        if not (level := [inner for region in regions for inner in region.blocks()]):
            return False
    return True


def check_local_arrays(function: ir.Function) -> None:
    if (size := ir.bytes_in(function, "local")) > MAX_LOCAL_BYTES:
        arrays = ir.touched_buffers(function, "local")
        raise UnsupportedError(
            f"this function's own arrays take {size:,} bytes, and a thread has {MAX_LOCAL_BYTES:,}",
            max(arrays, key=lambda array: array.length * array.element.size).span,
            "Use smaller arrays, or work on whole ab.Arrays outside the function.",
        )


def is_quick_to_fold(function: object, args: Sequence[object]) -> bool:
    """Whether a call is quick. `2 ** 2 ** 40` takes hours, even in a branch that is never taken."""
    match args:
        case int(base), int(exponent) if function in (pow, operator.pow):
            return abs(base) < 2 or base.bit_length() * exponent <= _MAX_BITS
        case *_, int(last) if function in (operator.lshift, math.factorial, math.comb, math.perm):
            return last <= _MAX_BITS
    return all(arg.bit_length() <= _MAX_BITS for arg in args if isinstance(arg, int))
