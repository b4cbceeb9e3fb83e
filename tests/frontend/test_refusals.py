"""What cannot be compiled is refused at the right expression, with a remedy."""

import random
import traceback

import numpy as np
import pytest

import abreast as ab

XS = np.array([1, 2, 3])
counter = 0
settings = {"a": 1}


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def nested_recursion(n):
    def down(k):
        return down(k - 1) if k else 0

    return down(n)


def writes_a_global(v):
    global counter
    counter += v
    return v


def writes_an_array(v):
    XS[0] = v
    return v


def catches(v):
    try:
        return v
    except ValueError:
        return 0


def falls_off_the_end(v):
    if v > 1:
        return v


def changes_kind(v):
    result = v
    if v > 1:
        result = (v, v)
    return result + 1


def keeps_a_generator(v):
    squares = (k * k for k in range(v))
    return sum(squares) + sum(squares)


def changes_what_its_iterable_reads(v):
    for step in (v + k for k in range(3)):
        v += step
    return v


def never_ends(v):
    while True:
        v += 1


@pytest.mark.parametrize(
    ("function", "error", "cause", "marked"),
    [
        (factorial, ab.UnsupportedError, "cannot call itself", "factorial"),
        (nested_recursion, ab.UnsupportedError, "cannot call itself", "down(k - 1)"),
        (writes_a_global, ab.UnsupportedError, "captured name `counter`", "global counter"),
        (writes_an_array, ab.UnsupportedError, "cannot change", "XS[0]"),
        (catches, ab.UnsupportedError, "`try`", "try:"),
        (falls_off_the_end, ab.TypingError, "no single type", "def falls_off_the_end(v):"),
        (changes_kind, ab.TypingError, "no single type", "result"),
        (keeps_a_generator, ab.UnsupportedError, "cannot hold", "squares"),
        (changes_what_its_iterable_reads, ab.UnsupportedError, "while the loop changes", "v"),
        (never_ends, ab.UnsupportedError, "never ends", "while True:"),
        (lambda v: v if v > 1 else None, ab.TypingError, "None", "v if v > 1 else None"),
        (lambda v: 1 + (v + "x"), TypeError, "int64 and str", 'v + "x"'),
        (lambda v: print(v), ab.UnsupportedError, "print", "print(v)"),
        (lambda v: v + random.random(), ab.UnsupportedError, "random", "random.random()"),
        (lambda v: settings["a"] * v, ab.UnsupportedError, "dict", "settings"),
        (lambda v: {v: 1}, ab.UnsupportedError, "dict", "{v: 1}"),
        (lambda v: v + missing, ab.TypingError, "not defined", "missing"),  # noqa: F821
        (lambda v: XS[v / 2], ab.TypingError, "must be an integer", "XS[v / 2]"),
        (lambda v: v.nothing, ab.TypingError, "no attribute", "v.nothing"),
        (lambda v: (v * 0.5) << 1, ab.TypingError, "left_shift", "(v * 0.5) << 1"),
        (lambda v: np.sqrt(np.int8(v)), ab.UnsupportedError, "float16", "np.sqrt(np.int8(v))"),
        (lambda v: len(v, v), ab.TypingError, "len", "len(v, v)"),
        (lambda v: None, ab.TypingError, "cannot be an element", "lambda v: None"),
        (lambda v, w: v, ab.TypingError, "missing the argument `w`", "lambda v, w: v"),
    ],
)
def test_a_refusal_names_place_cause_and_remedy(function, error, cause, marked):
    with pytest.raises(error, match=cause) as caught:
        ab.map(function, XS)
    refusal = caught.value
    assert refusal.span.filename == __file__
    assert refusal.remedy
    _, text, carets = str(refusal.span).splitlines()
    assert text[carets.index("^") : len(carets)] == marked


OURS, NUMPYS = ab.random.default_rng(0), np.random.default_rng(0)


@pytest.mark.parametrize(
    ("function", "remedy"),
    [
        (lambda v: settings["a"], "into variables"),
        (lambda v: (v > 0) - (v < 0), "int()"),
        (lambda v: OURS.random(), "philox"),
        (lambda v: NUMPYS.random(), "philox"),
        (lambda v: np.random.rand(), "philox"),
        (lambda v: random.random(), "philox"),
        (lambda v: random.gauss(0, 1), "philox"),
    ],
)
def test_a_remedy_leads_to_something_that_compiles(function, remedy):
    with pytest.raises(ab.CompileError) as caught:
        ab.map(function, XS)
    assert remedy in caught.value.remedy and caught.value.span.filename == __file__


def test_a_name_from_numba_has_its_counterpart():
    with pytest.raises(AttributeError, match=r"ab\.tabulate"):
        _ = ab.prange


def test_a_write_to_an_enclosing_variable_is_refused_and_does_not_happen():
    total = 0

    def add(v):
        nonlocal total
        total += v
        return total

    with pytest.raises(ab.UnsupportedError, match="captured name `total`"):
        ab.map(add, XS)
    assert total == 0


def test_the_traceback_has_none_of_the_compilers_frames():
    with pytest.raises(ab.CompileError) as caught:
        ab.map(catches, XS)
    assert {frame.filename for frame in traceback.extract_tb(caught.tb)} == {__file__}


def test_what_cannot_be_compiled_is_harmless_where_it_cannot_run(device):
    verbose = None

    def quiet(v):
        if verbose:
            print(settings)
        return v

    assert ab.map(quiet, XS).tolist() == [1, 2, 3]


def test_something_that_is_no_function():
    with pytest.raises(ab.TypingError, match="not callable") as caught:
        ab.map(3, XS)
    assert caught.value.span.filename == __file__
