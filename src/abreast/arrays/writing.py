"""Writing to an array, so that what was computed from it before keeps the old elements.

A write to all of it only gives it another node, and stays lazy. A write to a part is done at once:
in place, after whatever still had to read that part, or else to a copy.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from abreast.arrays import execution, layouts, stores, windows
from abreast.arrays.backlog import record
from abreast.arrays.graph import Collective, Handle, Node, Output, Whole, holding, on_host
from abreast.arrays.layouts import Layout
from abreast.arrays.sites import Site
from abreast.backends.device import HostArray
from abreast.errors import ConfigError
from abreast.runtime import registry
from abreast.runtime.buffers import Buffer

_FEW = 2**12
"""So many elements, if they are on the host, are stored sooner by NumPy than by a kernel."""


def begin(array: Handle) -> None:
    """Every write starts here."""
    if array.read_only:
        raise ConfigError("assignment destination is read-only", remedy="Write to a copy of it.")
    array._owner._was_written = True


def write(array: Handle, value: Output, site: Site, harmless: Node | None = None) -> None:
    """`value` has the array's shape and dtype.

    `harmless` reads the very elements that are written, each for the sake of its own replacement.
    """
    owner, layout = array._owner, array._extent
    size = owner._output.node.size
    if not layout.size:
        return
    if owner._is_volatile:
        _write_outside(owner, lambda base: np.copyto(layout.of(base), _host(value)))
    elif layout.covers(size):
        owner._output = windows.reshaped(value, owner.shape, site)
    elif (
        2 * layout.size > size
        and (owner._output.node.shared or _readers(owner, layout, harmless))
        and (box := layouts.as_box(layout, size))
    ):
        _run(owner, functools.partial(stores.replace_box, *box), (value,), layout.shape, site)
    else:
        _make_exclusive(owner, layout, [value], site, harmless)
        if not write_few(array, Handle(value)):
            algorithm = functools.partial(stores.store_at_strides, layout)
            _run(owner, algorithm, (value,), layout.shape, site)


def scatter(owner: Handle, places: Output, value: Output, may_conflict: bool, site: Site) -> None:
    """Write elements at flat positions, which are in range unless computing them fails."""
    if not places.node.size:
        return
    if owner._is_volatile:
        _write_outside(owner, lambda base: base.put(_host(places), _host(value)))
    else:
        _make_exclusive(owner, None, [places, value], site)
        _run(owner, functools.partial(stores.scatter, may_conflict), (places, value), (), site)


def write_few(array: Handle, value: Handle | HostArray) -> bool:
    """Store a few elements with no kernel, if nothing is in the way. Return whether it did."""
    owner, layout = array._owner, array._extent
    if layout.size > _FEW or owner._output.node.shared or _readers(owner, layout):
        return False
    if owner._is_volatile or (base := _writable_on_host(owner)) is None:
        return False
    if isinstance(value, Handle):
        if (elements := on_host(value._owner._output)) is None:
            return False
        value = value._extent.of(elements).copy()
    layout.of(base)[...] = value
    return True


def _host(output: Output) -> HostArray:
    return execution.read(output).host().reshape(output.node.shape)


def _write_outside(owner: Handle, change: Callable[[HostArray], None]) -> None:
    """What has yet to read the old elements is left with a copy of them."""
    old = owner._output.node
    memory = (buffer := execution.read(owner._output)).host()
    if old.shared or any(reader.is_pending for reader in old.readers or ()):
        buffer.snapshot()
        owner._output = holding(memory.reshape(old.shape), volatile=True)
    change(memory)


def _readers(owner: Handle, layout: Layout | None, harmless: Node | None = None) -> list[Node]:
    """Those that have yet to read some of a part."""
    return [
        reader
        for reader in owner._output.node.readers or ()
        if reader.is_pending
        and reader is not harmless
        and not (layout and reader.reads and not layouts.overlap(layout, reader.reads))
    ]


def _make_exclusive(
    owner: Handle,
    layout: Layout | None,
    values: list[Output],
    site: Site,
    harmless: Node | None = None,
) -> None:
    """See to it that nothing else needs a part's old elements."""
    if not owner._output.node.shared and _readers(owner, layout, harmless):
        for value in values:  # Most such readers are there for these, and go once they have run.
            execution.read(value)
        readers = _readers(owner, layout, harmless)
        if sum([reader.size for reader in readers]) > owner._output.node.size:
            owner._output.node.shared = True
        else:
            execution.run_together(readers)
    if owner._output.node.shared:
        owner._output = windows.copied(owner._output, owner.shape, site)
    execution.read(owner._output)


def _writable_on_host(owner: Handle) -> HostArray | None:
    device, base = registry.chosen(), on_host(owner._output)
    if base is None or (device and device.memory) or execution.read(owner._output).homes:
        return None
    return base


def _run(
    owner: Handle,
    algorithm: functools.partial[tuple[Buffer, ...]],
    operands: tuple[Output, ...],
    space: layouts.Shape,
    site: Site,
) -> None:
    old = owner._output
    recipe = Collective(algorithm, operands, arrays=(Whole(old),), space=space, verb="assigns")
    new = Output(record(owner.shape, (old.dtype,), recipe, site))
    if execution.read(new) is not execution.read(old):
        owner._output = new
