"""Run a block of many threads on a vector of few lanes.

The code between two barriers becomes a loop over the block's threads, a vector at a time. The
control flow around the barriers is the same for every thread (see `converge`), so it runs once. A
value that crosses a barrier is computed again if that is cheap, which keeps indices linear, and is
otherwise kept in an array with an element for each thread.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence

from abreast.errors import UnsupportedError
from abreast.ir import ops
from abreast.ir.kernel.analyses.barriers import first_barrier
from abreast.ir.kernel.analyses.uniformity import Uniformity
from abreast.ir.kernel.nodes import (
    ZERO,
    Apply,
    Assume,
    Barrier,
    Block,
    Buffer,
    Const,
    Function,
    If,
    Jump,
    Label,
    Load,
    Loop,
    Region,
    Scope,
    Statement,
    Store,
    Value,
    Var,
    bytes_in,
    fresh,
    operands,
    results,
    walk,
    written_buffers,
)
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import I64, Type

_MAX_REDONE = 12
"""The most ops that are computed again to avoid keeping a value."""
_MAX_STACK_BYTES = 2**22


def serialise_threads(function: Function, threads: int, lanes: int) -> Function:
    serialised = _Serialiser(function, threads, lanes).function(function)
    if (size := bytes_in(serialised, "shared")) > _MAX_STACK_BYTES:
        cause = (
            f"a block's threads hold {size:,} bytes across a barrier, which is too much for a CPU"
        )
        raise UnsupportedError(cause, remedy="Use smaller blocks or smaller local arrays.")
    return serialised


def _uses(statements: Iterable[Statement], exit: Jump | None = None) -> Counter[Value]:
    return Counter(v for part in walk(Block(tuple(statements), exit)) for v in operands(part))


class _Serialiser(Rewriter):
    def __init__(self, function: Function, threads: int, lanes: int) -> None:
        super().__init__()
        self.threads, self.lanes = threads, lanes
        self.stride = Uniformity(function, threads, changing=written_buffers(function)).stride
        self.has_barriers = first_barrier(function.body.statements) is not None
        self.uses = _uses(function.body.statements, function.body.exit)
        self.outer: set[Value] = {p for p in function.params if isinstance(p, Var)}
        """The uniform values that are visible between the loops."""
        self.redone: dict[Value, list[Apply]] = {}
        """For a value that is computed again, the ops that it takes."""
        self.kept: dict[Value, Buffer] = {}
        self.first: Value = ZERO
        self.thread: Value = ZERO
        """In a loop over the threads, the index of the first lane's and of each lane's."""

    def function(self, function: Function) -> Function:
        done, body = self.label(function.done), function.body
        if not self.has_barriers:
            body = Block((Scope(body, function.done),), Jump(whole := Label()))
            self.labels[whole] = done
        return Function(function.params, self.collective(body), done)

    def collective(self, block: Block) -> Block:
        def write() -> Jump | None:
            run: list[Statement] = []
            for statement in block.statements:
                steers = isinstance(statement, Region) and statement.escapes()
                if not (steers or first_barrier([statement])):
                    run.append(statement)
                    continue
                if isinstance(statement, Loop):
                    self.together(
                        statement, self.each_thread(run, statement.head, statement.initial)
                    )
                elif isinstance(statement, If):
                    steering = [statement.condition]
                    self.together(statement, self.each_thread(run, fresh(steering), steering))
                else:
                    self.together(statement, self.each_thread(run, Label(), ()))
                run = []
            exit = block.exit or Jump(Label())
            values = self.each_thread(run, exit.target, exit.values)
            return block.exit and Jump(self.labels[exit.target], values)

        return self.out.block(write)

    def together(self, statement: Statement, given: tuple[Value, ...]) -> None:
        """Emit a statement that runs once for the whole block.

        `given` is a branch's condition, or a loop's uniform initial values.
        """
        if isinstance(statement, Barrier):
            return
        assert isinstance(statement, If | Scope | Loop)
        done = self.uniform_part(statement.done)
        match statement:
            case If(_, then, otherwise):
                statement = If(given[0], self.collective(then), self.collective(otherwise), done)
            case Scope(body):
                statement = Scope(self.collective(body), done)
            case Loop(_, head, body):
                statement = Loop(given, self.uniform_part(head), self.collective(body), done)
        made = dict(zip(done.params, self.out.region(statement), strict=True))
        self.values = {old: made.get(new, new) for old, new in self.values.items()}  # type: ignore[arg-type]

    def uniform_part(self, label: Label) -> Label:
        """The label without its varying parameters, which travel in arrays."""
        params = [param for param in label.params if self.stride(param) == 0]
        self.labels[label] = renamed = fresh(params)
        self.bind(params, renamed.params)
        self.outer.update(params)
        return renamed

    def each_thread(
        self, run: Sequence[Statement], label: Label, values: Sequence[Value]
    ) -> tuple[Value, ...]:
        """Run statements for every thread, then give `values` to `label`. Return the uniform.

        If a uniform parameter is given a value that might vary, any one thread's is taken.
        """
        run = [statement for statement in run if not self.is_hoisted(statement)]
        inside = _uses(run)
        wanted = [
            v for s in run for v in results(s) if self.uses[v] > inside[v] and v not in self.redone
        ]
        pairs = [*zip(label.params, values, strict=True)]
        deliveries = {p: v for p, v in pairs if self.stride(p) != 0 or self.stride(v) != 0}
        stores = [*((value, value) for value in wanted), *deliveries.items()]
        if stores or not all(isinstance(statement, Apply | Assume) for statement in run):
            self.loop_over_threads(run, stores)
        for value in (*wanted, *deliveries):
            if self.stride(value) == 0:
                self.values[value] = self.out.load(self.kept[value], ZERO)[0]
                self.outer.add(value)
        return self.each(p if p in deliveries else v for p, v in pairs if self.stride(p) == 0)

    def is_hoisted(self, statement: Statement) -> bool:
        """Compute a uniform op once, outside the loop. Note how a cheap varying one is redone."""
        if not isinstance(statement, Apply):
            return False
        result = statement.result
        inner = [arg for arg in statement.args if isinstance(arg, Var) and arg not in self.outer]
        if not inner and statement.op is not ops.THREAD_INDEX:
            self.statement(statement)
            self.outer.add(result)
            return True
        if not result.type.is_float and all(arg in self.redone for arg in inner):
            steps = [*{step: None for arg in inner for step in self.redone[arg]}, statement]
            if len(steps) <= _MAX_REDONE and self.stride(result) != 0:
                self.redone[result] = steps
        return False

    def loop_over_threads(
        self, run: Sequence[Statement], stores: Sequence[tuple[Var, Value]]
    ) -> None:
        out, head, done, skipped = self.out, Label((Var(I64, "first"),)), Label(), Label()
        (self.first,) = head.params
        threads, made = Const(self.threads, I64), {v for s in run for v in results(s)}

        def for_lanes() -> Jump:
            for value in (*_uses(run), *(value for _, value in stores)):
                if value not in made:
                    self.recall(value)
            self.splice(Block(tuple(run), None))
            for place, value in stores:
                out.store(*self.place_of(place), [self.value(value)])
            return Jump(skipped)

        def body() -> Jump:
            lane, last = out.apply(ops.THREAD_INDEX), Const(self.threads - 1 & -self.lanes, I64)
            for low, high in (
                (ZERO, self.first),
                (self.first, last),
                (lane, Const(self.lanes - 1, I64)),
            ):
                out.statements.append(Assume(out.apply(ops.LESS_EQUAL, low, high)))
            self.thread = out.apply(ops.ADD, self.first, lane)
            exists = out.apply(ops.LESS, self.thread, threads)
            out.region(If(exists, out.block(for_lanes), Block((), Jump(skipped)), skipped))
            following = out.apply(ops.ADD, self.first, Const(self.lanes, I64))
            more = out.apply(ops.LESS, following, threads)
            out.region(If(more, Block((), Jump(again := Label())), Block((), Jump(done)), again))
            return Jump(head, (following,))

        out.region(Loop((ZERO,), head, out.block(body), done))

    def recall(self, value: Value) -> None:
        if value in self.redone:
            self.splice(Block(tuple(self.redone[value]), None))
        elif value in self.kept and value not in self.outer:
            assert isinstance(value, Var)
            self.values[value] = self.out.load(*self.place_of(value))[0]

    def place_of(self, value: Var) -> tuple[Buffer, Value]:
        uniform = self.stride(value) == 0
        if value not in self.kept:
            self.kept[value] = Buffer(
                value.type, value.name, "shared", 1 if uniform else self.threads
            )
        return self.kept[value], ZERO if uniform else self.thread

    def apply(self, op: ops.Op, args: tuple[Value, ...], type: Type) -> Value:
        """Emit an op. A vector within one row of the block has one y, and an x that is linear."""
        match op, args:
            case ops.THREAD_INDEX, _:
                return self.thread
            case _, (self.thread, Const(int(n)) as operand) if isinstance(self.thread, Var):
                row = {ops.SHIFT_RIGHT: 1 << n % 64, ops.AND: n + 1}.get(op, n)
                if op in _ROW_OPS and n >= 0 and row % self.lanes == 0:
                    of_first = self.out.apply(op, self.first, operand)
                    if op in (ops.FLOOR_DIVIDE, ops.SHIFT_RIGHT):
                        return of_first
                    return self.out.apply(ops.ADD, of_first, self.out.apply(ops.THREAD_INDEX))
        return super().apply(op, args, type)

    def statement(self, statement: Statement) -> None:
        """Copy a statement, interleaving local arrays so that lanes at one index are neighbours."""
        if not (isinstance(statement, Load | Store) and statement.buffer.space == "local"):
            super().statement(statement)
            return
        out, local = self.out, statement.buffer
        copies, own = (
            (self.threads, self.thread)
            if self.has_barriers
            else (self.lanes, out.apply(ops.THREAD_INDEX))
        )
        array = self.buffers.setdefault(
            local, Buffer(local.element, local.name, "shared", local.length * copies)
        )
        start = out.apply(
            ops.ADD, out.apply(ops.MULTIPLY, self.value(statement.index), Const(copies, I64)), own
        )
        for offset, part in enumerate(
            statement.results if isinstance(statement, Load) else statement.values
        ):
            index = out.apply(ops.ADD, start, Const(offset * copies, I64))
            if isinstance(statement, Store):
                out.store(array, index, [self.value(part)])
            else:
                self.bind(statement.results[offset : offset + 1], out.load(array, index))


_ROW_OPS = (ops.FLOOR_DIVIDE, ops.SHIFT_RIGHT, ops.REMAINDER, ops.AND)
