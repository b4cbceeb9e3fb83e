"""A group of nodes that one pass over some elements computes: where it runs, and in which way."""

from __future__ import annotations

import collections
import functools
import operator
from collections.abc import Container, Hashable
from time import perf_counter

from abreast.arrays.graph import Node, Output, Ready, Recipe, Whole, as_strided_read, captured_by
from abreast.arrays.memory.layouts import Layout, with_long_rows
from abreast.arrays.planning.cached_plans import CachedPlan
from abreast.arrays.planning.tapes import Tape, by_age
from abreast.arrays.running import batching, pieces, uncompiled
from abreast.arrays.running.warm import WarmJob
from abreast.arrays.sites import Site
from abreast.backends.device import Device
from abreast.errors import DeviceError, OutOfMemoryError
from abreast.ir.kernel.nodes import Fault
from abreast.patterns import jobs
from abreast.patterns.jobs import Algorithm, Joinable, Shape
from abreast.patterns.plans import SHORTEST_ROW
from abreast.runtime import counters, registry, timeline
from abreast.runtime.launching import Argument
from abreast.runtime.memory import pools
from abreast.runtime.memory.buffers import Buffer, are_on
from abreast.runtime.placement import placing
from abreast.runtime.placement.placing import Decision, Request

_STORE = batching.Store()
_MOST_SENT_ALONE = 8
_MOST_UNCUT, _MOST_FETCHED_WHOLE = 2**32, 2**20
"""The elements of a job, and of a result for the host, that are never better off in pieces."""
_MAX_WARM = 32
"""The algorithms of one plan whose programs are kept."""


_verb = operator.attrgetter("verb")


def _buffer_of(output: Output) -> Buffer:
    state = output.node.state
    assert isinstance(state, Ready)
    return state.buffers[output.position]


