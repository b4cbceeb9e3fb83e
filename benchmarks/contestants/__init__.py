"""abreast and its peers, a module each, with a function for each suite that it takes part in."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


def _unchanged(value):
    return value


@dataclass(frozen=True)
class Contestant:
    forms: Mapping[str, Callable | Mapping[str, Callable]]
    """For each workload a function, or several by name, of which the fastest counts."""
    scope: Callable[[], contextlib.AbstractContextManager] = contextlib.nullcontext
    """Selects the device. Not timed."""
    place: Callable[[np.ndarray], Any] = _unchanged
    """Puts an input where the suite says that it starts. Not timed."""
    finish: Callable[[Any], Any] = np.asarray
    """Takes a result to where the suite says that it ends, and waits for it. Timed."""
    fetch: Callable[[Any], np.ndarray] = _unchanged
    """Brings a finished result to the host, to be checked. Not timed."""

    def forms_of(self, workload: str) -> Mapping[str, Callable]:
        found = self.forms.get(workload, {})
        return found if isinstance(found, Mapping) else {"": found}

    def arguments(self, inputs: tuple) -> list:
        return [self.place(each) if isinstance(each, np.ndarray) else each for each in inputs]


def outputs(place: Callable[[np.ndarray], Any] = _unchanged) -> Callable[[tuple, Any], Any]:
    """Gives a kernel the same array to fill at each call, for a shape and a dtype."""
    return functools.cache(lambda shape, dtype: place(np.zeros(shape, dtype)))


def load(name: str, suite: str) -> Contestant:
    """Import a contestant, such as "torch.compile", whose module is `with_torch_compile`."""
    module = name.lower().replace(".", "_").replace("-", "_")
    return getattr(importlib.import_module(f"{__name__}.with_{module}"), suite)()
