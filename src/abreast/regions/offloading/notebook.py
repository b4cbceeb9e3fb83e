"""`%load_ext abreast`: translating each statement that IPython compiles."""

from __future__ import annotations

import ast
import contextlib
import functools
import linecache
import types
from typing import Any

from abreast.frontend.source.recompile import compile_quietly
from abreast.regions.offloading.rewriting import rewritten
from abreast.regions.offloading.site import with_sites
from abreast.regions.offloading.translation import Original, Translation


class _Translating:
    """A mixin for the class of the shell's compiler, which has no hook for the code it makes."""

    def __call__(self, source: Any, filename: str, symbol: str, **options: Any) -> types.CodeType:
        plain: Any = super().__call__  # type: ignore[misc]
        code: types.CodeType = plain(source, filename, symbol, **options)
        with contextlib.suppress(RecursionError):
            if isinstance(source, ast.AST) and (tree := rewritten(source)):
                compiler = functools.partial(plain, symbol=symbol, **options)
                lines = dict(enumerate(linecache.getlines(filename), start=1))
                original = Original(source, lines, lambda: code)
                compiled = compile_quietly(tree, filename, compiler)
                return with_sites(Translation(compiled, lambda: original))
        return code


def load_ipython_extension(shell: Any) -> None:
    """Offload the comprehensions of the cells that follow. IPython calls this for `%load_ext`."""
    if not isinstance(shell.compile, _Translating):
        kind = type(shell.compile)
        shell.compile.__class__ = type(kind.__name__, (_Translating, kind), {})


def unload_ipython_extension(shell: Any) -> None:
    """Leave later cells alone. IPython calls this for `%unload_ext`."""
    if isinstance(shell.compile, _Translating):
        shell.compile.__class__ = type(shell.compile).__bases__[1]
