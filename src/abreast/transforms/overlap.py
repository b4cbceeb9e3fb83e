"""Give a write the meaning that NumPy does: as if everything had been read beforehand.

Most writes are seen to read nothing that they write, or only the element that they replace. For the
rest the ranges of indices, or of addresses, are compared when the program runs. Only if those meet
is the result computed elsewhere and copied. After this pass, a write may go in any order.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace

from abreast.ir.kernel.nodes import FALSE, ONE, TRUE, ZERO, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier, rewrite_statements
from abreast.ir.types import I64
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import Accesses, moving_axes, split_values, writes_each_once
from abreast.transforms.strips import in_strips, lag_of

Range = tuple[Value, Value]
"""The least and the greatest of some integers."""


def resolve_overlaps(program: ir.Program) -> ir.Program:
    return rewrite_statements(program, functools.partial(resolve, aliasing=Aliasing(program)))


def resolve(
    out: Builder, statement: ir.Statement, aliasing: Aliasing, has_a_cache: bool = True
) -> None:
    """Emit one statement, with the copies that it needs."""
    match statement:
        case ir.Assign():
            _assign(out, statement, aliasing, has_a_cache)
        case ir.Scatter(array, formula, None) if writes_each_once(statement, out.forms):
            _assign(out, ir.Assign(array, formula), aliasing, has_a_cache)
        case ir.Scatter() if _suspects(statement, aliasing):
            _scatter_from_copies(out, statement)
        case _:
            out.emit(statement)


def _suspects(nest: ir.Assign | ir.Scatter, aliasing: Aliasing) -> list[ir.Read]:
    return [read for read in ir.reads(nest.formula) if aliasing.may_alias(read.array, nest.array)]


def _assign(out: Builder, assign: ir.Assign, aliasing: Aliasing, has_a_cache: bool) -> None:
    formula, target = assign.formula, assign.array
    accesses, (place, _) = Accesses(formula, out.forms), split_values(assign)
    own = {formula.indices[axis] for axis in moving_axes(formula.shape)}
    suspects, conflicts, broadcast = _suspects(assign, aliasing), [], []
    for read in suspects:
        if read.array is not target:
            conflict = meet(out, byte_range(out, target), byte_range(out, read.array))
        elif [*map(out.forms, read.indices)] == [*map(out.forms, place)] or any(
            _are_other_rows(accesses, *pair) for pair in zip(place, read.indices, strict=True)
        ):
            continue
        else:
            pairs = zip(place, read.indices, strict=True)
            ranges = ([_values(out, accesses, x) for x in pair] for pair in pairs)
            conflict = out.all(meet(out, a, b) for a, b in ranges if a and b)
        is_affine = all(map(accesses.affine, read.indices))
        is_small = is_affine and accesses.indices_of(read.indices) < own
        if conflict != FALSE and is_small and read in formula.statements:
            broadcast.append(read)
        else:
            conflicts.append(conflict)
    if broadcast:
        assign = ir.Assign(target, _with_copies(out, accesses, broadcast))
    if (conflict := out.any(conflicts)) == FALSE:
        out.emit(assign)
    elif has_a_cache and not broadcast and (lag := lag_of(assign, suspects, out.forms)) is not None:
        in_strips(out, assign, lag)
    else:
        _by_way_of_a_copy(out, assign, conflict)


def _are_other_rows(accesses: Accesses, first: Value, second: Value) -> bool:
    """Whether two indices stand still, a fixed way apart, as in `u[-1] = u[-2]`."""
    gap = accesses.forms(first).minus(accesses.forms(second))
    return bool(gap.constant) and not gap.terms and not accesses.indices_of([first, second])


def meet(out: Builder, a: Range, b: Range) -> Value:
    return out.all([out.at_most(a[0], b[1]), out.at_most(b[0], a[1])])


def _values(out: Builder, accesses: Accesses, index: Value) -> Range | None:
    if not (form := accesses.affine(index)):
        return None
    formula = accesses.formula
    start = out.sum_of(form.without(*formula.indices))
    factors = map(form.factor, formula.indices)
    reaches = [
        (n, out.multiply(out.subtract(x, 1), n))
        for n, x in zip(factors, formula.shape, strict=True)
    ]
    least = out.add(start, *(x for n, x in reaches if n < 0))
    return least, out.add(start, *(x for n, x in reaches if n > 0))


def byte_range(out: Builder, array: Array) -> Range:
    if (key := (ir.Locate, array)) not in out.known:
        out.emit(ir.Locate(first := Var(I64), array))
        size, pairs = array.dtype.itemsize, zip(array.shape, array.strides, strict=True)
        reaches = [out.multiply(out.subtract(extent, 1), stride, size) for extent, stride in pairs]
        below = [] if array.contiguous else [out.minimum(reach, 0) for reach in reaches]
        above = reaches if array.contiguous else [out.maximum(reach, 0) for reach in reaches]
        out.known[key] = out.add(first, *below), out.add(first, *above, size - 1)
    found: Range = out.known[key]
    return found


def _with_copies(out: Builder, accesses: Accesses, reads: Sequence[ir.Read]) -> ir.Formula:
    """The formula, reading from copies of broadcast rows or columns, which cost next to nothing."""
    formula, copies = accesses.formula, {}
    for read in reads:
        needed = accesses.indices_of(read.indices)
        shape = [
            n if i in needed else ONE for i, n in zip(formula.indices, formula.shape, strict=True)
        ]
        alone = pruned(replace(formula, values=read.results))
        copies[read] = out.array(read.array.dtype, shape, range(len(shape)))
        made = out.formula(shape, lambda at: Copier(out).values(alone, at))  # noqa: B023
        out.emit(ir.Map((copies[read],), made))

    def element(at: Sequence[Value]) -> Sequence[Value]:
        class FromCopies(Copier):
            def statement(self, statement: ir.Statement) -> None:
                if isinstance(statement, ir.Read) and (copy := copies.get(statement)):
                    where = [ZERO if n == ONE else i for i, n in zip(at, copy.shape, strict=True)]
                    self.bind(statement.results, out.read(copy, where))
                else:
                    super().statement(statement)

        return FromCopies(out).values(formula, at)

    return out.formula(formula.shape, element, formula.lines)


def _by_way_of_a_copy(out: Builder, assign: ir.Assign, conflict: Value) -> None:
    """Write through a copy if there is a conflict, by one kernel that is told where to write."""
    formula, target = assign.formula, assign.array
    accesses, (place, parts) = Accesses(formula, out.forms), split_values(assign)
    order, computed = accesses.order(target, place), pruned(replace(formula, values=parts))
    spare = out.array(target.dtype, formula.shape, order)

    def copy_back(source: Array) -> None:
        where = pruned(replace(formula, values=place))
        made = out.formula(
            formula.shape, lambda at: (*Copier(out).values(where, at), *out.read(source, at))
        )
        out.emit(ir.Assign(target, made))

    if conflict == TRUE:
        out.emit(ir.Map((spare,), computed))
        return copy_back(spare)
    strides = tuple(accesses.stride(out, target, place, index) for index in formula.indices)
    starts = (out.sum_of(out.forms(index).without(*formula.indices)) for index in place)
    first = out.add(*map(out.multiply, starts, target.strides))
    offset = out.multiply(first, target.dtype.itemsize)
    direct = Array(target.dtype, formula.shape, strides, order, contiguous=False)
    open_axes = [k for k, stride in enumerate(strides) if stride != spare.strides[k]]
    either = tuple(Var(I64) if k in open_axes else stride for k, stride in enumerate(strides))
    written = replace(direct, strides=either)
    chosen, copied = ir.Label((*(either[k] for k in open_axes), written)), ir.Label()  # type: ignore[arg-type]

    def arm(define: ir.Allocate | ir.Alias) -> ir.Block:
        array = define.result
        return ir.Block((define,), ir.Jump(chosen, (*(array.strides[k] for k in open_axes), array)))

    out.emit(
        ir.If(conflict, arm(ir.Allocate(spare)), arm(ir.Alias(direct, target, offset)), chosen)
    )
    out.emit(ir.Assign(written, replace(computed, values=(*formula.indices, *parts))))
    back = ir.Block(out.block(lambda: copy_back(written)).statements, ir.Jump(copied))
    out.emit(ir.If(conflict, back, ir.Block((), ir.Jump(copied)), copied))


def _scatter_from_copies(out: Builder, scatter: ir.Scatter) -> None:
    formula, (place, parts) = scatter.formula, split_values(scatter)
    accesses, rank = Accesses(formula, out.forms), range(len(formula.shape))
    looked_up = [index for index in place if not accesses.affine(index)]
    dtypes = [*(I64.dtype for _ in looked_up), scatter.array.dtype]
    *indices, values = copies = [out.array(dtype, formula.shape, rank) for dtype in dtypes]
    out.emit(ir.Map(tuple(copies), replace(formula, values=(*looked_up, *parts))))

    def element(at: Sequence[Value]) -> Sequence[Value]:
        direct = pruned(replace(formula, values=tuple(x for x in place if x not in looked_up)))
        plain, stored = iter(Copier(out).values(direct, at)), iter(indices)
        where = [out.read(next(stored), at)[0] if x in looked_up else next(plain) for x in place]
        return *where, *out.read(values, at)

    out.emit(replace(scatter, formula=out.formula(formula.shape, element)))
