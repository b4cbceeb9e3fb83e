"""A stencil's loop in the program IR, and running that as a region would be.

Each node is a `Map`, and each update an `Assign`. The passes that regions have then fuse them, find
the writes that overlap their reads, and reuse memory. Lengths are inputs, so only a new structure
compiles anything.
"""

from __future__ import annotations

import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, cast

from abreast import transforms
from abreast.arrays.planning.stencils import Body, Instruction, Ref, Slices
from abreast.backends.cpu import toolchain
from abreast.backends.cpu.regions import ENTRY, Generated
from abreast.backends.device import HostArray
from abreast.ir.kernel.nodes import ONE, ZERO, Value, Var
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Access, Array, DType, Exit, Input, Literal, Place
from abreast.ir.program.builder import Builder, integer
from abreast.ir.types import I64
from abreast.patterns.jobs import Shape
from abreast.runtime import disk_cache
from abreast.runtime.compiler import compiled_once
from abreast.runtime.entry.entry import Interface, Versions
from abreast.runtime.entry.native import runtime
from abreast.transforms.compiling import compile_modules, generate

_MARGIN = 16
"""The distance from an array's end within which a slice's start counts from that end."""

Operand = Array | Sequence[Value]
"""An array, or the parts of a number."""


class CompiledLoop:
    """The native code of a loop's body."""

    def __init__(self, body: Body) -> None:
        writer = _Writer(body)
        program = transforms.optimise(writer.program())
        made = generate(program, fastmath=False, notes=[])
        self._lengths, self._code = [*writer.lengths], _loaded(made.main, made.kernels)
        self._tables = Interface(program.inputs, made.exits).tables([None] * len(program.inputs))
        self._versions: Versions[None] = Versions()
        self._enter = self._versions.entry(None, self._add_version, lambda *_: None)

    def _add_version(self, mode: int, callee: None, args: Sequence[Any]) -> bool:
        """Add a version for new settings, which are all that can make the entry miss."""
        self._versions.add(None, mode, len(args), self._tables, self._code.address(ENTRY))
        return True

    def __call__(self, trips: int, inputs: Sequence[HostArray]) -> Sequence[HostArray] | None:
        """The last value of each variable, or None if native code may not run now."""
        results: Sequence[HostArray] | None = self._enter(trips, *inputs, *self._lengths)
        return results


compiled_loop = compiled_once(CompiledLoop)


@functools.lru_cache(maxsize=256)
def _loaded(main: str, kernels: str) -> toolchain.Loaded:
    """Load a body's code. Bodies that differ only in their lengths have the same text."""
    runtime()
    key = disk_cache.key_of(main, kernels, toolchain.VERSION, toolchain.host())
    if stored := disk_cache.load(key):
        return toolchain.Loaded(*pickle.loads(stored))
    binaries = compile_modules(Generated(main, kernels, [], [], set()), has_loops=False)
    disk_cache.store(key, pickle.dumps(binaries))
    return toolchain.Loaded(*binaries)


