"""Writing to an array, so that what was computed from it before keeps the old elements.

A write to all of it only gives it another node, and stays lazy. So does a stencil's step, as an
*update* node, which its loop can be rolled with. Any other write to a part is done at once: in
place, after whatever still had to read that part, or else to a copy.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator

import numpy as np

from abreast.arrays.graph import (
    UPDATES,
    Call,
    Collective,
    Elementwise,
    Handle,
    Node,
    Output,
    Ready,
    Whole,
    dropped_checks,
    elements_on_host,
    holding,
    on_host,
)
from abreast.arrays.memory import layouts, lenses
from abreast.arrays.memory.layouts import Layout
from abreast.arrays.planning.stencils import can_be_deferred, runs_on_the_cpu
from abreast.arrays.running import execution
from abreast.arrays.running.backlog import record
from abreast.arrays.running.execution import fetch
from abreast.arrays.sites import Site, calling_site
from abreast.arrays.views import sharded, stores, strided_access
from abreast.backends.device import Device, HostArray
from abreast.errors import ConfigError
from abreast.patterns.jobs import Shape
from abreast.runtime import registry
from abreast.runtime.memory import copying, pools, residency
from abreast.runtime.memory.buffers import Buffer

LEAST_WITH_BOUNDARIES = 2**14
"""The size below which it is quicker to run each step than to record its boundary as well."""

_MAX_BYSTANDERS = 32
_LARGEST_DEFERRED, _MOST_BOUNDARIES = 2**26, 8
_FEW = 2**15
"""The most elements on the host that NumPy stores sooner than a kernel does."""


def begin(array: Handle) -> contextlib.AbstractContextManager[object]:
    """Start a write. Its lock lets threads fill parts of one array."""
    if array._read_only:
        raise ConfigError("assignment destination is read-only", remedy="Write to a copy of it.")
    if dropped_checks:
        execution.raise_dropped_errors()
    return locked(array._root)


@contextlib.contextmanager
def in_place(owner: Handle) -> Iterator[None]:
    """Enclose writes to an owner's buffer, whose old elements nothing else then needs."""
    with begin(owner):
        detach(owner)
        _make_exclusive(owner, None, [], calling_site(1))
        yield


def locked(owner: Handle) -> contextlib.AbstractContextManager[object]:
    lock: threading.RLock = owner._writing or vars(owner).setdefault("_writing", threading.RLock())
    return _outdating_records(owner, lock) if owner._records else lock


@contextlib.contextmanager
def _outdating_records(owner: Handle, lock: threading.RLock) -> Iterator[None]:
    """Hold a lock, and outdate an owner's records after the write, which may itself read them."""
    with lock:
        try:
            yield
        finally:
            for reference in owner._records.valuerefs() if owner._records else ():
                if (taken := reference()) is not None:
                    taken._is_outdated = True


