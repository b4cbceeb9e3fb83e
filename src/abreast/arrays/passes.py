"""One pass over some elements: the nodes that it computes, where it runs, and in which way."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Container, Hashable, Iterator
from time import perf_counter

from abreast.arrays import batching, pieces, uncompiled
from abreast.arrays.graph import Collective, Node, Output, Ready, Recipe, Whole, captured_by
from abreast.arrays.layouts import Layout, with_long_rows
from abreast.arrays.planning.blueprints import Blueprint
from abreast.arrays.planning.tapes import Tape, by_age
from abreast.arrays.sites import Site
from abreast.backends.device import Device
from abreast.errors import OutOfMemoryError
from abreast.ir.kernel.nodes import Fault
from abreast.patterns import jobs
from abreast.patterns.jobs import Joinable, Shape
from abreast.patterns.plans import SHORTEST_ROW, Plan
from abreast.runtime import counters, registry, timeline
from abreast.runtime.launching import Argument
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement import placing
from abreast.runtime.placement.placing import Decision, Request

_STORE = batching.Store()
_MAX_TRAVELLERS = 8


def _buffer_of(output: Output) -> Buffer:
    state = output.node.state
    assert isinstance(state, Ready)
    return state.buffers[output.position]


class Pass:
    """A group's recipes, and all that is fused with them. A launch needs its inputs ready."""

    def __init__(self, roots: dict[Node, Recipe], stored: Container[Node] = ()) -> None:
        self.roots, self.tape = roots, Tape(roots, stored)
        self.first = next(iter(roots))
        self._collectives = [x for x in roots.values() if isinstance(x, Collective)]
        self.size = self.tape.wanted[0].node.size if self.tape.wanted else 0
        self._algorithm = self._joined_algorithm() if self._collectives else _STORE

    def send_parts_alone(self) -> bool:
        """Copy out, on the host, the windows that had better travel without their arrays.

        Those are a few small ones, and any that are too far apart to be streamed together. Return
        whether there were some.
        """
        tables = [_buffer_of(x.output) for x in self.tape.slots if type(x) is Whole]
        devices = [x for x in registry.members(self.first.device) if x.memory] if tables else []
        if all(x.homes and pools.fit(y, [x.nbytes], spare=2) for x in tables for y in devices):
            return False
        sent = False
        for buffer, windows in self._windows_by_buffer().items():
            layouts = [layout for _, layout in windows]
            size = sum([layout.size for layout in layouts])
            is_few = len(windows) <= _MAX_TRAVELLERS and self.first.device in devices
            if size and (
                (is_few and buffer.take_part_alone(size))
                or any(pieces.are_too_wide(buffer, layouts, device) for device in devices)
            ):
                for node, layout in windows:
                    node.state = Ready((Buffer.copying(layout.of(buffer.host())),))
                    node.since, sent = math.inf, True
        return sent

    def launch(self, blueprint: Blueprint, homeward: bool) -> tuple[Buffer, ...]:
        with timeline.Line(self.first.site.span if self.first.site else None):
            if self.first.device:
                buffers = self._run(blueprint, homeward, Decision(self.first.device))
            else:
                request = self.request(blueprint, homeward)
                attempt = functools.partial(self._try, blueprint, homeward, request)
                buffers = placing.run(request, attempt)
        for node in self.tape.nodes:
            node.fused += 1
        return buffers

    def request(self, blueprint: Blueprint, homeward: bool) -> Request:
        """Inputs that have yet to be computed are left out."""
        nodes, algorithm, size = self.tape.nodes, self._algorithm, self.size
        key: Hashable = blueprint.operations
        additions, given = size * blueprint.cost, [*self.tape.values]
        for recipe in self._collectives:
            key, additions = (key, recipe.verb), additions + recipe.additions
            wholes = [x.output for x in captured_by(recipe) if isinstance(x, Whole)]
            given += [_buffer_of(x) for x in wholes if type(x.node.state) is Ready]
        inputs = [*{x: None for x in given if type(x) is Buffer}]
        output = sum([node.nbytes for node in self.roots])
        read = sum([min(x.size, size or x.size) * x.dtype.itemsize for x in inputs])
        divisible = isinstance(algorithm, jobs.Divisible)
        is_plain = not (self._collectives or self.first.fastmath or placing.has_run_on_cpu(key))
        return Request(
            key,
            additions,
            read + output,
            inputs,
            output,
            homeward=homeward or (isinstance(algorithm, jobs.Divisible) and not algorithm.stores),
            divisible=divisible or self._divides_itself,
            is_guess=blueprint.has_own_loops,
            numpy_calls=len(nodes) if is_plain and uncompiled.can_compute(nodes) else 0,
        )

    def author_of(self, fault: Fault) -> Site | None:
        """Of the node whose function has a check."""
        nodes = self.tape.nodes
        authors = (x for x in sorted(nodes, key=by_age) if fault in nodes[x].call.traced.faults)
        return next(authors, self.first).site

    def _try(
        self, blueprint: Blueprint, homeward: bool, request: Request, decision: Decision
    ) -> tuple[Buffer, ...]:
        """A GPU may fail only when its results are fetched, and here the job can still move."""
        buffers = self._run(blueprint, homeward, decision)
        for buffer in buffers if homeward else ():
            buffer.host()
        placing.credit_buffers(request, decision, buffers)
        return buffers

    def _run(self, blueprint: Blueprint, homeward: bool, decision: Decision) -> tuple[Buffer, ...]:
        if not decision.device:
            started = perf_counter()
            buffers = uncompiled.compute(self.tape.nodes, self.tape.wanted, _buffer_of)
            counters.count_launch("cpu")
            timeline.note("kernel", "cpu", started)
            return buffers
        job, algorithm = self._job(blueprint, decision.device), self._algorithm
        if not (job.size and isinstance(algorithm, jobs.Divisible)):
            inputs = [x for x in (*job.arguments, *job.captured) if type(x) is Buffer]
            device = job.device if self._divides_itself else placing.one_of(job.device, inputs)
            return algorithm(job if device is job.device else job._replace(device=device))
        if not pieces.is_needed(job, algorithm, homeward):
            try:
                return algorithm(job)
            except OutOfMemoryError as error:
                if error.device != job.device.name:
                    raise
        parts = self._windows_by_buffer().items()
        return pieces.run(job, algorithm, {x: [layout for _, layout in each] for x, each in parts})

    def _job(self, blueprint: Blueprint, device: Device) -> jobs.Job:
        tape, space = self.tape, self._space()
        fastmath = self.first.fastmath and all(node.fastmath for node in tape.nodes)
        narrow = bool(space) and space[-1] < SHORTEST_ROW
        plan = Plan(len(space), blueprint.steps, blueprint.outputs, fastmath, narrow=narrow)
        arguments = [*space, *blueprint.arguments(tape.values)]
        captured = [*self._captured()] if self._collectives else []
        dtypes = tuple([dtype for node in self.roots for dtype in node.dtypes])
        return jobs.Job(device, self.size, plan, arguments, captured, dtypes)

    def _space(self) -> Shape:
        """With the last axes as one long row, if only windows ask and all of them allow it."""
        space = self.tape.space
        if len(space) < 3 or any(recipe.space for recipe in self._collectives):
            return space
        layouts = [node.reads for node, recipe in self.tape.nodes.items() if len(recipe.space) > 1]
        windows = [x for x in layouts if x and x.shape == space]
        return with_long_rows(windows) if len(windows) == len(layouts) else space

    def _windows_by_buffer(self) -> dict[Buffer, list[tuple[Node, Layout]]]:
        """For the captured arrays that are read in no other way."""
        windows, others = collections.defaultdict(list), set()
        for node, recipe in self.tape.nodes.items():
            if not recipe.call.captured:
                continue
            if window := uncompiled.window_of(node, recipe):
                windows[_buffer_of(window[0])].append((node, window[1]))
            else:
                others |= {_buffer_of(x.output) for x in recipe.call.captured if type(x) is Whole}
        return {buffer: each for buffer, each in windows.items() if buffer not in others}

    @property
    def _divides_itself(self) -> bool:
        return any(recipe.divides_itself for recipe in self._collectives)

    def _joined_algorithm(self) -> Callable[[jobs.Job], tuple[Buffer, ...]]:
        first, *others = [recipe.algorithm for recipe in self._collectives]
        if others and isinstance(first, Joinable):
            return first.joined([x for x in (first, *others) if isinstance(x, Joinable)])
        return first

    def _captured(self) -> Iterator[Argument]:
        for recipe in self._collectives:
            for value in captured_by(recipe):
                yield from [_buffer_of(value.output)] if isinstance(value, Whole) else value.parts
