"""Random expressions without source: nearly all are rebuilt, and none is taken for another."""

import ast
import random
import warnings

import pytest

from abreast.capture.source import definition_of
from abreast.capture.source.compare import same_behaviour
from abreast.errors import SourceError

pytestmark = pytest.mark.filterwarnings("ignore:Bitwise inversion:DeprecationWarning")

ARGUMENTS = [(0, 0, 0), (1, 0, 2), (0, 3, 1), (2, 2, 0), (-1, 1, 5), (3, 2, 1), (1, 2, 3)]

# Each `#` is an expression. Each `$` is one that may also use `u` and `v`.
FORMS = [
    *(f"(# {symbol} #)" for symbol in ("+", "-", "*", "//", "%", "&", "|", "^", ">>")),
    *(f"(# {symbol} #)" for symbol in ("<", "<=", "==", "!=", ">", ">=")),
    *["(# and #)", "(# or #)", "(not #)", "(# if # else #)"] * 5,
    "(-#)",
    "(+#)",
    "(~#)",
    "(# and # and #)",
    "(# or # and #)",
    "(# < # <= #)",
    "(# != # > # == #)",
    "(# < # not in (#, #))",
    "(# is None)",
    "(# is not None)",
    "(# in (#, #))",
    "(# not in [1, 2, 3])",
    "(#, #)[# & 1]",
    "[#, #, #][#:][0]",
    "len([#, *(#, #)][#:#:2])",
    "(#).real",
    "(#).bit_length()",
    "f(#)",
    "f(#, k=#)",
    "f(#, *[#], k=#)",
    "f(*(#, #))",
    "f(#, **dict(k=#))",
    "(lambda u, v=#: $)(#)",
    "(lambda u=1, *, v=#: $)()",
    "sum($ for u, v in [(#, #)])",
    "any($ for u in (#, #) for v in range(2) if $)",
    "sum([$ for u, v in zip((#, 1), (2, #)) if $ if $])",
    "len([$ for u in range(3) for v in [u + 1] if $])",
]


def expression(rng, depth, names):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(names) if rng.random() < 0.85 else rng.choice(["0", "1", "2", "(-3)"])
    scopes = {"#": names, "$": names + "uv"}
    return "".join(
        expression(rng, depth - 1, scopes[piece]) if piece in scopes else piece
        for piece in rng.choice(FORMS)
    )


def evaluated(source):
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        return eval(compile(source, "<generated>", "eval"), {})


def behaviour(function):
    """For each set of arguments: the calls made, in order, and the result or the exception."""
    calls = []
    function.__globals__["f"] = lambda *a, k=0: calls.append((a, k)) or sum(a) + k
    for arguments in ARGUMENTS:
        try:
            calls.append(repr(function(*arguments)))
        except (ArithmeticError, LookupError, ValueError) as error:
            calls.append(type(error))
    return calls


@pytest.mark.parametrize(("depth", "count"), [(1, 200), (2, 300), (3, 200), (4, 50)])
def test_rebuilt_expressions_behave_like_the_originals(depth, count):
    rng = random.Random(depth)
    refused = []
    for _ in range(count):
        source = f"lambda a, b, c: {expression(rng, depth, 'abc')}"
        original = evaluated(source)
        try:
            node = definition_of(original.__code__).node
        except SourceError:
            refused.append(source)
        else:
            assert behaviour(evaluated(ast.unparse(node))) == behaviour(original), source
    # What is refused has a constant for a condition, and so code that the compiler dropped.
    assert len(refused) <= count // 20, min(refused, key=len)


def test_expressions_that_compare_equal_behave_alike():
    rng = random.Random(0)
    swaps = [(" and ", " or "), ("not ", ""), ("<=", "<"), ("1", "True"), ("0", "2")]
    for _ in range(400):
        body = expression(rng, 2, "abc")
        old, new = rng.choice(swaps)
        one = evaluated(f"lambda a, b, c: {body}")
        other = evaluated(f"lambda a, b, c: {body.replace(old, new, 1)}")
        if same_behaviour(one.__code__, other.__code__):
            assert behaviour(one) == behaviour(other), (body, old, new)
