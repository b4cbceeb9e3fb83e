"""Running on Dask's workers: sharing a host's GPUs and cores among them, and finishing tasks.

The scheduler gives each worker a numbered *seat* on its host. One that is restarted gets a seat
that has fallen vacant, and so the GPU that nobody is using.

A task computes the arrays that it returns, so that their time and their errors are its own. Inside
a task they stay lazy, so the steps that Dask has fused into one become one kernel.
"""

from __future__ import annotations

import pickle
import weakref
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from dask.callbacks import Callback
from dask.task_spec import Task
from distributed import WorkerPlugin

from abreast import config
from abreast.arrays.array import Array, evaluate
from abreast.arrays.nesting import leaves
from abreast.arrays.running import execution
from abreast.backends.device import Device
from abreast.runtime import registry
from abreast.runtime.launching import wait_for_devices
from abreast.runtime.registry import configure

_hosts: weakref.WeakKeyDictionary[object, dict[str, list[str]]] = weakref.WeakKeyDictionary()
"""For a scheduler in this process, the address that last had each seat of each host."""


class Seat(NamedTuple):
    number: int
    among: int

    def gpu(self, devices: Sequence[Device]) -> Device | None:
        """The seat's GPU, of the first kind that has any, since CUDA and OpenCL list the same
        cards.
        """
        gpus = [device for device in devices if device.memory and not device.uses_host_cores]
        gpus = [gpu for gpu in gpus if registry.kind_of(gpu) == registry.kind_of(gpus[0])]
        return gpus[self.number % len(gpus)] if gpus else None

    def threads(self, cores: int) -> int:
        each, spare = divmod(cores, self.among)
        return max(each + (self.number < spare), 1)


def take_seat(seats: list[str], address: str, alive: Collection[str]) -> Seat:
    """A worker's seat. `alive` has all the host's workers, some of which may have no seat yet."""
    seats += [""] * (len(alive) - len(seats))
    if address not in seats:
        seats[[holder in alive for holder in seats].index(False)] = address
    return Seat(seats.index(address), len(seats))


def _seat_of(address: str, dask_scheduler: Any) -> Seat:
    """A worker's seat, as the scheduler works it out, for one worker at a time."""
    workers = dask_scheduler.workers
    host = workers[address].host
    seats = _hosts.setdefault(dask_scheduler, {}).setdefault(host, [])
    return take_seat(seats, address, [x for x in workers if workers[x].host == host])


class Plugin(WorkerPlugin):  # type: ignore[misc]
    """Gives each worker a GPU and its share of the cores, and has tasks compute their results.

    `threads` is each worker's number of cores, in place of an even share.
    """

    name = "abreast"

    def __init__(self, threads: int | None = None) -> None:
        self._threads = None if threads is None else config.THREADS.parse(threads)

    async def setup(self, worker: Any) -> None:
        self._tasks = worker.state.tasks
        reply = await worker.scheduler.run_function(
            function=pickle.dumps(_seat_of), args=pickle.dumps((worker.address,))
        )
        seat: Seat = reply["result"]
        kinds = tuple(filter(registry.may_have_gpu, registry.ACCELERATORS))
        configure(
            device=seat.gpu(registry.present(kinds)),
            threads=self._threads or seat.threads(config.usable_cores()),
        )

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if finish == "executing":
            self._tasks[key].run_spec = finishing(self._tasks[key].run_spec)


def register() -> None:
    """Have this process's schedulers finish each task.

    A cluster's workers have `Plugin` for that.
    """
    Callback(start=_finish_all).register()


def finishing(task: Any) -> Any:
    if not isinstance(task, Task) or task.func is _finished or task.is_coro:
        return task
    return Task(task.key, _finished, task)


def _finish_all(graph: dict[Any, Any]) -> None:
    graph.update({key: finishing(task) for key, task in graph.items()})


def _finished(result: Any) -> Any:
    """A task's result, with its arrays computed.

    `synchronize` would raise other tasks' errors too.
    """
    if arrays := [leaf for leaf in leaves(result) if isinstance(leaf, Array)]:
        evaluate(*arrays)
        for array in arrays:
            execution.read(array._root._output)
        wait_for_devices()
    return result
