"""Where the two sides of each branch meet again, which is where its expression ends."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from graphlib import CycleError, TopologicalSorter

from abreast.frontend.source.compare import fingerprint
from abreast.frontend.source.flow import Step
from abreast.frontend.source.rebuild.refusal import RebuildError


class Joins:
    """The post-dominator tree of a flow graph. Making it merges the graph's duplicated steps."""

    def __init__(self, entry: Step) -> None:
        steps = _merge_copies(_last_to_first(entry))
        ends = [step for step in steps if not step.successors]
        if [step.name for step in ends] != ["RETURN_VALUE"]:
            raise RebuildError
        self.end = ends[0]
        self._rank = {step: rank for rank, step in enumerate(steps)}
        self._parent: dict[Step, Step] = {}
        for step in steps:
            if onward := _onward(step):
                self._parent[step] = self._meet(onward[0], onward[-1])

    def after(self, step: Step) -> Iterator[Step]:
        """The steps that every way on from `step` passes through, nearest first."""
        while step is not self.end:
            step = self._parent[step]
            yield step

    def _meet(self, one: Step, other: Step) -> Step:
        while one is not other:
            one, other = sorted((one, other), key=self._rank.__getitem__)
            other = self._parent[other]
        return one


def _onward(step: Step) -> list[Step]:
    """Successors as an expression sees them: a loop is one step, and a chain does not break."""
    match step:
        case Step("FOR_ITER", _, [after, _]) | Step("CHAIN", _, [_, after]):
            return [after]
    return step.successors


def _last_to_first(entry: Step) -> list[Step]:
    graph: dict[Step, list[Step]] = {}
    pending = [entry]
    while pending:
        step = pending.pop()
        if step not in graph:
            graph[step] = _onward(step)
            pending += step.successors
    try:
        return list(TopologicalSorter(graph).static_order())
    except CycleError:
        raise RebuildError from None


def _merge_copies(steps: list[Step]) -> list[Step]:
    """Undo the copying of a short tail into each branch, as of `+ z` in `(x if c else y) + z`."""
    originals: dict[Hashable, Step] = {}
    original_of: dict[Step, Step] = {}
    for step in steps:
        key = _origin(step), step.name, *(original_of[onward] for onward in _onward(step))
        original_of[step] = originals.setdefault(key, step)
    for step in steps:
        step.successors = [original_of[successor] for successor in step.successors]
    return list(originals.values())


def _origin(step: Step) -> Hashable:
    """What copies of a step have in common, and steps that merely look alike do not."""
    if step.name == "RETURN_VALUE":
        return None
    if step.name == "LOAD_FAST" and step.successors[0].name != "RETURN_VALUE":
        return str(step.argument)  # A copy loses its place if it is fused with the load before it.
    if step.place.col_offset is None or step.name in ("FOR_ITER", "CHAIN"):
        return step
    return step.place, step.keeps, fingerprint(step.argument)