def write(array: Handle, value: Output, site: Site, harmless: Node | None = None) -> None:
    """Write a value that has the array's shape and dtype.

    `harmless` reads the very elements that are written, each for the sake of its own replacement.
    """
    owner, layout, lens = array._root, array._extent, array._lens
    size = owner._output.node.size
    if not layout.size:
        return
    if lens:
        value = _keeping_gaps(value, lambda: strided_access.value_of(array, site), site)
    replaces = not lens and layout.covers(size)
    was_exported = bool(owner._host_export) and detach(owner, keeps_elements=not replaces)
    algorithm = functools.partial(stores.store_at_strides, layout, lens)
    is_volatile = not was_exported and owner._is_volatile
    if is_volatile and _is_anchored(owner):
        _write_anchored(owner, algorithm, (value,), layout.shape, site)
    elif is_volatile:
        elements = fetch(value)
        np.copyto(array._among(_released(owner)), elements)
    elif replaces:
        owner._output = strided_access.reshaped(value, owner.shape, site)
    elif not lens and _may_wait(owner._output.node, layout, value, site):
        old, update = Whole(owner._output), functools.partial(stores.update, layout)
        recipe = Collective(update, (value,), arrays=(old,), space=layout.shape, verb=UPDATES)
        owner._output = Output(node := record(owner.shape, (owner.dtype,), recipe, site))
        node.writes = layout
    elif not lens and _write_shards(owner, layout, value, site):
        return
    elif _stays_home(owner, layout):
        elements, cpu = fetch(value), registry.find("cpu")
        with registry.on(cpu):
            _make_exclusive(owner, _reach(array, layout), [], site)
        with residency.writing([buffer := execution.read(owner._output)], cpu):
            copying.copy_into(array._among(buffer.host()), elements)
    elif (
        2 * layout.size > size
        and not lens
        and (owner._output.node.shared or _readers(owner, layout, harmless))
        and (box := layouts.as_box(layout, size))
    ):
        _run(owner, functools.partial(stores.replace_box, *box), (value,), layout.shape, site)
    else:
        _make_exclusive(owner, _reach(array, layout), [value], site, harmless)
        if not write_few(array, Handle(value)):
            _run(owner, algorithm, (value,), layout.shape, site)


def _may_wait(old: Node, layout: Layout, value: Output, site: Site) -> bool:
    """Whether a write looks like a stencil's step or its boundary, and so is worth keeping lazy.

    If it is not rolled after all, it costs a copy of the array. So few small ones follow a step.
    """
    is_repeated, site.written = site.written == layout, layout
    site.eager_writes -= site.eager_writes > 0
    if not (is_repeated or site.is_in_a_loop) or old.nbytes > _LARGEST_DEFERRED:
        return False
    is_boundary, is_small = 2 * layout.size <= old.size, old.size < LEAST_WITH_BOUNDARIES
    if site.eager_writes and (is_boundary or is_small):
        return False
    if is_boundary and (is_small or not _follows_a_step(old)):
        return False
    is_here = old.is_pending or on_host(Output(old)) is not None
    return (
        is_here
        and runs_on_the_cpu(registry.chosen(), old.nbytes)
        and can_be_deferred(old, value.node)
    )


def _follows_a_step(node: Node) -> bool:
    """Whether a large update is among the last few of an array, none of which has run."""
    for _ in range(_MOST_BOUNDARIES):
        if not (node.writes and isinstance(recipe := node.state, Collective)):
            return False
        if 2 * node.writes.size > node.size:
            return True
        node = recipe.arrays[0].output.node
    return False


def scatter(owner: Handle, places: Output, value: Output, may_conflict: bool, site: Site) -> None:
    """Write elements at flat positions, which are in range unless computing them fails."""
    if not places.node.size:
        return
    if lens := owner._lens:
        value = _keeping_gaps(value, lambda: strided_access.picked(owner, places, site), site)
    detach(root := owner._root)
    algorithm = functools.partial(stores.scatter, may_conflict, lens)
    if _is_anchored(root):
        _write_anchored(root, algorithm, (places, value), (), site)
    elif root._is_volatile:
        positions, elements, memory = fetch(places), fetch(value), _released(root)
        (lens.of(memory, layouts.contiguous(owner.shape)) if lens else memory)[positions] = elements
    else:
        _make_exclusive(root, None, [places, value], site)
        _run(root, algorithm, (places, value), (), site)


def combine(owner: Handle, ufunc: np.ufunc, places: Output, value: Output, site: Site) -> None:
    """As `scatter`, but as `ufunc.at` does. The owner has no lens."""
    if not places.node.size:
        return
    detach(owner)
    algorithm = functools.partial(stores.combine, ufunc, value.dtype)
    if _is_anchored(owner):
        _write_anchored(owner, algorithm, (places, value), (), site)
    elif owner._is_volatile:
        positions, elements = fetch(places), fetch(value)
        with np.errstate(all="ignore"):
            ufunc.at(_released(owner), positions, elements)
    else:
        _make_exclusive(owner, None, [places, value], site)
        sizes = [owner._output.node.nbytes, *[places.node.nbytes, value.node.nbytes] * 4]
        fits = all(pools.fit(x, sizes) for x in registry.members(registry.chosen()))
        with contextlib.nullcontext() if fits else registry.on("cpu"):
            _run(owner, algorithm, (places, value), (), site)


