"""Branches and loops over the variables of a region, whatever syntax or function needs them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from abreast.frontend.tracing.scopes import Names
from abreast.ir.kernel.nodes import FALSE, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import UNBOUND, Array, Exit
from abreast.ir.program.builder import Leave
from abreast.numpy.trace import unsupported
from abreast.regions.tracing import merging
from abreast.regions.tracing.merging import Kind, Merger
from abreast.regions.tracing.state import Local, State, Variable
from abreast.regions.tracing.values import UnionValue

_MAX_PASSES = 8


class Snapshot(NamedTuple):
    variables: dict[Variable, Any]
    dirty: bool
    fresh: set[Array]
    latest: Exit | None


class _Arrival(NamedTuple):
    jump: ir.Jump
    changes: dict[Variable, Any]
    result: Any
    is_clean: bool
    """Whether the checkpoint from before the paths parted still holds."""


class Join:
    """A label, and the paths that come to it. Of the innermost frame, only `names` are kept."""

    def __init__(self, flow: Flow, names: Names | None) -> None:
        self.label, self.arrivals = ir.Label(), list[_Arrival]()
        self._flow, self.before = flow, flow.snapshot()
        self._frames = [*flow.frames]
        self._names = names

    def is_live(self, variable: Variable) -> bool:
        flow = self._flow
        inner, flow.frames = flow.frames, self._frames
        try:
            if self._names is None:
                return not isinstance(variable, Local) or variable.depth < len(self._frames)
            return flow.is_live(variable, self._names)
        finally:
            flow.frames = inner

    def jump(self, result: Any = None) -> ir.Jump:
        flow, before = self._flow, self.before.variables
        changes = {
            variable: merging.materialised(flow, value)
            for variable, value in flow.variables.items()
            if value is not before.get(variable, UNBOUND) and self.is_live(variable)
        }
        is_clean = not flow.dirty and flow.latest is self.before.latest
        jump = ir.Jump(self.label)
        self.arrivals.append(_Arrival(jump, changes, merging.materialised(flow, result), is_clean))
        return jump

    def changed(self) -> list[Variable]:
        return [*{variable: None for each in self.arrivals for variable in each.changes}]

    def values(self, variable: Variable) -> list[Any]:
        """A variable's value on each path. An unchanged one is described before they part."""
        flow, before = self._flow, self.before.variables
        is_kept = any(variable not in each.changes for each in self.arrivals)
        kept = merging.materialised(flow, flow.read_variable(variable, before)) if is_kept else None
        return [each.changes.get(variable, kept) for each in self.arrivals]


