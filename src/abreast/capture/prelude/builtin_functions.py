"""Python's builtins."""

import sys

from abreast.capture.prelude.generic import Generic

_MISSING = object()
_COMPENSATES = sys.version_info >= (3, 12)


def sum(items: Generic, /, start: Generic = 0) -> Generic:
    """From Python 3.12, a sum of Python floats keeps its rounding errors and adds them last."""
    total, error = start, 0.0
    for item in items:
        before, total = total, total + item
        if _COMPENSATES and type(item) is float and type(before) is float:
            larger = abs(before) >= abs(item)
            error += (before - total) + item if larger else (item - total) + before
    if _COMPENSATES and type(total) is float and error and error - error == 0:
        return total + error
    return total


def any(items: Generic, /) -> Generic:
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def all(items: Generic, /) -> Generic:
    return not any(not item for item in items)


def min(*args: Generic, key: Generic = None, default: Generic = _MISSING) -> Generic:
    if len(args) == 2 and key is None:
        return args[1] if args[1] < args[0] else args[0]
    return _best(args, lambda a, b: a < b, key, default)


def max(*args: Generic, key: Generic = None, default: Generic = _MISSING) -> Generic:
    if len(args) == 2 and key is None:
        return args[1] if args[1] > args[0] else args[0]
    return _best(args, lambda a, b: a > b, key, default)


def _best(args: Generic, beats: Generic, key: Generic, default: Generic) -> Generic:
    """The first item that no later one beats, which is Python's rule for NaN too."""
    empty = True
    best: Generic
    best_score: Generic
    for item in args[0] if len(args) == 1 else args:
        score = item if key is None else key(item)
        if empty or beats(score, best_score):  # noqa: F821
            best, best_score = item, score
        empty = False
    if not empty:
        return best
    if default is _MISSING:
        raise ValueError("min() or max() of an empty sequence")
    return default
