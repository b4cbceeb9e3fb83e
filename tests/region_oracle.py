"""Comparing a fused function with the plain one, in all that a caller could notice."""

import collections
import contextlib
import dataclasses
import itertools
import traceback
import types
import warnings

import numpy as np

import abreast as ab


class Outcome:
    """What one call returned or raised, and what it left in its arguments and in `state`.

    `facts` has an entry for each type, dtype, shape, flag, value and alias, by a path that names
    it. The line of an error is that of the innermost frame in `file`.
    """

    def __init__(self, function, arguments, file, state=None, with_order=True):
        self.facts, self._seen, self._arrays, self._with_order = {}, {}, {}, with_order
        self.result = self.error = None
        before = ab.stats().launches.total()
        try:
            self.result = function(*arguments)
        except Exception as error:
            self.error = error
        self.launches = ab.stats().launches.total() - before
        self.facts["error"] = self.error and _describe(self.error, file)
        for path, value in (("arguments", arguments), ("state", state), ("result", self.result)):
            self._add(path, value)
        for (path, a), (other, b) in itertools.combinations(self._arrays.items(), 2):
            if np.may_share_memory(a, b) and np.shares_memory(a, b):
                self.facts[f"offset of {other} in {path}"] = b.ctypes.data - a.ctypes.data

    def _add(self, path, value):
        self.facts[f"type of {path}"] = _name_of(type(value))
        if isinstance(value, int | float | complex | str | bytes | np.generic | None):
            self.facts[path] = value
        elif isinstance(value, tuple):
            self._add_parts(path, enumerate(value))
        elif id(value) in self._seen:
            self.facts[f"identity of {path}"] = self._seen[id(value)][0]
        else:
            self._seen[id(value)] = path, value
            self._add_mutable(path, value)

    def _add_mutable(self, path, value):
        if isinstance(value, np.ndarray):
            self._arrays[path] = value
            self.facts[f"form of {path}"] = value.dtype, value.shape, value.flags.writeable
            if self._with_order:
                self.facts[f"order of {path}"] = value.flags.c_contiguous, value.flags.f_contiguous
            self.facts[path] = np.array(value)
            if isinstance(value, np.ma.MaskedArray):
                self.facts[f"mask of {path}"] = np.ma.getmaskarray(value).copy()
        elif isinstance(value, list | collections.deque):
            self._add_parts(path, enumerate(value))
        elif isinstance(value, dict):
            self.facts[f"keys of {path}"] = [*value]
            self._add_parts(path, value.items())
        elif isinstance(value, types.SimpleNamespace | Plain):
            self._add_parts(path, vars(value).items())
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            self._add_parts(path, [(name, getattr(value, name)) for name in names])

    def _add_parts(self, path, parts):
        for key, part in parts:
            self._add(f"{path}[{key!r}]", part)

    def differences(self, expected, rtol=0.0):
        """As lines of text. Zeros of either sign are equal, since NumPy's `max` gives either."""
        lines = []
        for path in expected.facts | self.facts:
            ours, theirs = (each.facts.get(path, "absent") for each in (self, expected))
            if not _are_equal(ours, theirs, rtol):
                lines.append(f"{path}: found {ours!r}, expected {theirs!r}")
        return lines

    def assert_like(self, expected, rtol=0.0):
        if lines := self.differences(expected, rtol):
            raise AssertionError("\n".join(lines[:12])) from self.error


class Plain:
    """An object whose attributes are compared."""

    def __init__(self, **attributes):
        for name, value in attributes.items():
            setattr(self, name, value)


def agree(function, make, *, rtol=0.0, raises=None, launches=False):
    """Assert that `ab.fuse(function)` does what `function` does, on a first call and a second.

    `make` gives fresh arguments. The plain function must raise just what `raises` says, so that a
    mistake in a test does not pass for agreement.
    """
    fused = ab.fuse(function)
    file = function.__code__.co_filename if hasattr(function, "__code__") else ""

    def outcome(called):
        arguments = make()
        bases = [x.base for x in arguments if isinstance(x, np.ndarray)]
        return Outcome(called, arguments, file, bases)

    for _ in range(2):
        expected = outcome(function)
        if not isinstance(expected.error, raises or type(None)):
            raise AssertionError(f"the plain function should raise {raises}") from expected.error
        found = outcome(fused)
        found.assert_like(expected, rtol)
        assert found.launches or not launches, ab.explain(fused)


@contextlib.contextmanager
def no_warnings():
    """Compiled code shows no floating-point warnings, so NumPy's are hidden too."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        yield


def _name_of(kind):
    return f"{kind.__module__}.{kind.__qualname__}"


def _describe(error, file):
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == file]
    return _name_of(type(error)), str(error), f"line {lines[-1] if lines else None}"


def _are_equal(ours, theirs, rtol):
    if type(ours) is not type(theirs):
        return False
    if not isinstance(ours, float | complex | np.ndarray | np.generic):
        return ours == theirs
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    is_inexact = ours.dtype.kind in "fc"
    if is_inexact and rtol:
        return np.allclose(ours, theirs, rtol=rtol, atol=0, equal_nan=True)
    return np.array_equal(ours, theirs, equal_nan=is_inexact)
