"""`explain` for a fused function: its source, with what became of each line in its last call."""

from __future__ import annotations

import ast
import linecache
import os
import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from abreast import config
from abreast.errors import CompileError
from abreast.ir.program.nodes import Line
from abreast.ir.program.outcomes import (
    Arrangement,
    DeviceSchedule,
    LoopSchedule,
    Note,
    Outcome,
    Refusal,
    Schedule,
)
from abreast.regions.decorator import Fused
from abreast.regions.rewriting import Rewritten, rewritten
from abreast.regions.tracing.syntax import Syntax, blocks_of, own_statements, syntax_of
from abreast.runtime.entry.abi import Mode
from abreast.runtime.entry.guards import is_the_users
from abreast.runtime.entry.native import runtime

_NOTHING_TO_GAIN = "Python, which is as quick for so little work"
_LAZY = "Python, on ab.Arrays, which fuse as they do anywhere"
_DELEGATED = "compiled, with a call of NumPy's own code where that is needed or quicker"
_OF_A_LIBRARY = "compiled, with a call of the device's library, or of NumPy's own code on the host"
_STRICT = (
    "np.errstate or a filter of warnings acts on floating-point errors, so NumPy runs all of it. "
    "Call it outside that."
)


def of_fused(fused: Fused[Any, Any]) -> str:
    function, site = fused.__wrapped__, fused.site
    if site is None:
        return "It has not been called yet."
    if site.failure:
        return f"It runs as Python, because {site.failure}."
    if runtime().mode is Mode.PYTHON:
        return _STRICT
    whole, function = site.outcome(), getattr(function, "__func__", function)
    is_whole = whole is not None and whole.device is not None
    if not (type(function) is types.FunctionType and is_the_users(function)):
        if whole and is_whole:
            return "\n".join(_inlined(whole.lines, [whole]))
        return (
            "It runs as Python, because it is no function of yours. Fuse a function that calls it."
        )
    if whole and whole.lines:
        return "\n".join(_listing(function.__code__, [whole]))
    parts = _reached(rewritten(function, vars(fused)["fastmath"]), {})
    return "\n\n".join("\n".join(_in_parts(part)) for part in parts)


def _reached(part: Rewritten, seen: dict[Rewritten, None]) -> Iterable[Rewritten]:
    if part not in seen:
        seen[part] = None
        for helper in [*part.helpers]:
            if is_the_users(helper.callee):
                _reached(helper, seen)
    return seen


def _in_parts(part: Rewritten) -> Iterator[str]:
    name = part.original.co_name
    if part.failure:
        yield f"{name} runs as Python, because {part.failure.cause}. {part.failure.remedy}".strip()
        return
    yield from _listing(part.original, [x for site in part.sites if (x := site.outcome())])
    yield from {
        f"Part of it runs as Python, because {x.failure}.": 0 for x in part.sites if x.failure
    }


def _listing(code: types.CodeType, outcomes: Sequence[Outcome]) -> Iterator[str]:
    try:
        syntax = syntax_of(code)
    except CompileError as error:
        yield f"{code.co_name} runs as Python, because {error.cause}. {error.remedy}".strip()
        return
    definition, starts = syntax.definition, _first_lines(syntax)
    first, last = definition.node.lineno, definition.node.end_lineno or 0
    own = {(definition.filename, number) for number in range(first, last + 1)}
    notes = _notes(outcomes, starts)
    yield f"{code.co_qualname}, in {os.path.basename(definition.filename)}:"
    for number in range(first, max(first, last) + 1):
        line, text = (definition.filename, number), definition.lines.get(number, "").rstrip()
        yield from _annotated(number, text, notes.get(line, []) if starts.get(line) == line else [])
    if inlined := {x for outcome in outcomes if outcome.device for x in outcome.lines} - own:
        yield from _inlined(inlined, outcomes)


def _inlined(lines: Iterable[Line], outcomes: Sequence[Outcome]) -> Iterator[str]:
    notes, heading = _notes(outcomes, {}), None
    for line in sorted(lines):
        if heading != (heading := line[0]):
            yield f"inlined from {os.path.basename(heading)}:"
        yield from _annotated(line[1], linecache.getline(*line).rstrip(), notes.get(line, []))


