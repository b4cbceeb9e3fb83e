"""Rebuilding functions that have no source."""

import ast

import pytest

from abreast.errors import SourceError
from abreast.frontend.source import definition_of


def rebuilt(source):
    return definition_of(eval(compile(source, "<no source>", "eval")).__code__)


def defined(source):
    namespace = {}
    exec(compile(source, "<no source>", "exec"), namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    "body",
    [
        "(a + b - c) * a / b // c % a ** b @ c",
        "a << b >> c & a | b ^ ~c",
        "(-a, +b, not c, not not a, (-1) ** a, -0.0, 1e400, 2j, 'text', None, ...)",
        "(a < b, a <= b, a == b, a != b, a > b, a >= b)",
        "(a is b, a is not b, a in b, a not in b, a in {1})",
        "a < b <= c != 1",
        "a if 0 <= a < b else c",
        "a if a < b not in c else c",
        "(a < b < c) + (a < b < c and a)",
        "a and b and c",
        "a and b or c",
        "(a or b) and (b or c)",
        "not a and b or c",
        "a if b else b if c else c",
        "(a if b else c) if (b if a else c) else a",
        "(a if b else c) + c",
        "a + (a if b else 1)",
        "-(a if b else c)",
        "g(a) if c else h(b)",
        "a + 1 if c else b + 1",
        "g(a if b else c, k=a or b)",
        "a if b is None else c",
        "([], [a], [1, 2, 3], [*a, b], (), (a,), (1, (2, -3)), (a, *b))",
        "(a[b], a[b, c], a[:], a[1:], a[b:c], a[::-1], a[b:, 0], a[..., None])",
        "a.b.c(b).d",
        "g(a, b, k=c, j=1)",
        "(g(*a), g(a, *b, c), g(*a, k=b), g(a, **b), g(*(a, b), k=c))",
        "lambda x, y=a, /, z=1, *rest, k, j=b, **more: x + c",
        "sum(x * a for x in b)",
        "sum(x for x in g())",
        "all(x < y for x, (y, z) in a if z for w in x if w and not y)",
        "[x + y for x in a if x or b for y in x]",
        "[[x if y else c for x in y] for y in a if not y]",
        "[(lambda: x + a)() for x in b]",
        "[y for x in a for y in [x + 1]]",
        "[x for x, _, _ in a]",
        "[x for x, *rest, y in a]",
        "a.b(*everything)",
        "(d := a + b) * d",
    ],
)
def test_comes_back_as_written(body):
    source = f"lambda a, b, c: {body}"
    assert ast.dump(rebuilt(source).node) == ast.dump(ast.parse(source, mode="eval").body)


def test_closure():
    inner = eval("lambda a: lambda b: a + b")(1)
    assert ast.unparse(definition_of(inner.__code__).node) == "lambda b: a + b"


def test_generator_expression():
    generator = eval("(x * y for x, y in [] if x > 0)")
    node = definition_of(generator.gi_code).node
    assert ast.unparse(node) == "(x * y for x, y in iterable if x > 0)"


def test_function_with_one_return():
    function = defined("def f(x, /, y=1, *, z):\n    'Documented.'\n    return x + y * z")
    node = definition_of(function.__code__).node
    assert ast.unparse(node) == "def f(x, /, y, *, z):\n    return x + y * z"


def test_early_returns_become_a_conditional():
    function = defined("def f(x):\n    if x < 0:\n        return -x\n    return x")
    assert ast.unparse(definition_of(function.__code__).node.body) == "return -x if x < 0 else x"


def test_spans_have_the_real_line_and_quote_the_rebuilt_text():
    definition = rebuilt("(lambda v:\n  v +\n  g( v ))")
    assert str(definition.span(definition.node.body.right)).splitlines() == [
        '  File "<no source>", line 3, in <lambda>',
        "    lambda v: v + g(v)",
        "                  ^^^^",
    ]


@pytest.mark.parametrize(
    "body",
    [
        "y = x + 1; return y",
        "g(x); return x",
        "while x: pass",
        "while True: pass",
        "for i in x: return i",
        "try: return 1 / x\n except ZeroDivisionError: return 0",
        "raise x",
        "yield x",
        "return f'{x}'",
        "return {i for i in x}",
    ],
)
def test_anything_else_is_refused_with_a_remedy(body):
    with pytest.raises(SourceError, match="`f` has no source") as caught:
        definition_of(defined(f"def f(x):\n {body}").__code__)
    assert "in a file" in caught.value.remedy


def test_conditions_that_would_be_written_out_exponentially_are_refused():
    body = " and ".join(["((a or 1) if b else (c and 0 or a))"] * 40)
    with pytest.raises(SourceError, match="too tangled"):
        rebuilt(f"lambda a, b, c: {body}")
