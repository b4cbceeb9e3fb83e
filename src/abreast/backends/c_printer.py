"""A kernel as C, for the GPU dialects. They differ only by the data in a `Dialect`.

Jumps are `goto`s, always forward or to the end of a loop's body. Integer arithmetic is done
unsigned, where wrapping is defined. Variables are all declared at the top: clang routes a `goto`
that ends a variable's life through a shared block, which hides from PoCL who reaches a barrier.
"""

from __future__ import annotations

import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from abreast.ir import ops
from abreast.ir.kernel.nodes import (
    Apply,
    Atomic,
    Barrier,
    Block,
    Buffer,
    Check,
    Const,
    Fence,
    If,
    Kernel,
    Label,
    Load,
    Loop,
    Scope,
    Statement,
    Store,
    Value,
    Var,
    WarpOp,
    operands,
    touched_buffers,
    walk,
    written_buffers,
)
from abreast.ir.types import BOOL, F32, U8, U32, U64, UNSIGNED, Type

ENTRY = "abreast_kernel"

OPTIMISATION_BARRIERS = """\
{qualifier} u32 hidden_u32(u32 x) {{ asm("" : "+r"(x)); return x; }}
{qualifier} f32 hidden_f32(f32 x) {{ asm("" : "+f"(x)); return x; }}
{qualifier} f64 hidden_f64(f64 x) {{ asm("" : "+d"(x)); return x; }}
"""
"""Optimisation barriers, in C, against the rewrites of NVIDIA's compilers that change results.

They take `x < y ? x : y` for a minimum, which picks the other of two zeros. And they work in 16
bits where they can. Some releases then widen a negation as if -32768 had become 32768, or take
`min(x, 7) == 7` for `min(x, 7) == x`. A hidden value stops them, almost for free.
"""


class Dialect(NamedTuple):
    preamble: str
    """The C that comes before every kernel.

    It defines the IR's type names, `high_product`, `claim`, which sets a word if it is zero, and
    `hidden_u32`, `hidden_f32` and `hidden_f64`, as in `OPTIMISATION_BARRIERS`.
    """
    entry: str
    pointer: str
    restrict: str
    aligned: str
    """A statement that promises a buffer's 16-byte alignment, so that accesses can be merged."""
    shared: str
    thread_index: str
    block_index: str
    barrier: str
    fence: str
    """A statement that orders a thread's accesses, as all the threads of the device see them."""
    volatile: str
    """An `element` of a `type` in a `space`, such that no register or cache stands in for it."""
    atomic: str
    """The name of the function for an `update` of a `type` in a `space`."""
    reinterpret: str
    float32_suffix: str
    """What turns the name of a function of doubles into that of floats."""
    assume: str = ""
    """A statement that promises a `condition`."""
    atomic_load: str = ""
    """How to read a `type` at an `address` atomically, if that is quicker than an `or` with 0."""
    wide_product: str = ""
    """The u64 product of two values below 2 ** 32, if the compiler does not find the best way."""
    warp: Mapping[str, str] = {}
    """The expression for each warp operation of a whole warp, if the device has warps."""


_OPERATORS: Mapping[ops.Op, str] = {
    ops.ADD: "{0} + {1}",
    ops.SUBTRACT: "{0} - {1}",
    ops.MULTIPLY: "{0} * {1}",
    ops.DIVIDE: "{0} / {1}",
    ops.NEGATE: "-{0}",
    ops.AND: "{0} & {1}",
    ops.OR: "{0} | {1}",
    ops.XOR: "{0} ^ {1}",
    ops.NOT: "~{0}",
    ops.SHIFT_LEFT: "{0} << ({1} & {last_bit})",
    ops.SHIFT_RIGHT: "{0} >> ({1} & {last_bit})",
    ops.EQUAL: "{0} == {1}",
    ops.NOT_EQUAL: "{0} != {1}",
    ops.LESS: "{0} < {1}",
    ops.LESS_EQUAL: "{0} <= {1}",
    ops.SELECT: "{0} ? {1} : {2}",
    ops.CAST: "{0}",
    ops.QUOTIENT: "{1} == 0 ? 0 : {0} / {1}",
    ops.ADD_OVERFLOWS: "((i64)((u64){0} + (u64){1}) < {0}) != ({1} < 0)",
    ops.SUBTRACT_OVERFLOWS: "((i64)((u64){0} - (u64){1}) > {0}) != ({1} < 0)",
    ops.MULTIPLY_OVERFLOWS: "high_product({0}, {1}) != (i64)((u64){0} * (u64){1}) >> 63",
}
_SIGNED_QUOTIENT = "{1} == 0 ? 0 : {1} == -1 ? (i64)-(u64){0} : {0} / {1}"
_WRAPPING = {ops.ADD, ops.SUBTRACT, ops.MULTIPLY, ops.NEGATE, ops.SHIFT_LEFT}
_ORDERINGS = {ops.LESS, ops.LESS_EQUAL}
_FUNCTIONS = {
    op: op.name for op in (ops.SQRT, ops.FMA, ops.COPYSIGN, ops.FLOOR, ops.CEIL, ops.TRUNC)
}
_FUNCTIONS |= {ops.RINT: "rint", ops.ABS: "fabs"}


