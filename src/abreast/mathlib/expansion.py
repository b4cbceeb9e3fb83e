"""The pass that replaces each op that is not primitive with the library's function for it."""

from __future__ import annotations

import functools

from abreast import mathlib
from abreast.frontend.tracing.specs import FunctionTracer, NumberSpec
from abreast.frontend.tracing.tracing import trace
from abreast.frontend.tracing.values import Value
from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.kernel.passes.flatten import flatten_branches
from abreast.ir.kernel.passes.simplify import simplify
from abreast.ir.kernel.rewriter import Rewriter, inline
from abreast.ir.types import Type
from abreast.mathlib import division


def expand_library_ops(function: ir.Function) -> ir.Function:
    if all(s.op.primitive for s in ir.walk(function.body) if isinstance(s, ir.Apply)):
        return function
    return _Expander().function(function)


class _Expander(Rewriter):
    def apply(self, op: ops.Op, args: tuple[ir.Value, ...], type: Type) -> ir.Value:
        if op.primitive:
            return super().apply(op, args, type)
        (result,) = inline(self.out, _implementation(op, type), args)
        return result


@functools.cache
def _implementation(op: ops.Op, type: Type) -> ir.Function:
    module = mathlib if op.name in ops.MATH else division

    def body(tracer: FunctionTracer) -> Value:
        operands = [NumberSpec(type.dtype).declare(tracer) for _ in op.operands]
        return tracer.run(getattr(module, op.name), *operands)

    function, _ = trace(body)
    # The library branches only to skip what is rarely needed, so all but the least is kept.
    function = flatten_branches(simplify(function), max_cost=2)
    return remove_dead_code(simplify(expand_library_ops(function)))
