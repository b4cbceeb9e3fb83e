"""Computing one call of a site on a device, or raising the reason why not."""

from __future__ import annotations

import array
import ast
import functools
import inspect
from collections.abc import Callable, Hashable, Iterator
from typing import Any, TypeVar, cast

import numpy as np

from abreast.backends.device import Device
from abreast.errors import AbreastError, UnsupportedError
from abreast.frontend.source.definition import Definition
from abreast.frontend.source.recompile import parse
from abreast.frontend.tracing.exact import ExactTracer, FastTracer
from abreast.frontend.tracing.reflection import look_up
from abreast.regions.offloading.budget import Budget
from abreast.regions.offloading.consumers import Elements, counterpart, decline
from abreast.regions.offloading.pieces import Job, Piece, joined
from abreast.regions.offloading.sources import CHANGED, Consumer, SiteCall, length_of
from abreast.regions.offloading.translation import Translation
from abreast.runtime import registry, timeline
from abreast.runtime.placement import placing
from abreast.runtime.placement.placing import Request

T = TypeVar("T")

_ADDITIONS_PER_PYTHON_SECOND = 2e8
"""What CPython gets done in a second, in the unit of the IR's costs."""
_BYTES_PER_ELEMENT = 8
_REFUSALS = (ArithmeticError, TypeError, ValueError)
"""What a consumer raises for items that it cannot take. The original will raise it again."""


class Computed:
    """A list comprehension's elements, kept until its consumer is known."""

    def __init__(self, job: Job) -> None:
        self._pieces = [piece.computed() for piece in job.pieces()]
        self.size, self.is_even, self.approximates = job.size, job.is_even, job.approximates

    def pieces(self, first: int = 0) -> Iterator[Piece]:
        return iter(self._pieces)

    def items(self) -> list[Any]:
        return joined([piece.items() for piece in self._pieces])

    def consumed_by(self, consumer: Consumer) -> Any:
        return _consumed(self, consumer)


def compute(call: SiteCall, seconds_in_python: float) -> tuple[Any, str]:
    """Compute a call, and return its result and the name of the device."""
    translation, outside = call.translation, call.outside
    if np.geterr()["under"] != "ignore":
        raise UnsupportedError("NumPy has been told to report underflow")
    if length_of(call.source) != call.count:
        raise UnsupportedError(CHANGED)
    finish = _finisher(call)
    budget = Budget(call.ledger, seconds_in_python / max(call.count, 1))

    def names(name: str) -> object:
        return outside[0] if isinstance(outside, tuple) else look_up(outside, name)

    tracer = FastTracer if translation.fastmath else ExactTracer
    definition = _definition(translation, call.traits.number)
    job = Job(definition, names, call.source, call.count, tracer, budget)

    def run(device: Device) -> tuple[Any, str]:
        with registry.on(device), timeline.Line(definition.span(definition.node)):
            return finish(job), device.name

    return _placed(call.ledger, job, seconds_in_python, run)


def _consumed(elements: Elements, consumer: Consumer) -> Any:
    function, args, options = consumer
    ours = counterpart(function)
    if ours is None or not _fits(ours, len(args), tuple(options)):
        decline("its consumer is not one that abreast knows")
    try:
        with np.errstate(all="raise", under="ignore"):
            return ours(elements, *args, **options)
    except AbreastError:
        raise
    except _REFUSALS as error:
        decline(f"its consumer raises {type(error).__name__}")


def _finisher(call: SiteCall) -> Callable[[Job], Any]:
    consumer = call.consumer
    if not call.traits.is_lazy:
        return Computed if call.translation.found[call.traits.number].call else Job.items
    is_second = call.traits.position == 1
    if (
        consumer is None
        or consumer.function is np.array
        or is_second != (consumer.function is array.array)
    ):
        decline()
    return lambda job: _consumed(job, consumer)


@functools.lru_cache(maxsize=256)
def _fits(function: Callable[..., Any], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*[None] * (1 + count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def _placed(key: Hashable, job: Job, seconds_in_python: float, run: Callable[[Device], T]) -> T:
    """Run a job where it is placed, or on the CPU if it needs the host's math library."""
    cpu = registry.find("cpu")
    if not job.work.host_ops <= cpu.host_ops:
        raise UnsupportedError("the C library that Python's math uses was not found")
    if device := cpu if job.work.host_ops else registry.chosen():
        return run(device)
    additions = max(
        seconds_in_python * _ADDITIONS_PER_PYTHON_SECOND,
        job.size * (not job.work.loops) * job.work.cost,
    )
    size = job.size * _BYTES_PER_ELEMENT
    request = Request(key, additions, size, (), size, to_host=True, divisible=True, is_guess=True)
    return placing.run(request, lambda decision: run(decision.device or cpu))


@functools.lru_cache(maxsize=1024)
def _definition(translation: Translation, number: int) -> Definition:
    """A site of any kind, written as a generator expression."""
    items = translation.found[number].items
    if isinstance(items, ast.Call):
        names = ", ".join(f"x{i}" for i in range(len(items.args) - 1))
        (statement,) = parse(f"(function({names}) for {names} in _)").body
        node = cast(ast.Expr, statement).value
        for part in ast.walk(node):
            ast.copy_location(part, items)
    else:
        node = ast.copy_location(ast.GeneratorExp(items.elt, items.generators), items)
    assert isinstance(node, ast.GeneratorExp)
    return Definition(node, "<genexpr>", translation.filename, translation.original.lines)
