"""Tracing one call of one of NumPy's functions, on lazy arrays, to the program IR.

The functions are those of `abreast.numpy`, which fused regions use too. As there, lengths and
numbers stay symbolic, unless a function asks what one is, as it does of an `axis`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from abreast import numpy, transforms
from abreast.arrays.programs.nests import COUNTERPARTS
from abreast.ir import ops
from abreast.ir.kernel.nodes import ONE, ZERO, Value
from abreast.ir.program import boundary
from abreast.ir.program import nodes as ir
from abreast.ir.program.boundary import Access, Array, Box, DType, Exit, Input, Layout, Place
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier
from abreast.numpy import library, primitives, scalars
from abreast.numpy.indexing import in_range
from abreast.numpy.trace import Trace, invoke, unsupported
from abreast.numpy.values import INT64, Scalar, Tensor, as_index


class _Question(NamedTuple):
    """A question for a number or the length of an axis, or only whether that is below a limit."""

    axis: int | None
    limit: int | None

    def __call__(self, given: Any) -> Any:
        number = given if self.axis is None else given.shape[self.axis]
        return number if self.limit is None else bool(number < self.limit)


Answers = dict[tuple[int, _Question], Any]
"""What a program has asked about its inputs, by the input's position and the question."""


class ArrayType(NamedTuple):
    """What a program compiles in about an argument that is an array."""

    dtype: DType
    layout: Layout
    stretched: tuple[int, ...]
    """The axes along which it is broadcast."""


class OnPositions(NamedTuple):
    """A function of `abreast.numpy` that reads the positions of an array's elements, not those.

    Its caller gives the position of the first element after the array.
    """

    function: Callable[..., Any]

    def __call__(self, t: _CallTrace, array: Tensor, start: Any, *args: Any, **kwargs: Any) -> Any:
        t.starts[array.base] = as_index(t, start)
        return invoke(t, self.function, (array, *args), kwargs)


class NumberType(NamedTuple):
    """What a program compiles in about an argument that is a number."""

    dtype: DType
    weak: bool


class Result(NamedTuple):
    """A placeholder for one of a program's results, in the structure of a call's result."""

    position: int
    is_scalar: bool
    """Whether NumPy gives a scalar for this array with no axes."""


def trace(
    function: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    inputs: Sequence[Any],
    fixed: Answers,
) -> tuple[ir.Program, Any]:
    """A call's program, which returns None if a check fails, and the structure of its results.

    The arguments have types in the place of the `inputs`. Whatever else is asked about those goes
    into `fixed`, even if the outcome is a `CompileError`.
    """
    t, boxes = _CallTrace(inputs, fixed), list[Box]()

    def returned(value: Any) -> Any:
        if isinstance(value, tuple | list):
            return getattr(value, "_make", type(value))([*map(returned, value)])
        is_scalar = isinstance(value, np.generic) or (isinstance(value, Scalar) and not value.weak)
        boxes.append(t.box(primitives.as_tensor(t, value) if is_scalar else value))
        return Result(len(boxes) - 1, is_scalar)

    results = []

    def write() -> None:
        given, named = t.declared(args), {name: t.declared(x) for name, x in kwargs.items()}
        t.checkpoint(Exit((), boundary.Literal(None)))
        results.append(returned(t.call(function, *given, **named)))
        t.emit(ir.Return(Exit((), boundary.Items(list, (*boxes,)))))

    body = t.block(write)
    program = transforms.optimise_for_the_graph(ir.Program((*t.inputs,), body))
    return _without_copies(program), results[0] if results else None


def _without_copies(program: ir.Program) -> ir.Program:
    """Return a total in the array that it is made in, or in a view that adds axes of length 1."""
    out = Builder()
    copier, made = Copier(out), set[Array]()
    for each in program.body.statements:
        match each:
            case ir.Map([copy], ir.Formula(_, _, [ir.Read(_, array, _)])) if (
                array in made and _only_copies(each, array)
            ):
                made.remove(array)
                if not copy.shape:
                    copier.names[copy] = array
                    continue
                each = ir.Alias(copy, array, ZERO)
            case ir.Reduce() | ir.Nonzero():
                made.update(x for x in ir.defined(each) if isinstance(x, Array))
        out.statements.append(copier.renamed(each) if copier.names else each)
    return replace(program, body=ir.Block((*out.statements,), program.body.exit))


