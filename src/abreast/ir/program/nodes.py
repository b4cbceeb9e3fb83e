"""The statements of the program IR.

Scalars and their ops are the kernel IR's, and as there, values leave a block only by a `Jump` to
a `Label`. An array statement is a `Formula`, which gives one element from its indices, and what is
done with the elements. Views, broadcasts and gathers are only the indices that a formula reads at.

Nothing raises. A statement that fails leaves by the latest `Checkpoint`, from which Python runs the
original code, and so raises its own exception or carries on. No write comes between a checkpoint
and a failure, unless it is to memory that was allocated after the checkpoint.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.nodes import Apply, Const, Value, Var, node
from abreast.ir.program.boundary import Array, Called, DType, Exit, Guard, Handle, Input, Object
from abreast.ir.program.boundary import Literal as _Literal

T = TypeVar("T")

Name: TypeAlias = Var | Handle
Operand: TypeAlias = Value | Handle | None
"""What a jump passes. None stands for a handle that will not be used."""


@dataclass(slots=True, eq=False)
class Label:
    """A jump's target. Its parameters, and its jumps' values, are filled in once all are known."""

    params: tuple[Name, ...] = ()


@dataclass(slots=True, eq=False)
class Jump:
    target: Label
    values: tuple[Operand, ...] = ()


@node
class Block:
    statements: tuple[Statement, ...]
    exit: Jump | None
    """The jump that ends the block, or None if control never gets this far."""


@node
class If:
    condition: Value
    then: Block
    otherwise: Block
    done: Label


@node
class Scope:
    """A block that can be left early."""

    body: Block
    done: Label
    is_exact: bool = False
    """Whether `fastmath` leaves its scalars alone, since two copies of them must round alike."""


@node
class Loop:
    """Run `body` again at each jump to `head`. It ends only by a jump to an outer label."""

    initial: tuple[Operand, ...]
    head: Label
    body: Block


@node
class For:
    """A loop of at most `count` iterations, which leaves its last values in `head`'s parameters."""

    count: Value
    counter: Var
    initial: tuple[Operand, ...]
    head: Label
    body: Block


@node
class Evaluate:
    """Call a function of the kernel IR. It fails if one of that function's checks does."""

    results: tuple[Var, ...]
    function: kernel.Function
    args: tuple[Value, ...]


@node
class Check:
    condition: Value


@node
class Index:
    """Count a negative index from the end, and fail if it is out of range."""

    result: Var
    value: Value
    extent: Value


@node
class Read:
    """Read one element, at indices that are known to be in range. A complex one has two parts."""

    results: tuple[Var, ...]
    array: Array
    indices: tuple[Value, ...]
    line: Line | None = None


@node
class Write:
    array: Array
    indices: tuple[Value, ...]
    values: tuple[Value, ...]
    line: Line | None = None


@node
class Allocate:
    result: Array
    zeroed: bool = False


@node
class Alias:
    """Another array in the same memory."""

    result: Array
    source: Array
    offset: Value | None
    """The view's offset in bytes. None gives the same array under a better description."""


@node
class Formula:
    """Values for each position of a shape. Its statements neither write nor fail."""

    shape: tuple[Value, ...]
    indices: tuple[Var, ...]
    statements: tuple[Statement, ...]
    values: tuple[Value, ...]
    lines: frozenset[Line] = frozenset()
    """The user's lines whose work the formula does."""


Line: TypeAlias = tuple[str, int]


@node
class Map:
    """New arrays of one shape and order, each of which takes the next of the values."""

    results: tuple[Array, ...]
    formula: Formula


@node
class Assign:
    """Write elements that are all different, as if every read came before every write.

    The formula's values are the indices to write at, and then the element.
    """

    array: Array
    formula: Formula


@node
class Scatter:
    """Write elements in C order, so that one may be written or combined with again."""

    array: Array
    formula: Formula
    combine: kernel.Function | None = None


@node
class Monoid:
    """A function from two sets of values to one, and the values that change nothing under it."""

    combine: kernel.Function
    neutral: tuple[Const, ...]
    in_order: bool = False
    """Whether it must take the values one by one, as a product of floats must not to overflow."""
    dtypes: tuple[DType, ...] = ()
    """The numbers that the values are parts of, if any is complex."""


