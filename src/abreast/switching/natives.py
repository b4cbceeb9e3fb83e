"""`native`: a function in a shared library, called through ctypes."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from abreast.errors import ConfigError, public
from abreast.switching.libraries import Library, anchored

_SPELLINGS = {
    "float32": "float",
    "float64": "double",
    "long long": "longlong",
    "unsigned": "uint",
    "unsigned int": "uint",
    "unsigned long": "ulong",
    "char*": "char_p",
    "void*": "void_p",
    **{f"{sign}int{n}_t": f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)},
}
"""The names of types that are not ctypes' own."""
_MAX_ARGUMENTS = 1024
"""The most arguments that ctypes takes."""


class Native:
    """Where a C function is, and its types. It is loaded anew for each of its users."""

    def __init__(self, library: str, symbol: str, restype: Any, argtypes: Sequence[Any]) -> None:
        self.library, self.symbol = library, symbol
        self.restype, self.argtypes = restype, tuple(argtypes)
        self.__name__ = f"the native function `{symbol}`"
        self.__signature__ = inspect.Signature(
            [
                inspect.Parameter(f"arg{position}", inspect.Parameter.POSITIONAL_ONLY)
                for position in range(len(argtypes))
            ]
        )

    @functools.cached_property
    def __call__(self) -> Callable[..., Any]:
        return self.load(self.__signature__)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle by name the pointer types of NumPy's, which cannot be pickled themselves."""
        names = [f"{x._dtype_}*" if hasattr(x, "_dtype_") else x for x in self.argtypes]
        return native, (self.library, self.symbol, self.restype, names)

    def __repr__(self) -> str:
        return f"{self.library}:{self.symbol}"

    def load(self, signature: inspect.Signature) -> Callable[..., Any]:
        """A function with that signature. It, or a call inside it, keeps the library loaded."""
        library, count = Library(self.library), len(self.argtypes)
        function: Any = ctypes.CFUNCTYPE(self.restype, *self.argtypes)(library.address(self.symbol))
        function.library = library

        def call(*args: Any, **kwargs: Any) -> Any:
            if kwargs or len(args) != count:  # ctypes would let either pass unnoticed.
                bound = signature.bind(*args, **kwargs)
                bound.apply_defaults()
                return function(*bound.arguments.values())
            return function(*args)

        return call


@public
def native(
    library: str | os.PathLike[str], symbol: str, restype: Any, argtypes: Sequence[Any]
) -> Native:
    """Name a function in a shared library, which is loaded on first use.

    A type is one of ctypes', a NumPy scalar type, or a name such as "double" or "int32". "double*"
    takes a contiguous NumPy array, and a `restype` of None or "void" means no result.
    """
    if not (isinstance(library, str | os.PathLike) and library and isinstance(symbol, str)):
        cause = f"{library!r} and {symbol!r} are not a library and a symbol"
        raise ConfigError(cause, remedy='Write ab.native("libs.so", "smooth", restype, argtypes).')
    if not isinstance(argtypes, list | tuple):
        raise ConfigError(f"argtypes cannot be {argtypes!r}", remedy="Give a list of types.")
    if len(argtypes) > _MAX_ARGUMENTS:
        cause = f"a native function can have at most {_MAX_ARGUMENTS:,} parameters"
        raise ConfigError(cause, remedy="Pass them in an array.")
    if isinstance(restype, str) and restype.endswith("*") and restype not in _SPELLINGS:
        raise ConfigError(f"a result of type {restype!r} has no length", remedy='Write "void*".')
    is_void = isinstance(restype, str | None) and restype in (None, "void")  # A dtype can == None.
    result = None if is_void else _c_type(restype)
    return Native(anchored(os.fspath(library)), symbol, result, [*map(_c_type, argtypes)])


def _c_type(given: Any) -> Any:
    with contextlib.suppress(NotImplementedError, TypeError):  # NumPy and ctypes differ.
        found = _type_named(given) if isinstance(given, str) else given
        if hasattr(found, "from_param"):
            return found
        if isinstance(found, np.dtype) or issubclass(found, np.generic):
            dtype: Any = np.dtype(found)
            return np.ctypeslib.as_ctypes_type(dtype)
    remedy = 'Give a type of ctypes or NumPy, or a name such as "double", "int32" or "float*".'
    raise ConfigError(f"{given!r} is not a C type", remedy=remedy)


def _type_named(given: str) -> Any:
    """The ctypes type for a name.

    A pointer takes an array, so a pointer to a pointer takes an array of addresses.
    """
    name = _SPELLINGS.get(given, given)
    if not name.endswith("*"):
        return getattr(ctypes, f"c_{name}", None)
    base = name.rstrip("* ").strip()
    if name.count("*") == 1:
        return np.ctypeslib.ndpointer(_c_type(base), flags="C_CONTIGUOUS")
    if base != "void":
        _c_type(base)  # Only to refuse a name that is none.
    return np.ctypeslib.ndpointer(np.uintp, flags="C_CONTIGUOUS")
