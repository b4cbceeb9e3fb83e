"""Which arrays may share memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array, Given, IsArray, IsMemory
from abreast.ir.program.words import boxes_in


def jumps_in(block: ir.Block) -> Iterator[tuple[ir.Label, tuple[ir.Operand, ...]]]:
    """Each passing of values to a label, the entry to a loop among them."""
    for statement in block.statements:
        if isinstance(statement, ir.Loop | ir.For):
            yield statement.head, statement.initial
        for inner in ir.blocks(statement):
            yield from jumps_in(inner)
    if block.exit:
        yield block.exit.target, block.exit.values


def exits_of(block: ir.Block) -> set[ir.Label | None]:
    """The labels outside a block that it may jump to, and None if it may return."""
    inside = [*ir.walk(block.statements)]
    own = {ir.label_of(each) for each in inside if isinstance(each, ir.Control)}
    returns = {None for each in inside if isinstance(each, ir.Return)}
    return {label for label, _ in jumps_in(block)} - own | returns


class Aliasing:
    """Alias analysis. An array's *origins* are the inputs and allocations that it may lie in."""

    def __init__(self, program: ir.Program) -> None:
        self._apart = program.apart
        self.inputs = {
            guard.array: index
            for index, each in enumerate(program.inputs)
            for guard in each.guards
            if isinstance(guard, IsArray | IsMemory)
        }
        self._statements = [*ir.walk(program.body.statements)]
        self._owners: dict[Array, Array] = {}
        self._born: dict[Array, int] = dict.fromkeys(self.inputs, -1)
        self._allocated: set[Array] = set()
        self._sources: dict[Array, set[Array]] = {}
        self.learn(program.body)

    def learn(self, block: ir.Block) -> None:
        """Take in the arrays of a block, which may be one that a pass has just written."""
        self._number(block)
        for label, values in jumps_in(block):
            for param, value in zip(label.params, values, strict=True):
                if isinstance(param, Array):
                    self._sources.setdefault(param, set()).update(_arrays([value]))

    def _number(self, block: ir.Block) -> None:
        for statement in block.statements:
            if isinstance(statement, ir.Loop | ir.For):
                self._born.update(dict.fromkeys(_arrays(statement.head.params), len(self._born)))
            for inner in ir.blocks(statement):
                self._number(inner)
            made = _arrays(ir.defined(statement))
            if not isinstance(statement, ir.For):
                self._born.update(dict.fromkeys(made, len(self._born)))
            if isinstance(statement, ir.Alias):
                self._owners[statement.result] = self.owner(statement.source)
            elif isinstance(statement, ir.Call):
                given = {x.input for x in boxes_in([statement.call]) if isinstance(x, Given)}
                sources = {array for array, index in self.inputs.items() if index in given}
                sources.update(_arrays(ir.names_in(statement.call)))
                self._sources.update({array: {array, *made, *sources} for array in made})
            elif not isinstance(statement, ir.Control):
                self._allocated.update(made)

    def owner(self, array: Array) -> Array:
        """The array that `array` is a view of, or else itself."""
        return self._owners.get(array, array)

    def origins(self, array: Array) -> set[Array]:
        found, seen, pending = set[Array](), set[Array](), [array]
        while pending:
            if (each := self.owner(pending.pop())) not in seen:
                seen.add(each)
                pending += (sources := self._sources.get(each, {each}))
                found.update(sources & {each})
        return found

    def is_local(self, array: Array) -> bool:
        """Whether an array lies in memory that the program itself has allocated."""
        return self.origins(array) <= self._allocated

    def may_alias(self, a: Array, b: Array) -> bool:
        """Whether two arrays may share memory, given that at least one of them is written to."""
        older, newer = sorted(map(self.owner, (a, b)), key=self._born.__getitem__)
        if older is newer or newer in self._allocated:
            return older is newer
        first, second = self.origins(a), self.origins(b)
        are_given = all(not each.isdisjoint(self.inputs) for each in (first, second))
        return not first.isdisjoint(second) or (are_given and not self._apart)

    def written_inputs(self) -> set[int]:
        written = {array for each in self._statements for array in ir.written(each)}
        return {
            self.inputs[x] for array in written for x in self.origins(array) if x in self.inputs
        }

    def classes(self, arrays: Iterable[Array]) -> dict[Array, int]:
        """Each array's alias class. Two classes never share memory that is written to."""
        members: dict[Array, set[object]] = {
            each: {None if x in self.inputs and not self._apart else x for x in self.origins(each)}
            for each in arrays
        }
        groups: list[set[object]] = []
        for own in members.values():
            joined = own.union(*(x for x in groups if x & own))
            groups = [*(x for x in groups if x.isdisjoint(own)), joined]

        def number(own: set[object]) -> int:
            return next((i for i, group in enumerate(groups) if group & own), 0)

        return {array: number(own) for array, own in members.items()}


def parts_of_complex(program: ir.Program) -> set[Array]:
    """The arrays that may be the real or the imaginary parts of another."""
    aliasing = Aliasing(program)
    arrays = {name for name in ir.names_in(program.body) if isinstance(name, Array)}
    return {x for x in arrays if any(each.dtype != x.dtype for each in aliasing.origins(x))}


def _arrays(names: Iterable[object]) -> list[Array]:
    return [name for name in names if isinstance(name, Array)]
