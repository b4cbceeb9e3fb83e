"""Translating a program's own modules as they are imported. `.pyc` files are left alone."""

from __future__ import annotations

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import marshal
import os
import sys
import types
from collections.abc import Sequence

from abreast import config
from abreast.frontend.source.recompile import compile_quietly, parse, warns
from abreast.regions.offloading.rewriting import rewritten
from abreast.regions.offloading.site import with_sites
from abreast.regions.offloading.translation import Original, Translation
from abreast.runtime import disk_cache

translations: list[Translation] = []
"""The translations of the modules so far, for the report."""


def install() -> None:
    finders: list[object] = sys.meta_path  # type: ignore[assignment]
    finders.insert(finders.index(importlib.machinery.PathFinder), _Finder)


def translate(source: bytes, path: str) -> types.CodeType:
    """The code of a module. It raises and warns as `compile` does."""
    key = disk_cache.key_of(source, path, importlib.util.MAGIC_NUMBER, sys.flags.optimize)
    if cached := disk_cache.load(key):
        code = marshal.loads(cached)
    else:
        code, is_clean = _compile(source, path)
        if is_clean:
            disk_cache.store(key, marshal.dumps(code))
    translations.append(Translation(code, functools.partial(read, source, path)))
    return with_sites(translations[-1])


def _compile(source: bytes, path: str) -> tuple[types.CodeType, bool]:
    """A module's marked code, and whether it compiled with no warning and so may be cached."""
    code = compile(source, path, "exec", dont_inherit=True)
    with contextlib.suppress(RecursionError):
        if tree := rewritten(read(source, path).tree):
            code = compile_quietly(tree, path)
    return code, not warns(source)


def read(source: bytes, path: str) -> Original:
    text = importlib.util.decode_source(source)
    tree: ast.Module = parse(text)
    lines = dict(enumerate(text.split("\n"), start=1))
    return Original(tree, lines, functools.partial(compile_quietly, tree, path))


class _Loader(importlib.machinery.SourceFileLoader):
    """Loads a module from its translated code."""

    def __init__(self, name: str, path: str, code: types.CodeType) -> None:
        super().__init__(name, path)
        self._code = code

    def get_code(self, fullname: str) -> types.CodeType:
        return self._code


class _Finder:
    """Finds modules as Python does, and gives the program's own a `_Loader`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        """A module's spec. One that does not compile is left to Python, which says why."""
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        loader = spec and spec.loader
        if spec and type(loader) is importlib.machinery.SourceFileLoader and _is_own(loader.path):
            with contextlib.suppress(OSError, SyntaxError, ValueError):
                code = translate(loader.get_data(loader.path), loader.path)
                spec.loader = _Loader(name, loader.path, code)
        return spec


def _is_own(path: str) -> bool:
    """Whether a file is the program's: not the standard library's, nor an installed package's."""
    real = os.path.realpath(path)
    installed = not {"site-packages", "dist-packages"}.isdisjoint(real.split(os.sep))
    return not (installed or real.startswith(_libraries()))


@functools.cache
def _libraries() -> tuple[str, ...]:
    folders = os.path.dirname(os.__file__), os.path.dirname(config.__file__)
    return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)
