"""`einsum` as contractions: a matrix product where a pair has that form, and else one fused sum.

Without `optimize` the terms are just those of NumPy's loop, in an order of ours. With it, operands
are contracted in pairs, and whatever only one of a pair has is summed first.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from abreast.ir.kernel.nodes import ONE, Value
from abreast.numpy import primitives, products, reductions, scalars, subscripts, views
from abreast.numpy.trace import Trace, implements, unsupported
from abreast.numpy.values import Axis, Tensor

Extents = dict[str, Value]


class _Factor(NamedTuple):
    """An array with a different label for each axis, none of which is known to have length 1."""

    array: Tensor
    labels: str

    def along(self, labels: Iterable[str], extents: Extents) -> Tensor:
        """A view with the axes of some labels, which is broadcast along those that it lacks."""
        own, array = dict(zip(self.labels, self.array.axes, strict=True)), self.array
        return array.viewed(own.get(x) or array.new_axis(extents[x]) for x in labels)

    @property
    def in_memory(self) -> str:
        return "".join(self.labels[axis] for axis in self.array.order)


@implements(np.einsum)
def einsum(t: Trace, *arguments: Any, optimize: Any = False) -> Any:
    text, given = subscripts.with_text(arguments)
    arrays = [primitives.as_tensor(t, each) for each in given]
    terms, result = subscripts.parse(text, [each.ndim for each in arrays])
    factors = [_diagonal(t, *pair) for pair in zip(arrays, terms, strict=True)]
    extents = dict.fromkeys("".join(terms), ONE) | _extents(t, factors)
    optimize = _settled(optimize)
    sample = _on_samples(text, arrays, optimize)
    if len(arrays) == 1 and {*terms[0]} == {*result}:
        view = factors[0].along(result, extents)
        return view if isinstance(sample, np.ndarray) else view.at()
    if optimize is not False and any(each.dtype != sample.dtype for each in arrays):
        unsupported("the types of the steps of an optimised einsum are left to NumPy")
    factors = [_Factor(_as_type(t, x.array, sample.dtype), x.labels) for x in factors]
    for step in _path(optimize, len(factors)):
        taken = [factors.pop(position) for position in sorted(step, reverse=True)][::-1]
        kept = result + "".join(each.labels for each in factors)
        factors.append(_contracted(t, taken, kept, extents, optimize is not False))
    total = factors[0].along(result, extents)
    if not isinstance(sample, np.ndarray):
        return total.at()
    order = sorted(range(sample.ndim), key=lambda axis: -sample.strides[axis])
    return total if total.is_contiguous(order) else primitives.cast(t, total, total.dtype, order)


def _diagonal(t: Trace, array: Tensor, labels: str) -> _Factor:
    """The view in which the axes of one label move together."""
    axes: dict[str, Axis] = {}
    for label, axis in zip(labels, array.axes, strict=True):
        if first := axes.get(label):
            extent = primitives.same_extent(t, first.extent, axis.extent)
            axis = Axis(extent, tuple(map(operator.add, first.steps, axis.steps)))
        axes[label] = axis
    axes = {label: axis for label, axis in axes.items() if axis.extent != ONE}
    return _Factor(array.viewed(axes.values()), "".join(axes))


def _extents(t: Trace, factors: Sequence[_Factor]) -> Extents:
    extents: Extents = {}
    for array, labels in factors:
        for label, extent in zip(labels, array.extents, strict=True):
            primitives.same_extent(t, extents.setdefault(label, extent), extent)
    return extents


def _settled(optimize: Any) -> Any:
    """`optimize` with the values of its numbers, which are guarded from here on."""
    if isinstance(optimize, tuple | list):
        return type(optimize)(map(_settled, optimize))
    if getattr(optimize, "kind", type(optimize)) is bool:
        return bool(optimize)
    return optimize if isinstance(optimize, str) else views.as_option(optimize)


def _on_samples(text: str, arrays: Sequence[Tensor], optimize: Any) -> Any:
    """NumPy's result for tiny arrays in the same orders. Its own has the same dtype and order."""

    def sample(array: Tensor) -> Any:
        shape = [1 if extent == ONE else 2 for extent in array.extents]
        stored = [shape[axis] if array.stride_rank(axis) else 1 for axis in array.order]
        spacing = 1 if array.is_contiguous(array.order) else 2
        memory = np.zeros([*stored, spacing], array.dtype)[..., 0]
        return np.broadcast_to(memory.transpose(np.argsort(array.order)), shape)

    try:
        return np.einsum(text, *map(sample, arrays), optimize=optimize)
    except (LookupError, RuntimeError, TypeError, ValueError):
        unsupported("NumPy refuses this einsum")