def _stored(type: Type) -> Type:
    return U8 if type is BOOL else type


def _may_order_zeros(apply: Apply) -> bool:
    is_ordering = apply.op in _ORDERINGS and apply.args[0].type.is_float
    return is_ordering and not any(isinstance(x, Const) and x.value for x in apply.args)


def _may_negate_in_16_bits(apply: Apply) -> bool:
    """Whether a compiler may negate in 16 bits: for this op, or for its operands once narrowed."""
    narrows = apply.op is ops.CAST and apply.args[0].type.is_integer
    return apply.result.type.bits == 16 and (narrows or apply.op in (*_WRAPPING, ops.QUOTIENT))


def _may_order_in_16_bits(apply: Apply) -> bool:
    """Whether a compiler may compare in 16 bits: for this op, or for a user of its result."""
    source, widens = apply.args[0].type, apply.op is ops.CAST and apply.result.type.bits > 16
    return source.is_integer and source.bits <= 16 and (widens or apply.op in _ORDERINGS)


def _may_divide_in_16_bits(apply: Apply) -> bool:
    """Whether a compiler may divide in 16 bits. A 64-bit division of small numbers is in 32."""
    return apply.op is ops.QUOTIENT and apply.result.type.bits == 32


class Printer:
    finish = "return;"

    def __init__(self, kernel: Kernel, dialect: Dialect) -> None:
        self.kernel, self.dialect = kernel, dialect
        self.lines: list[str] = []
        self.depth = 1
        self.numbers = itertools.count()
        self.names: dict[Var | Buffer | Label, str] = {}
        self.jumped_to: set[Label] = set()
        self.variables: dict[Type | str, list[str]] = defaultdict(list)
        self.narrow: set[Value] = set()
        """The u64s that are known to be below 2 ** 32."""
        is_ordered = kernel.signals or any(isinstance(x, Fence) for x in walk(kernel.function.body))
        self.coherent = written_buffers(kernel.function) if is_ordered else set()
        """The buffers that a lock, a flag or a fence may guard."""
        if kernel.is_cooperative:
            self.coherent = {*kernel.signals}

    def text(self) -> str:
        function, dialect = self.kernel.function, self.dialect
        written, params = written_buffers(function), []
        used: set[Value | Buffer] = {v for s in walk(function.body) for v in operands(s)}
        used.update(touched_buffers(function, "global"))
        for param in function.params:
            name = self.name(param)
            if isinstance(param, Var):
                # An unused one is only a placeholder, and the device may not have its type.
                type = _stored(param.type) if param in used else UNSIGNED[param.type.bits]
                params.append(f"{type} {name}")
                continue
            type = _stored(param.element) if param in used else U8
            element = f"{'' if param in written else 'const '}{type}"
            restrict = "" if self.kernel.is_cooperative else dialect.restrict
            params.append(f"{dialect.pointer.format(element=element)} {restrict} {name}")
            if dialect.aligned:
                self.line(dialect.aligned.format(element=element, name=name))
        params.append(f"{dialect.pointer.format(element='i64')} {dialect.restrict} report")
        for buffer in (*touched_buffers(function, "shared"), *touched_buffers(function, "local")):
            array = f"{_stored(buffer.element)} {self.name(buffer)}[{buffer.length}];"
            self.line(f"{dialect.shared} {array}" if buffer.space == "shared" else array)
        if dialect.assume:  # So that what comes of a thread's index is worked out in 32 bits.
            in_range = f"{dialect.thread_index} < {self.kernel.threads}"
            self.line(dialect.assume.format(condition=in_range))
        self.body()
        entry = dialect.entry.format(threads=self.kernel.threads)
        heading = f"{entry} {ENTRY}(\n    " + ",\n    ".join(params) + ")\n{"
        declared = "\n".join(
            textwrap.fill(f"{type} {', '.join(names)};", 96, subsequent_indent="    ")
            for type, names in self.variables.items()
        )
        body = [textwrap.indent(declared, "    "), *self.lines]
        return "\n".join([dialect.preamble, heading, *body, "}\n"])

    def body(self) -> None:
        self.block(self.kernel.function.body, self.kernel.function.done)

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    def name(self, named: Var | Buffer | Label) -> str:
        """The C name of a value or a label: numbered, never taken from the user's own names."""
        if named not in self.names:
            letter = "v" if isinstance(named, Var) else "b" if isinstance(named, Buffer) else "L"
            self.names[named] = f"{letter}{next(self.numbers)}"
        return self.names[named]

    def value(self, value: Value) -> str:
        if isinstance(value, Var):
            return self.name(value)
        if not value.type.is_float:
            return f"(({value.type}){value.bits}UL)"
        if math.isfinite(value.value):
            return f"({value.value.hex()}{'f' if value.type is F32 else ''})"
        return self.reinterpret(Const(value.bits, UNSIGNED[value.type.bits]), value.type)

    def reinterpret(self, value: Value, type: Type) -> str:
        return self.dialect.reinterpret.format(type=type, value=self.value(value))

    def block(self, block: Block, following: Label) -> None:
        """Print a block, after which control falls through to the label `following`."""
        for statement in block.statements:
            self.statement(statement)
        if exit := block.exit:
            self.deliver(exit.target, exit.values)
            if exit.target is self.kernel.function.done:
                self.line(self.finish)
            elif exit.target is not following:
                self.jumped_to.add(exit.target)
                self.line(f"goto {self.name(exit.target)};")

    def nested(self, opening: str, block: Block, following: Label) -> None:
        self.line(opening)
        self.depth += 1
        self.block(block, following)
        self.depth -= 1

    def declare(self, label: Label) -> None:
        for param in label.params:
            self.variables[param.type].append(f"to_{self.name(param)}")

    def deliver(self, label: Label, values: Sequence[Value]) -> None:
        for param, value in zip(label.params, values, strict=True):
            self.line(f"to_{self.name(param)} = {self.value(value)};")

    def place(self, label: Label) -> None:
        if label in self.jumped_to:
            self.line(f"{self.name(label)}:;")

    def receive(self, label: Label) -> None:
        for param in label.params:
            self.define(param, f"to_{self.name(param)}")

    def define(self, variable: Var, expression: str) -> None:
        self.variables[variable.type].append(self.name(variable))
        self.line(f"{self.name(variable)} = {expression};")

    def statement(self, statement: Statement) -> None:
        match statement:
            case Apply(result):
                self.define(result, f"({result.type})({self.expression(statement)})")
            case Load(results, buffer, index):
                for offset, result in enumerate(results):
                    self.define(result, self.access(buffer, index, offset))
                self.fence(buffer)
            case Store(buffer, index, values):
                self.fence(buffer)
                for offset, value in enumerate(values):
                    self.line(f"{self.access(buffer, index, offset)} = {self.value(value)};")
            case Atomic(result, update, buffer, index, values):
                name = self.dialect.atomic.format(
                    update=update, type=result.type, space=buffer.space
                )
                args = [f"&{self.element(buffer, index, 0)}", *map(self.value, values)]
                call = f"{name}({', '.join(args)})"
                if self.dialect.atomic_load and (update, *values) == ("or", Const(0, result.type)):
                    call = self.dialect.atomic_load.format(address=args[0], type=result.type)
                self.fence(buffer)
                self.define(result, call)
                self.fence(buffer)
            case Check(condition):
                self.line(
                    f"if (!{self.value(condition)}) {{ {self.report(statement)} {self.finish} }}"
                )
            case Barrier():
                self.barrier()
            case Fence():
                self.line(f"{self.dialect.fence};")
            case WarpOp(results, operation, args):
                call = self.dialect.warp[operation].format(*map(self.value, args))
                if results:
                    self.define(results[0], call)
                else:
                    self.line(f"{call};")
            case If() | Scope() | Loop():
                self.region(statement)

    def fence(self, accessed: Buffer) -> None:
        if accessed in self.kernel.signals and not self.kernel.is_cooperative:
            self.line(f"{self.dialect.fence};")

    def barrier(self) -> None:
        self.line(f"{self.dialect.barrier};")

    def report(self, failure: Check) -> str:
        details = enumerate(failure.details, 1)
        notes = "".join(f" report[{i}] = {self.value(detail)};" for i, detail in details)
        return f"if (claim(report, {1 + self.kernel.faults.index(failure.fault)})) {{{notes} }}"

    def element(self, buffer: Buffer, index: Value, offset: int) -> str:
        return f"{self.name(buffer)}[{self.value(index)}{f' + {offset}' if offset else ''}]"

    def access(self, buffer: Buffer, index: Value, offset: int) -> str:
        element, type = self.element(buffer, index, offset), _stored(buffer.element)
        if buffer not in self.coherent or buffer.space == "local":
            return element
        return self.dialect.volatile.format(element=element, type=type, space=buffer.space)

    def region(self, region: If | Scope | Loop) -> None:
        self.declare(region.done)
        match region:
            case If(condition, then, otherwise, done):
                self.nested(f"if ({self.value(condition)}) {{", then, done)
                self.nested(self.otherwise(region), otherwise, done)
            case Scope(body, done):
                self.nested("{", body, done)
            case Loop(initial, head):
                self.declare(head)
                self.deliver(head, initial)
                self.loop(region)
        self.line("}")
        self.place(region.done)
        self.receive(region.done)

    def otherwise(self, branch: If) -> str:
        return "} else {"

    def loop(self, loop: Loop, heading: str = "for (;;) {") -> None:
        """Print a loop, all but its closing brace."""
        self.line(heading)
        self.depth += 1
        self.receive(loop.head)
        self.nested("{", loop.body, loop.head)
        self.line("}")
        self.place(loop.head)
        self.depth -= 1

    def fits_32_bits(self, value: Value) -> bool:
        is_small = isinstance(value, Const) and value.type is U64 and value.value <= U32.max
        return is_small or value.type is U32 or value in self.narrow

    def expression(self, apply: Apply) -> str:
        op, dialect, args = apply.op, self.dialect, [self.value(arg) for arg in apply.args]
        if not args:
            return dialect.thread_index if op is ops.THREAD_INDEX else dialect.block_index
        type = apply.args[0].type
        if op in _FUNCTIONS:
            return f"{_FUNCTIONS[op]}{dialect.float32_suffix * (type is F32)}({', '.join(args)})"
        if op is ops.BITCAST:
            return self.reinterpret(apply.args[0], apply.result.type)
        if op is ops.NOT and type is BOOL:
            return f"!{args[0]}"
        if apply.result.type is U64 and dialect.wide_product:
            fits = [self.fits_32_bits(arg) for arg in apply.args]
            if op in (ops.AND, ops.CAST) and any(fits):
                self.narrow.add(apply.result)
            if op is ops.MULTIPLY and all(fits):
                return dialect.wide_product.format(*args)
        if op in _WRAPPING and type.is_integer:
            args = [f"({UNSIGNED[max(type.bits, U32.bits)]}){arg}" for arg in args]
        first = isinstance(apply.args[0], Const) and len(args) > 1
        if _may_order_zeros(apply):
            args[first] = f"hidden_{type}({args[first]})"
        elif _may_order_in_16_bits(apply):
            args[first] = f"(i32)hidden_u32((u32){args[first]})"
        template = _SIGNED_QUOTIENT if op is ops.QUOTIENT and type.is_signed else _OPERATORS[op]
        text = template.format(*args, last_bit=type.bits - 1)
        is_hidden = _may_negate_in_16_bits(apply) or _may_divide_in_16_bits(apply)
        return f"hidden_u32((u32)({text}))" if is_hidden else text
