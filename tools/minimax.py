"""Polynomials of least worst-case error, with coefficients that a float type can hold.

Remez's exchange finds the best real coefficients. Rounding them all at once would spoil the fit, so
they are rounded one at a time, and the higher powers make up for each rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

from mpmath import mp

Real: TypeAlias = Any  # mpmath has no type annotations.

GRID_POINTS = 800
MAX_EXCHANGES = 50


@dataclass(frozen=True)
class Problem:
    """Minimise the largest |weight(x) * (P(x) - target(x))| for x from low to high."""

    target: Callable[[Real], Real]
    weight: Callable[[Real], Real]
    low: Real
    high: Real


@dataclass(frozen=True)
class Fit:
    coefficients: tuple[Real, ...]
    """The constant term comes first."""
    error: Real


@dataclass(frozen=True)
class _Sample:
    x: Real
    target: Real
    weight: Real

    def error(self, coefficients: Sequence[Real]) -> Real:
        value = mp.zero
        for coefficient in reversed(coefficients):
            value = value * self.x + coefficient
        return self.weight * (value - self.target)


def fit(problem: Problem, terms: int, precision: int) -> Fit:
    """A polynomial of `terms` coefficients, each of `precision` bits, that solves the problem."""
    samples = _sample(problem)
    coefficients = _round_in_turn(_remez(samples, terms), samples, precision)
    return Fit(tuple(coefficients), max(abs(sample.error(coefficients)) for sample in samples))


def round_to(value: Real, precision: int, rounding: str = "n") -> Real:
    """The nearest number of `precision` bits, or with `rounding="d"` the next one towards zero."""
    return mp.fadd(value, 0, prec=precision, rounding=rounding)


def _sample(problem: Problem) -> list[_Sample]:
    """Chebyshev's nodes crowd where errors swing fastest, and miss any 0/0 at ends and middle."""
    middle, radius = mp.mpf(problem.high + problem.low) / 2, mp.mpf(problem.high - problem.low) / 2
    nodes = (
        middle - radius * mp.cospi((i + mp.mpf(0.5)) / GRID_POINTS) for i in range(GRID_POINTS)
    )
    return [_Sample(x, problem.target(x), abs(problem.weight(x))) for x in nodes]


def _remez(samples: Sequence[_Sample], terms: int) -> list[Real]:
    reference = [samples[(2 * i + 1) * len(samples) // (2 * terms + 3)] for i in range(terms + 1)]
    for _ in range(MAX_EXCHANGES):
        coefficients = _level(reference)
        peaks = _alternating_peaks(samples, coefficients)
        if peaks == reference:
            return coefficients
        reference = peaks
    raise ArithmeticError("Remez's exchange did not converge")


def _level(reference: Sequence[_Sample]) -> list[Real]:
    """The polynomial whose errors at the reference are equal in size and alternate in sign."""
    terms = len(reference) - 1
    rows = [
        [*(sample.x**power for power in range(terms)), (-1) ** i / sample.weight]
        for i, sample in enumerate(reference)
    ]
    return list(mp.lu_solve(rows, [sample.target for sample in reference]))[:terms]


def _alternating_peaks(samples: Sequence[_Sample], coefficients: Sequence[Real]) -> list[_Sample]:
    """The next reference: the largest errors that alternate in sign, one more than the terms."""
    errors = {sample: sample.error(coefficients) for sample in samples}

    def size(sample: _Sample) -> Real:
        return abs(errors[sample])

    def peaks_of(candidates: Sequence[_Sample]) -> list[_Sample]:
        return [max(run, key=size) for _, run in groupby(candidates, lambda s: errors[s] > 0)]

    peaks = peaks_of(samples)
    while (excess := len(peaks) - len(coefficients) - 1) > 0:
        # Dropping an inner peak merges its neighbours, so it takes two away.
        peaks.remove(min(peaks if excess > 1 else (peaks[0], peaks[-1]), key=size))
        peaks = peaks_of(peaks)
    return peaks


def _round_in_turn(exact: Sequence[Real], samples: Sequence[_Sample], precision: int) -> list[Real]:
    """Round from the constant term up, passing each change to later terms by least squares."""
    terms = len(exact)
    moments = [mp.fsum(s.weight**2 * s.x**power for s in samples) for power in range(2 * terms)]
    coefficients = list(exact)
    for power in range(terms):
        rounded = round_to(coefficients[power], precision)
        lost, coefficients[power] = coefficients[power] - rounded, rounded
        if later := range(power + 1, terms):
            gram = [[moments[i + j] for j in later] for i in later]
            shares = mp.lu_solve(gram, [moments[power + i] for i in later])
            for i, share in zip(later, shares, strict=True):
                coefficients[i] += lost * share
    return coefficients
