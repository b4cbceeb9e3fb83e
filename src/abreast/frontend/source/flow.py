"""A code object as a graph of steps, with the accidents of its compilation taken out.

How CPython lays out, inverts and threads jumps depends on its version and even on line breaks. Here
every jump is threaded as far as it goes, so spellings of one expression give one graph.

Two kinds of step are ours. Both go to `successors[truth]`:

    BRANCH  pops a value and tests it.
    CHAIN   is a comparison of `a < b < c` other than the last. If true, it leaves `b` on the stack.

Either may have `keeps`: the truth for which the tested value is left behind, as by `and` and `or`.
"""

from __future__ import annotations

import dis
from collections.abc import Callable
from types import CodeType
from typing import Any

from abreast.frontend.source.instructions import decode

OPPOSITES = {"is": "is not", "is not": "is", "in": "not in", "not in": "in"}
"""The comparisons that have an exact negation, which CPython substitutes freely."""


class Step:
    """One operation, and where control goes after it."""

    __slots__ = ("argument", "handler", "keeps", "name", "place", "successors")
    __match_args__ = ("name", "argument", "successors")

    def __init__(self, name: str, argument: Any, place: dis.Positions) -> None:
        self.name = name
        self.argument = argument
        self.place = place
        self.keeps: bool | None = None
        self.successors: list[Step] = []
        self.handler: Step | None = None

    def become(
        self, name: str, argument: Any, successors: list[Step], keeps: bool | None = None
    ) -> None:
        """Turn this step into an equivalent one, which is sound however many steps lead here."""
        self.name, self.argument, self.successors, self.keeps = name, argument, successors, keeps


def flow_of(code: CodeType) -> Step:
    """The flow graph of `code`, as its first step."""
    steps = _link(code)
    for rules in _PHASES:
        for step in reversed(steps):  # so that a rule mostly looks ahead at finished steps
            step.successors = [_past_jumps(successor) for successor in step.successors]
            for rule in rules:
                rule(step)
    return _past_jumps(steps[0])


def _link(code: CodeType) -> list[Step]:
    steps: list[Step] = []
    offsets, targets = [], []
    at: dict[int, Step] = {}
    for instruction, operations in decode(code):
        for operation in operations:
            step = Step(
                operation.name, operation.argument, instruction.positions or dis.Positions()
            )
            at.setdefault(instruction.offset, step)
            steps.append(step)
            offsets.append(instruction.offset)
            targets.append(operation.targets)
    for step, following, where in zip(steps, [*steps[1:], steps[-1]], targets, strict=True):
        step.successors = [following if offset is None else at[offset] for offset in where]
    for entry in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        for step, offset in zip(steps, offsets, strict=True):
            if entry.start <= offset < entry.end:
                step.handler = at[entry.target]
    return steps


def _past_jumps(step: Step) -> Step:
    seen = set()
    while step.name == "GOTO" and step not in seen:  # `while True: pass` is a ring of jumps
        seen.add(step)
        (step,) = step.successors
    return step


def _fold_not(step: Step) -> None:
    """Branching on `not x` is branching on `x` the other way, and `not not not x` is `not x`."""
    match step:
        case Step("UNARY_NOT", _, [Step("BRANCH", _, [if_false, if_true], keeps=None)]):
            step.become("BRANCH", None, [if_true, if_false])
        case Step("UNARY_NOT", _, [Step("UNARY_NOT", _, [Step("UNARY_NOT", _, after)])]):
            step.successors = after


def _fuse_short_circuit(step: Step) -> None:
    """Fuse an `and` or an `or`, which tests a copy and drops the original on one side."""
    match step:
        case Step("COPY", 1, [Step("BRANCH", _, [if_false, Step("POP_TOP", _, [if_true])])]):
            step.become("BRANCH", None, [if_false, if_true], keeps=False)
        case Step("COPY", 1, [Step("BRANCH", _, [Step("POP_TOP", _, [if_false]), if_true])]):
            step.become("BRANCH", None, [if_false, if_true], keeps=True)


def _fuse_chain(step: Step) -> None:
    """Make one step of a link of `a < b < c`, which saves `b` and drops it if the chain breaks."""
    match step:
        case Step("SWAP", 2, [Step("COPY", 2, [Step("COMPARE_OP", symbol, [branch])])]):
            match branch.name, branch.keeps, branch.successors:
                case "BRANCH", None, [Step("POP_TOP", _, [broken]), rest]:
                    step.become("CHAIN", symbol, [broken, rest])
                case "BRANCH", False, [Step("SWAP", 2, [Step("POP_TOP", _, [broken])]), rest]:
                    step.become("CHAIN", symbol, [broken, rest], keeps=False)


def _skip_inlined_builtin(step: Step) -> None:
    """Keep the plain call of `any(x for ...)`, and skip the loop that 3.14 adds for the builtin."""
    match step:
        case Step("COPY", 1, [Step("LOAD_BUILTIN", _, [Step("COMPARE_OP", "is", [test])])]):
            step.become("GOTO", None, [test.successors[False]])


def _thread(step: Step) -> None:
    """Thread a jump: a value that has just been tested takes a known way through the next test."""
    while (truth := step.keeps) is not None:
        match step.successors[truth]:
            case Step("BRANCH") as test:
                step.successors[truth] = test.successors[truth]
                step.keeps = truth if test.keeps is truth else None
            case Step("POP_TOP", _, [after]):
                step.successors[truth], step.keeps = after, None
            case _:
                break


def _fold_constant_test(step: Step) -> None:
    match step:
        case Step("LOAD_CONST", value, [Step("BRANCH") as test]):
            step.successors = [test.successors[bool(value)]]
            if test.keeps is not bool(value):
                step.become("GOTO", None, step.successors)
            else:
                _fold_constant_test(step)


def _prefer_positive(step: Step) -> None:
    """Branching on `a is not b` is branching on `a is b` the other way."""
    match step:
        case Step("COMPARE_OP", "is not" | "not in", [Step("BRANCH", keeps=None) as test]):
            turned = Step("BRANCH", None, test.place)
            turned.successors, turned.handler = test.successors[::-1], test.handler
            step.become("COMPARE_OP", OPPOSITES[step.argument], [turned])


# Idioms are recognised before threading can pull them apart.
_PHASES: tuple[tuple[Callable[[Step], None], ...], ...] = (
    (_fold_not, _fuse_short_circuit, _fuse_chain, _skip_inlined_builtin),
    (_thread, _fold_not, _fold_constant_test, _prefer_positive),
)
