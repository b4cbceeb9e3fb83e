"""Selecting the elements that a mask flags: for `filter`, a boolean index or a generator."""

from __future__ import annotations

from abreast.arrays import execution
from abreast.arrays.graph import Collective, Node, Output, Ready
from abreast.arrays.recording import Columns, Recording
from abreast.patterns.filter.driver import COMPACTION


def selected(recording: Recording, elements: Columns, flags: Output) -> Columns:
    """The elements whose flags are true. It runs at once, since their number is the shape."""
    dtypes = tuple([output.dtype for output in elements.outputs])
    recipe = Collective(COMPACTION, (*elements.outputs, flags), verb="filters")
    at_most = recording.node(elements.shape, recipe, dtypes)
    buffers = tuple([execution.read(Output(at_most, i)) for i in range(len(dtypes))])
    node = Node((buffers[0].size,), dtypes, Ready(buffers))
    outputs = tuple([Output(node, i) for i in range(len(dtypes))])
    return Columns(outputs, elements.element, node.shape)
