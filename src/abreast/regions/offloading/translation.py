"""Translated code, with what it was translated from and with the ledger of each of its sites."""

from __future__ import annotations

import ast
import dis
import functools
import math
import pickle
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

from abreast.regions.offloading.finding import Found, survey
from abreast.regions.offloading.ledger import PLAIN_ITEM_SECONDS, Ledger
from abreast.regions.offloading.rewriting import Traits


class Original(NamedTuple):
    """The source of translated code, and a function that compiles it as it was written."""

    tree: ast.AST
    lines: Mapping[int, str]
    code: Callable[[], CodeType]


class Translation:
    """The code of a rewritten tree, in which each site is still a mark.

    It keeps no code that has the sites themselves, since a cycle through code is never collected.
    """

    def __init__(
        self, code: CodeType, read: Callable[[], Original], fastmath: bool = False
    ) -> None:
        """Keep the code. Its source is only `read` when a site needs it."""
        self.marked, self._read, self.fastmath = code, read, fastmath
        self.filename = code.co_filename
        self.ledgers = {
            traits: Ledger(math.inf if traits.is_open_ended else PLAIN_ITEM_SECONDS)
            for traits in filter(None, map(Traits.read, _constants(code)))
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy, (self.marked, self.original.code(), self._syntax, self.fastmath)

    @functools.cached_property
    def _syntax(self) -> bytes:
        tree, lines, _ = self.original
        first, last = getattr(tree, "lineno", 1), getattr(tree, "end_lineno", len(lines))
        return pickle.dumps((tree, {n: text for n, text in lines.items() if first <= n <= last}))

    @functools.cached_property
    def original(self) -> Original:
        return self._read()

    @functools.cached_property
    def found(self) -> list[Found]:
        return survey(self.original.tree)

    @functools.cached_property
    def originals(self) -> dict[CodeType, CodeType]:
        """What each function of the marked code was translated from.

        In both, the instruction that loads a function has its place in the source.
        """
        root = self.original.code()
        by_place = {(None, None): root, **dict(_functions(root))}
        pairs = [((None, None), self.marked), *_functions(self.marked)]
        return {code: by_place[place] for place, code in pairs if place in by_place}


@functools.lru_cache(maxsize=256)
def _copy(rewritten: CodeType, original: CodeType, syntax: bytes, fastmath: bool) -> Translation:
    """Unpickle a translation. Copies of one function share it, and so share its ledgers."""
    tree, lines = pickle.loads(syntax)
    return Translation(rewritten, lambda: Original(tree, lines, lambda: original), fastmath)


def _constants(code: CodeType) -> Iterator[object]:
    for constant in code.co_consts:
        yield from _constants(constant) if isinstance(constant, CodeType) else [constant]


def with_constants(code: CodeType, change: Callable[[object], object]) -> CodeType:
    changed = [
        with_constants(constant, change) if isinstance(constant, CodeType) else change(constant)
        for constant in code.co_consts
    ]
    return code.replace(co_consts=tuple(changed))


def _functions(code: CodeType) -> Iterator[tuple[tuple[object, object], CodeType]]:
    for instruction in dis.get_instructions(code):
        if isinstance(inner := instruction.argval, CodeType):
            yield (inner.co_name, instruction.positions), inner
            yield from _functions(inner)
