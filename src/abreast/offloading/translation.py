"""Translated code, with its sites and with what it was translated from."""

from __future__ import annotations

import ast
import dis
import functools
import pickle
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import Any, NamedTuple

from abreast.offloading.finding import Found, survey
from abreast.offloading.rewriting import Traits
from abreast.offloading.site import Site


class Original(NamedTuple):
    tree: ast.AST
    lines: Mapping[int, str]
    code: Callable[[], CodeType]


class Translation:
    def __init__(
        self, code: CodeType, read: Callable[[], Original], fastmath: bool = False
    ) -> None:
        """`code` is that of a rewritten tree. Its source is only `read` when a site needs it."""
        self._read, self.fastmath = read, fastmath
        self.sites: dict[int, Site] = {}
        self._rewritten, self.code = code, self._planted(code)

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
        return self._originals.get(code, code)

    @functools.cached_property
    def _originals(self) -> dict[CodeType, CodeType]:
        """A function is loaded by an instruction that has its place in the source, in both."""
        root = self.original.code()
        by_place = {(None, None): root, **dict(_functions(root))}
        pairs = [((None, None), self.code), *_functions(self.code)]
        return {code: by_place[place] for place, code in pairs if place in by_place}

    def _planted(self, code: CodeType) -> CodeType:
        def planted(constant: object) -> object:
            if isinstance(constant, CodeType):
                return self._planted(constant)
            if traits := Traits.read(constant):
                return self.sites.setdefault(traits.number, Site(traits, self))
            return constant

        return code.replace(co_consts=tuple(map(planted, code.co_consts)))


@functools.lru_cache(maxsize=256)
def _copy(rewritten: CodeType, original: CodeType, syntax: bytes, fastmath: bool) -> Translation:
    """Copies of one function share a translation, and so what its sites have learned."""
    tree, lines = pickle.loads(syntax)
    return Translation(rewritten, lambda: Original(tree, lines, lambda: original), fastmath)


def _functions(code: CodeType) -> Iterator[tuple[tuple[object, object], CodeType]]:
    for instruction in dis.get_instructions(code):
        if isinstance(inner := instruction.argval, CodeType):
            yield (inner.co_name, instruction.positions), inner
            yield from _functions(inner)
