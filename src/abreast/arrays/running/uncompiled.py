"""Computing with NumPy, to the same bits and with no compiler: strided reads and exact ufuncs."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from abreast.arrays.graph import Elementwise, Node, Output, Scalar, as_strided_read
from abreast.arrays.planning.tapes import by_age
from abreast.backends.device import HostArray
from abreast.frontend.tracing.tracing import Traced
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer

equivalents: weakref.WeakKeyDictionary[Traced, Callable[..., Any]] = weakref.WeakKeyDictionary()
"""NumPy's equivalent of a traced function. It takes arrays and typed numbers as operands."""


def can_compute(nodes: Mapping[Node, Elementwise]) -> bool:
    return all(
        x.call.traced in equivalents or as_strided_read(node, x) for node, x in nodes.items()
    )


def compute(
    nodes: Mapping[Node, Elementwise], wanted: Sequence[Output], read: Callable[[Output], Buffer]
) -> tuple[Buffer, ...]:
    order, values = sorted(nodes, key=by_age), dict[Node, Any]()
    last_user = {x.node: node for node in order for x in nodes[node].operands if type(x) is Output}
    last_user |= {x.node: x.node for x in wanted}
    stored: dict[Node, HostArray] = {}

    def operand(given: Output | Scalar) -> Any:
        if isinstance(given, Scalar):
            return given.dtype.type(*given.parts)
        return values[given.node] if given.node in nodes else read(given).host()

    with np.errstate(all="ignore"):
        for node in order:
            recipe = nodes[node]
            if found := as_strided_read(node, recipe):
                values[node] = found[1].of(read(found[0]).host()).reshape(-1)
                continue
            function = equivalents[recipe.call.traced]
            if last_user[node] is node and isinstance(function, np.ufunc):
                stored[node] = pools.host_array(node.size, node.dtypes[0])
                function = functools.partial(function, out=stored[node])
            values[node] = function(*map(operand, recipe.operands))
            for given in recipe.operands:
                if isinstance(given, Output) and last_user[given.node] is node:
                    values.pop(given.node, None)
    results = [
        Buffer.holding(stored[x.node])
        if x.node in stored
        else Buffer.copying(np.broadcast_to(values[x.node], x.node.size))
        for x in wanted
    ]
    return tuple(results)
