"""The inspector: a look at an index array, before a loop that writes through it.

`out[idx[i]]` is a different element in each iteration if no position comes twice. Each iteration's
number is written at its position, and all must then be found there still.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import FALSE, TRUE, ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import Affine
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array
from abreast.ir.program.rewriter import Copier
from abreast.ir.types import BOOL, I64
from abreast.transforms.parallel.bounds import Bounds, Lookup, wrapped
from abreast.transforms.parallel.dependences import accesses
from abreast.transforms.parallel.estimates import MOST, Estimate
from abreast.transforms.stretches import opening_of

WORK_PER_INDEX, LEAST_WORK = 64, 2**17
"""The additions that repay the look: in an iteration, and in the whole loop."""


def inspect(bounds: Bounds, aliasing: Aliasing) -> None:
    """Emit a look at each index array that a loop writes through, and add it to `bounds`."""
    statements = bounds.loop.body.statements
    writes = [each for each in accesses(statements) if each.is_write]
    used = {index for write in writes for index in write.indices}
    sources: dict[Value, ir.Read] = {}
    alike: dict[Hashable, list[ir.Index]] = {}
    for each in ir.walk(statements):
        match each:
            case ir.Read((result,), array) if result.type.is_integer:
                if not any(aliasing.may_alias(array, write.array) for write in writes):
                    sources[result] = each
            case Apply(result, ops.CAST, (value,)) if value in sources and result.type is I64:
                sources[result] = sources[value]
            case ir.Index(_, value, extent) if read := sources.get(value):
                place = (bounds.unwrapped(index)[0].key for index in read.indices)
                alike.setdefault((read.array, *place, extent), []).append(each)
    for indices in alike.values():
        names = [name for index in indices for name in (index.result, index.value)]
        read, length = sources[indices[0].value], bounds.before(indices[0].extent)
        if length and used.intersection(names) and (lookup := _look(bounds, read, length)):
            bounds.lookups.update(dict.fromkeys(names, lookup))


def _look(bounds: Bounds, read: ir.Read, extent: Value) -> Lookup | None:
    out, loop, tests = bounds.out, bounds.loop, list[Value]()
    forms = []
    for index, length in zip(read.indices, read.array.shape, strict=True):
        form, is_plain = bounds.unwrapped(index)
        is_even = all(map(bounds.before, form.without(loop.counter).terms))
        if not (is_even and (span := bounds.span(form))):
            return None
        forms.append(form)
        tests += is_plain, span.holds, out.at_most(0, span.low), out.less(span.high, length)
    if read.array in ir.defined_within((loop,)) or not any(x.factor(loop.counter) for x in forms):
        return None
    work = Estimate(bounds, is_cautious=False).of(loop.body.statements)
    total = out.multiply(out.minimum(loop.count, MOST), work)
    pays = out.at_most(WORK_PER_INDEX, work), out.at_most(out.add(LEAST_WORK, extent), total)
    if (is_due := out.all([*tests, *pays, out.less(0, loop.count), bounds.are_exact()])) == FALSE:
        return None
    positions = out.array(I64.dtype, [loop.count], [0])
    done = ir.Label((kept := replace(positions), holds := Var(BOOL)))

    def look() -> ir.Jump:
        (opening := Copier(out)).bind((loop.counter, *loop.head.params), (ZERO, *loop.initial))
        opening.statements(opening_of(loop))
        made = out.formula([loop.count], lambda at: [_position(bounds, read, forms, at[0], extent)])
        out.emit(ir.Map((positions,), made))
        return ir.Jump(done, (positions, _are_distinct(bounds, positions, extent)))

    out.emit(ir.If(is_due, out.block(look), ir.Block((), ir.Jump(done, (None, FALSE))), done))
    return Lookup(kept, holds)


def _position(
    bounds: Bounds, read: ir.Read, forms: Sequence[Affine], iteration: Value, extent: Value
) -> Value:
    """An iteration's position along the axis. It is the axis's length, if it is out of range."""
    out, place = bounds.out, []
    for form in forms:
        terms = (out.multiply(bounds.before(x) or iteration, n) for x, n in form.terms.items())
        place.append(out.add(*terms, form.constant))
    index = out.apply(ops.CAST, *out.read(read.array, place), type=I64)
    position = wrapped(out, index, extent)
    return out.select(out.at_most(0, position), out.minimum(position, extent), extent)


def _are_distinct(bounds: Bounds, positions: Array, extent: Value) -> Value:
    out, owners = bounds.out, bounds.out.array(I64.dtype, [bounds.out.add(extent, 1)], [0])
    out.emit(ir.Allocate(owners))
    claims = out.formula(positions.shape, lambda at: (*out.read(positions, at), *at))
    out.emit(ir.Scatter(owners, claims))

    def is_own(at: Sequence[Value]) -> Sequence[Value]:
        place = out.read(positions, at)
        return [out.all([out.less(place[0], extent), out.equal(out.read(owners, place)[0], at[0])])]

    every = ir.Monoid(kernel.function_of(ops.AND, BOOL), (TRUE,))
    out.emit(ir.Fold((found := Var(BOOL),), out.formula(positions.shape, is_own), (every,), (0,)))
    return found
