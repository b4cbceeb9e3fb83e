"""The `filter` skeleton."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from abreast.arrays.array import arranged
from abreast.arrays.graph import Elementwise, Output
from abreast.arrays.recording import Recording
from abreast.arrays.selection import selected
from abreast.arrays.skeletons import operands
from abreast.errors import TypingError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.tracing import trace_call
from abreast.frontend.tracing.values import BOOL_, describe
from abreast.runtime.floating_point import trapped


def filter(predicate: Callable[[Any], Any] | None, array: Any) -> Any:
    """Return the flat array of the elements for which `predicate` is true, in order.

    `array` may be a tuple of arrays, whose elements the predicate sees as tuples, or a generator
    expression. The length depends on the elements, so they are computed by the call itself.
    """
    with Recording() as recording:
        elements, reflector = operands.take_exactly(recording, array), Reflector()
        function = reflector.spec(bool if predicate is None else trapped(predicate))
        trace = functools.partial(
            trace_call, function, (elements.element,), values=reflector.arguments
        )
        if isinstance(result := trace().result, tuple):
            cause = f"the predicate returns a {describe(result)}, which is always true"
            raise TypingError(cause, remedy="Return one condition, joined with `and` or `or`.")
        call = recording.call(trace((BOOL_,)), reflector)
        flags = recording.node(elements.shape, Elementwise(call, elements.outputs))
        kept = selected(recording, operands.promoted(recording, elements), Output(flags))
        return arranged(kept.element, iter(kept.outputs))
