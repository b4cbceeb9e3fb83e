"""Array privatisation: arrays that are made before a loop, and that each iteration fills anew.

No iteration then sees what another left, so each core can have its own. The last iteration of a
batch has the array itself, which so ends as the serial loop would leave it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder
from abreast.transforms.formulas import own_position, split_values
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.dependences import accesses


def scratch_arrays(bounds: Bounds, aliasing: Aliasing) -> dict[Array, Value]:
    """Each such array, with the condition that the part which is filled is all of it."""
    out, loop = bounds.out, bounds.loop
    statements, found, seen = loop.body.statements, {}, set[Array]()
    touched = {access.array for access in accesses(statements)}
    own = ir.defined_within((loop,))
    for statement in statements:
        if exits_of(ir.Block((statement,), None)):
            break
        for array in dict.fromkeys(x.array for x in accesses([statement]) if x.array not in seen):
            seen.add(array)
            is_alone = not any(aliasing.may_alias(array, x) for x in touched - {array})
            is_plain = is_alone and array.contiguous and array not in own
            if shape := is_plain and _filled(statement, array):
                lengths = [length for each in shape if (length := bounds.before(each))]
                if len(lengths) == len(shape):
                    found[array] = out.all(map(out.equal, lengths, array.shape))
    return found


def _filled(statement: ir.Statement, array: Array) -> Sequence[Value] | None:
    """The corner of an array that a statement writes, before it reads any of it."""
    first, *others = (each for each in accesses([statement]) if each.array is array)
    if isinstance(statement, ir.Assign):
        is_whole = split_values(statement)[0] == own_position(statement.formula)
        return statement.formula.shape if is_whole and first.is_write and not others else None
    if not isinstance(statement, ir.For) or exits_of(statement.body) != {statement.head}:
        return None
    if any(tuple(each.indices) != (statement.counter,) for each in (first, *others)):
        return None
    for each in statement.body.statements:
        if isinstance(each, ir.Write) and each.array is array:
            return [statement.count]
        if exits_of(ir.Block((each,), None)) or any(x.array is array for x in accesses([each])):
            break
    return None


def either(out: Builder, condition: Value, array: Array, other: Array) -> Array:
    """One array or another of the same description."""
    done = ir.Label((chosen := replace(array),))
    then, otherwise = (ir.Block((), ir.Jump(done, (each,))) for each in (array, other))
    out.emit(ir.If(condition, then, otherwise, done))
    return chosen
