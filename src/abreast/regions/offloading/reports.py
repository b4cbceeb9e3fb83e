"""Saying where each site ran, or what keeps it in Python."""

from __future__ import annotations

import ast
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from abreast.errors import ConfigError, a_kind_of
from abreast.frontend.source.lookup import embedded_site
from abreast.regions.offloading.decorator import translate
from abreast.regions.offloading.finding import Found, Obstacle, last_name, obstacle_in, survey
from abreast.regions.offloading.ledger import PYTHON, Ledger
from abreast.regions.offloading.site import Site
from abreast.regions.offloading.translation import Translation
from abreast.span import OWN_FOLDER

_WIDTH = 72


class Verdict(NamedTuple):
    """One site's entry in a report."""

    file: str
    line: int
    text: str
    runs: dict[str, dict[str, float]]
    """The calls and their seconds, by where they ran."""
    reason: str | None
    """What kept it in Python."""
    reason_at: str | None

    def __str__(self) -> str:
        lines = [
            f"{place}: {run['calls']:,} {'call' if run['calls'] == 1 else 'calls'}"
            f"{' timed' * (place == PYTHON)}, {1000 * run['seconds']:,.2f} ms"
            for place, run in self.runs.items()
        ]
        if self.reason:
            where = f" ({self.reason_at})" if self.reason_at else ""
            lines.append(f"stays in Python: {self.reason}{where}")
        elif not self.runs:
            lines.append("has not run on its own; nothing in its text keeps it from compiling")
        return "\n    ".join([f"{self.file}:{self.line}: {self.text}", *lines])


def of_function(inner: object) -> str:
    if not isinstance(inner, types.FunctionType):
        cause = f"{a_kind_of(inner)} cannot be explained"
        raise ConfigError(
            cause, remedy="Give an ab.Array, or a function under `fuse` or `offload`."
        )
    code = inner.__code__
    site = embedded_site(code)
    translation = site.translation if isinstance(site, Site) else translate(code, False)
    if translation is None:
        return f"{code.co_qualname} has no source, so it runs as plain Python."
    lines = [line for code in _within(code) for *_, line in code.co_lines() if line]
    own = [x for x in of_translation(translation) if min(lines) <= x.line <= max(lines)]
    if not own:
        return (
            f"{code.co_qualname} has no comprehensions to offload, so Python runs its calls.\n"
            "If it takes arrays, put it under ab.fuse and explain it after a call. If it takes "
            "numbers, explain the array that ab.map makes with it."
        )
    return as_text(own)


def as_text(verdicts: Iterable[Verdict]) -> str:
    return "\n".join(map(str, verdicts)) or "There are no comprehensions to offload."


def of_translation(translation: Translation) -> list[Verdict]:
    ledgers = {traits.number: ledger for traits, ledger in translation.ledgers.items()}
    return of_tree(translation.original.tree, translation.filename, ledgers)


def of_tree(tree: ast.AST, file: str, ledgers: Mapping[int, Ledger]) -> list[Verdict]:
    helpers = {x.name: x for x in ast.iter_child_nodes(tree) if isinstance(x, ast.FunctionDef)}
    return [
        _verdict(found, file, ledgers.get(number, Ledger()), helpers)
        for number, found in enumerate(survey(tree))
    ]


def _verdict(
    found: Found, file: str, ledger: Ledger, helpers: Mapping[str, ast.FunctionDef]
) -> Verdict:
    runs = {at: {"calls": n, "seconds": ledger.seconds[at]} for at, n in ledger.calls.items()}
    reason = place = None
    only_python = runs.keys() <= {PYTHON}
    if ledger.reason:
        reason, span = ledger.reason.cause, ledger.reason.span
        span = None if span and span.filename.startswith(OWN_FOLDER) else span
        place = span and f"{span.filename}:{span.line}".replace(f"{file}:", "line ")
    elif only_python and (obstacle := found.obstacle or _in_helpers(found.items, helpers)):
        reason = obstacle.reason
        place = f"line {getattr(obstacle.node, 'lineno', found.node.lineno)}"
    elif runs and only_python:
        reason = "its calls are too short to repay compiling"
    text = ast.unparse(found.node)
    text = text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}..."
    return Verdict(file, found.node.lineno, text, runs, reason, place)


def _in_helpers(node: ast.AST, helpers: Mapping[str, ast.FunctionDef]) -> Obstacle | None:
    """An obstacle in a site's helpers. It is a guess by name, and never stops an attempt."""
    first = node.generators[0].iter if isinstance(node, ast.ListComp | ast.GeneratorExp) else None
    outside = set(ast.walk(first)) if first else set()
    for part in ast.walk(node):
        is_name = isinstance(part, ast.Name) and part not in outside
        if isinstance(part, ast.expr) and is_name and (helper := helpers.get(last_name(part))):
            body = ast.Module(helper.body, [])
            others = {name: other for name, other in helpers.items() if other is not helper}
            if any(last_name(x.func) == helper.name for x in ast.walk(body) if type(x) is ast.Call):
                return Obstacle(f"{helper.name}() is recursive", helper)
            if obstacle := obstacle_in(body) or _in_helpers(body, others):
                reason = obstacle.reason.replace(
                    "it ", f"{helper.name}() ", obstacle.reason.startswith("it ")
                )
                return obstacle._replace(reason=reason)
    return None


def _within(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _within(constant)
