"""A task computes the arrays that it returns, so that their time and their errors are its own.

Inside a task they stay lazy, so the steps that Dask has fused into one become one kernel.
"""

from __future__ import annotations

from typing import Any

from dask.callbacks import Callback
from dask.task_spec import Task

from abreast.arrays import execution
from abreast.arrays.array import Array, evaluate
from abreast.arrays.nesting import leaves
from abreast.runtime.launching import wait_for_devices


def register() -> None:
    """For the schedulers that run in this process. A cluster's workers have `Plugin`."""
    Callback(start=_finish_all).register()


def finishing(task: Any) -> Any:
    if not isinstance(task, Task) or task.func is _finished or task.is_coro:
        return task
    return Task(task.key, _finished, task)


def _finish_all(graph: dict[Any, Any]) -> None:
    graph.update({key: finishing(task) for key, task in graph.items()})


def _finished(result: Any) -> Any:
    """`synchronize` would raise the errors of other threads' tasks too."""
    if arrays := [leaf for leaf in leaves(result) if isinstance(leaf, Array)]:
        evaluate(*arrays)
        for array in arrays:
            execution.read(array._root._output)
        wait_for_devices()
    return result