def own_on_host(owner: Handle) -> Buffer:
    """An owner's buffer, once that is on the host and nothing else has yet to read it."""
    buffer, node = execution.read(owner._output, to_host=True), owner._output.node
    if homes := buffer.homes:
        node.former_home = homes[0]
    if node.readers and not node.shared:
        readers = node.pending_readers()
        node.shared = sum([reader.size for reader in readers]) > node.size
        execution.run_together([] if node.shared else readers)
    return _copy_on_host(owner) if node.shared else buffer


def _copy_on_host(owner: Handle) -> Buffer:
    old = owner._output
    owner._output = holding(execution.read(old).copy().reshape(owner.shape))
    owner._output.node.former_home = old.node.former_home
    return execution.read(owner._output)


def detach(owner: Handle, keeps_elements: bool = True) -> bool:
    """Leave to NumPy the memory that `np.asarray` still has, if any. Return whether it has some.

    The owner gets a copy, unless the caller is about to give it other elements.
    """
    is_exported = owner._host_export is not None and owner._host_export() is not None
    if is_exported and keeps_elements:
        _copy_on_host(owner)
    owner._host_export = None
    return is_exported


def _keeping_gaps(value: Output, old: Callable[[], Output], site: Site) -> Output:
    """Records with the old bytes in their gaps, which may be another view's fields."""
    if not (value.dtype.names and (traced := lenses.gap_filling(value.dtype))):
        return value
    recipe = Elementwise(Call(traced), (value, old()))
    execution.read(filled := Output(record(value.node.shape, traced.dtypes, recipe, site)))
    return filled


def _reach(array: Handle, layout: Layout) -> Layout | None:
    """The elements of its root that a part of an array lies in. None stands for any."""
    if not (lens := array._lens):
        return layout
    found = lens.enclosing(layout, array._root.dtype)
    return found[0] if found else None


def at_hand(array: Handle, layout: Layout) -> Buffer | None:
    """The root's buffer, if NumPy can write to a part at once. The writer calls `keep_only`."""
    (node, position), device = (root := array._root)._output, registry.chosen()
    if not isinstance(node.state, Ready) or node.shared or (device and device.memory):
        return None
    buffer = node.state.buffers[position]
    if buffer.volatile or buffer.homes or (node.readers and _readers(root, _reach(array, layout))):
        return None
    return buffer


def exclusive_memory(array: Handle) -> HostArray | None:
    """An array's elements on the host, if they can be written in place with nothing done first.

    A view's cannot, since another thread that fills another part may move the owner meanwhile.
    """
    if array._root is not array or _is_watched(array):
        return None
    if (buffer := at_hand(array, array._extent)) is None:
        return None
    buffer.keep_only(None)
    return array._among(buffer.host())


def is_resident(owner: Handle, device: Device, to_write: bool) -> bool:
    """Whether a kernel on a device can use an owner's buffer with nothing done first."""
    if type(state := (output := owner._output).node.state) is not Ready:
        return False
    if (buffer := state.buffers[output.position]).volatile:
        return False
    if to_write:
        return buffer.is_only_on(device) and not (output.node.is_needed or _is_watched(owner))
    return buffer.is_on(device)


def _is_watched(owner: Handle) -> bool:
    """Whether a write must be refused, or has more to do than to store the elements."""
    is_exported = owner._host_export and owner._host_export()
    return bool(owner._read_only or owner._records or dropped_checks or is_exported)


