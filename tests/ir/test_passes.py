"""Optimisation is tested by counting what is left in the IR."""

import math
from collections import Counter

import numpy as np
import pytest

from abreast.backends.reference import ReferenceDevice
from abreast.errors import InternalError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import IndexSpec, NumberSpec
from abreast.frontend.tracing.tracing import trace_call
from abreast.ir import ops
from abreast.ir.kernel import nodes
from abreast.ir.kernel.analyses.uniformity import Uniformity
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.printer import fingerprint, show
from abreast.ir.kernel.rewriter import inline
from abreast.ir.kernel.verifier import verify
from abreast.ir.types import F32, I64
from abreast.runtime.compiler import lower

DATA = np.zeros(4, np.float32)
INDEX, FLOAT, INT = IndexSpec(), NumberSpec(np.dtype("f4")), NumberSpec(np.dtype("i8"))


def traced(function, *args):
    return nodes.Kernel.of(trace_call(Reflector().spec(function), args).function, 1)


def lowered(function, *args):
    return lower(traced(function, *args), ReferenceDevice()).function


def census(function):
    parts = nodes.walk(function.body)
    return Counter(p.op if isinstance(p, nodes.Apply) else type(p) for p in parts)


def test_the_printer():
    assert show(lowered(lambda x: x * x if x > 1 else -x, FLOAT)).splitlines() == [
        "function(%0: f32) -> L0(f32):",
        "  %1: bool = less(1.0:f32, %0)",
        "  %2: f32 = multiply(%0, %0)",
        "  %3: f32 = negate(%0)",
        "  %4: f32 = select(%1, %2, %3)",
        "  jump L0(%4)",
    ]


def test_common_work_is_shared_and_unused_work_dropped():
    def function(x):
        unused = np.exp(x)  # noqa: F841
        return (x + 1) * (x + 1)

    assert census(lowered(function, FLOAT)) == {ops.ADD: 1, ops.MULTIPLY: 1, nodes.Jump: 1}


def test_a_float_identity_that_changes_bits_is_not_used():
    assert census(lowered(lambda x: (x + 0.0) * 0.0 / 3, FLOAT)).total() == 4


def test_a_loop_over_an_arrays_own_length_has_no_checks():
    def function(x):
        for k in range(len(DATA)):
            x = x * x.dtype.type(DATA[k])
        return x

    counts = census(lowered(function, FLOAT))
    assert not counts[nodes.Check] and counts[nodes.Load] == 1


def test_ranges_drop_overflow_checks_and_sign_fixes():
    counts = census(lowered(lambda i: (i + 1) * 3 // 7 + i % 8, INDEX))
    assert not counts[nodes.Check] and not counts[ops.SELECT]
    assert counts[ops.QUOTIENT] == counts[ops.AND] == 1
    assert census(lowered(lambda i: i * i, INDEX))[nodes.Check] == 1


def test_only_primitive_ops_are_left():
    function = lowered(lambda x, n: math.sin(x) // n, FLOAT, INT)
    assert all(op.primitive for op in census(function) if isinstance(op, ops.Op))


def test_a_fingerprint_covers_structure_and_types_but_not_names_or_places():
    def of(function, arg=FLOAT):
        return fingerprint(traced(function, arg))

    assert of(lambda x: DATA[int(x)]) == of(lambda y: DATA[int(y)])
    others = [of(lambda x: x + 0.0), of(lambda x: x + -0.0), of(lambda x: x - 0.0)]
    assert len({*others, of(lambda x: x + 0.0, INT)}) == 4


def test_a_loop_counter_stays_uniform_while_threads_leave_one_by_one():
    def escape(i):
        n, x = 0, np.float32(i)
        while x < 100:
            n, x = n + 1, x * 2 + 1
        return n, 2 * i + 1

    out, inner = Builder(), lowered(escape, INDEX)
    done = nodes.fresh(inner.done.params)
    body = out.block(
        lambda: nodes.Jump(done, tuple(inline(out, inner, [out.apply(ops.THREAD_INDEX)])))
    )
    strides = Uniformity(nodes.Function((), body, done), threads=8).stride
    (loop,) = (part for part in nodes.walk(body) if isinstance(part, nodes.Loop))
    assert [strides(param) for param in loop.head.params] == [0, None]
    assert [strides(value) for value in body.exit.values] == [None, 2]


X, N = nodes.Var(F32), nodes.Var(I64)


@pytest.mark.parametrize(
    ("statement", "rule"),
    [
        (nodes.Apply(nodes.Var(F32), ops.ADD, (X, N)), "wrong types"),
        (nodes.Apply(nodes.Var(I64), ops.SQRT, (N,)), "wrong types"),
        (nodes.Apply(nodes.Var(F32), ops.ABS, (nodes.Var(F32),)), "not visible"),
        (nodes.Load((nodes.Var(F32),), nodes.Buffer(F32), N), "not a parameter"),
        (nodes.Assume(N), "condition"),
        (nodes.Scope(nodes.Block((), nodes.Jump(nodes.Label())), nodes.Label()), "no enclosing"),
    ],
)
def test_the_verifier_finds(statement, rule):
    done = nodes.Label()
    with pytest.raises(InternalError, match=rule):
        verify(nodes.Function((X, N), nodes.Block((statement,), nodes.Jump(done)), done))
