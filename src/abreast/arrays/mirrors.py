"""Copies that stand for views of NumPy's which no layout describes, such as `z.real`."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from abreast.arrays import backlog
from abreast.arrays.array import Array
from abreast.arrays.graph import Output, share


class _Mirror(Array):
    """An owner that is made again from its original, if that has been written to since."""

    def __init__(self, derive: Callable[[Array], Array], original: Array) -> None:
        self._derive, self._part = derive, original._extent
        super().__init__(derive(original)._output)
        vars(original._owner).setdefault("_mirrors", weakref.WeakValueDictionary())[id(self)] = self

    @property
    def _output(self) -> Output:
        if (original := self._outdated_by) is not None:
            self._output = self._derive(Array._viewing(original, self._part))._output
        return self._latest

    @_output.setter
    def _output(self, output: Output) -> None:
        self._latest, self._outdated_by = output, None


class Record(_Mirror):
    """One element of an array of records. NumPy's is a scalar, and yet a view of its place."""

    def __init__(self, derive: Callable[[Array], Array], place: Array) -> None:
        super().__init__(derive, place)
        self._place = place


def mirrored(derive: Callable[[Array], Array], original: Array) -> Array:
    """Return `derive(original)`, to be viewed. Under `fuse` it shows later writes."""
    if original._is_scalar or not backlog.fusing.get():
        return derive(original)
    return _Mirror(derive, original)


def as_if_copied(array: Array, only_if_sliced: bool = False) -> Array:
    """For where NumPy, whose view has gaps, makes a copy: a mirror's elements as they are now."""
    mirror = array._owner
    if type(mirror) is not _Mirror or (only_if_sliced and mirror._part.is_contiguous):
        return array
    return Array._viewing(Array(share(mirror._output)), array._extent, array._read_only)