class FusedGroup:
    """A group's recipes, and all that is fused with them. A launch needs its inputs ready."""

    def __init__(self, roots: dict[Node, Recipe], stored: Container[Node] = ()) -> None:
        self.roots, self.tape = roots, Tape(roots, stored)
        self.first, self.size = self.tape.first, self.tape.size
        self._collectives = collectives = self.tape.collectives
        self._algorithm: Algorithm = collectives[0].algorithm if collectives else _STORE
        if len(collectives) > 1 and isinstance(self._algorithm, Joinable):
            self._algorithm = self._algorithm.joined(*[x.algorithm for x in collectives])  # type: ignore[arg-type]

    def send_parts_alone(self) -> bool:
        """Copy out, on the host, the strided reads that had better travel without their arrays.

        Those are a few small ones, and any that are too far apart to be streamed together. Return
        whether there were some.
        """
        tables = [_buffer_of(x.output) for x in self.tape.slots if type(x) is Whole]
        devices = [x for x in registry.members(self.first.device) if x.memory]
        if all(x.homes and pools.fit(y, [x.nbytes], spare=2) for x in tables for y in devices):
            return False
        sent = False
        for buffer, reads in self._reads_by_buffer().items():
            layouts = [layout for _, layout in reads]
            size = sum([layout.size for layout in layouts])
            is_few = len(reads) <= _MOST_SENT_ALONE and self.first.device in devices
            if size and (
                (is_few and buffer.take_part_alone(size))
                or any(pieces.are_too_wide(buffer, layouts, device) for device in devices)
            ):
                for node, layout in reads:
                    node.finish(Ready((Buffer.copying(layout.of(buffer.host())),)))
                sent = True
        return sent

    def launch(self, plan: CachedPlan, to_host: bool) -> tuple[Buffer, ...]:
        """Run the group, and return a buffer for each output of each of its roots."""
        first, tape = self.first, self.tape
        space = self._space() if len(tape.space) > 2 else tape.space
        is_narrow = bool(space) and space[-1] < SHORTEST_ROW
        fastmath = first.fastmath and all(node.fastmath for node in tape.nodes)
        self._form = len(space), fastmath, is_narrow
        self._arguments: list[Argument] = [*space, *plan.arguments(tape.values)]
        self._given = self._captured() if tape.captures else []
        warm: WarmJob | None = plan.warm.get((self._algorithm, self._form))
        buffers = warm and warm.run(first.device, self.size, self._arguments, self._given)
        if buffers is None:
            buffers = self._beside_its_inputs(plan, to_host)
        if not buffers:
            with timeline.Line(first.site.span if first.site else None):
                buffers = self._placed(plan, to_host, may_trace=buffers is None)
        for node in tape.nodes:
            node.fused += 1
        return buffers

    def _beside_its_inputs(self, plan: CachedPlan, to_host: bool) -> tuple[Buffer, ...] | None:
        """Run whole on a GPU that has all the inputs, if nothing is left to weigh or to overlap."""
        forced = self.first.device
        device = forced or placing.reused(self._key(plan), (self.size, to_host))
        if not (device and device.memory and are_on(device, self._arguments + self._given)):
            return None
        if timeline.profiles or self.size > _MOST_UNCUT:
            return None
        if to_host and self.first.size > _MOST_FETCHED_WHOLE:
            return None
        try:
            buffers = self._algorithm(self._job(plan, device))
            for buffer in buffers if to_host and not forced else ():
                buffer.host()
        except (OutOfMemoryError, DeviceError) as error:
            if forced and isinstance(error, DeviceError):
                raise
            return None  # It may yet be streamed, or placed elsewhere.
        return buffers

    def _placed(self, plan: CachedPlan, to_host: bool, may_trace: bool) -> tuple[Buffer, ...]:
        self._may_trace = may_trace
        if self.first.device:
            return self._run(plan, to_host, Decision(self.first.device))
        request = self.request(plan, to_host)
        return placing.run(request, functools.partial(self._try, plan, to_host, request))

    def request(self, plan: CachedPlan, to_host: bool) -> Request:
        """What placement needs to know of the group. Inputs yet to be computed are left out."""
        nodes, algorithm, size = self.tape.nodes, self._algorithm, self.size
        additions, given = size * plan.cost, [*self.tape.values]
        for recipe in self._collectives:
            additions += recipe.additions
            wholes = [x.output for x in captured_by(recipe) if isinstance(x, Whole)]
            given += [_buffer_of(x) for x in wholes if type(x.node.state) is Ready]
        inputs = [*{x: None for x in given if type(x) is Buffer}]
        output = sum([node.nbytes for node in self.roots])
        read = sum([min(x.size, size or x.size) * x.dtype.itemsize for x in inputs])
        divisible = isinstance(algorithm, jobs.Divisible)
        key = self._key(plan)
        is_plain = not (self._collectives or self.first.fastmath or placing.has_run_on_cpu(key))
        return Request(
            key,
            additions,
            read + output,
            inputs,
            output,
            to_host=to_host or (isinstance(algorithm, jobs.Divisible) and not algorithm.stores),
            divisible=divisible or self._divides_itself,
            is_guess=plan.has_own_loops,
            numpy_calls=len(nodes) if is_plain and uncompiled.can_compute(nodes) else 0,
            likeness=(size, to_host),
        )

    def _key(self, plan: CachedPlan) -> Hashable:
        """What placement knows the group's kernel by."""
        return plan.operations, *map(_verb, self._collectives)

    def author_of(self, fault: Fault) -> Site | None:
        """The site of the node whose function has a check."""
        nodes = self.tape.nodes
        authors = (x for x in sorted(nodes, key=by_age) if fault in nodes[x].call.traced.faults)
        return next(authors, self.first).site

    def _try(
        self, plan: CachedPlan, to_host: bool, request: Request, decision: Decision
    ) -> tuple[Buffer, ...]:
        """Run on a chosen device, and fetch now, while a job whose GPU fails can still move."""
        buffers = self._run(plan, to_host, decision)
        for buffer in buffers if to_host else ():
            buffer.host()
        placing.credit_buffers(request, decision, buffers)
        return buffers

    def _run(self, plan: CachedPlan, to_host: bool, decision: Decision) -> tuple[Buffer, ...]:
        if not decision.device:
            started = perf_counter()
            buffers = uncompiled.compute(self.tape.nodes, self.tape.wanted, _buffer_of)
            counters.count_launch("cpu")
            timeline.note("kernel", "cpu", started)
            return buffers
        job, algorithm = self._job(plan, decision.device), self._algorithm
        if self._may_trace and (traced := self._traced(plan, job)):
            return traced
        if not (job.size and isinstance(algorithm, jobs.Divisible)):
            inputs = [x for x in (*job.arguments, *job.captured) if type(x) is Buffer]
            device = job.device if self._divides_itself else placing.one_of(job.device, inputs)
            return algorithm(job if device is job.device else job._replace(device=device))
        return pieces.run(job, algorithm, self._layouts_by_buffer, to_host)

    def _traced(self, plan: CachedPlan, job: jobs.Job) -> tuple[Buffer, ...] | None:
        """Run a job that keeps coming back to the CPU, and make its driver a program meanwhile."""
        if (
            job.device.name != "cpu"
            or not job.size
            or isinstance(self._algorithm, functools.partial)
        ):
            return None
        if not (warm := plan.warm.get(key := (self._algorithm, self._form))):
            if len(plan.warm) == _MAX_WARM:
                plan.warm.clear()
            warm = plan.warm[key] = WarmJob(job, plan.cost, plan.has_own_loops, self._collectives)
        buffers: tuple[Buffer, ...] | None = warm.traced(job, self._algorithm)
        return buffers

    def _job(self, cached: CachedPlan, device: Device) -> jobs.Job:
        dtypes: jobs.DTypes = ()
        for node in self.roots:
            dtypes += node.dtypes
        return jobs.Job(
            device, self.size, cached.plan(*self._form), self._arguments, self._given, dtypes
        )

    def _space(self) -> Shape:
        """The index space, with its last axes as one long row if all strided reads allow it."""
        space = self.tape.space
        if any(recipe.space for recipe in self._collectives):
            return space
        layouts = [node.reads for node, recipe in self.tape.nodes.items() if len(recipe.space) > 1]
        reads = [x for x in layouts if x and x.shape == space]
        return with_long_rows(reads) if len(reads) == len(layouts) else space

    def _reads_by_buffer(self) -> dict[Buffer, list[tuple[Node, Layout]]]:
        """The strided reads of each captured array that is read in no other way."""
        reads, others = collections.defaultdict(list), set()
        for node, recipe in self.tape.nodes.items():
            if not recipe.call.captured:
                continue
            if found := as_strided_read(node, recipe):
                reads[_buffer_of(found[0])].append((node, found[1]))
            else:
                others |= {_buffer_of(x.output) for x in recipe.call.captured if type(x) is Whole}
        return {buffer: each for buffer, each in reads.items() if buffer not in others}

    def _layouts_by_buffer(self) -> dict[Buffer, list[Layout]]:
        return {x: [layout for _, layout in each] for x, each in self._reads_by_buffer().items()}

    @property
    def _divides_itself(self) -> bool:
        return any(recipe.divides_itself for recipe in self._collectives)

    def _captured(self) -> list[Argument]:
        captured: list[Argument] = []
        for recipe in self._collectives:
            for value in captured_by(recipe):
                captured += [_buffer_of(value.output)] if type(value) is Whole else value.parts  # type: ignore[union-attr]
        return captured
