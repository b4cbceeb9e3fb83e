"""A printer whose long loops read the report, and give up if it holds a fault or a stop.

Any such loop reads it before it starts. One that may never end also reads it now and then.
"""

from __future__ import annotations

from abreast.backends.c_printer import Printer
from abreast.backends.faults import needs_report
from abreast.ir.kernel.analyses.trips import is_long
from abreast.ir.kernel.nodes import Block, Check, Kernel, Loop, Statement, walk

_STRETCH = 1024
_IS_STOPPED = "*(volatile __global u32*)report"


def is_polled(statement: Statement, kernel: Kernel) -> bool:
    """Whether a thread can give up in it. A `for` with no check of its own is left to finish."""
    loops = (x for x in walk(Block((statement,), None)) if isinstance(x, Loop) and is_long(x))
    may_poll = kernel.may_stop and any(loop.is_open or _can_fail(loop) for loop in loops)
    return may_poll and needs_report(kernel)


def _can_fail(loop: Loop) -> bool:
    return any(isinstance(part, Check) for part in walk(loop.body))


class PollingPrinter(Printer):
    give_up = Printer.finish
    _is_in_long_loop = False

    def loop(self, loop: Loop, heading: str = "for (;;) {") -> None:
        is_nested = self._is_in_long_loop
        if is_polled(loop, self.kernel):
            if not is_nested:
                self.line(f"if ({_IS_STOPPED}) {{ {self.give_up} }}")
            if loop.is_open:
                self.variables["u32"].append(laps := f"laps{next(self.numbers)}")
                self.line(f"{laps} = 0;")
                heading += f" if (++{laps} % {_STRETCH} == 0 && {_IS_STOPPED}) {{ {self.give_up} }}"
            self._is_in_long_loop = True
        super().loop(loop, heading)
        self._is_in_long_loop = is_nested
