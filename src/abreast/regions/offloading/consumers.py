"""What each function that can be given a site makes of its elements.

Any of them can be called on the items themselves, and what is here only spares making those. Each
has the real function's signature, and raises `UnsupportedError` for anything out of the ordinary.
"""

from __future__ import annotations

import array
import contextlib
import ctypes
import functools
import itertools
import mmap
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Protocol

import numpy as np

from abreast.arrays.skeletons.reducing import reduce
from abreast.backends.device import HostArray
from abreast.errors import UnsupportedError
from abreast.frontend.tracing.numbers import WEAK_DTYPES
from abreast.frontend.tracing.values import PARTS, DType
from abreast.regions.offloading.pieces import Piece
from abreast.regions.offloading.summing import RunningSum

_FIRST_LOOK = 2**12
_HUGE_PAGE = 2**21
_MISSING: Any = object()


class Elements(Protocol):
    """A site's elements, computed already or as each piece is asked for."""

    size: int
    is_even: bool
    approximates: bool

    def pieces(self, first: int = 0) -> Iterator[Piece]: ...

    def items(self) -> list[Any]: ...


def decline(why: str = "its consumer is not given what it usually is") -> NoReturn:
    raise UnsupportedError(why)


def _sum(elements: Elements, /, start: Any = 0) -> Any:
    if type(start) not in (int, float):
        decline()
    running = RunningSum(start, reorders=elements.approximates)
    for piece in elements.pieces():
        running.add(piece)
    return running.total()


def _extreme(best: Any, elements: Elements, /, *, default: Any = _MISSING) -> Any:
    """`min` or `max`. No element is NaN, so the first of the best is so in any grouping."""
    winners = []
    for piece in elements.pieces():
        if piece.count and piece.number and (dtype := piece.number.dtype).kind in "iuf":
            ends = (-np.inf, np.inf) if dtype.kind == "f" else None
            least, most = ends or (np.iinfo(dtype).min, np.iinfo(dtype).max)
            loser = dtype.type(most if best is min else least)
            winner = np.asarray(reduce(best, piece.column, loser))[()]
            winners.append(winner.item() if piece.number.weak else winner)
        elif piece.count:
            winners.append(best(piece.items()))
    return best(winners) if default is _MISSING else best(winners, default=default)


def _search(wanted: bool, elements: Elements, /) -> bool:
    """Whether some element's truth is `wanted`. The pieces start small, so that it stops early."""
    for piece in elements.pieces(_FIRST_LOOK):
        if piece.number and not piece.number.dtype.names:
            if reduce(operator.or_, piece.map(bool if wanted else _is_false), False):
                return True
        elif wanted in map(bool, piece.items()):
            return True
    return False


def _is_false(x: Any) -> bool:
    return not x


def _sorted(elements: Elements, /, *, key: None = None, reverse: bool = False) -> list[Any]:
    """`sorted`. Stability shows only in the two zeros, so NumPy sorts numbers that lack -0.0."""
    if key is not None or type(reverse) is not bool:
        decline()
    pieces = [piece.computed() for piece in elements.pieces()]
    kinds = {piece.number for piece in pieces}
    if len(kinds) == 1 and (number := kinds.pop()) and number.weak and number.dtype.kind != "c":
        data = np.concatenate([np.asarray(piece.column) for piece in pieces])
        if not np.signbit(data[data == 0]).any():
            data.sort()
            items: list[Any] = (data[::-1] if reverse else data).tolist()
            return items
    return sorted(itertools.chain.from_iterable(x.items() for x in pieces), reverse=reverse)


def _stored(kind: Any, x: Any) -> Any:
    return kind(x)


def _stored_integer(kind: Any, x: Any) -> Any:
    """An integer converted by way of Python's, which is checked where NumPy's would wrap."""
    return kind(int(x))


def _as(dtype: DType, elements: Elements) -> Iterator[HostArray]:
    """The elements in a dtype, if they stay in range and in kind, as all containers agree."""
    for piece in elements.pieces():
        number, allowed = piece.number, {"i": "biu", "u": "biu", "f": "bf"}.get(dtype.kind, "")
        if not number or (number.dtype.kind == "b" and not number.weak):
            decline()
        if number.dtype == dtype:
            yield np.asarray(piece.column)
        elif number.dtype.kind in allowed or (number.dtype.kind == "i" and dtype == np.float64):
            yield np.asarray(
                piece.map(_stored if dtype.kind == "f" else _stored_integer, dtype.type)
            )
        else:
            decline()