@node
class Fold:
    """Combine the values of all positions. Each monoid takes the next of them."""

    results: tuple[Var, ...]
    formula: Formula
    monoids: tuple[Monoid, ...]
    order: tuple[int, ...]
    """The axes, from the outermost loop to the innermost."""


@node
class Reduce:
    """Combine values along some axes, and round them to the dtypes of arrays that have the rest."""

    results: tuple[Array, ...]
    formula: Formula
    monoid: Monoid
    order: tuple[int, ...]
    axes: tuple[int, ...]
    is_a_fold: bool = False
    """Whether it stands for a `Fold`, and so has the order of one."""


@node
class Scan:
    """Running totals along an axis, strictly in order."""

    result: Array
    formula: Formula
    combine: kernel.Function
    axis: int


@node
class Nonzero:
    """A row of indices for each position at which the formula holds, in C order.

    The count of those, which is the length of the result, has been found beforehand.
    """

    result: Array
    formula: Formula


@node
class Call:
    """Have Python call a function, and fail if it raises or its results do not pass the guards."""

    call: Called
    results: tuple[Guard, ...]
    is_tuple: bool = False
    has_effects: bool = False
    """Whether it must not be made twice. Such a call has done nothing if it raises."""


class Library(enum.Enum):
    """The kinds of call that a device may make, by how their work grows."""

    PRODUCT = enum.auto()
    FACTORISATION = enum.auto()
    TRANSFORM = enum.auto()
    """A Fourier transform, or a sort."""


@node
class Foreign:
    """Call a C function that an extension module exports. It has effects, and cannot fail."""

    results: tuple[Var, ...]
    module: str
    symbol: str
    args: tuple[Value | Array, ...]


@node
class Checkpoint:
    exit: Exit


@node
class Poll:
    """Count work, and now and then let other threads and signal handlers run.

    It fails if a handler has raised, or if an input is no longer in its place.
    """

    work: Value
    line: Line | None = None
    """The line of the user's loop whose iterations begin with it."""


@node
class Return:
    exit: Exit


MAX_BLOCKS_AT_ONCE = 1024
"""How far blocks may overlap: one begins only when those so far before it have ended."""


class Sharing(enum.IntEnum):
    """How many blocks a launch has, unless it says so itself."""

    BY_WORK = 0
    ONE_A_CORE = -1


@node
class Launch:
    """Run a kernel, which is what an array statement becomes on the CPU, and give its block count.

    Blocks share out one of some axes. The kernel's first parameters are which one that is, how
    much of it each block has, and the extents of those axes.
    """

    result: Var
    kernel: kernel.Kernel
    extents: tuple[Value, ...]
    args: tuple[Value | Array, ...]
    work: Value
    """About how many additions the launch is worth."""
    blocks: Value
    """The most blocks that the launch may have, or a `Sharing`."""
    may_stop: bool
    """Whether it writes only new memory, so that a signal handler can cut it short."""
    streams: Value
    """Whether what it writes is too large for the cache to be of use."""


@node
class Parallel:
    """Run a body for each of some blocks, on any cores. It has no checkpoints, and calls no Python.

    The result is the fuel that was burnt, which is positive, or else why the blocks were stopped.
    """

    FAILED = 0
    EXHAUSTED = -2
    """A core has spent its allowance."""
    INTERRUPTED = -1
    """A `Poll` of the region's would have failed."""

    result: Var
    blocks: Value
    block: Var
    body: Block
    done: Label
    allowance: Value
    """The most fuel that one core may burn, or 0 if the blocks are never to be stopped."""


@node
class Lanes:
    """Run a kernel of one block on this core, inside a `Parallel`. It fails if a lane does."""

    kernel: kernel.Kernel
    args: tuple[Value | Array, ...]


@node
class Dispatch:
    """Run all the blocks of a kernel that is compiled already, as a pattern's or a user's is."""

    launcher: Any
    blocks: Value
    args: tuple[Value | Array, ...]
    is_brief: bool
    """Whether it is sure to take less time than waking a core or releasing the GIL would."""
    on_fault: Callable[..., None]
    """Takes a fault's number and details. If it does not raise, the statement fails."""


