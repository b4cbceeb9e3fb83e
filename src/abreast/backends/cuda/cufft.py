"""Fourier transforms by cuFFT.

A plan takes milliseconds to make, so the latest are kept. They hold no workspace, only tables.
"""

from __future__ import annotations

import ctypes
import threading
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import NamedTuple

from abreast.backends.cuda.driver import Context
from abreast.backends.cuda.libraries import Library, load
from abreast.backends.libraries import Fourier, Scratch, Transform

MAX_PLANS = 32
_TYPES = {"fF": 0x2A, "Ff": 0x2C, "FF": 0x29, "dD": 0x6A, "Dd": 0x6C, "DD": 0x69}
"""The `cufftType` for the codes of the source's dtype and of the result's."""
_FORWARD, _INVERSE = -1, 1


def library() -> ctypes.CDLL | None:
    return load("cufft", "cufftXtExec")


class _Plan(NamedTuple):
    handle: c_int
    workspace_bytes: int


class Cufft(Library, Fourier):
    name, _ALLOCATION_FAILED = "cuFFT", 2

    def __init__(self, functions: ctypes.CDLL, context: Context) -> None:
        super().__init__(functions, context)
        self.plans: dict[Transform, _Plan] = {}
        """The plans that are kept, the least recently used first."""
        self._lock = threading.RLock()

    def transform(
        self, form: Transform, is_forward: bool, scratch: Scratch, source: int, result: int
    ) -> None:
        with self._lock:
            (plan, size), direction = self._plan_for(form), _FORWARD if is_forward else _INVERSE
            self.call("cufftSetWorkArea", plan, c_void_p(scratch(size)))
            self.call("cufftXtExec", plan, c_void_p(source), c_void_p(result), direction)

    def _plan_for(self, form: Transform) -> _Plan:
        if form not in self.plans and len(self.plans) >= MAX_PLANS:
            self._context.wait()  # A transform that is queued may still need its tables.
            self.call("cufftDestroy", self.plans.pop(next(iter(self.plans))).handle)
        self.plans[form] = plan = self.plans.pop(form, None) or self._new_plan(form)
        return plan

    def _new_plan(self, form: Transform) -> _Plan:
        lengths, size = (c_int64 * len(form.lengths))(*form.lengths), c_size_t()
        stride = c_int64(form.batch if form.is_interleaved else 1)
        layout = (lengths if form.is_interleaved else None, stride, c_int64(1))
        kind = _TYPES[form.source.char + form.result.char]
        self.call("cufftCreate", ctypes.byref(plan := c_int()))
        try:
            self.call("cufftSetAutoAllocation", plan, 0)
            shape = len(lengths), lengths, *layout, *layout, kind, c_int64(form.batch)
            self.call("cufftMakePlanMany64", plan, *shape, ctypes.byref(size))
            self.call("cufftSetStream", plan, c_void_p(int(self._context.stream)))
        except BaseException:
            self.call("cufftDestroy", plan)
            raise
        return _Plan(plan, size.value)
