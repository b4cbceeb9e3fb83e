"""Which loops wait for another thread: spin locks, and polls of a flag.

Such a loop's exit depends on memory that the kernel writes, and on nothing that the loop itself
advances. A loop that retries a `cas` is not one, since each of its iterations tries a new update.
Nor is one that follows pointers or probes a table, since its index moves.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from abreast.ir.kernel.analyses.barriers import first_barrier
from abreast.ir.kernel.analyses.trips import is_unbounded, varying_in
from abreast.ir.kernel.nodes import (
    Apply,
    Atomic,
    Block,
    Buffer,
    Const,
    Function,
    If,
    Jump,
    Label,
    Load,
    Loop,
    Region,
    Store,
    Value,
    WarpOp,
    folded,
    operands,
    results,
    walk,
    written_buffers,
)
from abreast.ir.types import BOOL

Graph = Mapping[Value, Collection[Value]]
Known = list[Const | None]


class Wait(NamedTuple):
    loop: Loop
    polled: frozenset[Buffer]
    """The buffers that decide the loop's exit, and that another thread may write."""
    progress: frozenset[Store | Atomic]
    """The loop's writes that may bring its exit nearer. An iteration with none of them is idle."""


def waits_of(function: Function) -> list[Wait]:
    loops = [x for x in walk(function.body) if isinstance(x, Loop) and is_unbounded(x)]
    changing = {x for x in written_buffers(function) if x.space != "local"} if loops else set()
    found = []
    for loop in loops:
        sources = _sources(loop)
        deciding = _reached(_steering(loop), sources)
        reads = [x for x in walk(loop.body) if isinstance(x, Load | Atomic)]
        polled = {x.buffer for x in reads if not deciding.isdisjoint(results(x))}
        if polled.isdisjoint(changing) or first_barrier([loop]) or _advances(loop, deciding):
            continue
        varying = varying_in(loop)
        writes = [
            x for x in walk(loop.body) if isinstance(x, Store | Atomic) and x.buffer in polled
        ]
        progress = frozenset(x for x in writes if not _is_idempotent(x, varying))
        wait = Wait(loop, frozenset(polled & changing), progress)
        if _IdlePaths(wait).can_repeat():
            found.append(wait)
    return found


def contended(function: Function) -> frozenset[Buffer]:
    """The locks and semaphores that some loop tries to take, even one that would give up in time.

    A semaphore is told from a counter by its going both up and down.
    """
    steps = defaultdict(set)
    for x in walk(function.body):
        if isinstance(x, Atomic) and x.update == "add" and isinstance(step := x.values[0], Const):
            steps[x.buffer].add(step.bits >> step.type.bits - 1)
    given_back = signals_of(function, ()).union(x for x in steps if len(steps[x]) > 1)
    found = set()
    for loop in (x for x in walk(function.body) if isinstance(x, Loop) and given_back):
        deciding = _reached(_steering(loop), _sources(loop))
        found |= {
            x.buffer for x in walk(loop.body) if isinstance(x, Atomic) and x.result in deciding
        }
    return given_back & found


def signals_of(function: Function, waits: Iterable[Wait]) -> frozenset[Buffer]:
    """The buffers that hold flags and locks: those that are polled, and those that are only tried.

    A lock is told from a claim that is never given back by its being set to two constants.
    """
    tried, states = set(), defaultdict(set)
    for write in walk(function.body):
        if isinstance(write, Store | Atomic) and isinstance(state := write.values[-1], Const):
            states[write.buffer].add(state)
            if isinstance(write, Atomic) and write.update in ("exchange", "compare_exchange"):
                tried.add(write.buffer)
    return frozenset(x for x in tried if len(states[x]) > 1).union(*(x.polled for x in waits))


def _is_idempotent(write: Store | Atomic, varying: Collection[Value]) -> bool:
    if any(value in varying for value in operands(write)):
        return False
    if isinstance(write, Atomic) and write.update in ("add", "xor"):
        return isinstance(amount := write.values[0], Const) and amount.value == 0
    return isinstance(write, Atomic)


def _steering(region: Region) -> Iterator[Value]:
    """The conditions that decide by which jump a region is left."""
    if isinstance(region, If):
        yield region.condition
    for block in region.blocks():
        for statement in block.statements:
            if isinstance(statement, Region) and statement.escapes():
                yield from _steering(statement)


def _sources(loop: Loop, by_branches: bool = True) -> Graph:
    """What each value in a loop is computed from, and unless told not to, what it is chosen by."""
    sources: dict[Value, list[Value]] = defaultdict(list)
    for part in walk(loop.body):
        if isinstance(part, Jump | Loop):
            label = part.target if isinstance(part, Jump) else part.head
            for param, value in zip(label.params, operands(part), strict=True):
                sources[param].append(value)
        if isinstance(part, Apply | Load | Atomic | WarpOp):
            for result in results(part):
                sources[result] += operands(part)
        elif isinstance(part, Loop) or (by_branches and isinstance(part, Region)):
            for result in part.done.params:
                sources[result] += _steering(part)
    return sources


def _reached(roots: Iterable[Value], sources: Graph) -> set[Value]:
    found, pending = set(), [*roots]
    while pending:
        if (value := pending.pop()) not in found:
            found.add(value)
            pending += sources.get(value, ())
    return found


def _advances(loop: Loop, deciding: Collection[Value]) -> bool:
    """Whether a number that decides the exit is computed from its own last value."""
    sources, body = _sources(loop, by_branches=False), [*walk(loop.body)]
    computed = {v for x in body if isinstance(x, Apply | Load | Atomic | Loop) for v in results(x)}
    return any(
        param in _reached(computed & _reached([param], sources), sources)
        for param in loop.head.params
        if param in deciding and param.type is not BOOL
    )


class _IdlePaths:
    """Propagates constants along the paths through a loop on which it makes no progress."""

    def __init__(self, wait: Wait) -> None:
        self.loop, self.progress = wait.loop, wait.progress
        self.constants: dict[Value, Const | None] = {}
        self.arrivals: dict[Label, list[Known]] = defaultdict(list)

    def can_repeat(self) -> bool:
        """Whether two idle iterations can follow each other: one may set a flag to end the next."""
        for _ in range(2):
            self.block(self.loop.body)
            if not self.receive(self.loop.head):
                return False
        return True

    def known(self, values: Iterable[Value]) -> Known:
        return [x if isinstance(x, Const) else self.constants.get(x) for x in values]

    def receive(self, label: Label) -> bool:
        """Merge the constants that have reached a label, and return whether any path has come."""
        arrivals = self.arrivals.pop(label, [])
        for param, given in zip(label.params, zip(*arrivals, strict=True), strict=False):
            self.constants[param] = given[0] if len(set(given)) == 1 else None
        return bool(arrivals)

    def block(self, block: Block) -> None:
        for statement in block.statements:
            if statement in self.progress:
                return
            if isinstance(statement, Apply):
                result, op, args = statement.result, statement.op, statement.args
                self.constants[result] = folded(op, self.known(args), result.type)
            elif isinstance(statement, Region):
                for inner in self.entered(statement):
                    self.block(inner)
                if not self.receive(statement.done):
                    return
        if block.exit:
            self.arrivals[block.exit.target].append(self.known(block.exit.values))

    def entered(self, region: Region) -> tuple[Block, ...]:
        """The blocks that an idle path may enter. An inner loop makes progress if it can."""
        if isinstance(region, If) and (condition := self.known([region.condition])[0]):
            return (region.then if condition.value else region.otherwise,)
        if isinstance(region, Loop) and not self.progress.isdisjoint(walk(region.body)):
            return ()
        return region.blocks()
