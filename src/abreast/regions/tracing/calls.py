"""Calls of Python's and NumPy's functions and methods, and of the user's, which are inlined."""

from __future__ import annotations

import ast
import functools
import operator
import sys
import types
from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from abreast import numpy
from abreast.frontend.tracing.values import PARTS
from abreast.ir.program.boundary import UNBOUND, Access
from abreast.numpy import draws, library, primitives, scalars, ufuncs
from abreast.numpy.trace import invoke, unsupported
from abreast.numpy.values import Symbolic, Tensor, as_scalar, describe, is_number, python_bool
from abreast.regions.tracing import prelude, sparse
from abreast.regions.tracing.flow import Join
from abreast.regions.tracing.objects import Objects
from abreast.regions.tracing.state import Frame, Local
from abreast.regions.tracing.syntax import syntax_of
from abreast.regions.tracing.values import GrowingList, Method, Reference, UnionValue
from abreast.runtime.entry.entry import Compiled
from abreast.runtime.entry.guards import is_the_users

_MAX_DEPTH = 24
_INDEX_MAKERS = {np.mgrid, np.ogrid, np.s_, np.index_exp}
_GENERATORS = np.random.Generator, np.random.RandomState
_HOMES_OF_FUNCTIONS = "builtins", "numpy", "numpy._core._multiarray_umath"
_METHODS = types.MethodType, types.BuiltinMethodType
_OF_PYTHON_NUMBERS = {"conjugate", "imag", "real"}
_OF_NUMPY_NUMBERS = {
    *_OF_PYTHON_NUMBERS,
    *("astype", "clip", "conj", "copy", "item", "max", "min", "round", "sum"),
    *("dtype", "itemsize", "nbytes", "ndim", "shape", "size"),
}
"""The attributes that mean the same for NumPy's numbers as for an array with no axes."""
_TYPE_FACTS = np.dtype, np.finfo, np.iinfo, np.ufunc
"""The types of the objects whose attributes never change."""


def is_constant(value: Any) -> bool:
    """Whether an object is known by its identity, and means the same in every process."""
    if value is None or value is Ellipsis:
        return True
    if isinstance(value, np.dtype):
        return value in PARTS and value is np.dtype(value.type)
    if type(value) is type and (value.__module__ in ("builtins", "numpy")):
        return getattr(sys.modules[value.__module__], value.__name__, None) is value
    if any(value is each for each in _INDEX_MAKERS):
        return True
    is_function = callable(value) and type(value).__module__ in _HOMES_OF_FUNCTIONS
    if not is_function or isinstance(value, types.MethodType | types.MethodWrapperType):
        return False
    owner = value.__self__ if isinstance(value, types.BuiltinMethodType) else None
    if not isinstance(owner, types.ModuleType | np.ufunc | None):
        return False
    return value in (print, sum, any, all) or value in prelude.BUILTINS or numpy.is_known(value)


def _has(t: Objects, owner: Any, name: str) -> bool:
    if isinstance(owner, Tensor):
        return True
    return name in (_OF_PYTHON_NUMBERS if as_scalar(t, owner).weak else _OF_NUMPY_NUMBERS)


