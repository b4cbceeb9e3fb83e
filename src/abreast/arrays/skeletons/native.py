"""Skeletons that keep coming back, as programs for the native entry.

Their guards stand for reflection. A call on small arrays then runs at once: to keep it lazy, its
node would have to be recorded and planned, and NumPy's arrays copied, all of which takes longer
than the kernel. If an element fails, the call is recorded after all. Any other call on lazy arrays
records a copy of the node that it recorded before.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.graph import (
    Call,
    Collective,
    Elementwise,
    Node,
    Output,
    Ready,
    Recipe,
    Scalar,
    Whole,
    distinct,
    make,
)
from abreast.arrays.nesting import leaves, map_leaves
from abreast.arrays.running import backlog
from abreast.arrays.sites import calling_site
from abreast.backends.device import HostArray
from abreast.errors import AbreastError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import NumberSpec
from abreast.ir.program.boundary import Access, Place
from abreast.ir.types import MAX_SIZE
from abreast.patterns import jobs
from abreast.patterns.plans import Compute, Formula, Given, Plan, Read, Step, Table
from abreast.patterns.reduce.whole_driver import WholeReduction
from abreast.patterns.scan.driver import FirstAxis, scan_job
from abreast.runtime import floating_point, registry
from abreast.runtime.entry.sites import LaunchSite
from abreast.runtime.launching import Faulted
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import placing

if TYPE_CHECKING:
    from abreast.runtime.entry.tracing import LaunchTrace

F = TypeVar("F", bound=Callable[..., Any])

_MAX_SITES = 1024
_MOST_ON_LAZY_ARRAYS = 2**15
_SIZE_BITS = MAX_SIZE.bit_length() - 1
_ARRAYS = np.ndarray, Array
_output_of = operator.attrgetter("_output")


def entered_natively(skeleton: F) -> F:
    """Give a skeleton, which takes a function and then its arrays, a site for each function."""
    sites: dict[int, LaunchSite] = {}

    @functools.wraps(skeleton)
    def entry(*args: Any, **kwargs: Any) -> Any:
        site = sites.get(key := id(getattr(args[0], "__code__", args[0]))) if args else None
        if (outcome := site and site.enter(*args, **kwargs)) is not None and outcome is not False:
            return outcome
        try:
            result = skeleton(*args, **kwargs)
        except AbreastError as error:
            error.hide_frames()
            raise
        if site:
            if outcome is None and (node := _lone_node(result, args)) and (trace := site.trace()):
                _add_version(site, trace, node, result, args, kwargs)
        elif args:
            if len(sites) == _MAX_SITES:
                sites.clear()
            sites[key] = LaunchSite()
        return result

    return cast(F, entry)


def _lone_node(result: Any, args: Sequence[Any]) -> Node | None:
    """The node of a call's result, if that is all its work, and a program can stand for it."""
    results = [result] if type(result) is Array else [*leaves(result)]
    node = results[0]._root._output.node
    if not isinstance(recipe := node.state, Recipe) or recipe.call is None:
        return None
    arrays = [arg for arg in args[1:] if type(arg) in _ARRAYS]
    operands = [x for x in recipe.operands if isinstance(x, Output)]
    shape = operands[0].node.shape if operands else node.shape
    if not (
        [array._base is None and array._output for array in results] == node.outputs
        and [(x.shape, x.dtype) for x in arrays] == [(shape, x.dtype) for x in operands]
        and len(operands) == len(recipe.operands)
        and recipe.space == (() if operands else shape)
        and shape
        and math.prod(shape)
        and _is_of_any_length(recipe, node)
    ):
        return None
    if _is_small(node, math.prod(shape), args) and _are_on_host(*arrays):
        is_at_hand = all(isinstance(x.node.state, Ready) for x in operands)
        return node if is_at_hand and not node.fastmath else None
    owned = [type(x) is Array and x._base is None and x._output for x in arrays]
    return node if owned == operands else None


def _are_on_host(*objects: Any) -> bool:
    return all(x._memory is not None for x in objects if type(x) is Array)


def _is_small(node: Node, size: int, args: Sequence[Any]) -> bool:
    """Whether a call is run at once on the CPU, if its arrays are on the host.

    Lazy arrays cost no copy, so only their smallest maps are not left to be fused or dropped.
    """
    recipe = cast(Recipe, node.state)
    if node.device and node.device.name != "cpu":
        return False
    if len(recipe.space) > 1 or (recipe.call and recipe.call.traced.work.loops):
        return False
    if not any(type(arg) is Array for arg in args):
        return size <= placing.TINY // _weight(recipe)
    return isinstance(recipe, Elementwise) and size <= _MOST_ON_LAZY_ARRAYS // _weight(recipe)


def _weight(recipe: Recipe) -> int:
    """The additions and bytes for one element."""
    assert recipe.call
    return recipe.call.traced.work.cost + 8 * len(recipe.operands) + 8


def _is_of_any_length(recipe: Recipe, node: Node) -> bool:
    """Whether its algorithm would be the same for arrays of another shape."""
    if isinstance(recipe, Elementwise):
        return True
    if isinstance(recipe.algorithm, FirstAxis):
        return recipe.algorithm.driver.function is scan_job and len(node.shape) == 1
    return isinstance(recipe.algorithm, WholeReduction) and not node.shape


