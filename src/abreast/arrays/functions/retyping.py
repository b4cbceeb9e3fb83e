"""The views that are subclasses of `Array`: those of another dtype, and single records."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

from abreast.arrays.array import Array
from abreast.arrays.graph import Output, share
from abreast.arrays.memory import intake, layouts
from abreast.arrays.memory.layouts import Layout, contiguous
from abreast.arrays.memory.lenses import Lens
from abreast.arrays.sites import calling_site
from abreast.arrays.views import strided_access
from abreast.backends.device import HostArray
from abreast.errors import DTypeError
from abreast.frontend.tracing.values import DType


class _Retyped(Array):
    """The owner of such views: all of another owner's bytes, through a lens. No user sees it.

    Its `_output` is a fresh copy, so code that knows nothing of lenses still reads the right
    elements. Writes go to the root.
    """

    _lens: Lens
    _source: Any

    def __init__(self, root: Array, lens: Lens) -> None:
        self._lens, self._source = lens, root
        self._form = lens.dtype, (lens.length(root.nbytes),), None

    @property
    def _output(self) -> Output:  # type: ignore[override]
        stored, everything = self._root._output, contiguous(self.shape)
        return share(strided_access.through(self._lens, stored, everything, calling_site(1)))


def retyped(array: Array, operation: Callable[[HostArray], HostArray]) -> Array:
    """The view that an operation of NumPy's would make. It must not read the elements."""
    layout, dtype = layouts.retyped(array._byte_layout, array.dtype, operation)
    if intake.device_dtype(dtype) != dtype:
        raise DTypeError(f"devices cannot hold dtype {dtype}", remedy="Use the native byte order.")
    return view_at_bytes(array._root, layout, dtype, array._read_only)


def view_at_bytes(root: Array, layout: Layout, dtype: DType, read_only: object) -> Array:
    """A view of an owner, by an offset and strides in bytes."""
    offset, shape, strides = layout
    moving = [stride for stride, length in zip(strides, shape, strict=True) if length > 1]
    step = math.gcd(dtype.itemsize, *moving)
    lens = Lens(intake.device_dtype(dtype), offset % step, step)
    owner = root if lens == (root.dtype, 0, root.itemsize) else _Retyped(root, lens)
    layout = Layout(offset // step, shape, tuple([stride // step for stride in strides]))
    return Array._viewing(owner, layout if layout.size else contiguous(shape), read_only)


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
