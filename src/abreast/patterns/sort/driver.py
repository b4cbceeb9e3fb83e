"""Choosing how to sort: each line on a core, in parts that fit a cache, or digit by digit."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TypeVar

from abreast.frontend.tracing.tracing import Traced
from abreast.patterns import jobs, shares
from abreast.patterns.compiling import indices_in
from abreast.patterns.jobs import Shape
from abreast.patterns.plans import Read
from abreast.patterns.sort import part_sort_driver
from abreast.patterns.sort.ordering import DigitPlace, Order, digit, own_row, places
from abreast.patterns.sort.radix_sort_driver import Digits, Items, Sorting, one_pass
from abreast.runtime.memory.buffers import Buffer

T = TypeVar("T")

_CPU_BITS, _GPU_BITS = 11, 8
"""The bits in a digit."""
_PLACE = indices_in(DigitPlace)


def sort_along(
    order: Order, key: Traced, dtypes: jobs.DTypes, axes: Shape, indices: bool, job: jobs.Job
) -> Items:
    """Sort along the first of the last `axes`, and return some columns. Two copies live at a time.

    Unless each line is given to a core, all are sorted as one, by their numbers first.
    """
    if not job.size:
        return job.empty(0, job.dtypes)
    sorting, captured = Sorting(order, key, dtypes, job.device), shares.resident(job.captured)
    job = job._replace(dtypes=dtypes, arguments=shares.resident(job.arguments))
    kept = slice(-1, None) if indices else slice(order.width)
    lines, parts = job.size // axes[0], [*range(len(dtypes))]
    if part_sort_driver.suits_lines(sorting, lines, axes[0]):
        del parts[order.width]
        items = _stored(job, parts)
        sorting = Sorting(order._replace(by_line=False), key, _picked(dtypes, parts), job.device)
        return part_sort_driver.sort_lines(
            job, sorting, captured, items, axes[0], math.prod(axes[1:])
        )[kept]
    items = _stored(job, parts)
    if part_sort_driver.suits(sorting, job.size):
        items, sizes = part_sort_driver.into_parts(job, sorting, captured, items)
        if part_sort_driver.are_even(sizes):
            part_sort_driver.sort_each(sorting, captured, items, sizes)
            return items[kept]
    digits = Digits(_CPU_BITS if job.device.vector_bytes else _GPU_BITS, digit, own_row, _PLACE)
    for place in places(key.dtypes, lines, digits.bits):
        items = one_pass(job, sorting, digits, [*captured, *place], items)[0]
    return items[kept]


def _stored(job: jobs.Job, parts: Sequence[int]) -> Items:
    """Some of a job's outputs. They are read twice, so any that must be computed are stored."""
    plan, given = job.plan, (x for x in job.arguments if isinstance(x, Buffer))
    # A step after the first that is no `Read` may have buffers of its own among the arguments.
    leading = itertools.takewhile(lambda step: isinstance(step, Read), plan.steps)
    read = {(step, 0): next(given) for step, _ in enumerate(leading)}
    computed = [part for part in parts if plan.outputs[part] not in read]
    rest = plan._replace(outputs=_picked(plan.outputs, computed))
    storing = job._replace(plan=rest, dtypes=_picked(job.dtypes, computed))
    made = iter(jobs.store(storing) if computed else ())
    return tuple([next(made) if part in computed else read[plan.outputs[part]] for part in parts])


def _picked(items: Sequence[T], positions: Sequence[int]) -> tuple[T, ...]:
    return tuple([items[position] for position in positions])
