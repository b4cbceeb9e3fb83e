"""One element of an array of records, which in NumPy is a scalar and yet a view of its place."""

from __future__ import annotations

import weakref
from collections.abc import Callable

from abreast.arrays.array import Array
from abreast.arrays.graph import Output


class Record(Array):
    """A copy of one record, which is made again if its array has been written to since."""

    def __init__(self, copy: Callable[[Array], Array], place: Array) -> None:
        self._copy, self._place = copy, place
        super().__init__(copy(place)._output)
        vars(place._root).setdefault("_records", weakref.WeakValueDictionary())[id(self)] = self

    @property
    def _output(self) -> Output:
        if self._is_outdated:
            self._output = self._copy(self._place)._output
        return self._latest

    @_output.setter
    def _output(self, output: Output) -> None:
        self._latest, self._is_outdated = output, self._place._is_volatile