class _Writer(Builder):
    def __init__(self, body: Body) -> None:
        super().__init__()
        self._body, self._inputs = body, list[Input]()
        self.lengths: dict[int, Var] = {}
        """The program's last inputs, by what they are in this loop."""

    def program(self) -> ir.Program:
        self._input(_integer(trips := self.size()))
        flat = [self._flat(dtype) for dtype, _ in self._body.inputs]
        body = self.block(lambda: self._write(trips, flat))
        for length in self.lengths.values():
            self._input(_integer(length))
        return ir.Program(tuple(self._inputs), body, apart=True)

    def _input(self, guard: boundary.Guard) -> None:
        self._inputs.append(Input(Place(Access.ARGUMENT, None, len(self._inputs)), (guard,)))

    def _flat(self, dtype: DType) -> Array:
        array = Array(dtype, (self.size(),), (integer(1),), (0,), contiguous=True)
        self._input(boundary.IsMemory(array))
        return array

    def _extents(self, shape: Shape) -> list[Value]:
        """The lengths of a shape, as values. An array with no axes has one here."""
        return [self._length(length) for length in shape or (1,)]

    def _length(self, length: int) -> Value:
        return integer(1) if length == 1 else self.lengths.setdefault(length, self.size())

    def _new(self, dtype: DType, shape: Shape) -> Array:
        return self.array(dtype, extents := self._extents(shape), range(len(extents)))

    def _write(self, trips: Value, flat: list[Array]) -> None:
        body, giving_up = self._body, ir.Checkpoint(Exit((), Literal(None)))
        self.emit(giving_up)
        given = [*flat]
        for number, (dtype, shape) in enumerate(body.inputs):
            if isinstance(shape, tuple):
                given[number] = self._new(dtype, shape)
                self.emit(ir.Alias(given[number], flat[number], None))

        def input_at(number: int, iteration: Value) -> Operand:
            form = body.inputs[number][1]
            if isinstance(form, tuple):
                return given[number]
            return self.read(given[number], [iteration if form else ZERO])

        models = [self._model(following) for _, following in body.variables]
        initial = [
            self._copy(model, input_at(first.number, ZERO))
            for model, (first, _) in zip(models, body.variables, strict=True)
        ]
        counter = self.counter(trips)

        def iteration(state: Sequence[Array], head: ir.Label) -> ir.Jump:
            self.emit(giving_up)
            self.emit(ir.Poll(integer(1)))
            known = {Ref("variable", i): x for i, x in enumerate[Operand](state)}
            known |= {Ref("input", i): input_at(i, counter) for i in range(len(given))}
            for number, (instruction, sources) in enumerate(body.instructions):
                operands = [known[source] for source in sources]
                if instruction.slices and operands[1:] and self._is_needed(sources[0], number):
                    operands[0] = self._copy(instruction, operands[0])
                known[Ref("instruction", number)] = self._instruction(instruction, operands)
            return ir.Jump(head, cast(Any, tuple(known[source] for _, source in body.variables)))

        state, head = tuple(initial), ir.Label()
        step = self.block(lambda: iteration(state, head))
        if step.exit and step.exit.values == state:  # All are updated in place, so none is carried.
            self.emit(ir.For(trips, counter, (), head, ir.Block(step.statements, ir.Jump(head))))
        else:
            head.params = state = tuple(self._new(model.dtype, model.shape) for model in models)
            step = self.block(lambda: iteration(state, head))
            self.emit(ir.For(trips, counter, tuple(initial), head, step))
        boxes = tuple(boundary.BoxedArray(array, writable=True) for array in state)
        self.emit(ir.Return(Exit((), boundary.Items(tuple, boxes))))

    def _model(self, source: Ref) -> Instruction:
        """The instruction whose results a variable follows."""
        if source.kind == "variable":
            return self._model(self._body.variables[source.number][1])
        return self._body.instructions[source.number][0]

    def _is_needed(self, source: Ref, after: int) -> bool:
        """Whether an array's present elements are read after an instruction, in any iteration."""
        body = self._body
        later = [x for _, sources in body.instructions[after + 1 :] for x in sources]
        following = [each for _, each in body.variables]
        has_twins = len({*following}) < len(following)
        return has_twins or source.kind == "input" or source in (*later, *following)

    def _element(self, operand: Operand, at: Sequence[Value]) -> Sequence[Value]:
        return self.read(operand, at) if isinstance(operand, Array) else operand

    def _map(self, model: Instruction, element: Callable[..., Sequence[Value]]) -> Array:
        result = self._new(model.dtype, model.shape)

        def at_its_place(indices: Sequence[Value]) -> Sequence[Value]:
            return element(_moving(indices, result.shape))

        self.emit(ir.Map((result,), self.formula(result.shape, at_its_place)))
        return result

    def _copy(self, model: Instruction, operand: Operand) -> Array:
        return self._map(model, functools.partial(self._element, operand))

    def _instruction(self, instruction: Instruction, operands: list[Operand]) -> Array:
        if not (slices := instruction.slices):
            return self._map(instruction, functools.partial(self._call, instruction, operands))
        base, *written = operands
        assert isinstance(base, Array)
        if not written:
            return self._map(instruction, lambda at: self.read(base, self._place(slices, base, at)))
        extents = self._extents(slices.shape)

        def element(indices: Sequence[Value]) -> Sequence[Value]:
            at = _moving(indices, extents)
            return *self._place(slices, base, at), *self._element(written[0], at)

        self.emit(ir.Assign(base, self.formula(extents, element)))
        return base

    def _place(self, slices: Slices, base: Array, at: Sequence[Value]) -> list[Value]:
        """The indices into an array of one of its slices' elements."""
        known = {name: length for length, name in self.lengths.items()}
        place = []
        for axis, (start, extent) in enumerate(zip(slices.starts, base.shape, strict=True)):
            back = known.get(cast(Var, extent), 1) - start
            origin = self.subtract(extent, back) if back <= _MARGIN and back < start else start
            moves = (
                self.multiply(i, steps[axis]) for i, steps in zip(at, slices.steps, strict=False)
            )
            place.append(self.add(*moves, origin))
        return place

    def _call(
        self, instruction: Instruction, operands: list[Operand], at: Sequence[Value]
    ) -> Sequence[Value]:
        traced = instruction.traced
        assert traced
        indices = [*at] * (instruction.rank > 1)
        if instruction.rank == 1:
            strides = self._new(instruction.dtype, instruction.shape).strides
            indices = [self.add(*map(self.multiply, at, strides))]
        words = [word for operand in operands for word in self._element(operand, at)]
        split = len(traced.captured)
        return self.evaluate(traced.function, [*words[:split], *indices, *words[split:]])


def _moving(indices: Sequence[Value], extents: Sequence[Value]) -> list[Value]:
    """Some indices, with 0 along the axes of length 1."""
    return [ZERO if n == ONE else index for index, n in zip(indices, extents, strict=True)]


def _integer(value: Var) -> boundary.IsNumber:
    return boundary.IsNumber(I64.dtype, weak=True, small=True, parts=(value,))