@node
class Enqueue:
    """Have a device run a kernel, after all that it was given before, and do not wait for it.

    The kernel's parameters are a buffer and an offset for each array, and then the scalars. Its
    arrays are first copied to the device, unless they are there.
    """

    INTERRUPTED, DONE, FAULTED = range(3)
    FUEL = 2048
    """The work that a launch counts as for the next `Poll`, however little it has."""

    results: tuple[Var, ...]
    """One of those three, after the first of which Python has raised. If that is not wanted, the
    statement fails unless it is done."""
    kernel: kernel.Kernel
    blocks: Value
    arrays: tuple[Array, ...]
    scalars: tuple[Value, ...]
    written: tuple[Array, ...]
    replaced: Value
    """How many bytes it writes of each of those without reading them, if that may be all."""
    work: Value
    """About how many additions it is worth."""
    is_thin: bool = False
    """Whether one block is likely to be enough, as for the boundary of a grid."""
    number: int = -1
    """Its place among the program's, once they are all known."""


class Claim(enum.IntEnum):
    """What the host is about to do with an array that a device may have."""

    READ = 0
    WRITE = 1
    DISCARD = 2
    """Nothing: its elements do not matter yet, so no copy either way is needed."""


@node
class Transfer:
    """Bring an array to the host, or only one element, unless it is there."""

    array: Array
    claim: Claim
    indices: tuple[Value, ...] | None = None


@node
class Exchange:
    """Give an array the block in which a device has a spare's elements, if that can be done.

    The result says whether it was. The spare is not to be read after that.
    """

    result: Var
    array: Array
    spare: Array


@node
class Attach:
    """Begin the session, at an address, by which the runtime knows where each array is."""

    session: Value
    handlers: Object
    """What the session calls, which must be alive until then."""


@node
class Scratch:
    """An array of the runtime's, so many words into it, which lasts until the next one is made."""

    result: Array
    offset: int


@node
class Locate:
    """The address of an array's first element."""

    result: Var
    array: Array


@node
class Support:
    """Call a routine of the runtime's, on the addresses of arrays and on integers."""

    routine: str
    args: tuple[Value | Array, ...]
    results: tuple[Var, ...] = ()
    has_context: bool = False
    """Whether the routine takes the region's context first."""


@node
class Prefetch:
    """Have an element brought into the cache. Its indices may be out of range."""

    array: Array
    indices: tuple[Value, ...]


@node
class Retain:
    handle: Handle


@node
class Release:
    handle: Handle


Nest: TypeAlias = Map | Assign | Scatter | Fold | Reduce | Scan | Nonzero
Control: TypeAlias = If | Scope | Loop | For | Parallel
OnDevice: TypeAlias = Enqueue | Transfer | Exchange | Attach
Lowered: TypeAlias = (
    Launch | Lanes | Dispatch | Scratch | Locate | Support | Prefetch | Retain | Release | OnDevice
)
Statement: TypeAlias = (
    Apply
    | Evaluate
    | Check
    | Index
    | Read
    | Write
    | Allocate
    | Alias
    | Call
    | Foreign
    | Checkpoint
    | Poll
    | Return
    | Nest
    | Control
    | Lowered
)


_FALLIBLE = Check | Index | Allocate | Call | Poll | Nest | Lanes | Dispatch | Transfer


@node
class Program:
    inputs: tuple[Input, ...]
    body: Block
    apart: bool = False
    """Whether an input array that is written to is known to share no memory with another."""


def blocks(statement: Statement) -> tuple[Block, ...]:
    if isinstance(statement, If):
        return statement.then, statement.otherwise
    return (statement.body,) if isinstance(statement, Scope | Loop | For | Parallel) else ()


def label_of(statement: Control) -> Label:
    return statement.head if isinstance(statement, Loop | For) else statement.done


def walk(statements: tuple[Statement, ...]) -> Iterator[Statement]:
    """Every statement, those in blocks and formulas too, in the order in which they are written."""
    for statement in statements:
        yield statement
        if isinstance(statement, Nest):
            yield from walk(statement.formula.statements)
        for block in blocks(statement):
            yield from walk(block.statements)


