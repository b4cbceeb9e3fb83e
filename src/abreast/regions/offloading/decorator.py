"""The decorator `offload`, which translates one function."""

from __future__ import annotations

import functools
import types
import warnings
import weakref
from collections.abc import Callable
from typing import Any, TypeVar, overload

from abreast import config
from abreast.errors import ConfigError, a_kind_of, public
from abreast.frontend.source.excerpts import Sources
from abreast.frontend.source.lookup import untranslated
from abreast.frontend.source.recompile import recompile, refiled
from abreast.frontend.source.search import find
from abreast.regions.offloading.rewriting import rewritten
from abreast.regions.offloading.site import with_sites
from abreast.regions.offloading.translation import Original, Translation

F = TypeVar("F")

_translations: dict[tuple[int, bool], types.CodeType | None] = {}
"""Translated code by the identity of the original, so that a nested function's is made once."""


@overload
def offload(function: F, /) -> F: ...
@overload
def offload(*, fastmath: bool = False) -> Callable[[F], F]: ...


@public
def offload(function: Any = None, /, *, fastmath: bool = False) -> Any:
    """Return a function whose numeric comprehensions run compiled, whenever that is quicker.

    Its results, types and exceptions are exactly those of `function`. With `fastmath`, `math` may
    differ in its last bits and floats are summed in any order, so that a GPU can take more.
    """
    if function is None:
        return functools.partial(offload, fastmath=fastmath)
    again = functools.partial(offload, fastmath=fastmath)
    if isinstance(function, staticmethod | classmethod):
        return type(function)(again(function.__func__))
    if isinstance(function, property) and function.fget:
        return function.getter(again(function.fget))
    if isinstance(function, types.MethodType):
        return types.MethodType(again(function.__func__), function.__self__)
    if isinstance(inner := getattr(function, "__wrapped__", None), types.FunctionType):
        # A wrapper may keep its function anywhere, so that one is changed where it is.
        offloaded = again(inner)
        inner.__code__ = offloaded.__code__
        return function
    if not isinstance(function, types.FunctionType):
        cause = f"{a_kind_of(function)} cannot be offloaded"
        raise ConfigError(cause, remedy="Write @ab.offload above a def.")
    code = _translated(function.__code__, bool(fastmath))
    return _copy(function, code) if code else function


def _translated(code: types.CodeType, fastmath: bool) -> types.CodeType | None:
    code = untranslated(code)
    if (key := (id(code), fastmath)) not in _translations:
        translation = translate(code, fastmath)
        _translations[key] = with_sites(translation) if translation else None
        weakref.finalize(code, _translations.pop, key).atexit = False
    return _translations[key]


def translate(code: types.CodeType, fastmath: bool) -> Translation | None:
    """Translate a function's code, or warn and return None if it has no source."""
    try:
        definition = find(code)
        tree = rewritten(definition.node) if definition else None
        compiled = recompile(tree, code) if tree else None
        assert compiled or not (tree and config.VERIFY.get()), "the rewritten tree is malformed"
    except RecursionError:
        definition = None
    if definition is None:
        text = f"abreast cannot find the source of {code.co_qualname}, so it runs as plain Python"
        warnings.warn_explicit(text, RuntimeWarning, code.co_filename, code.co_firstlineno)
        return None
    kept = code.replace()
    original = Original(definition.node, definition.lines, lambda: kept)
    named = refiled(compiled, code.co_filename) if compiled else kept
    named = named.replace(co_name=code.co_name, co_qualname=code.co_qualname)
    return Translation(named, lambda: original, fastmath)


def _copy(function: types.FunctionType, code: types.CodeType) -> types.FunctionType:
    copy = types.FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    functools.update_wrapper(copy, function)
    vars(copy).pop("__wrapped__")
    vars(copy)["_abreast_sources"] = Sources(function)  # For cloudpickle to find.
    return copy
