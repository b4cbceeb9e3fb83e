"""Noticing floats that may have overflowed or underflowed only because of abreast's order."""

from typing import NamedTuple

import numpy as np

from abreast.frontend.tracing.intrinsics import Generic

ORDINARY, ZERO, INFINITE, NAN = range(4)
"""The classes of a number. It is *extreme* unless it is ordinary."""

_PLACES = 31
_LOW_BITS = int("01" * _PLACES, 2)


class Hazard(NamedTuple):
    """What a function that combines totals does with floats."""

    rounds: bool = False
    """Whether it has any arithmetic on them. If not, every order gives the same result."""
    paths: tuple[tuple[int | str, ...], ...] = ()
    """The indices and field names that lead from a total to each float or complex number."""
    is_sum: bool = False
    products: tuple[tuple[int | str, ...], ...] = ()
    """The paths at which a zero is extreme too, since it may be an underflow."""


class ExtremeFlag(NamedTuple):
    """A word in which a pattern notes that it has stored an extreme total."""

    hazard: Hazard
    word: Generic = None
    """The word's buffer. There is none if the order cannot matter, or a lone total is looked at."""
    ticket: int = 0
    """The value that sets the flag. Each job has its own, so the word needs no clearing.

    A word that matches by chance costs a look at the totals, and changes none.
    """


def set_flag(flag: ExtremeFlag, wanted: bool) -> None:
    """Set the flag if `wanted`.

    This looks before it writes, or cores would fight over the word when most totals are NaN.
    """
    if flag.word is not None and wanted:  # noqa: SIM102 - the usual case must branch but once.
        if flag.word[0] != flag.ticket:
            flag.word[0] = flag.ticket


def is_extreme(hazard: Hazard, total: Generic) -> bool:
    extreme = False
    for path in hazard.paths:
        x = _at(total, path)
        extreme |= (not np.isfinite(x)) | (path in hazard.products and bool(x == 0))
    return extreme


def classify(hazard: Hazard, total: Generic) -> int:
    """The class of each of a total's numbers, in two bits."""
    classes = 0
    for place, path in enumerate(hazard.paths):
        x = _at(total, path)
        kind = ZERO if path in hazard.products and x == 0 else ORDINARY
        classes |= (
            NAN if np.isnan(x) else INFINITE if np.isinf(x) else kind
        ) << place % _PLACES * 2
    return classes


def differing(a: int, b: int) -> int:
    """A bit for each place at which two totals' classes differ."""
    return (a ^ b | (a ^ b) >> 1) & _LOW_BITS


def end_alike(hazard: Hazard, a: Generic, b: Generic) -> bool:
    """Whether two totals are extreme in the same way, so that going on in order gains nothing."""
    classes, alike = classify(hazard, a), True
    for path in hazard.paths:
        x = _at(a, path)
        alike &= bool((x == _at(b, path)) | np.isnan(x) | ~np.isinf(x))
    return (classes != ORDINARY) & (classes == classify(hazard, b)) & alike


def _at(total: Generic, path: Generic) -> Generic:
    for key in path:
        total = total[key]
    return total
