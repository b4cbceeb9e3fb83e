"""The printers of OpenCL C, which let a kernel stop early and keep its barriers whole.

In the polling printer, a long loop reads the report before it starts, and gives up if that holds a
fault or a stop. One that may never end also reads it now and then.

The rounds printer makes a kernel one loop, with one barrier that every thread reaches every time.
OpenCL does not let a thread return or fail while others go on to a barrier, and PoCL miscompiles
barriers in branches and in loops with several exits. So in such a kernel a thread that comes to a
barrier notes where it is and goes to the end of the round. The next round resumes it there.
"""

from __future__ import annotations

from dataclasses import replace

from abreast.backends.c_printer import Dialect, Printer
from abreast.backends.faults import needs_report
from abreast.ir.kernel.analyses.barriers import first_barrier
from abreast.ir.kernel.analyses.trips import is_long, is_unbounded
from abreast.ir.kernel.analyses.uniformity import Uniformity
from abreast.ir.kernel.nodes import (
    Barrier,
    Block,
    Check,
    If,
    Jump,
    Kernel,
    Loop,
    Region,
    Scope,
    Statement,
    Value,
    Var,
    walk,
)

_STRETCH = 1024
_IS_STOPPED = "*(volatile __global u32*)report"


def is_polled(statement: Statement, kernel: Kernel) -> bool:
    """Whether a thread can give up in a statement. A `for` with no check of its own finishes."""
    loops = (x for x in walk(Block((statement,), None)) if isinstance(x, Loop) and is_long(x))
    may_poll = kernel.may_stop and any(loop.is_open or _can_fail(loop) for loop in loops)
    return may_poll and needs_report(kernel)


class PollingPrinter(Printer):
    give_up = Printer.finish
    _is_in_long_loop = False

    def loop(self, loop: Loop, heading: str = "for (;;) {") -> None:
        is_nested = self._is_in_long_loop
        if is_polled(loop, self.kernel):
            if not is_nested:
                self.line(f"if ({_IS_STOPPED}) {{ {self.give_up} }}")
            if loop.is_open:
                self.variables["u32"].append(trips := f"trips{next(self.numbers)}")
                self.line(f"{trips} = 0;")
                heading += (
                    f" if (++{trips} % {_STRETCH} == 0 && {_IS_STOPPED}) {{ {self.give_up} }}"
                )
            self._is_in_long_loop = True
        super().loop(loop, heading)
        self._is_in_long_loop = is_nested


def needs_rounds(kernel: Kernel) -> bool:
    """Whether a kernel must be printed as rounds.

    Not if its barriers are only in loops with one exit, and no thread stops before the last.
    """
    statements = kernel.function.body.statements
    waits = [position for position, each in enumerate(statements) if first_barrier([each])]
    if not waits:
        return False
    uniformity = Uniformity(kernel.function, kernel.threads)

    def is_plain(statement: Statement) -> bool:
        if not isinstance(statement, Region):
            return not isinstance(statement, Check)
        if is_polled(statement, kernel):
            return False
        if statement.escapes() or not first_barrier([statement]):
            return not statement.escapes() and not _can_fail(statement)
        if not isinstance(statement, Loop) or any(map(loops_apart, walk(statement.body))):
            return False
        others = [each for each in statement.body.statements if not is_plain(each)]
        return len(others) == 1 and is_exit(others[0], statement)

    def loops_apart(part: object) -> bool:
        """Whether only some threads run a loop here, which PoCL may drop between barriers."""
        if not (isinstance(part, If) and uniformity.diverges(part)):
            return False
        return any(isinstance(each, Loop) for arm in part.blocks() for each in walk(arm))

    def is_exit(statement: Statement, loop: Loop) -> bool:
        if not isinstance(statement, If) or uniformity.diverges(statement):
            return False
        arms = statement.then, statement.otherwise
        return statement.escapes() == {loop.done} and not any(arm.statements for arm in arms)

    return not all(map(is_plain, statements[: waits[-1] + 1]))