class Flow(State):
    def __init__(self) -> None:
        super().__init__()
        self._merger = Merger(self)
        self._open: list[Join] = []
        """The joins that a jump from here could go to."""
        self._carried: dict[Hashable, dict[Variable, Kind]] = {}
        """What each loop was last found to carry, so that a nest is not traced 2 ** depth times."""

    def snapshot(self) -> Snapshot:
        return Snapshot(dict(self.variables), self.dirty, set(self.fresh), self.latest)

    def restore(self, snapshot: Snapshot) -> None:
        self.variables, self.fresh = dict(snapshot.variables), set(snapshot.fresh)
        self.dirty, self.latest = snapshot.dirty, snapshot.latest

    def _meet(self, join: Join, construct: Callable[[], ir.Statement]) -> Any:
        """Emit a statement that ends at a join, and go on from there with the merged values."""
        self.restore(join.before)
        columns = {variable: join.values(variable) for variable in join.changed()}
        self.variables = {x: value for x, value in self.variables.items() if join.is_live(x)}
        params: list[ir.Name] = []

        def merged(values: Sequence[Any]) -> Any:
            if all(_is_same_constant(values[0], value) for value in values):
                return values[0]
            kind = functools.reduce(merging.union, map(merging.kind_of, values))
            for arrival, value in zip(join.arrivals, values, strict=True):
                arrival.jump.values += tuple(self._merger.operands(kind, value))
            return self._merger.fresh(kind, params)

        self.variables.update({variable: merged(values) for variable, values in columns.items()})
        result = merged([each.result for each in join.arrivals]) if join.arrivals else None
        join.label.params = tuple(params)
        self.emit(construct())
        if not join.arrivals:
            raise Leave(None)
        self.dirty = not all(each.is_clean for each in join.arrivals)
        return result

    def branch(
        self,
        condition: Value,
        then: Callable[[], Any],
        otherwise: Callable[[], Any],
        names: Names | None = None,
    ) -> Any:
        """`then() if condition else otherwise()`, after which only `names` need be kept."""
        if isinstance(condition := self.settled(condition), Const):
            return then() if condition.value else otherwise()
        join, evaluated = Join(self, names), len(self.frame.evaluated)

        def arm(write: Callable[[], Any], holds: bool) -> ir.Block:
            self.restore(join.before)
            frame, statement = self.frame, self.frame.statement
            pending = frame.evaluated[:evaluated], [*frame.targets]
            try:
                return self.block(lambda: join.jump(write()), (condition, holds))
            finally:
                frame.statement, (frame.evaluated, frame.targets) = statement, pending

        arms = arm(then, True), arm(otherwise, False)
        return self._meet(join, lambda: ir.If(condition, *arms, join.label))

    def dispatch(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function with each of the types that its arguments may have, as far as it can."""
        position = next((i for i, arg in enumerate(args) if isinstance(arg, UnionValue)), None)
        if position is None:
            return function(*args)
        choice = args[position]

        def among(options: list[tuple[int, Any]]) -> Any:
            (tag, value), *rest = options
            given = [value if arg is choice else arg for arg in args]
            if not rest:
                return self.dispatch(function, *given)
            is_it = self.equal(choice.tag, tag)
            return self.branch(is_it, lambda: self.dispatch(function, *given), lambda: among(rest))

        return among([*choice.options.items()])

    def without(self, value: Any, *unwanted: Any) -> Any:
        """Go on only if a value is none of some constants. Otherwise Python does."""
        if not isinstance(value, UnionValue):
            if any(value is each for each in unwanted):
                self.check(FALSE)
            return value
        kept = {}
        for tag, option in value.options.items():
            if any(option is each for each in unwanted):
                self.check(self.negated(self.equal(value.tag, tag)))
            else:
                kept[tag] = option
        if not kept:
            self.check(FALSE)
        if len(kept) == len(value.options):
            return value
        return UnionValue(value.tag, kept) if len(kept) > 1 else kept.popitem()[1]

    def scope(self, write: Callable[[Join], Any], names: Names | None = None) -> Any:
        """Trace a block whose value is what `write` returns, or an early jump to its join gives."""
        join, mark = Join(self, names), self.mark()
        self._open.append(join)
        try:
            result = write(join)
            if not join.arrivals:
                return result
            exit: ir.Jump | None = join.jump(result)
        except Leave as leave:
            if not join.arrivals:
                raise
            exit = leave.exit
        finally:
            self._open.pop()
        body = ir.Block(self.take(mark), exit)
        return self._meet(join, lambda: ir.Scope(body, join.label))

    def loop(
        self,
        key: Hashable,
        names: Names,
        assigned: Iterable[Variable],
        count: Value | None,
        iteration: Callable[[Value, Join], ir.Jump],
    ) -> None:
        """Trace a loop, endless if it has no count, until the types that it carries settle."""
        self.variables = {x: value for x, value in self.variables.items() if self.is_live(x, names)}
        outer = [*self._open]
        entry, arrived = self.snapshot(), [len(join.arrivals) for join in outer]
        known = self._carried.setdefault(key, {})
        carried = {x: () for x in assigned if self.is_live(x, names)}
        kinds: dict[Variable, Kind] = carried | known
        for _ in range(_MAX_PASSES):
            self.restore(entry)
            initial = {x: merging.materialised(self, self.read_variable(x)) for x in kinds}
            kinds = {x: merging.union(merging.kind_of(initial[x]), kinds[x]) for x in kinds}
            params: list[ir.Name] = []
            self.variables.update({x: self._merger.fresh(kinds[x], params) for x in kinds})
            self.epoch, self.dirty = self.epoch + 1, True
            head, counter = Join(self, names), self.counter(count) if count else Var(FALSE.type)
            body = self.block(functools.partial(iteration, counter, head))
            self.restore(head.before)
            wider = dict(kinds)
            for x in head.changed():
                changes = (each.changes[x] for each in head.arrivals if x in each.changes)
                wider[x] = functools.reduce(
                    merging.union, map(merging.kind_of, changes), wider.get(x, ())
                )
            if wider == kinds:
                break
            kinds = wider
            for join, length in zip(outer, arrived, strict=True):
                del join.arrivals[length:]
        else:
            unsupported("the types of its variables keep changing", "Give each variable one type.")
        known.update(kinds)
        for x, kind in kinds.items():
            for arrival, value in zip(head.arrivals, head.values(x), strict=True):
                arrival.jump.values += tuple(self._merger.operands(kind, value))
        head.label.params = tuple(params)
        first = tuple(
            x for v, kind in kinds.items() for x in self._merger.operands(kind, initial[v])
        )
        self.epoch += 1
        if count is None:
            self.emit(ir.Loop(first, head.label, body))
            raise Leave(None)
        self.emit(ir.For(count, counter, first, head.label, body))


def _is_same_constant(a: Any, b: Any) -> bool:
    return a is b and (a is None or type(a) in (bool, int, str))
