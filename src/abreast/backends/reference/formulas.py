"""What a formula means: its statements, run for all positions at once.

A value is a flat array with an element for each position. A branch, or a loop's body, runs for
only the positions that take it, so nothing is read out of range.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from abreast.backends.device import HostArray
from abreast.backends.reference.interpreter import run
from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import Apply, Const, Value, Var
from abreast.ir.kernel.rewriter import Rewriter, inline
from abreast.ir.program import nodes as ir
from abreast.ir.types import I64, Type

Expand = Callable[[kernel.Function], kernel.Function]
"""Replaces each op that is not primitive with the math library's function for it."""


class CheckFailed(Exception):
    """The program must leave by its checkpoint."""


def mapping(function: kernel.Function) -> kernel.Kernel:
    """A kernel that calls a function once a block, with a buffer for each argument and result."""
    out, done = Builder(), kernel.Label()
    params = [param for param in function.params if isinstance(param, Var)]
    inputs, outputs = ([kernel.Buffer(x.type) for x in xs] for xs in (params, function.done.params))

    def body() -> kernel.Jump:
        position = out.apply(ops.BLOCK_INDEX)
        results = inline(out, function, [out.load(each, position)[0] for each in inputs])
        for each, result in zip(outputs, results, strict=True):
            out.store(each, position, [result])
        return kernel.Jump(done)

    return kernel.Kernel.of(kernel.Function((*inputs, *outputs), out.block(body), done), 1)


def call(
    function: kernel.Function, args: Sequence[HostArray], count: int, expand: Expand
) -> list[HostArray]:
    results = [np.empty(count, param.type.dtype) for param in function.done.params]
    memory = [*map(np.ascontiguousarray, args), *results]
    if count and run(_interpretable(function, expand), range(count), memory):
        raise CheckFailed
    return results


@functools.lru_cache(maxsize=1024)
def _interpretable(function: kernel.Function, expand: Expand) -> kernel.Kernel:
    return mapping(_CallingTheHost().function(expand(function)))


class _CallingTheHost(Rewriter):
    """Gives the C library's functions a meaning, which the op table must not let anything fold."""

    def apply(self, op: ops.Op, args: tuple[Value, ...], type: Type) -> Value:
        if op in ops.HOST_MATH.values():
            library = ctypes.CDLL(getattr(math, "__file__", None))
            prototype = ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_double] * len(args))
            function = prototype((op.name.removeprefix("host_"), library))
            op = replace(op, meaning=np.vectorize(function, [float]))
        return super().apply(op, args, type)


def parts_of(elements: HostArray) -> list[HostArray]:
    return [elements.real, elements.imag] if elements.dtype.kind == "c" else [elements]


def from_parts(parts: Sequence[HostArray], dtype: np.dtype[Any]) -> HostArray:
    """An array of `dtype` from its real and imaginary parts, which are rounded to it."""
    elements = np.empty(parts[0].shape, dtype)
    with np.errstate(all="ignore"):
        for view, part in zip(parts_of(elements), parts, strict=True):
            view[...] = part
    return elements


def evaluate(formula: ir.Formula, outside: Mapping[Any, Any], expand: Expand) -> list[HostArray]:
    """A formula's values, as arrays of its shape, given the numbers and arrays from `outside`."""
    shape = [x.value if isinstance(x, Const) else outside[x] for x in formula.shape]
    count = math.prod(shape)
    grids = np.indices(shape, I64.dtype).reshape(len(shape), count)
    positions = _Positions(count, dict(zip(formula.indices, grids, strict=True)), outside, expand)
    return [each.reshape(shape) for each in positions.run(formula.statements, formula.values)]


class _Positions:
    def __init__(
        self,
        count: int,
        values: MutableMapping[Var, HostArray],
        outside: Mapping[Any, Any],
        expand: Expand,
    ) -> None:
        self._count, self._values, self._outside, self._expand = count, values, outside, expand

    def run(self, statements: Sequence[ir.Statement], wanted: Sequence[Any]) -> list[HostArray]:
        if not self._count:
            return [np.empty(0, value.type.dtype) for value in wanted]
        for statement in statements:
            names: Sequence[Any] = ir.defined(statement)
            self._values.update(zip(names, self._results(statement), strict=True))
        return self._each(wanted)

    def _each(self, values: Sequence[Any]) -> list[HostArray]:
        return [*map(self._value, values)]

    def _value(self, value: Value) -> HostArray:
        if isinstance(value, Var) and value in self._values:
            return self._values[value]
        number = value.value if isinstance(value, Const) else self._outside[value]
        return np.full(self._count, number, value.type.dtype)

    def _results(self, statement: ir.Statement) -> Sequence[HostArray]:
        match statement:
            case Apply(result, op, args) if op.meaning:
                return [op.evaluate(self._each(args), result.type)]
            case Apply(result, op, args):
                function = kernel.function_of(op, result.type)
                return call(function, self._each(args), self._count, self._expand)
            case ir.Evaluate(_, function, args):
                return call(function, self._each(args), self._count, self._expand)
            case ir.Read(_, array, indices):
                at = self._each(indices)
                assert all(index.min() >= 0 for index in at), "a read is out of range"
                return parts_of(np.broadcast_to(self._outside[array][(*at, ...)], self._count))
            case ir.If():
                return self._branch(statement)
        assert isinstance(statement, ir.For), f"a formula cannot have {statement}"
        return self._loop(statement)

    def _branch(self, branch: ir.If) -> list[HostArray]:
        holds, params = self._value(branch.condition), branch.done.params
        results = [np.empty(self._count, x.type.dtype) for x in params if isinstance(x, Var)]
        self._run_where(holds, branch.then, {}, results)
        self._run_where(~holds, branch.otherwise, {}, results)
        return results

    def _loop(self, loop: ir.For) -> list[HostArray]:
        counts, state = self._value(loop.count), [x.copy() for x in self._each(loop.initial)]
        carried = dict(zip(loop.head.params, state, strict=True))
        for iteration in range(counts.max()):
            own = carried | {loop.counter: np.full(self._count, iteration, I64.dtype)}
            self._run_where(iteration < counts, loop.body, own, state)
        return state

    def _run_where(
        self,
        mask: HostArray,
        block: ir.Block,
        own: dict[Any, HostArray],
        results: Sequence[HostArray],
    ) -> None:
        """Run a block for some positions, and put what it passes on in their places."""
        assert block.exit
        taken = {name: value[mask] for name, value in ChainMap(own, self._values).items()}
        inner = _Positions(int(mask.sum()), taken, self._outside, self._expand)
        passed = inner.run(block.statements, block.exit.values)
        for result, values in zip(results, passed, strict=True):
            result[mask] = values