def _add_version(
    site: LaunchSite,
    trace: LaunchTrace,
    node: Node,
    result: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    """Guard the call's own objects, and trace the node's job or its recording."""
    from abreast.runtime.entry import arguments, guards, tracing  # noqa: PLC0415

    recipe, objects = cast(Recipe, node.state), (*args, *kwargs.values())
    first = cast(Output, recipe.operands[0]).node if recipe.operands else node
    is_small = _is_small(node, first.size, args)
    is_at_once = is_small and _are_on_host(*args)
    roots, reflector = guards.Roots(None, (*objects, (*kwargs,))), Reflector()
    given = arguments.Arguments(trace, roots, on_host=is_at_once)
    given.keywords((*kwargs,))
    given.add(reflector.spec(objects[0]), Place(Access.ARGUMENT, None, 0))
    captured, operands, shape = given.values, list[Any](), None
    for position, found in enumerate(objects[1:], 1):
        given.values = []
        given.add(reflector.spec(found), Place(Access.ARGUMENT, None, position))
        if not trace.is_whole:
            return
        if type(found) in _ARRAYS and len(operands) < len(recipe.operands):
            operands.append(given.values[0])
            trace.is_whole &= (shape := shape or (*given.values[1:],)) == (*given.values[1:],)
        elif not all(isinstance(value, tracing.Symbol) for value in given.values):
            return
        elif recipe.space and all(type(x) is int for x in leaves(found)):
            shape = (*given.values,)
            trace.is_whole &= all(0 < x < 1 << _SIZE_BITS // len(shape) for x in shape)
        else:
            for value in given.values:
                trace.pin(value)
    if not (recipe.call and shape and len(captured) == len(recipe.call.captured)):
        return
    for position in recipe.call.traced.fixed:
        trace.pin(captured[position])
    size, structure = math.prod(shape), map_leaves(lambda _: ..., result)
    trace.is_whole &= size > 0 and _is_small(node, size, args) == is_small
    if not trace.is_whole:
        return
    shape = shape if node.shape else ()
    if not is_at_once:
        if is_small:
            trace.require_call(False, _are_on_host, *operands)
        again = trace.call(_Model(node, structure).record, shape, (*captured,), (*operands,))
        site.add(trace, again, len(objects))
        return
    trace.require_call(False, floating_point.fastmath.get)
    trace.expect(size * _weight(recipe), has_loops=False)
    trace.on_fault = lambda _: None
    with contextlib.suppress(Faulted):
        results = _run(recipe, node, trace, size, captured, operands)
        node.finish(Ready(trace.real(results)))
        wrap = functools.partial(_filled, node.dtypes, structure)
        site.add(trace, trace.call(wrap, shape, results), len(objects))


class _Model:
    """A node that a skeleton has recorded, without its shape, its arrays and its numbers."""

    def __init__(self, node: Node, structure: Any) -> None:
        recipe = cast(Recipe, node.state)
        assert recipe.call
        self._recipe, self._call = recipe._replace(call=None, operands=()), Call(recipe.call.traced)  # type: ignore[arg-type]
        self._numbers = [None if type(x) is Whole else x.dtype for x in recipe.call.captured]
        self._dtypes, self._remark, self._structure = node.dtypes, node.remark, structure

    def record(
        self, shape: jobs.Shape, captured: tuple[Any, ...], arrays: tuple[Array, ...]
    ) -> Any:
        call, model, operands = self._call, self._recipe, (*map(_output_of, arrays),)
        if captured:
            values = [
                Whole(x._output) if dtype is None else make(Scalar, (dtype, (distinct(x),)))
                for x, dtype in zip(captured, self._numbers, strict=True)
            ]
            call = make(Call, (call.traced, (*values,)))
        if type(model) is Collective:
            recipe = make(Collective, (model.algorithm, operands, call, *model[3:]))
        else:
            recipe = make(Elementwise, (call, operands, model.space and shape))
        node = backlog.record(shape, self._dtypes, recipe, calling_site(3))
        node.remark = self._remark
        structure = self._structure
        return Array(make(Output, (node, 0))) if structure is ... else _arrays(node, structure)


def _run(
    recipe: Recipe,
    node: Node,
    trace: LaunchTrace,
    size: int,
    captured: list[Any],
    operands: list[Buffer],
) -> tuple[Buffer, ...]:
    assert recipe.call
    job = jobs.Job(registry.find("cpu"), size, Plan(0, (), ()), [], captured, node.dtypes, trace)
    if isinstance(recipe, Collective):
        return recipe.algorithm(job.reading(operands))
    inputs = [
        Table(x.dtype) if isinstance(x, Whole) else Given(NumberSpec(x.dtype))
        for x in recipe.call.captured
    ]
    steps: tuple[Step, ...] = (*inputs, *[Read(operand.dtype) for operand in operands])
    call = Compute(
        Formula(recipe.call.traced, len(recipe.space)),
        tuple((step, 0) for step in range(len(steps))),
    )
    plan = Plan(0, (*steps, call), tuple((len(steps), i) for i in range(len(node.dtypes))))
    return jobs.store(job._replace(plan=plan, arguments=captured + operands))


def _filled(
    dtypes: jobs.DTypes, structure: Any, shape: jobs.Shape, memories: tuple[HostArray, ...]
) -> Any:
    """A skeleton's result, from the memory that its program has filled."""
    node = Node(shape, dtypes, make(Ready, ((*map(Buffer.holding, memories),),)))
    return Array(make(Output, (node, 0))) if structure is ... else _arrays(node, structure)


def _arrays(node: Node, structure: Any) -> Any:
    outputs = iter(node.outputs)
    return map_leaves(lambda _: Array(next(outputs)), structure)
