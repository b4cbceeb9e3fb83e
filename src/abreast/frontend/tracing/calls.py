"""Calls. Every one is inlined, so passing a function costs nothing and recursion is refused."""

from __future__ import annotations

import ast
import builtins
import cmath
import functools
import inspect
import math
import types
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from abreast.frontend import prelude
from abreast.frontend.source.lookup import definition_of
from abreast.frontend.tracing import enums, limits, named_tuples, numbers, operators, scopes, unions
from abreast.frontend.tracing.context import Context
from abreast.frontend.tracing.intrinsics import is_transparent
from abreast.frontend.tracing.natives import NATIVES
from abreast.frontend.tracing.statements import Statements
from abreast.frontend.tracing.values import (
    Closure,
    Frame,
    Known,
    Namespace,
    Native,
    Record,
    Value,
    describe,
)

RECURSION = "a device function cannot call itself, since devices have no call stack"
TOO_DEEP = (
    "this function nests calls, loops and branches too deeply to compile",
    "Split it, or flatten it into loops.",
)
_MAX_REENTRIES = 6
"""A function may be entered again by way of its arguments: `twice(lambda x: twice(f, x), x)`."""

_GENERATORS = ("random.", "numpy.random.", "abreast.random.")
_PURE = {abs, bool, complex, divmod, float, int, max, min, pow, round, np.dtype, np.finfo, np.iinfo}
_PURE |= {
    ord,
    *(f for module in (math, cmath) for f in vars(module).values() if inspect.isbuiltin(f)),
}