def _joined_bytes(parts: Iterator[HostArray], count: int) -> bytes:
    """The bytes of some arrays, copied once. `count` is their total size if known, or else 0."""
    if count < _HUGE_PAGE or (part := next(parts, None)) is None:
        return b"".join(part.view(np.uint8).data for part in parts)
    # Nobody has seen it yet, so it can still be written.
    result = bytes(count * part.itemsize)
    address = np.frombuffer(result, np.uint8).ctypes.data
    _ask_for_huge_pages(address, len(result))
    filled = 0
    while part is not None:
        assert filled + part.nbytes <= len(result)
        ctypes.memmove(address + filled, part.ctypes.data, part.nbytes)
        filled += part.nbytes
        part = next(parts, None)
    assert filled == len(result)
    return result


def _ask_for_huge_pages(address: int, size: int) -> None:
    """Advise the system as NumPy does. Filling small pages takes longer than most kernels."""
    with contextlib.suppress(AttributeError, OSError, TypeError):
        advice, skipped = mmap.MADV_HUGEPAGE, -address % mmap.PAGESIZE
        start, length = ctypes.c_void_p(address + skipped), ctypes.c_size_t(size - skipped)
        ctypes.CDLL(None).madvise(start, length, advice)


def _bytes(elements: Elements, /) -> bytes:
    return _joined_bytes(_as(np.dtype(np.uint8), elements), elements.is_even and elements.size)


def _bytearray(elements: Elements, /) -> bytearray:
    return bytearray().join(part.data for part in _as(np.dtype(np.uint8), elements))


def _join(elements: Elements, /) -> bytes:
    def parts() -> Iterator[HostArray]:
        for piece in elements.pieces():
            if not (piece.number and piece.number.dtype.names):
                decline()
            yield np.asarray(piece.column)

    return _joined_bytes(parts(), elements.is_even and elements.size)


def _array(elements: Elements, typecode: str, /) -> array.array[Any]:
    if type(typecode) is not str or typecode not in tuple("bBhHiIlLqQfd"):
        decline()
    result = array.array(typecode)
    for part in _as(np.dtype(f"{np.dtype(typecode).kind}{result.itemsize}"), elements):
        result.frombytes(part.view(np.uint8).data)
    return result


def _numpy_array(elements: Elements, /, dtype: Any = None) -> HostArray:
    if dtype is not None:
        return _fromiter(elements, dtype)
    pieces = list(elements.pieces())
    kinds = {piece.number for piece in pieces if piece.count}
    if len(kinds) != 1 or not (number := kinds.pop()) or number.dtype not in PARTS:
        decline()
    if number.weak and number.dtype not in WEAK_DTYPES.values():
        decline()
    return np.concatenate([np.asarray(piece.column) for piece in pieces if piece.count])


def _fromiter(elements: Elements, /, dtype: Any, count: int = -1) -> HostArray:
    plain = type(dtype) in (type, str) or isinstance(dtype, np.dtype)
    if not plain or type(count) is not int or np.dtype(dtype) not in PARTS:
        decline()
    wanted = np.dtype(dtype)
    if count != -1 and (count < 1 or (elements.is_even and count != elements.size)):
        decline()
    parts, missing = [], count
    for part in _as(np.dtype(wanted.str), elements):
        parts.append(part)
        if count > 0 >= (missing := missing - len(part)):  # NumPy asks for no more.
            break
    result: HostArray = np.concatenate([np.empty(0, wanted), *parts], dtype=wanted)
    return result if count in (-1, len(result)) else decline()


_CONSUMERS: list[tuple[object, Callable[..., Any]]] = [
    (list, lambda elements, /: elements.items()),
    (tuple, lambda elements, /: tuple(elements.items())),
    (sum, _sum),
    (min, functools.partial(_extreme, min)),
    (max, functools.partial(_extreme, max)),
    (any, functools.partial(_search, True)),
    (all, lambda elements, /: not _search(False, elements)),
    (sorted, _sorted),
    (bytes, _bytes),
    (bytearray, _bytearray),
    (array.array, _array),
    (np.array, _numpy_array),
    (np.fromiter, _fromiter),
]


def counterpart(function: object) -> Callable[..., Any] | None:
    """Our version of a consumer, found by identity, since `==` may run the user's code."""
    is_method = type(function) is type(len) and type(getattr(function, "__self__", None)) is bytes
    if is_method and function == b"".join:
        return _join
    return next((ours for theirs, ours in _CONSUMERS if function is theirs), None)
