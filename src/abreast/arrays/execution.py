"""Running nodes, and keeping their errors until somebody asks."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from abreast import config
from abreast.arrays import kernels
from abreast.arrays.fusion import Fuser, Plan
from abreast.arrays.graph import Elementwise, Failed, Node, Output, Ready, Recipe, Reduction
from abreast.backends.device import Device
from abreast.errors import public
from abreast.library.tiling import steps_per_block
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
    fuser = Fuser(whole.shape, node.device, _input)
    try:
        if isinstance(recipe, Elementwise):
            step = fuser.compute(node, recipe)
            buffers = _store(node, *fuser.finish((step, i) for i in range(len(node.dtypes))))
        else:
            plan, arguments = fuser.finish(map(fuser.source, recipe.operands))
            buffers = _reduce(
                node, recipe, whole.size, plan, arguments + fuser.captured(recipe.call)
            )
    except Faulted as faulted:
        return _failure(faulted, fuser.author_of(faulted.fault) or node)
    for fused in fuser.computed:
        fused.fused = True
    return Ready(buffers)


def _place(node: Node, count: int, plan: Plan, arguments: Sequence[Argument]) -> Device:
    if node.device:
        return node.device
    inputs = [argument for argument in arguments if isinstance(argument, Buffer)]
    output_bytes = node.size * sum(dtype.itemsize for dtype in node.dtypes)
    return placement.place(inputs, count * kernels.work_of(plan).cost, output_bytes)


def _store(node: Node, plan: Plan, arguments: list[Argument]) -> tuple[Buffer, ...]:
    count = node.size
    device = _place(node, count, plan, arguments)
    outputs = tuple([Buffer.empty(count, dtype, device) for dtype in node.dtypes])
    if count:
        launcher, tiling, work = kernels.compiled(plan, None, device)
        steps = steps_per_block(tiling, work, count, config.THREADS.get())
        launcher.launch(-(-count // (steps * tiling.step)), [count, steps, *arguments, *outputs])
    return outputs


def _reduce(
    node: Node, recipe: Reduction, count: int, plan: Plan, arguments: list[Argument]
) -> tuple[Buffer, ...]:
    device = _place(node, count, plan, arguments)
    launcher, tiling, work = kernels.compiled(plan, recipe.call.traced, device)
    arguments += [part for scalar in recipe.initial for part in scalar.parts]
    steps = steps_per_block(tiling, work, count, config.THREADS.get())
    partials: tuple[Buffer, ...] = ()
    while True:
        blocks = -(-count // (steps * tiling.step))
        outputs = tuple([Buffer.empty(blocks, dtype, device) for dtype in node.dtypes])
        resumed: list[Argument] = [bool(partials), *(partials or outputs)]
        launcher.launch(blocks, [count, steps, *arguments, *resumed, *outputs])
        if blocks == 1:
            return outputs
        count, steps, partials = blocks, 1 << tiling.levels, outputs


def _failure(faulted: Faulted, node: Node) -> Failed:
    failed = Failed(functools.partial(_late_error, faulted.with_traceback(None), node.origin))
    if len(_waiting) < _MAX_WAITING:
        _waiting[failed] = None
    return failed


def _late_error(faulted: Faulted, origin: Span | None) -> BaseException:
    error = faulted.fault.build(faulted.details)
    error.add_note(f"in the array that was written at\n{origin}")
    return error
