"""Running nodes, and keeping their errors until somebody asks."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from abreast.arrays import jobs
from abreast.arrays.fusion import Fuser, Plan
from abreast.arrays.graph import Elementwise, Failed, Node, Output, Ready, Recipe
from abreast.backends.device import Device
from abreast.errors import public
from abreast.runtime import placement
from abreast.runtime.buffers import Buffer
from abreast.runtime.launching import Argument, Faulted, wait_for_devices
from abreast.span import Span

_MAX_WAITING = 100

_waiting: dict[Failed, None] = {}
"""Errors that nobody has been told of, the oldest first."""


class _InputFailed(Exception):
    def __init__(self, failed: Failed) -> None:
        self.failed = failed


def run(node: Node) -> Ready | Failed:
    """Start a node's work, if that has not been done."""
    state = node.state
    if isinstance(state, Recipe):
        try:
            state = _run_recipe(node, state)
        except _InputFailed as error:
            state = error.failed
        node.state, node.weight = state, 0
    return state


def read(output: Output) -> Buffer:
    """An array's buffer, or else the error that its elements met."""
    state = run(output.node)
    if isinstance(state, Failed):
        _waiting.pop(state, None)
        raise state.error()
    return state.buffers[output.position]


@public
def synchronize() -> None:
    """Wait for all the work that has started, and raise the oldest error that nobody has seen."""
    wait_for_devices()
    for failed in list(_waiting):
        _waiting.pop(failed, None)
        raise failed.error()


def _input(output: Output) -> Buffer:
    state = run(output.node)
    if isinstance(state, Failed):
        raise _InputFailed(state)
    return state.buffers[output.position]


def _run_recipe(node: Node, recipe: Recipe) -> Ready | Failed:
    whole = node if isinstance(recipe, Elementwise) else recipe.operands[0].node
    fuser, captured = Fuser(whole.shape, node.device, _input), []
    algorithm: Callable[[jobs.Job], tuple[Buffer, ...]] = jobs.store
    if isinstance(recipe, Elementwise):
        step = fuser.compute(node, recipe)
        plan, arguments = fuser.finish([(step, i) for i in range(len(node.dtypes))])
    else:
        plan, arguments = fuser.finish(map(fuser.source, recipe.operands))
        algorithm, captured = recipe.algorithm, fuser.captured(recipe.call) if recipe.call else []
    device = node.device or _place(node, whole.size, plan, arguments)
    try:
        buffers = algorithm(jobs.Job(device, whole.size, plan, arguments, captured, node.dtypes))
    except Faulted as faulted:
        return _failure(faulted, fuser.author_of(faulted.fault) or node)
    for fused in fuser.computed:
        fused.fused = True
    return Ready(buffers)


def _place(node: Node, count: int, plan: Plan, arguments: Sequence[Argument]) -> Device:
    inputs = [argument for argument in arguments if isinstance(argument, Buffer)]
    output_bytes = node.size * sum(dtype.itemsize for dtype in node.dtypes)
    return placement.place(inputs, count * jobs.work_of(plan).cost, output_bytes)


def _failure(faulted: Faulted, node: Node) -> Failed:
    failed = Failed(functools.partial(_late_error, faulted.with_traceback(None), node.origin))
    if len(_waiting) < _MAX_WAITING:
        _waiting[failed] = None
    return failed


def _late_error(faulted: Faulted, origin: Span | None) -> BaseException:
    error = faulted.fault.build(faulted.details)
    error.add_note(f"in the array that was written at\n{origin}")
    return error