def _annotated(number: int, text: str, notes: Sequence[str]) -> Iterator[str]:
    yield f"{number:5}  {text}".rstrip()
    indent = " " * (len(text) - len(text.lstrip()))
    yield from (f"{'':5}  {indent}^ {note}" for note in notes)


def _first_lines(syntax: Syntax) -> dict[Line, Line]:
    """For each line, the one on which its statement begins."""
    name, starts = syntax.definition.filename, dict[Line, Line]()
    for statement in own_statements(syntax.body):
        inner = [block[0].lineno for block in blocks_of(statement)]
        end = min(inner, default=(statement.end_lineno or 0) + 1)
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        for number in () if is_text else range(statement.lineno, max(end, statement.lineno + 1)):
            starts[name, number] = starts.get((name, statement.lineno), (name, statement.lineno))
    return starts


def _notes(outcomes: Sequence[Outcome], starts: dict[Line, Line]) -> dict[Line, list[str]]:
    """The notes for each line. One that a region has compiled is not described by a later one."""
    notes: dict[Line, dict[str, None]] = {}

    def start(line: Line) -> Line:
        return starts.get(line, line)

    for outcome in (x for x in outcomes if x.device):
        passes = [
            each._replace(lines=frozenset(map(start, each.lines))) for each in outcome.schedules
        ]
        delegated = {*map(start, outcome.delegated)}
        for line in {*map(start, outcome.lines)}:
            own = [_described(each, line) for each in passes if line in each.lines]
            if line in delegated:
                own += [_DELEGATED if outcome.device == "cpu" else _OF_A_LIBRARY, *outcome.remarks]
            notes.setdefault(line, {}).update(dict.fromkeys(own or ["compiled"]))
    for refusal in (x.refusal for x in outcomes if x.refusal):
        notes.setdefault(start(refusal.line), {})[_refused(refusal)] = None
    for outcome in outcomes:
        for line in outcome.lines:
            notes.setdefault(start(line), {_LAZY if outcome.is_lazy else _NOTHING_TO_GAIN: None})
    return {line: [*texts] for line, texts in notes.items()}


def _described(schedule: Note, line: Line) -> str:
    if isinstance(schedule, DeviceSchedule):
        facts = [schedule.side.value, *_fused_with(schedule.lines, line)]
        facts += [f"since {schedule.obstacle}"] * bool(schedule.obstacle)
        return f"compiled: {', '.join(facts)}"
    return _of_loop(schedule) if isinstance(schedule, LoopSchedule) else _of_pass(schedule, line)


def _fused_with(lines: frozenset[Line], line: Line) -> list[str]:
    def named(other: Line) -> str:
        return str(other[1]) if other[0] == line[0] else f"{os.path.basename(other[0])}:{other[1]}"

    others = [*map(named, sorted(lines - {line}))]
    return [f"fused with line{'s' * (len(others) > 1)} {', '.join(others)}"] if others else []


def _of_loop(loop: LoopSchedule) -> str:
    if loop.obstacle and loop.is_tiled:
        return f"compiled: in order on each tile of rows, on up to {config.THREADS.get()} cores"
    if loop.obstacle:
        return f"compiled: in order, since {loop.obstacle}"
    if (cores := config.THREADS.get()) == 1 and loop.arrangement is Arrangement.PLAIN:
        return "compiled: in order, since there is one thread"
    how = loop.arrangement.value.format(lanes=loop.lanes)
    condition = " and a check at entry finds it independent" * loop.is_checked
    return f"compiled: in parallel, {how}on up to {cores} cores, if it is long{condition}"


def _of_pass(schedule: Schedule, line: Line) -> str:
    cores = config.THREADS.get()
    facts = [
        *(_fused_with(schedule.lines, line) or ["one pass"]),
        f"in vectors of {schedule.lanes}" if schedule.lanes > 1 else "an element at a time",
        f"on up to {cores} cores" if schedule.is_shared and cores > 1 else "on one core",
    ]
    return f"compiled: {', '.join(facts)}"


def _refused(refusal: Refusal) -> str:
    span, place = refusal.span, ""
    if span and (span.filename, span.line) != refusal.line:
        is_near = span.filename == refusal.line[0]
        place = f" (line {span.line}{'' if is_near else ' of ' + os.path.basename(span.filename)})"
    return f"Python: {refusal.cause}{place}. {refusal.remedy}".strip()
