"""Whether a loop can run in batches, which part of it is shared, and on what conditions."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.nodes import FALSE, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.boundary import Array, Given
from abreast.ir.program.builder import Builder
from abreast.ir.program.words import boxes_in
from abreast.transforms.parallel import distribution, inspection
from abreast.transforms.parallel.bounds import Bounds
from abreast.transforms.parallel.dependences import Access, Conflict, Dependences, accesses
from abreast.transforms.parallel.distribution import Parts
from abreast.transforms.parallel.regrouping import Version, regrouped
from abreast.transforms.parallel.scratch import scratch_arrays

_FEWEST_ITERATIONS = 4
_MAX_SIZE, _MAX_WRITES = 3000, 12
_UNDOABLE = Apply | ir.Check | ir.Index | ir.Read | ir.If | ir.Scope | ir.Checkpoint
"""What an ordered part may have if it follows writes: nothing that fails but by a condition."""

_CARRIED = (
    "a variable or a generator's state passes through all of its work from one iteration to "
    "the next. If that is a sum of floats, take each iteration's apart, and add it at the end"
)

Scratch = Mapping[Array, Value]


class Serial(Exception):
    """Says why a loop stays in order."""


class Plan(NamedTuple):
    bounds: Bounds
    """Those of the loop that is shared, which computes what the user's does."""
    parts: Parts
    writes: list[Access]
    """Those of the independent part, to memory that is neither its own nor `scratch`."""
    foreign: set[Array]
    """Those of their arrays that another thread could be using too."""
    scratch: list[Array]
    is_independent: Value
    cannot_fail: Value
    may_raise: bool
    """Whether the ordered part may end the loop by an error."""
    settled: tuple[tuple[int, Const], ...]
    """The carried values, by their positions, that a batch must begin with."""


def planned(out: Builder, loop: ir.For, aliasing: Aliasing, may_settle: bool = False) -> Plan:
    """A loop's plan, whose conditions are computed in `out`. Raise `Serial` if it has none.

    A caller that `may_settle` runs the first iterations in order, if the plan's `settled` asks.
    """
    inside = [*ir.walk(loop.body.statements)]
    if isinstance(loop.count, Const) and loop.count.value < _FEWEST_ITERATIONS:
        raise Serial("it is short")
    if not all(isinstance(param, Var) for param in loop.head.params):
        raise Serial("each iteration leaves an array to the next")
    if any(isinstance(each, ir.OnDevice) for each in inside):
        raise Serial("it launches kernels")
    if len(inside) > _MAX_SIZE:
        raise Serial("its body is very large")
    if any(_is_given_arrays(each, aliasing) for each in inside):
        raise Serial("it gives an array to NumPy's own code")
    scratch = scratch_arrays(Bounds(out, loop), aliasing)
    versions = versions_of(out, loop, aliasing, may_settle)
    reasons = []
    for inspects, version in itertools.product((False, True), versions):
        mark, bounds = out.mark(), Bounds(out, version.loop)
        if inspects:
            inspection.inspect(bounds, aliasing)
        try:
            if bounds.lookups or not inspects:
                return _split(bounds, aliasing, scratch, version)
        except Serial as serial:
            reasons.append(serial)
        out.take(mark)
    raise reasons[len(versions) - 1]


def versions_of(out: Builder, loop: ir.For, aliasing: Aliasing, may_settle: bool) -> list[Version]:
    """The forms of a loop that are worth planning, from the most promising to the user's own."""
    calls = any(isinstance(each, ir.Call | ir.Foreign) for each in ir.walk(loop.body.statements))
    if calls or not (found := regrouped(out, loop, may_settle)):
        return [Version(loop)]
    aliasing.learn(found.loop.body)
    return [found, Version(loop)]


