"""What became of a function's lines, as `explain` tells it."""

from __future__ import annotations

import enum
from collections.abc import Collection
from typing import NamedTuple

from abreast.ir.program.nodes import Line
from abreast.span import Span


class Schedule(NamedTuple):
    """How one pass over arrays runs on the CPU."""

    lines: frozenset[Line]
    lanes: int
    is_shared: bool


class Arrangement(enum.Enum):
    """How a core takes its iterations of a parallel nest, in the words of `explain`."""

    PLAIN = ""
    LOCKSTEP = "in vectors of {lanes}, "
    REFILLED = "in vectors of {lanes} whose lanes are refilled, "
    INTERCHANGED = "with loops interchanged to follow memory, "
    TILED = "in tiles, "
    WAVEFRONT = "as a wavefront of tiles, "


class LoopSchedule(NamedTuple):
    """Whether one loop's iterations are shared among the cores."""

    lines: frozenset[Line]
    obstacle: str = ""
    """Why they are not."""
    is_checked: bool = False
    """Whether that depends on the actual bounds and addresses."""
    lanes: int = 1
    """How many iterations, of this loop or of one inside it, run in lockstep."""
    arrangement: Arrangement = Arrangement.PLAIN
    is_tiled: bool = False
    """Whether the cores share out the rows of its arrays, if not its iterations."""


class Side(enum.Enum):
    """What a region that runs on a device does with a statement, in the words of `explain`."""

    KERNEL = "a kernel on the device"
    GRID = "a kernel with a thread to each iteration, if a check at entry allows"
    LAUNCHED = "in order, with its arrays on the device"
    FUSED = "one kernel for many iterations, if its arrays are small"
    HOST = "on the host"
    CPU = "on the CPU, as is the rest of its region"


class DeviceSchedule(NamedTuple):
    lines: frozenset[Line]
    side: Side
    obstacle: str = ""
    """Why it is on the host."""


Note = Schedule | LoopSchedule | DeviceSchedule


class Refusal(NamedTuple):
    """Why a statement is left to Python."""

    line: Line
    cause: str
    remedy: str
    span: Span | None
    """The place of the cause, which may be inside the statement or in a function that it calls."""


class Outcome(NamedTuple):
    """What became of one version of a region."""

    lines: frozenset[Line]
    refusal: Refusal | None
    """Why the statement that ends the region is left to Python."""
    device: str | None = None
    """The device that runs the region, or None if it has nothing to gain and stays Python."""
    schedules: tuple[Note, ...] = ()
    delegated: frozenset[Line] = frozenset()
    """The lines that may call NumPy's own code."""
    is_lazy: bool = False
    """Whether the region was given `ab.Array`s."""
    remarks: Collection[str] = ()
    """What its runs have had to say."""
