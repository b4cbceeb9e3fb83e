"""Translated code, with its sites and with what it was translated from."""

from __future__ import annotations

import ast
import dis
import functools
import pickle
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

from abreast.regions.offloading.finding import Found, survey
from abreast.regions.offloading.rewriting import Traits
from abreast.regions.offloading.site import Site


class Original(NamedTuple):
    tree: ast.AST
    lines: Mapping[int, str]
    code: Callable[[], CodeType]


class Translation:
    """It keeps no code that has its sites in it. A cycle through code is never collected."""

    def __init__(
        self, code: CodeType, read: Callable[[], Original], fastmath: bool = False
    ) -> None:
        """`code` is that of a rewritten tree. Its source is only `read` when a site needs it."""
        self._rewritten, self._read, self.fastmath = code, read, fastmath
        self.filename = code.co_filename
        marks = filter(None, map(Traits.read, _constants(code)))
        self.sites = {traits.number: Site(traits, self) for traits in marks}

    def planted(self) -> CodeType:
        """The code to run, which has a site in place of each mark."""

        def site(constant: object) -> object:
            return self.sites[traits.number] if (traits := Traits.read(constant)) else constant

        return _with_constants(self._rewritten, site)

    def __reduce__(self) -> tuple[Any, ...]:
        return _copy, (self._rewritten, self.original.code(), self._syntax, self.fastmath)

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

    def original_of(self, code: CodeType) -> CodeType:
        def mark(constant: object) -> object:
            return constant.traits.written() if isinstance(constant, Site) else constant

        return self._originals.get(_with_constants(code, mark), code)

    @functools.cached_property
    def _originals(self) -> dict[CodeType, CodeType]:
        """A function is loaded by an instruction that has its place in the source, in both."""
        root = self.original.code()
        by_place = {(None, None): root, **dict(_functions(root))}
        pairs = [((None, None), self._rewritten), *_functions(self._rewritten)]
        return {code: by_place[place] for place, code in pairs if place in by_place}


@functools.lru_cache(maxsize=256)
def _copy(rewritten: CodeType, original: CodeType, syntax: bytes, fastmath: bool) -> Translation:
    """Copies of one function share a translation, and so what its sites have learned."""
    tree, lines = pickle.loads(syntax)
    return Translation(rewritten, lambda: Original(tree, lines, lambda: original), fastmath)


def _constants(code: CodeType) -> Iterator[object]:
    for constant in code.co_consts:
        yield from _constants(constant) if isinstance(constant, CodeType) else [constant]


def _with_constants(code: CodeType, change: Callable[[object], object]) -> CodeType:
    changed = [
        _with_constants(constant, change) if isinstance(constant, CodeType) else change(constant)
        for constant in code.co_consts
    ]
    return code.replace(co_consts=tuple(changed))


def _functions(code: CodeType) -> Iterator[tuple[tuple[object, object], CodeType]]:
    for instruction in dis.get_instructions(code):
        if isinstance(inner := instruction.argval, CodeType):
            yield (inner.co_name, instruction.positions), inner
            yield from _functions(inner)