def _only_copies(nest: ir.Map, array: Array) -> bool:
    """Whether a map that has one read makes an array with the same bytes as the one it reads."""
    (copy,), formula, (read,) = nest.results, nest.formula, ir.reads(nest.formula)
    ours, theirs = (
        [(at[axis], x.shape[axis]) for axis in x.order if x.shape[axis] != ONE]
        for x, at in ((copy, formula.indices), (array, read.indices))
    )
    return read.results == formula.values and copy.dtype == array.dtype and ours == theirs


class _CallTrace(Trace):
    reduces_in_a_tree = fuses_results = checks_when_read = True

    def __init__(self, objects: Sequence[Any], fixed: Answers) -> None:
        super().__init__()
        self.inputs: list[Input] = []
        self.starts: dict[Array, Value] = {}
        """The first position in each array whose elements are their own positions."""
        self._fixed = fixed
        self._objects, self._sources = objects, dict[Value, tuple[int, int | None]]()
        """Where each of the inputs' numbers and lengths is from: the input, and the axis."""

    def declared(self, given: Any) -> Any:
        """What stands for an argument, for each of whose types there is now an input."""
        place = Place(Access.ARGUMENT, None, len(self.inputs))
        if isinstance(given, ArrayType):
            guard = library.array_guard(self, given.dtype, given.layout)
            self._sources |= {x: (len(self.inputs), k) for k, x in enumerate(guard.array.shape)}
            self.inputs.append(Input(place, (guard,)))
            array = Tensor(self, guard.array, given.layout.writable)
            still = {k: array.new_axis(array.extents[k]) for k in given.stretched}
            axes = [still.get(k, axis) for k, axis in enumerate(array.axes)]
            return array.viewed(axes) if still else array
        if isinstance(given, NumberType):
            test, number = library.number_guard(self, *given)
            self._sources[number.parts[0]] = len(self.inputs), None
            self.inputs.append(Input(place, (test,)))
            return number
        return type(given)(map(self.declared, given)) if type(given) in (tuple, list) else given

    def emit(self, statement: ir.Statement) -> None:
        super().emit(statement)
        if isinstance(statement, ir.Alias) and statement.source in self.starts:
            skipped = self.apply(ops.QUOTIENT, statement.offset or ZERO, integer(INT64.itemsize))
            self.starts[statement.result] = self.add(self.starts[statement.source], skipped)

    def read(self, array: Array, indices: Sequence[Value]) -> tuple[Value, ...]:
        if array not in self.starts:
            return super().read(array, indices)
        return (self.add(self.starts[array], *map(self.multiply, indices, array.strides)),)

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, OnPositions):
            return function(self, *args, **kwargs)
        if function is int:
            return (scalars.inline if isinstance(args[0], Scalar) else scalars.fold)(
                self, int, *args
            )
        if not numpy.is_known(function):
            unsupported(f"{function.__name__} is left to NumPy")
        return numpy.call(self, function, args, kwargs)

    def calls_numpy(self, function: Any) -> bool:
        if function is np.einsum:  # Its counterpart is this very trace.
            return False
        return function in COUNTERPARTS or function is in_range

    def specialise(self, value: Value) -> Any:
        if value not in self._sources:
            unsupported("an argument that decides what is compiled is known only as it runs")
        return self._ask(value, None)

    def is_below(self, value: Value, limit: int) -> bool:
        return self._ask(value, limit) if value in self._sources else super().is_below(value, limit)

    def _ask(self, value: Value, limit: int | None) -> Any:
        position, axis = self._sources[value]
        question = _Question(axis, limit)
        return self._fixed.setdefault((position, question), question(self._objects[position]))

    def box(self, value: Any) -> Box:
        if isinstance(value, Scalar):
            return boundary.BoxedNumber(value.parts, value.dtype, value.weak)
        if isinstance(value, Tensor):
            return boundary.BoxedArray(value.as_array(), value.writable)
        if type(value) in (tuple, list):
            return boundary.Items(type(value), tuple(map(self.box, value)))
        return boundary.Literal(value)