@functools.lru_cache(maxsize=4096)
def has_checks(function: kernel.Function) -> bool:
    return bool(kernel.faults_of(function))


def can_fail(statement: Statement) -> bool:
    """Whether a statement can itself leave by the checkpoint, as a nest may for lack of memory."""
    match statement:
        case Evaluate(function=function):
            return has_checks(function)
        case Launch(may_stop=may_stop):
            return may_stop
        case Enqueue(results):
            return not results
    return isinstance(statement, _FALLIBLE)


def written(statement: Statement) -> tuple[Array, ...]:
    """The arrays that a statement may change, leaving aside its blocks."""
    if isinstance(statement, Enqueue):
        return statement.written
    if isinstance(statement, Foreign):
        return tuple(arg for arg in statement.args if isinstance(arg, Array))
    return (statement.array,) if isinstance(statement, Write | Assign | Scatter | Exchange) else ()


def reads(formula: Formula) -> list[Read]:
    return [each for each in walk(formula.statements) if isinstance(each, Read)]


def defined(statement: Statement) -> tuple[Name, ...]:
    """The names that a statement makes visible to those after it."""
    match statement:
        case Apply() | Index() | Allocate() | Alias() | Scan() | Nonzero():
            return (statement.result,)
        case Launch() | Exchange() | Parallel() | Scratch() | Locate():
            return (statement.result,)
        case Evaluate() | Read() | Foreign() | Support() | Enqueue() | Map() | Fold() | Reduce():
            return statement.results
        case Call():
            return tuple(names_in(statement.results))
        case If() | Scope():
            return statement.done.params
        case For():
            return statement.head.params
    return ()


def defined_within(statements: tuple[Statement, ...]) -> set[Name]:
    """The names that some statements define at any depth, with what their loops carry."""
    inside = [*walk(statements)]
    carried = (each.head.params for each in inside if isinstance(each, Loop))
    return set[Name]().union(*map(defined, inside), *carried)


def used(statement: Statement) -> set[Name]:
    """The names that a statement and its formula, but not its blocks, need from before it."""
    match statement:
        case Apply():
            return {arg for arg in statement.args if isinstance(arg, Var)}
        case If():
            return set(names_in(statement.condition))
        case For():
            return set(names_in((statement.count, statement.initial)))
        case Loop():
            return set(names_in(statement.initial))
        case Scope():
            return set()
        case Parallel():
            return set(names_in((statement.blocks, statement.allowance)))
    names = set(names_in(statement)).difference(defined(statement))
    if isinstance(statement, Nest):
        inside = tuple(walk(statement.formula.statements))
        names.difference_update(statement.formula.indices, *map(defined, inside))
        names.difference_update(each.counter for each in inside if isinstance(each, For))
    return names


def names_in(part: object) -> Iterator[Name]:
    """Every name in any part of the IR. An array brings those of its shape and strides."""
    pending = [part]
    while pending:
        part = pending.pop()
        if isinstance(part, Var | Object):
            yield part
        elif isinstance(part, Array):
            yield part
            pending += part.shape + part.strides
        elif type(part) is tuple:
            pending += reversed(part)
        else:
            pending += [getattr(part, name) for name in reversed(fields_of(part))]


def fields_of(part: Any) -> tuple[str, ...]:
    """The fields of a part of the IR in which names can be. Other objects have none."""
    return _fields(part.__class__)


@functools.cache
def _fields(kind: Any) -> tuple[str, ...]:
    if kind is Apply:
        return "result", "args"
    if kind is _Literal or not kind.__module__.startswith(__package__):
        return ()
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    return tuple(field.name for field in fields if field.name != "line")


def values_by_result(made: Map | Reduce) -> dict[Array, tuple[Value, ...]]:
    return dict(zip(made.results, grouped(made.results, made.formula.values), strict=True))


def grouped(arrays: Sequence[Array], parts: Sequence[T]) -> list[tuple[T, ...]]:
    """The parts of one element of each array. A complex one has two."""
    rest = iter(parts)
    return [tuple(itertools.islice(rest, 1 + (array.dtype.kind == "c"))) for array in arrays]
