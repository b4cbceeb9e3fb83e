"""Draws from NumPy's generators, by NumPy's own C functions and so in its own stream."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from abreast.ir.nodes import Value
from abreast.numpy.trace import Trace, unsupported


class Source(NamedTuple):
    generator: Any
    is_legacy: bool
    """Whether it is a `RandomState`, as that behind `np.random.rand` is."""
    state: Callable[[], Value]
    """Gives the address of its `bitgen_t`, and has its lock held while the region runs."""


def draw(
    t: Trace, source: Source, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    unsupported(f"the draw `{name}` is left to NumPy")