def may_mislead_pocl(kernel: Kernel) -> bool:
    """Whether, between barriers, it has a loop of which LLVM might make a version with no exit."""
    body = kernel.function.body
    if not first_barrier(body.statements):
        return False
    loops = [x for x in walk(body) if isinstance(x, Loop) and not first_barrier([x])]
    return any(is_unbounded(loop) or _exits(loop) > 1 for loop in loops)


def _exits(loop: Loop) -> int:
    outside = {loop.done, *loop.escapes()}
    return sum(isinstance(x, Jump) and x.target in outside for x in walk(loop.body))


def _can_fail(statement: Statement) -> bool:
    return any(isinstance(part, Check) for part in walk(Block((statement,), None)))


class RoundsPrinter(PollingPrinter):
    """Prints a kernel as rounds of one loop, around one barrier.

    `busy` tells whether any thread waits. Its three flags are set, read and cleared in turn.
    `failed` ends the block, whose other threads might wait for ever for the one that has failed.
    `resume` is volatile, or LLVM would thread the jumps through the barrier, and crash PoCL 5.
    """

    finish = "resume = -1; goto wait;"
    give_up = f"failed[turn] = 1; {finish}"
    _barriers = 0

    def body(self) -> None:
        barrier = f"{self.dialect.barrier};"
        self.line(f"{self.dialect.shared} i32 busy[3], failed[3];")
        self.line("busy[0] = busy[1] = failed[0] = failed[1] = failed[2] = 0;")
        self.line(f"volatile i32 resume = 0; i32 turn = 0; {barrier}")
        self.line("for (;;) {")
        self.depth += 1
        start = len(self.lines)
        super().body()
        rest, self.lines = self.lines[start:], self.lines[:start]
        self.line("if (resume < 0) goto wait;")
        for number in range(1, self._barriers + 1):
            self.line(f"if (resume == {number}) goto resume_{number};")
        self.lines += rest
        self.line(f"wait: if (resume > 0) busy[turn] = 1; {barrier}")
        self.line("if (!busy[turn] | failed[turn]) break;")
        self.line("busy[(turn + 2) % 3] = 0; turn = (turn + 1) % 3;")
        self.depth -= 1
        self.line("}")

    def report(self, failure: Check) -> str:
        return f"{super().report(failure)} failed[turn] = 1;"

    def barrier(self) -> None:
        self._barriers += 1
        self.line(f"resume = {self._barriers}; goto wait; resume_{self._barriers}:;")

    def region(self, region: If | Scope | Loop) -> None:
        """Print a region. A resumable loop waits in every iteration, lest it have two entries."""
        if isinstance(region, Loop) and first_barrier([region]):
            body = Block((Barrier(), *region.body.statements), region.body.exit)
            region = replace(region, body=body)
        super().region(region)


class PoclPrinter(RoundsPrinter):
    """Prints rounds for PoCL.

    Variables that outlive a round are volatile, or PoCL 3 would copy them all at every round.
    """

    def __init__(self, kernel: Kernel, dialect: Dialect) -> None:
        super().__init__(kernel, dialect)
        self._defined_after: dict[Var, int] = {}
        """How many barriers precede each variable, until it is found to be used after another."""

    def loop(self, loop: Loop, heading: str = "for (;;) {") -> None:
        """Print a loop with an exit that is never taken, and that no optimiser can remove.

        LLVM can make a version of a loop that has none. Though it never runs, PoCL then takes the
        barrier for one that may be missed, and adds another where only some threads come.
        """
        super().loop(loop, f"{heading} if (resume < 0) goto wait;")

    def define(self, variable: Var, expression: str) -> None:
        super().define(variable, expression)
        self._defined_after[variable] = self._barriers

    def value(self, value: Value) -> str:
        text = super().value(value)
        if isinstance(value, Var) and self._defined_after.get(value) not in (None, self._barriers):
            del self._defined_after[value]
            self.variables[f"volatile {value.type}"].append(text)
            self.variables[value.type].remove(text)
            if not self.variables[value.type]:
                del self.variables[value.type]
        return text
