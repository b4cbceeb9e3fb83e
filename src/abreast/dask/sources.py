"""Sending source with every function that cloudpickle sends, since any may be a device function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType
from typing import Any

import cloudpickle

from abreast.frontend.source.excerpts import excerpt_of
from abreast.frontend.source.search import Excerpt, receive


def register() -> None:
    reducers = cloudpickle.Pickler.dispatch_table
    reducers[CodeType] = functools.partial(_reduced, reducers[CodeType])


def _reduced(plainly: Callable[[CodeType], Any], code: CodeType) -> Any:
    if excerpt := excerpt_of(code):
        return _restored, (*plainly(code), code.co_filename, excerpt)
    return plainly(code)


def _restored(
    make: Callable[..., CodeType], args: tuple[Any, ...], filename: str, excerpt: Excerpt
) -> CodeType:
    receive(excerpt)
    return _first_copy(make(*args), filename)


@functools.lru_cache(maxsize=1024)
def _first_copy(code: CodeType, filename: str) -> CodeType:
    """The first of some equal code objects.

    Each task brings a copy, which would be traced again.
    """
    return code.replace(co_filename=filename)
