"""Translated code, with its sites and with what it was translated from."""

from __future__ import annotations

import ast
import dis
import functools
from collections.abc import Callable, Iterator, Mapping
from types import CodeType
from typing import NamedTuple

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
        self.code = self._planted(code)

    @functools.cached_property
    def original(self) -> Original:
        return self._read()

    @functools.cached_property
    def found(self) -> list[Found]:
        return survey(self.original.tree)

    def original_of(self, code: CodeType) -> CodeType:
        return self._originals.get(id(code), code)

    @functools.cached_property
    def _originals(self) -> dict[int, CodeType]:
        """A function is loaded by an instruction that has its place in the source, in both."""
        root = self.original.code()
        by_place = {(None, None): root, **dict(_functions(root))}
        pairs = [((None, None), self.code), *_functions(self.code)]
        return {id(code): by_place[place] for place, code in pairs if place in by_place}

    def _planted(self, code: CodeType) -> CodeType:
        def planted(constant: object) -> object:
            if isinstance(constant, CodeType):
                return self._planted(constant)
            if traits := Traits.read(constant):
                return self.sites.setdefault(traits.number, Site(traits, self))
            return constant

        return code.replace(co_consts=tuple(map(planted, code.co_consts)))


def _functions(code: CodeType) -> Iterator[tuple[tuple[object, object], CodeType]]:
    for instruction in dis.get_instructions(code):
        if isinstance(inner := instruction.argval, CodeType):
            yield (inner.co_name, instruction.positions), inner
            yield from _functions(inner)
