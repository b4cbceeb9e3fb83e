"""Sum along a matrix's rows and down its columns in one sweep, as `A @ x` and `y @ A` do.

Both are bound by memory. So they take turns at a strip of rows, and the second finds it in the
cache. Each adds its terms in the order in which it would have alone.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeGuard

from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, Const, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import SMALL, Array
from abreast.ir.program.builder import Builder, integer, part_types
from abreast.ir.program.rewriter import Copier, rewrite_blocks
from abreast.transforms.launching import cores

_BYTES_FOR_A_CORE = 2**21
"""One core's share of a strip. With less, the cores spend much of their time meeting."""
_MOST_CORES = 8
"""On more, what another core has read comes no sooner than from memory, so there is one strip."""
_FEWEST_ROWS = 16
"""The least height of a strip. The totals of the columns are copied once for each."""


def share_sweeps(program: ir.Program) -> ir.Program:
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)

    def share(block: ir.Block) -> Iterable[ir.Statement]:
        out, waiting = Builder(forms), deque(block.statements)
        while waiting:
            first = waiting.popleft()
            if _is_sweep(first) and (found := _partner(first, waiting, aliasing)):
                second, needed = found
                waiting = deque(x for x in waiting if x is not second and x not in needed)
                out.statements += needed
                _sweep(out, first, second)
            else:
                out.statements.append(first)
        return out.statements

    return rewrite_blocks(program, share)


def _is_sweep(statement: ir.Statement) -> TypeGuard[ir.Reduce]:
    """Whether a statement reduces one axis of two, to an array that holds its totals exactly."""
    match statement:
        case ir.Reduce([result], ir.Formula([rows, columns]), monoid, _, [_]):
            is_exact = [x.type for x in monoid.neutral] == [*part_types(result.dtype)]
            return is_exact and not isinstance(rows, Const) and not isinstance(columns, Const)
    return False


def _matrices(reduce: ir.Reduce) -> set[Array]:
    """The arrays that a reduction reads from end to end, in the order of their memory."""
    at = [reduce.formula.indices[axis] for axis in reduce.order]
    reads = (x for x in ir.reads(reduce.formula) if len(x.indices) == 2)
    return {x.array for x in reads if [x.indices[axis] for axis in x.array.order] == at}


def _is_along_rows(reduce: ir.Reduce) -> bool:
    return reduce.axes == reduce.order[1:]


def _partner(
    first: ir.Reduce, following: Iterable[ir.Statement], aliasing: Aliasing
) -> tuple[ir.Reduce, list[ir.Statement]] | None:
    """The next sweep, if it goes the other way and can come so early, with the checks before it.

    A check may always fail sooner, since Python then only has more to do.
    """
    needed, written = list[ir.Statement](), list[Array]()
    for statement in following:
        if isinstance(statement, Apply | ir.Check):
            needed.append(statement)
        elif isinstance(statement, ir.Assign | ir.Checkpoint):
            written += ir.written(statement)
        elif _is_sweep(statement):
            reads = ir.reads(statement.formula)
            is_stale = any(aliasing.may_alias(x.array, array) for x in reads for array in written)
            return (statement, needed) if _can_share(first, statement) and not is_stale else None
        else:
            break
    return None


def _can_share(first: ir.Reduce, second: ir.Reduce) -> bool:
    """Whether two reductions can share a sweep.

    Of the first's result, the second may read only the total of the row that it is at.
    """
    row = second.formula.indices[second.order[0]]
    taken = {x.indices for x in ir.reads(second.formula) if x.array in first.results}
    return (
        _is_along_rows(first) != _is_along_rows(second)
        and not _matrices(first).isdisjoint(_matrices(second))
        and taken <= ({(row,)} if _is_along_rows(first) else set())
    )


def _sweep(out: Builder, first: ir.Reduce, second: ir.Reduce) -> None:
    rows, columns = (first.formula.shape[axis] for axis in first.order)
    row_bytes = out.maximum(out.multiply(columns, first.results[0].dtype.itemsize), 1)
    size = out.multiply(_BYTES_FOR_A_CORE, threads := cores(out))
    height = out.maximum(out.apply(ops.QUOTIENT, size, row_bytes), _FEWEST_ROWS)
    height = out.select(out.at_most(threads, _MOST_CORES), height, SMALL)
    for reduce in (first, second):
        out.emit(ir.Allocate(result := reduce.results[0]))
        if not _is_along_rows(reduce):
            _assign(out, result, result.shape[0], integer(0), lambda _, x=reduce: x.monoid.neutral)

    def strip(number: Value) -> Sequence[Value]:
        start = out.multiply(number, height)
        for reduce in (first, second):
            left = out.subtract(reduce.formula.shape[reduce.order[0]], start)
            _reduce_strip(out, reduce, start, out.maximum(out.minimum(left, height), 0))
        return ()

    most = out.maximum(rows, second.formula.shape[second.order[0]])
    out.repeat(out.divide_up(most, height), (), strip)


def _reduce_strip(out: Builder, reduce: ir.Reduce, start: Value, count: Value) -> None:
    """Emit a strip's reduction. Down columns, the totals so far come first, as one more row."""
    (result,), formula, (down, across) = reduce.results, reduce.formula, reduce.order
    is_along_rows = _is_along_rows(reduce)

    def placed(row: Value, column: Value) -> list[Value]:
        return [row, column] if down == 0 else [column, row]

    def element(at: Sequence[Value]) -> Sequence[Value]:
        row = out.add(at[down], start, 0 if is_along_rows else -1)

        def term() -> Sequence[Value]:
            return Copier(out).values(formula, placed(row, at[across]))

        if is_along_rows:
            return term()
        return out.choose(out.less(0, at[down]), term, lambda: out.read(result, [at[across]]))

    width = formula.shape[across]
    made = out.formula(placed(out.add(count, 0 if is_along_rows else 1), width), element)
    part = out.array(result.dtype, [count if is_along_rows else width], [0])
    out.emit(replace(reduce, results=(part,), formula=replace(made, lines=formula.lines)))
    offset = start if is_along_rows else integer(0)
    _assign(out, result, part.shape[0], offset, lambda i: out.read(part, [i]))


def _assign(
    out: Builder, array: Array, count: Value, start: Value, value: Callable[..., Sequence[Value]]
) -> None:
    formula = out.formula([count], lambda at: (out.add(at[0], start), *value(at[0])))
    out.emit(ir.Assign(array, formula))
