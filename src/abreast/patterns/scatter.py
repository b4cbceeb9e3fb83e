"""Combining elements into an array at places that may repeat, with the bits of `ufunc.at`.

Integers are added by atomics, since their order cannot be seen. Anything else is sorted by place,
stably, and then one thread takes each place's run in order.
"""

from __future__ import annotations

import numpy as np

from abreast.backends.device import Device
from abreast.frontend.tracing.intrinsics import Generic, atomic, block_index, thread_index
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import Traced, trace_call
from abreast.frontend.tracing.values import DType
from abreast.patterns import jobs
from abreast.patterns.compiling import Column, compile_pattern
from abreast.patterns.sort.driver import sort_along
from abreast.patterns.sort.ordering import Order
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Launcher
from abreast.runtime.memory.buffers import Buffer

_THREADS = 128
_LOADED_AT_ONCE = 32
"""The elements of a long run that are on their way from memory together."""


def add_atomically(count: int, places: Generic, values: Generic, target: Generic) -> None:
    i = block_index() * _THREADS + thread_index()
    if i < count:
        atomic("add", target, places[i], target.dtype.type(values[i]))


def combine_runs(
    ufunc: Generic, count: int, places: Generic, values: Generic, target: Generic
) -> None:
    """Combine each run of equal places into its element. The thread at its start does that."""
    i = block_index() * _THREADS + thread_index()
    if i < count and (i == 0 or places[i - 1] != places[i]):
        place = places[i]
        total = target[place]
        while i + _LOADED_AT_ONCE <= count and places[i + _LOADED_AT_ONCE - 1] == place:
            for k in tuple(range(_LOADED_AT_ONCE)):
                total = target.dtype.type(ufunc(total, values[i + k]))
            i += _LOADED_AT_ONCE
        while i < count and places[i] == place:
            total = target.dtype.type(ufunc(total, values[i]))
            i += 1
        target[place] = total


def combine_at(ufunc: np.ufunc, job: jobs.Job, target: Buffer) -> None:
    """Combine a job's second outputs into a buffer, at the places that are its first.

    `job.dtypes` has the dtypes of both. Nothing is written until all have been computed.
    """
    device, dtype = job.device, target.dtype
    dtypes = np.min_scalar_type(target.size - 1), job.dtypes[1]  # The fewest digits to sort by.
    places, values = jobs.store(job._replace(dtypes=dtypes))
    if not device.memory:
        with np.errstate(all="ignore"):
            return ufunc.at(target.host(), places.host(), values.host())
    is_atomic = ufunc is np.add and dtype.kind in "iu" and dtype.itemsize >= 4 and not device.lacks
    if not is_atomic:
        pairs = job.reading([places, values])._replace(captured=[], dtypes=dtypes)
        del places, values
        order, key = Order(2, descending=False, by_line=False), _place_of(dtypes)
        places, values = sort_along(order, key, dtypes, (job.size,), False, pairs)
    launcher = _compiled(None if is_atomic else ufunc, (*dtypes, dtype), device)
    job.launch(launcher, -(-job.size // _THREADS), [job.size, places, values, target])


def _first(pair: Generic) -> Generic:
    return pair[0]


def _place_of(dtypes: tuple[DType, DType]) -> Traced:
    return trace_call(KnownSpec(_first), (TupleSpec(tuple(map(NumberSpec, dtypes))),), dtypes[:1])


@compiled_once
def _compiled(ufunc: np.ufunc | None, dtypes: jobs.DTypes, device: Device) -> Launcher:
    args: list[Spec] = [IndexSpec(), *map(Column, dtypes)]
    if ufunc is None:
        return compile_pattern(add_atomically, args, _THREADS, device)
    return compile_pattern(combine_runs, (KnownSpec(ufunc), *args), _THREADS, device)
