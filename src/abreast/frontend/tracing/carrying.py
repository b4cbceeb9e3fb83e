"""Arrays that one iteration of a loop makes for the next, as in `w = m @ w`.

An expression has one piece of memory, which its next evaluation overwrites. So such a variable gets
a *home*, into which its array is copied before the loop and after each iteration. In Python the
copy would be the array itself, and `check` refuses a function that could tell the difference.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from abreast.errors import TypingError, UnsupportedError
from abreast.frontend.tracing import local_arrays, numbers, views
from abreast.frontend.tracing.context import Context, Handover
from abreast.frontend.tracing.values import (
    Maybe,
    Refusal,
    Refused,
    Value,
    View,
    describe,
    tuple_like,
)
from abreast.ir.kernel import nodes as ir
from abreast.ir.types import I64

Path = tuple[int, ...]
"""The place of a value in nested tuples."""


class Homes:
    """The homes of one loop's variables."""

    def __init__(self, ctx: Context) -> None:
        self._ctx, self._older = ctx, len(ctx.local_arrays)
        self._homes: dict[Path, View] = {}

    def find(self, initial: Value, following: Value) -> bool:
        """Make those that an iteration turned out to need, and say whether there were any."""
        ctx, before, count = self._ctx, _arrays(initial), len(self._homes)
        for path, (array, _) in _arrays(following).items():
            if path not in self._homes and not self._new().isdisjoint(array.buffers):
                first = before[path][0] if path in before else array
                ctx.need_constant(*first.shape)
                home = _home_for(ctx, first, array)
                ctx.homes.add(home.buffer)
                self._homes[path] = replace(home, writable=first.writable and array.writable)
        return len(self._homes) > count

    def placed(self, state: Value, path: Path = ()) -> Value:
        """The state, with its arrays in their homes."""
        match state:
            case tuple():
                return tuple_like(state, (self.placed(x, (*path, i)) for i, x in enumerate(state)))
            case Maybe(inner, assigned):
                return Maybe(self.placed(inner, path), assigned)
            case View(containers=()) if home := self._homes.get(path):
                if (state.dtype, state.shape) != (home.dtype, home.shape):
                    return _mismatch(state, home)
                return replace(home, writable=home.writable and state.writable)
        return state

    def hand_over(self, state: Value, is_first: bool = False) -> Value:
        """Copy the state's arrays to their homes, as if all at once."""
        ctx, start, placed = self._ctx, len(self._ctx.statements), self.placed(state)
        fitting = _arrays(placed).keys() & self._homes.keys()
        given = {self._homes[path]: x for path, x in _arrays(state).items() if path in fitting}
        homes, ready = {home.buffer for home in given}, []
        for home, (array, assigned) in given.items():
            if not homes.isdisjoint(array.buffers):
                spare = local_arrays.allocate(ctx, home.dtype, home.shape)
                array = self._copy(array, spare, assigned)
            ready.append((array, home, assigned))
        for copy in ready:
            self._copy(*copy)
        if dead := self._new():
            code = ir.walk(ir.Block(tuple(ctx.statements[start:]), None))
            stores = frozenset(each for each in code if isinstance(each, ir.Store))
            sources = {home.buffer: array.buffers for home, (array, _) in given.items()}
            ctx.statements.append(mark := ir.Assume(ir.TRUE, ctx.span))
            ctx.handovers[mark] = Handover(sources, stores, frozenset(() if is_first else dead))
        return placed

    def _new(self) -> set[ir.Buffer]:
        return {*self._ctx.local_arrays[self._older :]}

    def _copy(self, source: View, target: View, assigned: ir.Value) -> View:
        def write(*_: object) -> tuple[()]:
            local_arrays.copy(self._ctx, source, target)
            return ()

        local_arrays.loops(self._ctx, [numbers.cast(self._ctx, assigned, I64)], (), write)
        return target