def write_few(array: Handle, value: Handle | HostArray) -> bool:
    """Store a few elements with no kernel, if that can be done. Return whether it was."""
    layout = array._extent
    if layout.size > _FEW or (buffer := at_hand(array, layout)) is None:
        return False
    if isinstance(value, Handle):
        if (elements := elements_on_host(value)) is None:
            return False
        value = elements.copy()
    array._among(buffer.host())[...] = value
    buffer.keep_only(None)
    return True


def _write_shards(owner: Handle, layout: Layout, value: Output, site: Site) -> bool:
    """Write under a team to an array that is divided among its devices, or is about to be."""
    if not registry.is_team(registry.chosen()):
        return False
    target = execution.read(owner._output)
    if not (target.shards or (target.on_host and 2 * layout.size > target.size)):
        return False
    elements = execution.read(value)
    _make_exclusive(owner, layout, [], site)
    return sharded.write(layout, elements, execution.read(owner._output))


def _stays_home(owner: Handle, layout: Layout) -> bool:
    """Whether only the new elements are computed on the chosen devices, and written on the host."""
    node, device = owner._output.node, registry.chosen()
    if registry.is_team(device):
        target = execution.read(owner._output)
        is_on_one = bool(target.homes) and not target.shards
        return not (is_on_one and pools.fit(target.homes[0], [node.nbytes] * 3))
    if not (device and device.memory):
        return False
    if not pools.fit(device, [node.nbytes] * 3):
        return True
    return on_host(owner._output) is not None and execution.read(owner._output).take_part_alone(
        layout.size
    )


def _released(owner: Handle) -> HostArray:
    """An owner's memory that is shared with the outside. Its pending readers are left a copy."""
    memory = (buffer := execution.read(owner._output)).host()
    if _is_awaited(owner):
        buffer.snapshot()
        owner._output = holding(memory.reshape(owner.shape), volatile=True)
    return memory


def _is_anchored(owner: Handle) -> bool:
    return owner._is_volatile and execution.read(owner._output).anchor is not None


def _write_anchored(
    owner: Handle,
    algorithm: functools.partial[tuple[Buffer, ...]],
    operands: tuple[Output, ...],
    space: Shape,
    site: Site,
) -> None:
    """Write to a device's shared memory, which an operand may be too. Readers are left a copy."""
    for operand in operands:
        execution.read(operand)
    buffer = execution.read(owner._output)
    assert buffer.anchor is not None
    with registry.on(buffer.anchor):
        if _is_awaited(owner):
            copy = strided_access.copied(owner._output, owner.shape, site)
            buffer.exchange(execution.read(copy))
            owner._output = copy
        _run(owner, algorithm, operands, space, site)


def _is_awaited(owner: Handle) -> bool:
    """Whether anything may have yet to read a volatile array. Nothing waits on an exposed one."""
    return owner._output.node.is_needed and not execution.read(owner._output).is_exposed


def _readers(owner: Handle, layout: Layout | None, harmless: Node | None = None) -> list[Node]:
    """The nodes that have yet to read some of a part, or all if they are too many to ask."""
    readers = [x for x in owner._output.node.pending_readers() if x is not harmless]
    if not layout or len(readers) > _MAX_BYSTANDERS:
        return readers
    return [x for x in readers if not x.reads or layouts.overlap(layout, x.reads)]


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
        owner._output = strided_access.copied(owner._output, owner.shape, site)
    execution.read(owner._output)


def _run(
    owner: Handle,
    algorithm: functools.partial[tuple[Buffer, ...]],
    operands: tuple[Output, ...],
    space: Shape,
    site: Site,
) -> None:
    old = owner._output
    recipe = Collective(algorithm, operands, arrays=(Whole(old),), space=space, verb="assigns")
    new = Output(record(owner.shape, (old.dtype,), recipe, site))
    try:
        if execution.read(new) is not execution.read(old):
            owner._output = new
    finally:
        if new.node.is_pending:  # It was interrupted, and must never run later.
            new.node.state = Ready(())
