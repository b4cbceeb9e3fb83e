"""An external kernel's declared parameters, held against its arguments and against its source."""

from __future__ import annotations

import inspect
import numbers
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.memory.intake import in_native_order
from abreast.backends.device import Parameter
from abreast.errors import ConfigError, TypingError, a_kind_of
from abreast.frontend.tracing.values import fields_of
from abreast.kernels.operands import Use
from abreast.span import Span

Element = TypeVar("Element")


class _ArrayParameter(Generic[Element]):
    def __class_getitem__(cls, element: Any) -> types.GenericAlias:
        return types.GenericAlias(cls, (element,))


class In(_ArrayParameter[Element]):
    """`In[dtype]`: an array that an external kernel reads, and does not write."""


class Out(_ArrayParameter[Element]):
    """`Out[dtype]`: an array that an external kernel writes in full. It is not uploaded."""


class InOut(_ArrayParameter[Element]):
    """`InOut[dtype]`: an array that an external kernel reads and writes, or writes in part."""


_ANNOTATE = "Write ab.In[np.float32], ab.Out[...] or ab.InOut[...], or a scalar such as np.int32."
_NUMBERS: Mapping[str, tuple[type, ...]] = {
    "b": (bool, np.bool_),
    "i": (numbers.Integral,),
    "u": (numbers.Integral,),
    "f": (numbers.Real,),
    "c": (numbers.Complex,),
}


class Declared(NamedTuple):
    name: str
    dtype: np.dtype[Any]
    role: type | None
    """`In`, `Out` or `InOut`, or None for a scalar."""

    def __str__(self) -> str:
        annotation = f"{self.role.__name__}[{self.dtype}]" if self.role else self.dtype
        return f"`{self.name}: {annotation}`"

    def fits(self, actual: Parameter) -> bool:
        if actual.is_array is None and self.role:
            return True
        is_number = self.dtype.kind in "biuf"
        # A float* may walk through complex numbers or records, and a float4* through floats.
        any_size = bool(self.role) and not (is_number and actual.kinds)
        return (
            actual.is_array in (None, bool(self.role))
            and not (actual.is_constant and self.role in (Out, InOut))
            and (any_size or actual.size in (None, self.dtype.itemsize))
            and (not actual.kinds or not is_number or self.dtype.kind in actual.kinds)
        )

    def has_layout_of(self, actual: Parameter) -> bool:
        """Whether the source lays it out alike. Only its size can show that a struct is packed."""
        sizes = (self.dtype.itemsize, 1) if self.role else (self.dtype.itemsize,)
        is_known = actual.is_array == bool(self.role) and actual.size in sizes
        return is_known or _c_alignment(self.dtype) > 0


class Signature:
    def __init__(self, stub: Callable[..., Any], scope: Mapping[str, Any], span: Span) -> None:
        """Read a stub. Annotations that are strings are evaluated in its module and `scope`."""
        self._signature, self._span = inspect.signature(stub), span
        self.parameters = tuple(
            self._declare(parameter, {**stub.__globals__, **scope})
            for parameter in self._signature.parameters.values()
        )

    def _declare(self, parameter: inspect.Parameter, scope: dict[str, Any]) -> Declared:
        name, annotation = parameter.name, parameter.annotation
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            cause = f"an external kernel cannot take any number of `{name}`"
            raise TypingError(cause, self._span, "Name each parameter.")
        if annotation is parameter.empty:
            raise TypingError(f"`{name}` has no annotation", self._span, _ANNOTATE)
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, scope)
            except Exception as error:
                cause = f"the annotation of `{name}` cannot be evaluated: {error}"
                raise TypingError(cause, self._span, _ANNOTATE) from None
        role = typing.get_origin(annotation)
        dtype = _dtype_of(
            typing.get_args(annotation)[0] if role in (In, Out, InOut) else annotation
        )
        if dtype is None:
            cause = f"the annotation of `{name}`, {annotation!r}, is no type of a definite size"
            raise TypingError(cause, self._span, _ANNOTATE)
        return Declared(name, dtype, role)

    def check_against(self, actual: Sequence[Parameter], where: str) -> None:
        remedy = "Make the declaration match the source."
        if len(actual) != len(self.parameters):
            cause = f"{len(self.parameters)} parameters are declared, but {where} has {len(actual)}"
            raise TypingError(cause, self._span, remedy)
        for declared, found in zip(self.parameters, actual, strict=True):
            if not declared.has_layout_of(found):
                raise TypingError(
                    f"{declared} is packed, and {where} is not known to pack it too",
                    self._span,
                    "Make the dtype with align=True, or take a char* in the source.",
                )
            if not declared.fits(found):
                spelling = f"{'const ' * found.is_constant}{found.spelling}"
                raise TypingError(f"{declared} is {spelling} in {where}", self._span, remedy)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Use | bytes]:
        """Each argument in its place: what is done with an array, or the bytes of a scalar."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            remedy = f"It takes {', '.join(map(str, self.parameters)) or 'none'}."
            cause = f"the arguments do not fit {self._span.function}: {error}"
            raise TypingError(cause, self._span, remedy) from None
        bound.apply_defaults()
        return [
            (self._array if declared.role else self._scalar)(declared, value)
            for declared, value in zip(self.parameters, bound.arguments.values(), strict=True)
        ]

    def _array(self, declared: Declared, value: Any) -> Use:
        if not isinstance(value, Array | np.ndarray):
            raise self._mismatch(declared, value, "Pass a NumPy array or an ab.Array.")
        if in_native_order(value.dtype) != declared.dtype:
            raise self._mismatch(declared, value, f"Convert it with astype({declared.dtype}).")
        return Use(value, declared.name, declared.role is not Out, declared.role is not In)

    def _scalar(self, declared: Declared, value: Any) -> bytes:
        dtype = declared.dtype
        is_record = isinstance(value, np.void) and value.dtype == dtype
        if not (is_record or isinstance(value, _NUMBERS.get(dtype.kind, ()))):
            raise self._mismatch(declared, value, "Pass one value of that kind.")
        try:
            with np.errstate(over="raise"):
                return np.array(int(value) if dtype.kind in "iu" else value, dtype).tobytes()
        except (OverflowError, FloatingPointError):
            remedy = "Use a wider type, in the declaration and in the source."
            raise ConfigError(f"{declared} cannot hold {value}", self._span, remedy) from None

    def _mismatch(self, declared: Declared, value: Any, remedy: str) -> TypingError:
        is_array = isinstance(value, Array | np.ndarray)
        given = f"an array of {value.dtype}" if is_array else a_kind_of(value)
        return TypingError(f"{declared} is given {given}", self._span, remedy)


def _c_alignment(dtype: np.dtype[Any]) -> int:
    """A dtype's alignment in C, or 0 if a field of it or of the next element is misaligned."""
    if not dtype.base.names:
        return dtype.base.alignment
    fields = [(_c_alignment(field), at) for field, at in fields_of(dtype.base).values()]
    aligned = all(n and at % n == 0 and dtype.base.itemsize % n == 0 for n, at in fields)
    return max(n for n, _ in fields) if aligned else 0


def _dtype_of(annotation: Any) -> np.dtype[Any] | None:
    """An annotation's dtype. `int` and `float` have none, since C's sizes are not NumPy's."""
    if annotation is None or any(annotation is vague for vague in (int, float, complex)):
        return None
    try:
        dtype: np.dtype[Any] = np.dtype(annotation)
    except (TypeError, ValueError):
        return None
    is_plain = dtype.kind in _NUMBERS or (dtype.names and not dtype.hasobject)
    return in_native_order(dtype) if is_plain else None
