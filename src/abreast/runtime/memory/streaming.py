"""Passing pieces of work through a device, so that their copies overlap with their kernels.

One thread does it all, since two would spend their time waiting for the GIL. While a piece's kernel
runs, it uploads the next piece's inputs and then collects the results of the one before.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Sequence
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from abreast.backends.device import Device, HostArray
from abreast.runtime.memory import pools, residency
from abreast.runtime.memory.buffers import Buffer, note_copy
from abreast.runtime.placement import machine

if TYPE_CHECKING:
    from abreast.backends.staging import Pipe

Downloads = Sequence[tuple[Buffer, HostArray]]
"""Results that a device may still be computing, each with the host's array that it goes to."""


class Task(NamedTuple):
    """A piece of work."""

    inputs: Sequence[Buffer]
    """The buffers that are this piece's alone."""
    launch: Callable[[Sequence[Buffer]], Downloads]
    """Starts the work, on those buffers or on copies of them."""


def stream(device: Device, tasks: Iterable[Task]) -> Generator[None]:
    """Run tasks in order, and yield each time that one's results have reached the host."""
    if not (device.memory and device.memory.is_staged):
        for task in tasks:
            write_back(task.launch(task.inputs))
            yield
        return
    with pools.pool_of(device).turn, device.memory.staging.pipe(machine.cores()) as pipe:
        stages = (_Stage(task, device, pipe) for task in tasks)
        earlier, current = None, next(stages, None)
        if current:
            current.upload()
        while current:
            following = next(stages, None)
            current.launch()
            if following:
                following.upload()
            if earlier:
                earlier.finish()
                yield
            earlier, current = current, following
        if earlier:
            earlier.finish()
            yield


def write_back(downloads: Downloads) -> None:
    for buffer, destination in downloads:
        buffer.write_back(destination)


class _Stage:
    """A task on its way through a pipe."""

    def __init__(self, task: Task, device: Device, pipe: Pipe) -> None:
        """Take the memory for its inputs, which no launch from now on can be using."""
        self._task, self._device, self._pipe = task, device, pipe
        missing = [x for x in task.inputs if x.size and x.on_host and not x.is_on(device)]
        self._copies = {x: Buffer.empty(x.size, x.dtype, device) for x in missing}
        self._pins = residency.pinned([*self._copies.values()], device)
        self._downloads: list[tuple[Buffer, HostArray]] = []
        if missing:
            pipe.follow_launches()

    def upload(self) -> None:
        for buffer, pin in zip(self._copies, self._pins, strict=True):
            started = perf_counter()
            self._pipe.upload(buffer.host(), pin.block)
            note_copy("upload", self._device, buffer.nbytes, started)

    def launch(self) -> None:
        downloads = self._task.launch([self._copies.get(x, x) for x in self._task.inputs])
        self._copies.clear()
        for buffer, destination in downloads:
            if buffer.is_on(self._device) and self._pipe.takes(destination):
                self._downloads.append((buffer, destination))
            else:
                buffer.write_back(destination)
        self._pins = residency.pinned([buffer for buffer, _ in self._downloads], self._device)
        for (_, destination), pin in zip(self._downloads, self._pins, strict=True):
            self._pipe.start_download(pin.block, destination)

    def finish(self) -> None:
        for (buffer, _), pin in zip(self._downloads, self._pins, strict=True):
            started = perf_counter()
            self._pipe.finish_download(pin.block)
            note_copy("download", self._device, buffer.nbytes, started)
        self._downloads, self._pins = [], []