class Tracer(Context):
    def __init__(self, checks: bool, own_code: bool = False) -> None:
        super().__init__(checks, own_code)
        self._active: Counter[tuple[ast.AST, Frame | None]] = Counter()
        """The calls in progress. Closures of one `def` are told apart by what they enclose."""
        self._inlined = 0

    def call(
        self, function: Value, args: Sequence[Value], kwargs: Mapping[str, Value] | None = None
    ) -> Value:
        kwargs = kwargs or {}
        match self.usable(function):
            case Closure() as closure:
                with self.promoting(self.promotes if closure.library else self.own_code):
                    return self._inline(closure, args, kwargs)
            case Native(call):
                return call(args, kwargs)
            case Namespace(attributes={"__call__": method}):
                return self.call(method, args, kwargs)
            case Known(known) if callable(known):
                return self.call_known(known, args, kwargs)
        self.mistyped(
            f"{describe(function)} is not callable",
            "Give a function or a lambda, as the first argument.",
        )

    def operate(self, op: operators.Operator, *args: Value) -> Value:
        return operators.operate(self, op, *args)

    def by_type(self, function: Callable[..., Value], *args: Value) -> Value:
        return unions.by_type(self, function, args)

    def call_known(
        self, function: object, args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> Value:
        name = getattr(function, "__name__", type(function).__name__)
        if not kwargs and (folded := _fold(function, args)):
            return folded
        if native := NATIVES.get(function):
            if kwargs or isinstance(function, type | types.BuiltinFunctionType):
                self._check_arguments(name, native, args, kwargs)
            return native(self, *args, **kwargs)
        is_ufunc = isinstance(function, np.ufunc) and vars(np).get(name) == function
        if is_ufunc and all(map(numbers.is_scalar, args)):
            if kwargs:
                cause = f"np.{name} of numbers takes no keywords here"
                self.unsupported(cause, "Convert the operands instead.")
            return operators.call_ufunc(self, function, args)  # type: ignore[arg-type]
        if isinstance(function, type) and named_tuples.is_named_tuple(function):
            operators.require_plain(self, function)
            return self._construct(function, args, kwargs)
        if written := prelude.written_as(function):
            return self._call_written(written, name, args, kwargs)
        if Context.load_array_library().has(function):
            return self.numpy.call(self, function, args, kwargs)
        self.unsupported(*why_not_callable(function, name))

    def _call_written(
        self,
        function: types.FunctionType,
        name: str,
        args: Sequence[Value],
        kwargs: Mapping[str, Value],
    ) -> Value:
        """Inline one of abreast's own functions, which is given plain numbers and promotes them."""
        closure = _library_closure(function)
        if self.promotes or is_transparent(function):
            return self._inline(closure, args, kwargs, name)

        def call(*given: Value) -> Value:
            plain = [enums.as_number(value, for_numpy=False) for value in given]
            named = dict(zip(kwargs, plain[len(args) :], strict=True))
            with self.promoting():
                return self._inline(closure, plain[: len(args)], named, name)

        return self.by_type(call, *args, *kwargs.values())

    def _check_arguments(
        self,
        name: str,
        native: Callable[..., Value],
        args: Sequence[Value],
        kwargs: Mapping[str, Value],
    ) -> None:
        try:
            _bind(native, len(args), tuple(kwargs))
        except TypeError as error:
            self.mistyped(f"{name}(): {error}")

    def _construct(self, kind: type, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        try:
            fields = kind(*args, **kwargs)
        except TypeError as error:
            self.mistyped(str(error))
        given = [*map(id, args), *map(id, kwargs.values())]
        return Record(kind, (f if id(f) in given else operators.lift(f) for f in fields))

    def _inline(
        self, closure: Closure, args: Sequence[Value], kwargs: Mapping[str, Value], name: str = ""
    ) -> Value:
        node, identity = closure.node, (closure.node, closure.frame)
        name = name or (node.name if isinstance(node, ast.FunctionDef) else "<lambda>")
        if self._active[identity] > _MAX_REENTRIES and not closure.library:
            self.unsupported(RECURSION, "Write the recursion as a loop.")
        self._inlined += not closure.library
        if self._inlined > limits.MAX_CALLS:
            self.unsupported(*limits.TOO_MANY_CALLS)
        frame = Frame(closure.frame, scopes.local_names(node))
        body = Statements(self, closure.definition, name, frame, closure.library)
        for parameter, value in self._match(name, closure, args, kwargs).items():
            body.bind(parameter, value)
        self._active[identity] += 1
        try:
            result = (
                body.run(node) if isinstance(node, ast.FunctionDef) else body.evaluate(node.body)
            )
        finally:
            self._active[identity] -= 1
            frame.finished = True
        if not closure.library:
            self.passed(node)
        return result

    def _match(
        self, name: str, closure: Closure, args: Sequence[Value], kwargs: Mapping[str, Value]
    ) -> dict[str, Value]:
        """The value of each parameter, by Python's rules for arguments."""
        spec = closure.node.args
        remedy = f"Its parameters are ({', '.join(scopes.parameters(closure.node))})."
        positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
        bound: dict[str, Value] = dict(zip(positional, args, strict=False))
        if spec.vararg:
            bound[spec.vararg.arg] = tuple(args[len(positional) :])
        elif len(args) > len(positional):
            self.mistyped(
                f"{name}() takes {len(positional)} arguments, but got {len(args)}", remedy
            )
        named = {arg.arg for arg in (*spec.args, *spec.kwonlyargs)}
        extra = {key: value for key, value in kwargs.items() if key not in named}
        if spec.kwarg:
            bound[spec.kwarg.arg] = Namespace("dict", extra)
        elif extra:
            self.mistyped(f"{name}() got an unexpected keyword `{next(iter(extra))}`", remedy)
        for key in named & kwargs.keys():
            if key in bound:
                self.mistyped(f"{name}() got two values for `{key}`", remedy)
            bound[key] = kwargs[key]
        bound = {**closure.defaults, **bound}
        if missing := [p for p in scopes.parameters(closure.node) if p not in bound]:
            self.mistyped(f"{name}() is missing the argument `{missing[0]}`", remedy)
        return bound


def is_a_draw(function: object) -> bool:
    """Whether it is a method of a generator of random numbers, as `random.random` is."""
    owner = getattr(function, "__self__", None)
    return f"{type(owner).__module__}.".startswith(_GENERATORS)


def why_not_callable(function: object, name: str) -> tuple[str, str]:
    """The cause and the remedy, for a function that device code cannot call."""
    cause = f"{name}() is not available in device code"
    if is_a_draw(function):
        return cause, (
            "Draw an array outside, with ab.random.default_rng(), and give that to the function. "
            "For any number of draws an element, use ab.random.philox."
        )
    return cause, (
        "If its result is the same for every element, call it outside and capture that. "
        "Otherwise write it as a plain function of numbers."
    )


@functools.lru_cache(maxsize=1024)
def _bind(native: Callable[..., Value], count: int, keywords: tuple[str, ...]) -> None:
    inspect.signature(native).bind(*[None] * (1 + count), **dict.fromkeys(keywords))


def _fold(function: object, args: Sequence[Value]) -> Value | None:
    """Python's own answer, for a pure function of known objects. Errors are left to the device."""
    known = [arg.value for arg in args if isinstance(arg, Known)]
    if function not in _PURE or len(known) < len(args) or not callable(function):
        return None
    if not limits.is_quick_to_fold(function, known):
        return None
    try:
        return operators.lift(function(*known))
    except (ArithmeticError, TypeError, ValueError):
        return None


class _LibraryFrame(Frame):
    """What one of abreast's own functions sees outside itself, all of which is constant."""

    def __init__(self, function: types.FunctionType) -> None:
        super().__init__(None, ())
        self._function = function
        self._cells = dict(
            zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        )

    def lookup(self, name: str) -> Value:
        if name in self._cells:
            return operators.lift(self._cells[name].cell_contents)
        outside = self._function.__globals__
        return operators.lift(outside[name] if name in outside else getattr(builtins, name))


def _library_closure(function: types.FunctionType) -> Closure:
    definition = definition_of(function.__code__)
    assert isinstance(definition.node, scopes.Function)
    defaults = {name: operators.lift(value) for name, value in scopes.defaults(function).items()}
    return Closure(definition, definition.node, _LibraryFrame(function), defaults, library=True)
