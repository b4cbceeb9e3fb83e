"""Bring all the threads that have not returned to every warp operation.

No device can ask which threads have taken the same branches, so the code keeps track itself. In a
region where threads may part, and that has a warp operation, every thread goes through every
branch, and round a loop until all have left it. One that has jumped notes the label that it waits
for, and does nothing until control gets there.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from abreast.ir import ops
from abreast.ir.kernel.analyses.barriers import Barriers
from abreast.ir.kernel.analyses.uniformity import Uniformity
from abreast.ir.kernel.analyses.warps import WarpUniformity
from abreast.ir.kernel.builder import Builder
from abreast.ir.kernel.nodes import (
    TRUE,
    WARP,
    ZERO,
    Barrier,
    Block,
    Buffer,
    Const,
    Function,
    If,
    Jump,
    Label,
    Loop,
    Region,
    Scope,
    Statement,
    Value,
    Var,
    WarpOp,
    fresh,
    has_warp_ops,
    results,
    walk,
)
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.kernel.rewriter import Rewriter
from abreast.ir.types import I32, U32

Vote = Callable[[Builder, Value], Value]
"""Writes a test of whether a condition holds in any of the threads that keep together."""

_RUNNING, _NOBODY = Const(0, I32), Const(0, U32)


def predicate_warps(function: Function, threads: int) -> Function:
    """Keep each warp together, for a device that has warps."""

    def in_any(out: Builder, condition: Value) -> Value:
        return out.apply(ops.NOT_EQUAL, *out.warp("ballot", condition), _NOBODY)

    return predicate(function, threads, WarpUniformity, in_any)


def predicate(function: Function, threads: int, analysis: type[Uniformity], vote: Vote) -> Function:
    """Keep together the threads that `analysis` compares and `vote` asks.

    What is left has no "absent", and uses no shuffle from a thread that has returned.
    """
    function = remove_dead_code(function)
    exits = Barriers(function, threads).exits
    return _Predicator(threads, exits, analysis(function, threads, exits), vote).function(function)


def _is_joint(*statements: Statement) -> bool:
    return any(isinstance(x, WarpOp | Barrier) for x in walk(Block(statements, None)))


class _Predicator(Rewriter):
    def __init__(
        self, threads: int, exits: Collection[Label], uniformity: Uniformity, vote: Vote
    ) -> None:
        super().__init__()
        self.exits, self.diverges, self.vote = exits, uniformity.diverges, vote
        self.has_gaps = threads % WARP != 0
        """Whether a warp may lack some threads by now."""
        self.awaited = Buffer(I32, "awaited", "local", 1)
        self.numbers: dict[Label, int] = {}
        """The labels of predicated regions, with what `awaited` holds for each."""
        self.carried: dict[Var, Buffer] = {}
        """The parameters of those labels."""
        self.way_out = Label()
        """Where a thread goes that jumps to one of them."""

    def function(self, function: Function) -> Function:
        self.returned = self.label(function.done)
        return Function(function.params, self.block(function.body), self.returned)

    def statement(self, statement: Statement) -> None:
        if isinstance(statement, WarpOp):
            self.exchange(statement, TRUE)
            return
        is_joint = has_warp_ops(statement)
        if isinstance(statement, Loop) or not is_joint:
            regions = (x for x in walk(Block((statement,), None)) if isinstance(x, Region))
            self.has_gaps |= any(self.diverges(x) and self.lets_return(x) for x in regions)
        if is_joint and isinstance(statement, If | Scope | Loop) and self.diverges(statement):
            self.has_gaps = True
            self.out.store(self.awaited, ZERO, [_RUNNING])
            self.predicated(statement)
        else:
            super().statement(statement)

    def lets_return(self, region: Region) -> bool:
        return any(not block.targets.isdisjoint(self.exits) for block in region.blocks())

    def exchange(self, statement: WarpOp, running: Value) -> None:
        """Emit a warp operation in which only the threads that are `running` count."""
        out, args, given = self.out, self.each(statement.args), tuple[Value, ...]()
        match statement.operation:
            case "absent" if running is TRUE:
                given = (_NOBODY,)
            case "absent":
                given = out.warp("ballot", out.apply(ops.NOT, running))
            case "ballot":
                given = out.warp("ballot", out.apply(ops.AND, running, *args))
            case "shuffle" if self.has_gaps:
                (own, lane), (present,) = args, out.warp("ballot", running)
                bit = out.apply(ops.AND, out.apply(ops.SHIFT_RIGHT, present, lane), Const(1, U32))
                is_missing = out.apply(ops.EQUAL, bit, _NOBODY)
                given = (out.apply(ops.SELECT, is_missing, own, *out.warp("shuffle", own, lane)),)
            case _:
                given = out.warp(statement.operation, *args)
        self.bind(statement.results, given)

    def awaits(self, number: int = 0) -> Value:
        return self.out.apply(ops.EQUAL, *self.out.load(self.awaited, ZERO), Const(number, I32))

    def predicated(self, region: If | Scope | Loop) -> None:
        self.expect(region.done)
        match region:
            case Scope(body):
                self.follow(body)
            case If(condition, then, otherwise):
                # An arm that needs no others goes first, since its threads may return in it.
                labels = {arm: self.expect(Label()) for arm in (then, otherwise)}
                yes, no = (Block((), Jump(label)) for label in labels.values())
                self.private([If(condition, yes, no, Label())])
                for arm in sorted(labels, key=lambda arm: _is_joint(*arm.statements)):
                    self.resume(labels[arm])
                    self.follow(arm)
            case Loop(initial, head, body):
                self.private([], Jump(self.expect(head), initial))
                again, done = Label(), Label()

                def iteration() -> Jump:
                    self.resume(head)
                    self.out.jump_unless(self.vote(self.out, self.awaits()), Jump(done))
                    self.follow(body)
                    return Jump(again)

                repeated = self.out.block(iteration)
                self.out.region(Loop((), again, repeated, done, region.span, region.is_open))
        self.resume(region.done)

    def expect(self, label: Label) -> Label:
        self.numbers[label] = len(self.numbers) + 1
        for param in label.params:
            self.carried[param] = Buffer(param.type, param.name, "local", 1)
        return label

    def resume(self, label: Label) -> None:
        """Wake the threads that wait for a label, with the values that they brought."""
        out = self.out
        woken = self.awaits(self.numbers[label]), _RUNNING, *out.load(self.awaited, ZERO)
        out.store(self.awaited, ZERO, [out.apply(ops.SELECT, *woken)])
        self.bind(label.params, [out.load(self.carried[x], ZERO)[0] for x in label.params])

    def follow(self, block: Block) -> None:
        """Emit a block that all the threads go through."""
        run: list[Statement] = []
        for statement in block.statements:
            if not _is_joint(statement):
                run.append(statement)
                continue
            self.private(run)
            self.out.span, run = statement.span, []
            match statement:
                case WarpOp():
                    self.exchange(statement, self.awaits())
                case If() | Scope() | Loop():
                    self.predicated(statement)
                case _:
                    self.out.statements.append(statement)
        self.private(run, block.exit)

    def private(self, run: Sequence[Statement], exit: Jump | None = None) -> None:
        """Emit statements for the running threads alone."""
        made = [value for statement in run for value in results(statement)]
        if not (run or exit):
            return
        self.way_out = done = fresh(made)
        self.labels[done] = done
        body = self.block(Block(tuple(run), exit or Jump(done, tuple(made))))
        skipped = Block((), self.empty_handed())
        self.bind(made, self.out.region(If(self.awaits(), body, skipped, done, self.out.span)))

    def jump(self, jump: Jump) -> Jump:
        if jump.target in self.exits:
            return Jump(self.returned)
        if jump.target not in self.numbers:
            return super().jump(jump)
        for param, value in zip(jump.target.params, self.each(jump.values), strict=True):
            self.out.store(self.carried[param], ZERO, [value])
        self.out.store(self.awaited, ZERO, [Const(self.numbers[jump.target], I32)])
        return self.empty_handed()

    def empty_handed(self) -> Jump:
        return Jump(self.way_out, tuple(Const.of(0, x.type) for x in self.way_out.params))
