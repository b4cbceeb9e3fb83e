"""What the launches of all array statements share: choosing lanes and rows, and counting work."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.analyses.work import work_of
from abreast.ir.kernel.nodes import FALSE, ZERO, Apply, Const, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder, part_types
from abreast.ir.program.outcomes import Note, Schedule
from abreast.ir.types import I64
from abreast.transforms.formulas import Accesses, Subscript, cost_of, moving_axes
from abreast.transforms.kernels import KernelWriter

_HEAVY = 60
"""The cost from which a formula waits on its own results, unless several vectors are in flight."""
_GATHER_COST = 12
_MAX_WEIGHT = 2**12


class Target(NamedTuple):
    vector_bytes: int
    least_streamed: int
    """The least size in bytes of a result that is stored past the cache."""


def cores(out: Builder) -> Var:
    """How many threads there are when the program runs, which may not be so when it is compiled."""
    out.emit(ir.Support("cores", (), (count := Var(I64),)))
    return count


class Launcher:
    """Makes the launch of one formula. Axes are given from the outermost loop to the innermost."""

    def __init__(
        self, out: Builder, formula: ir.Formula, target: Target, notes: list[Note]
    ) -> None:
        self.out, self.formula, self.target, self._notes = out, formula, target, notes
        self.accesses = Accesses(formula, out.forms)
        self.reads: list[Subscript] = [(read.array, read.indices) for read in ir.reads(formula)]
        self.cost = cost_of(formula.statements)
        self.extents = [*formula.shape]

    def moving(self, order: Iterable[int]) -> list[int]:
        return [axis for axis in order if axis in moving_axes(self.formula.shape)]

    def step(self, access: Subscript, axis: int) -> int | None:
        """How far an access moves along an axis, in elements, if that is known."""
        index = self.formula.indices[axis]
        if not self.accesses.is_affine_along(index, access[1]):
            return None
        stride = self.accesses.stride(Builder(self.out.forms), *access, index)
        return stride.value if isinstance(stride, Const) else None

    def lanes(self, axes: Sequence[int], writes: Sequence[Subscript]) -> int:
        """How many lanes to use: one, if gathers and scatters cost more than vectors save."""
        if not axes or self.formula.indices[axes[-1]] in self.accesses.ragged:
            return 1
        loads, stores = ([self.step(x, axes[-1]) for x in each] for each in (self.reads, writes))
        gathers, scatters = sum(x not in (-1, 0, 1) for x in loads), sum(x != 1 for x in stores)
        if _GATHER_COST * (gathers + 2 * scatters) > self.cost + 2 * (loads + stores).count(1):
            return 1
        inside = [*ir.walk(self.formula.statements)]
        types = [x.result.type for x in inside if isinstance(x, Apply) and x.result.type.is_float]
        types += [part_types(array.dtype)[0] for array, _ in (*self.reads, *writes)]
        sizes = [work_of(x.function).widest_float for x in inside if isinstance(x, ir.Evaluate)]
        lanes = self.target.vector_bytes // max(*sizes, *(x.size for x in types), 1)
        if self._is_a_short_recurrence():
            return self.narrowed(min(8 * lanes, 128), axes[-1])
        return self.narrowed(min(lanes * (4 if self.cost >= _HEAVY else 1), 64), axes[-1])

    def _is_a_short_recurrence(self) -> bool:
        """Whether a formula is a loop of a few steps on one float, each waiting for the last."""
        match [each for each in self.formula.statements if not isinstance(each, Apply | ir.Read)]:
            case [ir.For(initial=[Var() as first], body=body)] if first.type.is_float:
                is_straight = all(isinstance(each, Apply | ir.Read) for each in body.statements)
                return is_straight and cost_of(body.statements) < ops.DIVIDE.cost
        return False

    def sharing_axis(self, kept: Sequence[int], reduced: Sequence[int]) -> int | None:
        """An outer axis of a reduction's results along which a whole matrix is read again."""
        indices, summed = self.formula.indices, {self.formula.indices[axis] for axis in reduced}
        if len(kept) < 2 or self.accesses.ragged:
            return None
        operands = [self.accesses.indices_of(at) for _, at in self.reads]
        matrices = [each for each in operands if indices[kept[-1]] in each and each & summed]
        return next((k for k in kept[-2::-1] if any(indices[k] not in x for x in matrices)), None)

    def narrowed(self, lanes: int, axis: int) -> int:
        """`lanes`, cut down to what a row of known length needs."""
        if isinstance(extent := self.extents[axis], Const):
            return min(lanes, 1 << int(max(extent.value - 1, 0)).bit_length())
        return lanes

    def flatten(
        self, axes: Sequence[int], writes: Sequence[Subscript], values: Sequence[Value]
    ) -> None:
        """Make one long row of rows that turn out to follow each other in every array."""
        if len(axes) < 2 or self._uses_position(values):
            return
        out, extents, accesses = self.out, self.extents, (*self.reads, *writes)
        inner = self.formula.indices[last := axes[-1]]
        forms = [out.forms(index) for _, at in accesses for index in at]
        if any(form.factor(inner) and form.constant for form in forms):
            return
        follows = out.all([])
        for axis in reversed(axes[:-1]):
            both = self.formula.indices[axis], inner
            pairs = [[self.accesses.stride(out, *each, i) for i in both] for each in accesses]
            if any((outer == ZERO) != (step == ZERO) for outer, step in pairs):
                return
            tests = (out.equal(outer, out.multiply(step, extents[last])) for outer, step in pairs)
            follows, longer = out.all([follows, *tests]), out.multiply(extents[last], extents[axis])
            extents[last] = out.select(follows, longer, extents[last])
            extents[axis] = out.select(follows, 1, extents[axis])

    def _uses_position(self, values: Sequence[Value]) -> bool:
        """Whether the indices are used for anything but to move evenly through arrays."""
        forms, used = self.out.forms, list[object](values)
        for each in ir.walk(self.formula.statements):
            is_affine = isinstance(each, Apply) and forms(each.result).terms != {each.result: 1}
            used += [] if is_affine or isinstance(each, ir.Read) else ir.used(each)
            used += [x for block in ir.blocks(each) if block.exit for x in block.exit.values]
        terms = {term for value in used if isinstance(value, Var) for term in forms(value).terms}
        return not terms.isdisjoint(self.formula.indices)

    def count_in_groups(self, axis: int, size: int) -> None:
        """Have the kernel's loop along an axis count groups of so many positions."""
        self.extents[axis] = self.out.divide_up(self.extents[axis], size)

    def allocate(self, arrays: Iterable[Array]) -> None:
        self.out.statements += map(ir.Allocate, arrays)

    def writer(self, shared: Sequence[int], lanes: int) -> KernelWriter:
        """A writer for the kernel, whose blocks may share out any of the axes in `shared`."""
        known = {
            k: extent.value for k, extent in enumerate(self.extents) if isinstance(extent, Const)
        }
        long = [axis for axis in shared if known.get(axis, lanes + 1) > lanes]
        return KernelWriter(self.extents, long, lanes, has_tail=self.cost < _HEAVY)

    def launch(
        self,
        writer: KernelWriter,
        may_stop: bool,
        blocks: Value | int = ir.Sharing.BY_WORK,
        streams: Value = FALSE,
    ) -> Var:
        out, (function, args), count = self.out, writer.finished(), Var(I64)
        weight = (self.cost + 2 * len(self.reads) + 2) // min(writer.lanes, 8)
        work = out.multiply(*self.formula.shape, min(max(weight, 1), _MAX_WEIGHT))
        made, extents = kernel.Kernel.of(function, writer.lanes), writer.shared_extents
        out.emit(ir.Launch(count, made, extents, args, work, out.add(blocks), may_stop, streams))
        self._notes.append(Schedule(self.formula.lines, writer.lanes, bool(extents)))
        return count