def _home_for(ctx: Context, first: View, later: View) -> View:
    """A new home, with gaps unless both are in C order, lest `ravel` take a copy for a view."""
    if all(views.is_contiguous(ctx, x, range(len(x.shape))) for x in (first, later)):
        return local_arrays.allocate(ctx, later.dtype, later.shape)
    spaced = local_arrays.allocate(ctx, later.dtype, (*later.shape, ir.Const(2, I64)))
    return replace(spaced, shape=spaced.shape[:-1], strides=spaced.strides[:-1])


def _arrays(state: Value, path: Path = ()) -> dict[Path, tuple[View, ir.Value]]:
    """Each array, with the condition on which its variable has been assigned."""
    match state:
        case tuple():
            inner = (_arrays(item, (*path, i)).items() for i, item in enumerate(state))
            return dict(itertools.chain(*inner))
        case View(containers=()):
            return {path: (state, ir.TRUE)}
        case Maybe(inner, assigned):
            return {at: (array, assigned) for at, (array, _) in _arrays(inner, path).items()}
    return {}


def _mismatch(array: View, home: View) -> Refused:
    first, second = (
        f"{describe(x)} and shape {tuple(getattr(n, 'value', '?') for n in x.shape)}"
        for x in (array, home)
    )
    cause = f"this is a {first} in one iteration of a loop, and a {second} in another"
    return Refused(Refusal(TypingError, cause, "Give it one dtype and shape before the loop."))


Facts = frozenset[tuple[ir.Buffer | None, ir.Buffer]]
"""(a, b) if the two may stand for one array, and (None, b) if b may have missed a write."""


def check(ctx: Context, function: ir.Function) -> None:
    """Refuse to read one of two copies of an array after the other has been written to."""
    copying = {store for handover in ctx.handovers.values() for store in handover.stores}
    arrived: dict[ir.Label, Facts] = defaultdict(frozenset)

    def spoiled(facts: Facts, is_written: Callable[[ir.Buffer], bool]) -> Facts:
        return facts | {(None, b) for a, b in facts if a and is_written(a)}

    def run(block: ir.Block, facts: Facts) -> None:
        for statement in block.statements:
            facts = step(statement, facts)
        if block.exit:
            arrived[block.exit.target] |= facts

    def step(statement: ir.Statement, facts: Facts) -> Facts:
        match statement:
            case ir.Assume() if statement in ctx.handovers:
                return _handed_over(facts, ctx.handovers[statement])
            case ir.Load(buffer=buffer) if (None, buffer) in facts:
                raise _observable(statement)
            case ir.Store(buffer=buffer) | ir.Atomic(buffer=buffer) if statement not in copying:
                if any(a is buffer and b.space != "local" for a, b in facts):
                    raise _observable(statement)
                return spoiled(facts, lambda each: each is buffer)
            case _ if ir.synchronises(statement):
                return spoiled(facts, lambda each: each.space != "local")
            case ir.Loop(head=head, body=body):
                run(body, facts)
                while not arrived[head] <= facts:
                    run(body, facts := facts | arrived[head])
            case ir.If() | ir.Scope():
                for block in statement.blocks():
                    run(block, facts)
        return arrived[statement.done] if isinstance(statement, ir.Region) else facts

    if ctx.homes:
        run(function.body, frozenset())


def _handed_over(facts: Facts, handover: Handover) -> Facts:
    gone = handover.dead | handover.sources.keys()
    same = {
        home: {*sources, *(b for a, b in facts if a in sources)}
        for home, sources in handover.sources.items()
    }
    pairs = {(home, other) for home in same for other in same[home] - gone}
    pairs |= {(a, b) for a, b in itertools.combinations(same, 2) if same[a] & same[b]}
    kept = {fact for fact in facts if gone.isdisjoint(fact)}
    return frozenset({*kept, *pairs, *((b, a) for a, b in pairs)})


def _observable(access: ir.MemoryAccess) -> UnsupportedError:
    return UnsupportedError(
        "an array has two names, one of which a loop binds to new arrays, and it is written to",
        access.span,
        "Give that name an array of its own: `w = start.copy()` or `previous = w.copy()`.",
    )