def _is_given_arrays(statement: ir.Statement, aliasing: Aliasing) -> bool:
    """Whether a statement is a call that may read or write arrays, in ways that are not known."""
    if not isinstance(statement, ir.Call | ir.Foreign):
        return False
    boxes = boxes_in([statement.call]) if isinstance(statement, ir.Call) else ()
    given = {box.input for box in boxes if isinstance(box, Given)}
    names = ir.names_in(statement)
    return any(isinstance(x, Array) for x in names) or bool(given & {*aliasing.inputs.values()})


def _split(bounds: Bounds, aliasing: Aliasing, scratch: Scratch, version: Version) -> Plan:
    """Hold back the statements that conflict, until the rest of an iteration is independent."""
    out, loop, dependences = bounds.out, bounds.loop, Dependences(bounds, aliasing)
    held_back, reason = list[ir.Statement](), ""
    while True:
        parts = distribution.distributed(loop, held_back)
        early, late = map(dependences.shared, (parts.independent, parts.ordered.statements))
        private = {x: test for x, test in scratch.items() if x not in {y.array for y in late}}
        early = [access for access in early if access.array not in private]
        if not isinstance(found := dependences.of_parts(early, late), Conflict):
            break
        reason, arrays = reason or _described(found), {found.write.array, found.other.array}
        held_back += [
            x for x in ir.walk(parts.independent) if arrays & {y.array for y in accesses([x])}
        ]
    writes, rest = [x for x in early if x.is_write], parts.ordered.statements
    if version.is_regrouped and distribution.has_effects(rest):
        raise Serial("it has no checkpoints to follow its effects")
    if hindrance := obstacle(loop, parts, len(writes) + len(private)):
        raise Serial(reason or hindrance)
    inside = ir.walk(parts.independent)
    if reason and not any(isinstance(x, ir.Loop | ir.For | ir.Nest | ir.Evaluate) for x in inside):
        raise Serial(reason)
    return Plan(
        bounds,
        parts,
        writes,
        {x.array for x in writes if not aliasing.is_local(x.array)},
        [*private],
        out.all(
            [found, *private.values(), version.holds, *(x.holds for x in bounds.lookups.values())]
        ),
        FALSE if private else dependences.infallibility(parts.independent + rest),
        may_raise(rest),
        version.settled,
    )


def may_raise(statements: tuple[ir.Statement, ...]) -> bool:
    """A sum that overflows raises nothing, since Python carries on with it."""
    steps = [each for each in ir.walk(statements) if isinstance(each, Apply)]
    overflows = {each.result for each in steps if each.op is ops.ADD_OVERFLOWS}
    fits = {each.result for each in steps if each.op is ops.NOT and each.args[0] in overflows}
    failing = filter(ir.can_fail, ir.walk(statements))
    return not all(isinstance(each, ir.Check) and each.condition in fits for each in failing)


def obstacle(loop: ir.For, parts: Parts, writes: int) -> str:
    """Why the ordered parts cannot wait until a batch's independent ones have run, if so."""
    rest = ir.walk(parts.ordered.statements)
    others = [x for x in rest if not isinstance(x, _UNDOABLE)]
    if not (parts.terms or writes):
        return _CARRIED
    if not all(isinstance(term, Var) for term in parts.terms):
        return "an array that it makes is needed in order"
    if writes and exits_of(parts.ordered) != {loop.head}:
        return "it writes to an array, and may be left early"
    if writes and not all(isinstance(x, ir.Evaluate) and not ir.can_fail(x) for x in others):
        return "it writes to an array, and then does more in order"
    return "it writes in many places" if writes > _MAX_WRITES else ""


def _described(conflict: Conflict) -> str:
    write, other = (f"line {x.line[1]}" if x.line else "it" for x in conflict)
    if conflict.other is conflict.write:
        return (
            f"{write} may write one element in two iterations. "
            "If the array is only for scratch, make it inside the loop"
        )
    verb = "writes" if conflict.other.is_write else "reads"
    return f"{write} may write an element that {other} {verb} in another iteration"
