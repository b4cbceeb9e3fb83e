"""Skeletons on small arrays, which run at once through the native entry.

To keep such a call lazy, its node would have to be recorded and planned, and NumPy's arrays copied,
all of which takes longer than the kernel. So a call that keeps coming back becomes a program, whose
guards stand for reflection. If an element fails, the call is recorded after all.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from abreast.arrays.array import Array
from abreast.arrays.graph import Collective, Elementwise, Node, Output, Ready, Recipe, Whole, make
from abreast.arrays.nesting import leaves, map_leaves
from abreast.backends.device import HostArray
from abreast.errors import AbreastError
from abreast.frontend.tracing.reflection import Reflector
from abreast.frontend.tracing.specs import NumberSpec
from abreast.ir.program.boundary import Access, Called, Literal, Place
from abreast.patterns import jobs
from abreast.patterns.plans import Compute, Formula, Given, Plan, Read, Step, Table
from abreast.patterns.reduce.whole_driver import WholeReduction
from abreast.patterns.scan.driver import scan_job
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
_ARRAYS = np.ndarray, Array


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
    """The node of a call's result, if that is all its work, and is too little to leave the CPU."""
    results = [result] if type(result) is Array else [*leaves(result)]
    node = results[0]._root._output.node
    if not isinstance(recipe := node.state, Recipe) or (node.device and node.device.name != "cpu"):
        return None
    for operand in recipe.operands:
        if not (isinstance(operand, Output) and isinstance(operand.node.state, Ready)):
            return None
    arrays = [arg for arg in args[1:] if type(arg) in _ARRAYS]
    operands = [cast(Output, operand) for operand in recipe.operands]
    shape = operands[0].node.shape if operands else node.shape
    is_plain = (
        [array._base is None and array._output for array in results] == node.outputs
        and [(x.shape, x.dtype) for x in arrays] == [(shape, x.dtype) for x in operands]
        and len(recipe.space) == (not operands)
        and not (node.fastmath or recipe.call is None or recipe.call.traced.work.loops)
    )
    is_small = is_plain and shape and _is_done_at_once(recipe, math.prod(shape), args)
    return node if is_small and _is_of_any_length(recipe, node) else None


def _is_done_at_once(recipe: Recipe, size: int, args: Sequence[Any]) -> bool:
    """Lazy arrays cost no copy, so only their smallest maps are not left to be fused or dropped."""
    if not any(type(arg) is Array for arg in args):
        return 0 < size * _weight(recipe) <= placing.TINY
    return isinstance(recipe, Elementwise) and 0 < size * _weight(recipe) <= _MOST_ON_LAZY_ARRAYS


def _weight(recipe: Recipe) -> int:
    """The additions and bytes for one element."""
    assert recipe.call
    return recipe.call.traced.work.cost + 8 * len(recipe.operands) + 8


def _is_of_any_length(recipe: Recipe, node: Node) -> bool:
    """Whether its algorithm would be the same for arrays of another shape."""
    if isinstance(recipe, Elementwise):
        return True
    if isinstance(recipe.algorithm, jobs.Driver):
        return recipe.algorithm.function is scan_job and len(node.shape) == 1
    return isinstance(recipe.algorithm, WholeReduction) and not node.shape


def _add_version(
    site: LaunchSite,
    trace: LaunchTrace,
    node: Node,
    result: Any,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> None:
    """Run the node's job on the call's own objects, to trace it."""
    from abreast.runtime.entry import arguments, guards  # noqa: PLC0415

    recipe, objects = cast(Recipe, node.state), (*args, *kwargs.values())
    roots, reflector = guards.Roots(None, (*objects, (*kwargs,))), Reflector()
    given = arguments.Arguments(trace, roots)
    trace.require_call(False, floating_point.fastmath.get)
    given.keywords((*kwargs,))
    given.add(reflector.spec(objects[0]), Place(Access.ARGUMENT, None, 0))
    captured, operands, shape = given.values, list[Buffer](), None
    for position, found in enumerate(objects[1:], 1):
        given.values = []
        given.add(reflector.spec(found), Place(Access.ARGUMENT, None, position))
        if not trace.is_whole:
            return
        if recipe.space and type(found) is int:
            shape = (*given.values,)
        elif type(found) in _ARRAYS and len(operands) < len(recipe.operands):
            operands.append(given.values[0])
            trace.is_whole &= (shape := shape or (*given.values[1:],)) == (*given.values[1:],)
        elif not any(isinstance(value, Buffer) for value in given.values):
            for value in given.values:
                trace.pin(value)
        else:
            return
    if not (recipe.call and shape):
        return
    for position in recipe.call.traced.fixed:
        trace.pin(captured[position])
    size = math.prod(shape)
    trace.is_whole &= len(captured) == len(recipe.call.captured)
    trace.is_whole &= _is_done_at_once(recipe, size, args)
    if not trace.is_whole:
        return
    trace.expect(size * _weight(recipe), has_loops=False)
    trace.on_fault = lambda _: None
    with contextlib.suppress(Faulted):
        results = _run(recipe, node, trace, size, captured, operands)
        node.state, node.since = Ready(trace.real(results)), math.inf
        wrap = functools.partial(_arrays, node.dtypes, map_leaves(lambda _: ..., result))
        boxes = trace.box(shape if node.shape else ()), trace.box(results)
        site.add(trace, Called(Literal(wrap), boxes), len(objects))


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


def _arrays(
    dtypes: jobs.DTypes, structure: Any, shape: jobs.Shape, memories: tuple[HostArray, ...]
) -> Any:
    """A skeleton's result, from the memory that its program has filled."""
    node = Node(shape, dtypes, make(Ready, ((*map(Buffer.holding, memories),),)))
    if structure is ...:
        return Array(make(Output, (node, 0)))
    outputs = iter(node.outputs)
    return map_leaves(lambda _: Array(next(outputs)), structure)
