"""Programs that would notice if `fuse` gave them anything but real objects and Python's errors."""

import collections
import contextlib
import functools
import warnings

import numpy as np
import pytest
from regions.conformance import Grid, Monitor, Scale, agree, alone, applies, kind_of, relax
from scipy.linalg.blas import dscal

import abreast as ab

STRICT, MODE = {"all": "raise"}, "raise"


def sets_a_part(x):
    z = np.zeros(x.shape, complex)
    z.imag = x
    return z


def gather(x):
    return x[(x * 99).astype(int)]


def catches_an_index(x):
    try:
        return gather(x)
    except IndexError:
        return None


def catches_any_error(x):
    try:
        return gather(x)
    except Exception:
        return None


def catches_everything(x):
    try:
        return gather(x)
    except:  # noqa: E722
        return None


def catches_the_rest(x):
    try:
        return gather(x)
    except KeyError:
        return 0
    except:  # noqa: E722
        return None


def catches_a_group(x):
    try:
        y = gather(x)
    except* LookupError:
        y = None
    return y


def catches_by_a_constant(x, errors=(KeyError, IndexError)):
    try:
        return gather(x)
    except errors:
        return None


def suppresses(x):
    with contextlib.suppress(ValueError):
        return 2 ** ((x > 0) - 2)


def is_strict(x):
    with np.errstate(all="raise"):
        return np.log(x - 0.5)


def is_strict_by_options(x):
    with np.errstate(**STRICT):
        return np.log(x - 0.5)


def is_strict_in_part(x):
    with np.errstate(invalid=MODE, divide="ignore"):
        return np.log(x - 0.5)


def fails_at_a_warning(x):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return np.log(x - 0.5)


@functools.singledispatch
def dispatched(_):
    return "unknown"


dispatched.register(np.ndarray, lambda _: "an array")


def writes_through_a_view(x):
    bits = x.view(np.int64)
    x += 1
    return bits


def writes_in_fortrans_order(x):
    made = np.zeros_like(x.T)
    made.ravel("F")[::2] = 1
    return made


def writes_to_a_flattened_copy(x):
    (made := np.zeros_like(x)).ravel()[::2] = 1
    return made


def swaps_fields(records):
    records["a"][records["b"] > 0.5] = 2


TABLE = {"kind": functools.partial(kind_of)}
SEQUENCES, EITHER, NAMES = (np.ndarray, list), np.ndarray | list, {np.ndarray: "an array"}


class Pair(collections.namedtuple("Pair", "x y")):
    def kind(self):
        return isinstance(self.x, np.ndarray)


def rectified(x):
    return np.maximum(np.asarray(x), 0.5)


GAINS = {rectified: 2}


def compares_a_helper(x, activation):
    return x * activation(x) * GAINS[rectified] * (activation is rectified)


def clips(x):
    if not np.isscalar(x):
        np.asarray(x)[x > 0.5] = 0


class Link:
    def __init__(self, rest):
        self.max = rest


def chain(length):
    return functools.reduce(lambda rest, _: Link(rest), range(length), None)


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (sets_a_part, alone),
        (lambda x: np.shares_memory(x[:1, :2], x), alone),
        (lambda x: dscal(5.0, x[0]), alone),
        (catches_an_index, alone),
        (catches_any_error, alone),
        (catches_everything, alone),
        (suppresses, alone),
        (catches_the_rest, alone),
        (catches_a_group, alone),
        (catches_by_a_constant, alone),
        (lambda x: type(x) is np.ndarray, alone),
        (lambda x: x.__class__ in (list, np.ndarray), alone),
        (lambda x: isinstance(x, SEQUENCES), alone),
        (lambda x: isinstance(x, EITHER), alone),
        (lambda x: NAMES.get(type(x)), alone),
        (lambda pair: pair.kind(), lambda x: (Pair(x, 1),)),
        (lambda x, scale: scale * x, lambda x: (x, Scale())),
        (lambda x: Grid(x).is_an_array, alone),
        (lambda x, clip: clip(x), lambda x: (x, clips)),
        (compares_a_helper, lambda x: (x, rectified)),
        (lambda x, xp: xp.zeros(8) + x * (xp is np), lambda x: (x, np)),
        (lambda x: isinstance(x.max(), float) and ab.asarray([1, 2])[1].numpy(), alone),
        (lambda x: dispatched(x * 2), alone),
        (applies, lambda x: (x, kind_of)),
        (lambda x: TABLE["kind"](x * 2), alone),
        (writes_through_a_view, alone),
        (writes_in_fortrans_order, alone),
        (writes_to_a_flattened_copy, lambda x: (x.T,)),
        (lambda x: (x - x[0]).ravel("K"), lambda x: (x.T,)),
        (swaps_fields, lambda x: (x.view([("a", float), ("b", float)]),)),
        (relax, lambda x: (x, lambda: x.fill(x[0, 0]))),
        (relax, lambda x: (x, x.max)),
        (relax, lambda x: (x, functools.partial(np.max, x))),
        (relax, lambda x: (x, Monitor(x))),
        (relax, lambda x: (x, Monitor(x).__call__)),
        (lambda x, calls: relax(x, calls[0]), lambda x: (x, [x.max])),
        (lambda x, _: x.max(), lambda x: (x, chain(5000))),
    ],
)
def test_a_function_meets_numpys_own_arrays(function, make):
    agree(function, make)


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (is_strict, FloatingPointError),
        (is_strict_by_options, FloatingPointError),
        (is_strict_in_part, FloatingPointError),
        (np.errstate(invalid="raise")(lambda x: np.log(x - 0.5)), FloatingPointError),
        (fails_at_a_warning, RuntimeWarning),
    ],
)
def test_a_strict_function_gets_floating_point_errors(function, error):
    agree(function, alone, raises=error)


def test_a_strict_caller_gets_floating_point_errors():
    with np.errstate(invalid="raise"):
        agree(lambda x: np.log(x - 0.5), alone, raises=FloatingPointError)