def _path(optimize: Any, count: int) -> Sequence[Sequence[int]]:
    """The positions of the operands of each contraction, whose result goes to the end."""
    if isinstance(optimize, tuple | list) and optimize[0] == "einsum_path":
        if sum(len(step) - 1 for step in optimize[1:]) != count - 1:
            unsupported("the path does not lead to one result")
        return optimize[1:]
    if optimize is not False and count > 2:
        unsupported("the best order of the contractions depends on the lengths")
    return [range(count)]


def _as_type(t: Trace, array: Tensor, dtype: Any) -> Tensor:
    return array if array.dtype == dtype else primitives.cast(t, array, dtype)


def _contracted(
    t: Trace, factors: Sequence[_Factor], kept: str, extents: Extents, is_optimised: bool
) -> _Factor:
    """The product of some factors, summed over all the labels that are not kept."""
    if len(factors) == 2:
        a, b = factors
        if is_optimised:
            a = _reduced(t, a, kept + b.labels, extents)
            b = _reduced(t, b, kept + a.labels, extents)
        if _is_a_matrix_product(a, b, kept):
            return _by_matmul(t, a, b, kept, extents)
        factors = a, b
    return _summed(t, factors, kept, extents, adds_zero=not is_optimised)


def _reduced(t: Trace, factor: _Factor, kept: str, extents: Extents) -> _Factor:
    return factor if {*factor.labels} <= {*kept} else _summed(t, [factor], kept, extents, False)


def _summed(
    t: Trace, factors: Sequence[_Factor], kept: str, extents: Extents, adds_zero: bool
) -> _Factor:
    """One formula for all the products. NumPy's loop adds even a lone one to zero: -0.0 is lost."""
    present = {label for each in factors for label in each.labels}
    left = [label for label in dict.fromkeys(kept) if label in present]
    labels, dtype = [*left, *sorted(present - {*left})], factors[0].array.dtype

    def term(*numbers: Any) -> Any:
        product = functools.reduce(functools.partial(t.call, np.multiply), numbers)
        is_lone = adds_zero and labels == left and dtype.kind in "fc"
        return product + scalars.convert(t, 0, dtype) if is_lone else product

    operands = [each.along(labels, extents) for each in factors]
    total = primitives.elementwise(t, term, *operands, dense=True)
    if summed := tuple(range(len(left), len(labels))):
        total = reductions.reduce(t, np.add, total, summed, dtype)
    return _Factor(primitives.as_tensor(t, total), "".join(left))


def _is_a_matrix_product(a: _Factor, b: _Factor, kept: str) -> bool:
    """Whether a pair of floats has rows, columns and an inner axis, and sums over no other."""
    left, right = {*a.labels}, {*b.labels}
    has_all = left - right and right - left and (left & right) - {*kept}
    return bool(has_all) and left ^ right <= {*kept} and a.array.dtype.kind in "fc"


def _by_matmul(t: Trace, a: _Factor, b: _Factor, kept: str, extents: Extents) -> _Factor:
    """Each group of axes is merged in the order of memory, so that it seldom takes a copy."""
    batch = [x for x in a.in_memory if x in b.labels and x in kept]
    inner = [x for x in a.in_memory if x in b.labels and x not in kept]
    rows = [x for x in a.in_memory if x not in b.labels]
    columns = [x for x in b.in_memory if x not in a.labels]

    def stack(factor: _Factor, *groups: Sequence[str]) -> Any:
        axes = [[*map(factor.labels.index, group)] for group in groups if group]
        return products.merged(t, factor.array, *axes)

    product = products.matmul(t, stack(a, batch, rows, inner), stack(b, batch, inner, columns))
    labels = "".join([*batch, *rows, *columns])
    return _Factor(views.reshape(t, product, [extents[x] for x in labels]), labels)