class Calls(sparse.SparseProducts):
    path: tuple[Hashable, ...] = ()
    """The inlined calls and the unrolled iterations that lead here."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if isinstance(function, UnionValue):
            return self.dispatch(lambda each: self.call(each, *args, **kwargs), function)
        if isinstance(function, Reference):
            return self._call_object(function, args, kwargs)
        if isinstance(function, Method):
            return function.call(*args, **kwargs)
        if function in prelude.BUILTINS:
            known = functools.partial(invoke, self, prelude.BUILTINS[function])
            is_counting = function in (range, enumerate, slice)
            args = tuple(map(self.as_integer, args)) if is_counting else args
            return self.dispatch(lambda *given: known(given, kwargs), *args)
        if not numpy.is_known(function):
            unsupported(f"{getattr(function, '__name__', 'this')}() is not compiled")
        if sparse.is_product(function, args):
            return self.dispatch(self.sparse_product, *args)
        if function in scalars.OPERATORS and (folded := self._on_constants(function, args)):
            return folded[0]
        is_elementwise = function in scalars.OPERATORS or isinstance(function, np.ufunc)
        args = self._unified(args) if is_elementwise else args
        return self._call_numpy(lambda a, k: numpy.call(self, function, a, k), args, kwargs)

    def _call_numpy(
        self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        def known(*values: Any) -> Any:
            given = [*map(self.resolved, values)]
            return function(given[: len(args)], dict(zip(kwargs, given[len(args) :], strict=True)))

        return self.dispatch(known, *args, *kwargs.values())

    def _unified(self, args: Sequence[Any]) -> tuple[Any, ...]:
        """Give one type to a number that meets an array, if all its types would act alike."""
        arrays = [arg for arg in args if isinstance(arg, Tensor)]

        def unified(arg: Any) -> Any:
            options = [*arg.options.values()] if isinstance(arg, UnionValue) else []
            if not (arrays and options and all(map(is_number, options))):
                return arg
            kind, *others = {primitives.result_type(self, *arrays, x) for x in options}
            if others or kind.kind not in "fc":
                return arg
            return self.dispatch(lambda number: scalars.convert(self, number, kind), arg)

        return tuple(map(unified, args))

    def _on_constants(self, function: Any, args: Sequence[Any]) -> tuple[Any] | None:
        """An operator's result on tuples, strings or types, in a 1-tuple, or else None."""
        if any(isinstance(arg, Symbolic | UnionValue) for arg in args) or all(map(is_number, args)):
            return None
        given = [*map(self.resolved, args)]
        if function is operator.add and {*map(type, given)} == {tuple}:
            return (given[0] + given[1],)
        if function in (operator.eq, operator.ne) and all(type(x) is tuple for x in given):
            if not all(map(self.is_integer, given[0] + given[1])):
                unsupported("it compares tuples that are not of integers")
            pairs = (scalars.truth(self, a == b) for a, b in zip(*given, strict=False))
            same = len(given[0]) == len(given[1]) and python_bool(self, self.all(pairs))
            return (self.call(function, same, True),)
        is_plain = all(is_number(x) or isinstance(x, str | type | np.dtype | None) for x in given)
        if is_plain and function in (operator.eq, operator.ne):
            return (function(*given),)
        if all(type(x) is int for x in given):
            return (scalars.operate(self, function, *given),)
        unsupported(f"it has an operator on {' and '.join(map(describe, args))}")

    def update(self, function: Any, target: Any, value: Any, is_copy: bool = False) -> Any:
        """`target += value` and its like. A copy that nobody else sees need not be written to."""
        if self.is_sequence(target) or isinstance(target, Reference):
            unsupported(f"it updates {describe(target)} in place")

        def known(target: Any, value: Any) -> Any:
            return ufuncs.update(self, function, target, self.resolved(value), is_copy)

        return self.dispatch(known, *self._unified((target, value)))

    # Attributes

    def attribute(self, owner: Any, name: str) -> Any:
        match owner:
            case UnionValue():
                return self.dispatch(
                    lambda each: self.attribute(each, name), self.without(owner, None)
                )
            case GrowingList() | Reference(object=list()) if name == "append":
                return Method(owner, name, functools.partial(self._append, owner))
            case Reference(_, found) if isinstance(found, _GENERATORS):
                return Method(owner, name, functools.partial(self._draw, owner, name))
            case Reference() if sparse.is_csr(owner) and name in sparse.ATTRIBUTES:
                return self.sparse_attribute(owner, name)
            case Reference():
                return self.attribute_of(owner, name)
            case tuple() if name in getattr(owner, "_fields", ()):
                return getattr(owner, name)
            case _ if isinstance(owner, _TYPE_FACTS) and hasattr(owner, name):
                return getattr(owner, name)
        if isinstance(owner, Tensor) or is_number(owner):
            if name in numpy.ATTRIBUTES and _has(self, owner, name):
                return numpy.ATTRIBUTES[name](self, owner)
            if name in numpy.METHODS and _has(self, owner, name):
                method = functools.partial(invoke, self, numpy.METHODS[name])
                return Method(owner, name, lambda *a, **k: self._call_numpy(method, (owner, *a), k))
        unsupported(f"`.{name}` of {describe(owner)} is not compiled")

    def _append(self, owner: Any, *args: Any, **kwargs: Any) -> None:
        is_subclass = isinstance(owner, Reference) and type(owner.object) is not list
        if len(args) != 1 or kwargs or is_subclass:
            unsupported("this is not how a list is appended to")
        if isinstance(owner, Reference):
            self.inputs.appends_to(owner)
        self.check_keepable(args[0], forever=True)
        library.emit(self, list.append, (owner, *args), {}, has_effects=True)

    def _draw(self, generator: Reference, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if type(generator.object) not in _GENERATORS:
            unsupported(f"it draws from {generator.description}")
        is_legacy = type(generator.object) is np.random.RandomState
        bits = self.attribute_at(generator, "_bit_generator")
        source = draws.RandomSource(generator, is_legacy, lambda: self.inputs.bit_generator(bits))
        args = tuple(map(self.as_integer, args))
        return self._call_numpy(lambda a, k: draws.draw(self, source, name, a, k), args, kwargs)

    # The user's functions

    def _call_object(
        self, callee: Reference, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        part, found = self.inputs.part, callee.object
        if type(found) in _METHODS and isinstance(found.__self__, _GENERATORS):
            is_builtin = type(found) is types.BuiltinMethodType
            named = callee if is_builtin else part(callee, Access.FUNCTION)
            name = self.inputs.fixed(self.attribute_at(named, "__name__"))
            return self._draw(self.attribute_at(callee, "__self__"), name, *args, **kwargs)
        if type(found) is types.MethodType:
            return self.call(
                part(callee, Access.FUNCTION), part(callee, Access.SELF), *args, **kwargs
            )
        if type(found) is functools.partial:
            given = self.attribute_at(callee, "keywords")
            self.inputs.length(given)
            kwargs = {key: part(given, Access.ITEM, key) for key in given.object} | {**kwargs}
            first = self.inputs.items(self.attribute_at(callee, "args"))
            return self.call(self.attribute_at(callee, "func"), *first, *args, **kwargs)
        if isinstance(found, Compiled):
            return self.call(self.attribute_at(callee, "__wrapped__"), *args, **kwargs)
        if type(found) is types.FunctionType:
            return self.inline(callee, args, kwargs)
        name = getattr(found, "__name__", None) if callable(found) else None
        unsupported(f"{name}() is not compiled" if name else f"it calls {callee.description}")

    def inline(self, function: Reference, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if not (isinstance(function, Reference) and type(function.object) is types.FunctionType):
            unsupported(f"it calls {describe(function)}")
        name = function.object.__name__
        code = self.inputs.part(function, Access.CODE).object
        if not is_the_users(function.object):
            unsupported(f"{name}() is not compiled")
        syntax = syntax_of(code)
        if any(frame.syntax is syntax for frame in self.frames) or len(self.frames) > _MAX_DEPTH:
            unsupported(f"{name}() is recursive", "Write it as a loop.")
        values = self._bound(function, syntax.parameters, args, kwargs)
        depth, path = len(self.frames), self.path
        frame, line = Frame(syntax, function), self.line
        self.path += (self.frame.calling,) if self.frames else ()

        def run(returning: Join) -> Any:
            frame.returning = returning
            self.frames.append(frame)
            try:
                for parameter, value in values.items():
                    self.write_variable(Local(depth, parameter), value)
                return self.body_of(frame)
            finally:
                self.frames.pop()

        try:
            result = self.scope(run)
        finally:
            self.path = path
        self.variables = {
            x: value
            for x, value in self.variables.items()
            if not isinstance(x, Local) or x.depth < depth
        }
        self.line = line
        return result

    @abstractmethod
    def body_of(self, frame: Frame) -> Any: ...

    def _bound(
        self,
        function: Reference,
        parameters: ast.arguments,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> dict[str, Any]:
        positional = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        by_name = [each.arg for each in (*parameters.args, *parameters.kwonlyargs)]
        values, spare = dict(zip(positional, args, strict=False)), tuple(args[len(positional) :])
        fits = all(name in by_name and name not in values for name in kwargs)
        if parameters.kwarg or not fits or (spare and not parameters.vararg):
            unsupported(
                f"{function.object.__name__}() takes its arguments in a way that is not compiled"
            )
        values |= {**kwargs} | ({parameters.vararg.arg: spare} if parameters.vararg else {})
        for i, name in (x for x in enumerate([*positional, *by_name]) if x[1] not in values):
            access = Access.DEFAULTS if name in positional else Access.KEYWORD_DEFAULTS
            values[name] = UNBOUND
            if isinstance(defaults := self.inputs.part(function, access), Reference):
                if name not in positional:
                    values[name] = self.inputs.part(defaults, Access.ITEM, name)
                elif (count := self.inputs.length(defaults)) >= (back := len(positional) - i):
                    values[name] = self.inputs.part(defaults, Access.INDEX, count - back)
            if values[name] is UNBOUND:
                unsupported(f"{function.object.__name__}() is not given `{name}`")
        return values
