"""Noticing floats that may have overflowed or underflowed only because of abreast's order."""

from typing import NamedTuple

import numpy as np

from abreast.capture.prelude.generic import Generic

ORDINARY, ZERO, INFINITE, NAN = range(4)
"""The classes of a total. It is *extreme* unless it is ordinary."""


class Hazard(NamedTuple):
    """What a function that combines totals does with floats."""

    rounds: bool = False
    """Whether it has any arithmetic on them. If not, every order gives the same result."""
    paths: tuple[tuple[int | str, ...], ...] = ()
    """The indices and field names that lead from a total to each float or complex number."""
    is_sum: bool = False
    is_product: bool = False
    """Then a zero is extreme too, since it may be an underflow."""


class Alarm(NamedTuple):
    """A word in which a pattern notes that it has stored an extreme total."""

    hazard: Hazard
    word: Generic = None
    """There is none if the order cannot matter, or if a lone total is looked at instead."""
    ticket: int = 0
    """What it writes. Each job has its own, so the word needs no clearing.

    A word that matches by chance costs a look at the totals, and changes none.
    """


def sound(alarm: Alarm, wanted: bool) -> None:
    """It looks before it writes, or cores would fight over the word when most totals are NaN."""
    if alarm.word is not None and wanted:  # noqa: SIM102 - the usual case must branch but once.
        if alarm.word[0] != alarm.ticket:
            alarm.word[0] = alarm.ticket


def is_extreme(hazard: Hazard, total: Generic) -> bool:
    if not hazard.rounds:
        return False
    finite, zero = True, hazard.is_product
    for x in floats(hazard, total):
        finite, zero = finite & (abs(x) < np.inf), zero & (x == 0)
    return (not finite) | zero


def classify(hazard: Hazard, total: Generic) -> int:
    infinite, nan = False, False
    for x in floats(hazard, total):
        infinite, nan = infinite | (abs(x) == np.inf), nan | (x != x)
    return NAN if nan else INFINITE if infinite else ZERO if is_extreme(hazard, total) else ORDINARY


def floats(hazard: Hazard, total: Generic) -> Generic:
    """The real floats in a total."""
    found: Generic = ()
    for path in hazard.paths:
        x = total
        for key in path:
            x = x[key]
        found += (x.real, x.imag) if x.dtype.kind == "c" else (x,)
    return found
