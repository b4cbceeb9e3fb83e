"""The `fuse` decorator, and the callable that it makes."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from abreast.errors import ConfigError, UnsupportedError, a_kind_of, public
from abreast.frontend.tracing.pickling import Picklable, State
from abreast.frontend.tracing.reflection import Wrapper
from abreast.regions.sites import Site
from abreast.runtime import counters, floating_point
from abreast.runtime.entry.entry import Compiled
from abreast.runtime.entry.guards import describe

P = ParamSpec("P")
R = TypeVar("R")


class Fused(Wrapper, Compiled, Picklable, Generic[P, R]):
    """A function under `fuse`. Calling it calls a builtin, which is kept in a slot."""

    if TYPE_CHECKING:
        __call__: Callable[P, R]
    else:
        __slots__ = ("__call__", "site")

    def __init__(self, function: Callable[P, R], fastmath: bool) -> None:
        functools.update_wrapper(self, function)
        self.__setstate__({"fastmath": fastmath})

    def __setstate__(self, state: State) -> None:
        super().__setstate__(state)
        self.site: Site | None = None
        self.__call__ = self._first_call

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _first_call(self, /, *args: Any, **kwargs: Any) -> Any:
        function, fastmath = self.__wrapped__, vars(self)["fastmath"]
        code = getattr(function, "__code__", None)
        identity: Any = code if isinstance(code, types.CodeType) else type(function)
        self.site = _site(identity, fastmath)
        try:
            self.__call__ = self.site.entry(function, _in_parts(function, fastmath))
        except UnsupportedError as error:
            self.site.failure, self.__call__ = error.cause, function
        return self.__call__(*args, **kwargs)


@functools.lru_cache(maxsize=1024)
def _site(code: object, fastmath: bool) -> Site:
    """The site of a whole call. Closures of one function share it, as do objects of one class."""
    return Site(describe(code), fastmath)


def _in_parts(function: Callable[..., Any], fastmath: bool) -> Callable[..., Any]:
    """What runs a call that does not compile whole."""
    census, own = counters.census, getattr(function, "__func__", function)
    is_function = type(own) is types.FunctionType
    copy, code, defaults, keyword_defaults = function, None, None, None

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal copy, code, defaults, keyword_defaults
        if is_function and not (
            own.__code__ is code
            and own.__defaults__ is defaults
            and own.__kwdefaults__ is keyword_defaults
        ):
            from abreast.regions.rewriting import with_regions  # noqa: PLC0415

            copy = with_regions(function, fastmath)
            code, defaults, keyword_defaults = own.__code__, own.__defaults__, own.__kwdefaults__
        since = census.newest
        result = copy(*args, **kwargs)
        if census.newest is since:
            return result
        from abreast.regions import results  # noqa: PLC0415

        values = [result, *args, *kwargs.values()]
        del result  # An array that nothing else holds gives its memory away.
        results.convert(values, since)
        return values[0]

    def call_with_fastmath(*args: Any, **kwargs: Any) -> Any:
        token = floating_point.fastmath.set(True)
        try:
            return call(*args, **kwargs)
        finally:
            floating_point.fastmath.reset(token)

    return call_with_fastmath if fastmath else call


@overload
def fuse(function: Callable[P, R], /) -> Fused[P, R]: ...
@overload
def fuse(*, fastmath: bool = False) -> Callable[[Callable[P, R]], Fused[P, R]]: ...


@public
def fuse(function: Callable[P, R] | None = None, /, *, fastmath: bool = False) -> Any:
    """Compile a function's loops and NumPy statements. It takes, returns and raises what it did.

    `fastmath` lets a multiplication and an addition be fused, and a loop's sums be reordered.
    """
    if function is None:
        return functools.partial(fuse, fastmath=fastmath)
    if not callable(function):
        cause = f"{a_kind_of(function)} cannot be fused"
        raise ConfigError(cause, remedy="Write @ab.fuse above a def.")
    return Fused(function, bool(fastmath))
