"""Random functions with no source, or the wrong one, get a tree of the same meaning or a refusal.

PROGRAM_SEEDS=a:b picks others. Bytecode changes with Python's version, so try each.
"""

import ast
import linecache
import os
import random
import re
import types
import warnings
import zlib
from itertools import product

import pytest

from abreast.errors import SourceError
from abreast.frontend.source import definition_of
from abreast.frontend.source.compare import same_behaviour

pytestmark = pytest.mark.filterwarnings("ignore:Bitwise inversion:DeprecationWarning")

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:8").split(":")))
FILENAME = "<generated>"

# Each `#` is an expression. Each `$` is one that may also use `u` and `v`.
LOGIC = ["(# and #)", "(# or #)", "(not #)", "(# if # else #)"]
FORMS = [
    *(f"(# {symbol} #)" for symbol in ("+", "-", "*", "/", "//", "%", "&", "|", "^", ">>", "@")),
    *(f"(# {symbol} #)" for symbol in ("<", "<=", "==", "!=", ">", ">=", "in", "not in")),
    *LOGIC * 6,
    *["(-#)", "(+#)", "(~#)", "(# ** a)", "(b << #)"],
    *["(# and # and #)", "(# or # and #)", "(# is None)", "(# is not None)", "(a is not b)"],
    *["(# < # <= #)", "(# != # > # == #)", "(# < # not in (#, #))", "(# < # is not None)"],
    *["(# in (#, #))", "(# not in [1, 2, 3])", "(# in {1, 2})"],
    *["(#, #)[# & 1]", "[#, #, #][#:][0]", "len([#, *(#, #)][#:#:2])", "f([1, 2, 3], (*a, #))"],
    *["a[#]", "b[#, #]", "c[#:#]", "a[::#, ..., None]", "(#).real", "(#).method(#)"],
    *["f(#)", "f(#, k=#)", "f(#, *[#], k=#)", "f(*(#, #))", "f(#, **dict(k=#))", "a.method(*b)"],
    "(lambda u, v=#: $)(#)",
    "(lambda u=1, *, v=#: $)()",
    "(lambda u, /, *v, **w: $)(#, #)",
    "sum($ for u, v in [(#, #)])",
    "any($ for u in (#, #) for v in range(2) if $)",
    "f(*($ for u, *v in a if $))",
    "sum([$ for u, v in zip((#, 1), (2, #)) if $ if $])",
    "len([$ for u in range(3) for v in [u + 1] if $])",
    "f([$ for u in b for v in u])",
]
CONSTANTS = ["0", "1", "2", "(-3)"]
# What is rebuilt only now and then, or never.
AWKWARD_FORMS = ["((c := #) + c)", "f({#: #})", "f({'x': #, 'y': #})", "f({*a, 1} == #)", "f'{a}'"]
AWKWARD_CONSTANTS = ["True", "False", "None", "0.0", "(-0.0)", "1e400", "2j", "(-2j)", "'s'", "()"]
FUNCTIONS = [
    "g = lambda a, b, c: #",
    "g = lambda a, /, b, c, *rest, **more: #",
    "g = (lambda b, c: lambda a, *rest: #)(x, y)",
    "g = (# for a, b, c in x)",
    "g = ($ for a, (b, c) in x if # for u, v in a if $)",
    "def g(a, b, c):\n return #",
    "def g(a, b, c):\n 'Documented.'\n if #:\n  return #\n return #",
    "def g(a, b, c):\n if #:\n  return #\n elif #:\n  return #",
]
EDITS = [
    *[(" and ", " or "), ("(not ", "("), (" not ", " "), ("<=", "<"), ("(-", "(+"), (" + ", " - ")],
    *[("1", "True"), ("0", "2"), ("2", "2.0"), ("(a", "(b"), ("k=", "j="), ("real", "imag")],
]


def function(rng, depth, forms=FORMS, constants=CONSTANTS):
    """The source of `g`. Line breaks change how CPython lays out jumps."""
    breaks = rng.choice([0, 0, 0.3])

    def fill(form, depth, names):
        scopes = {"#": names, "$": names + "uv"}
        return "".join(expression(depth, scopes[x]) if x in scopes else x for x in form)

    def expression(depth, names):
        if depth == 0 or rng.random() < 0.15:
            return rng.choice(names if rng.random() < 0.85 else constants)
        text = fill(rng.choice(forms), depth - 1, names)
        return f"(\n{text})" if rng.random() < breaks else text

    return fill(rng.choice(FUNCTIONS), depth, "abc")


def edited(rng, source):
    places = [(found, new) for old, new in EDITS for found in re.finditer(re.escape(old), source)]
    if not places:
        return source
    found, new = rng.choice(places)
    return source[: found.start()] + new + source[found.end() :]


class Term:
    """A value that logs what is done to it. Its truth is a hash of how it came about."""

    def __init__(self, log, *origin):
        text = re.sub(" at 0x[0-9a-f]+", "", repr(origin))
        log.append(text)
        self.log, self.number = log, zlib.crc32(text.encode()) % 1000003

    def __repr__(self):
        return f"t{self.number}"

    def __bool__(self):
        return self.number % 2 == 0

    def __hash__(self):
        return self.number

    def __iter__(self):
        return (Term(self.log, self, position) for position in range(2))

    def __getattr__(self, name):
        return Term(self.log, self, name)


def logged(name):
    return lambda self, *args, **kwargs: Term(self.log, self, name, args, kwargs)


ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split()
OTHERS = "lt le eq ne gt ge neg pos invert contains getitem call".split()
for name in [*ARITHMETIC, *(f"r{name}" for name in ARITHMETIC), *OTHERS]:
    setattr(Term, f"__{name}__", logged(name))


def compiled(source):
    """The code of `g`, or None if Python refuses it."""
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        try:
            module = compile(source, FILENAME, "exec")
        except SyntaxError:
            return None
    exec(module, names := {"x": (), "y": ()})
    return getattr(names["g"], "gi_code", None) or names["g"].__code__


def code_of(node, like):
    """What a tree compiles to, with the closure of `like`."""
    module = ast.parse(f"def scope({', '.join(like.co_freevars)}): pass")
    module.body[0].body = [node if isinstance(node, ast.stmt) else ast.Expr(node)]
    with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
        code = compile(ast.fix_missing_locations(module), FILENAME, "exec")
    for _ in range(2):
        (code,) = (x for x in code.co_consts if isinstance(x, types.CodeType))
    return code


def behaviour(code):
    """For several sets of arguments: each operation, in order, and the result or the exception."""
    log = []
    for trial in range(6):
        a, b, c, f = (Term(log, name, trial) for name in "abcf")
        cells = tuple(types.CellType(Term(log, name, trial)) for name in code.co_freevars)
        run = types.FunctionType(code, {"f": f}, closure=cells)
        if code.co_name == "<genexpr>":
            for items in ([(a, b, c), (c, 0, None)], [(a, b), (c, (1, 2))]):
                attempt(log, list, run(iter(items)))
        else:
            attempt(log, run, a, b if trial else None, c)
    return log


def attempt(log, function, *args):
    try:
        Term(log, function(*args))
    except Exception as error:
        log.append(type(error))


def is_accepted(code, source):
    try:
        definition = definition_of(code)
    except SourceError as error:
        assert error.remedy, source
        return False
    for node in ast.walk(definition.node):
        definition.span(node)
    assert behaviour(code_of(definition.node, code)) == behaviour(code), source
    return True


def functions(seed):
    rng = random.Random(seed)
    anything, branches = FORMS + AWKWARD_FORMS, [*LOGIC * 2, "(# < # < #)", "(# is None)", "(-#)"]
    for forms, depth in [*product([anything], (1, 1, 2, 2, 2, 3, 4)), *product([branches], (3, 5))]:
        source = function(rng, depth, forms, CONSTANTS + AWKWARD_CONSTANTS)
        if code := compiled(source):
            yield source, code, edited(rng, source)


def offer(text, monkeypatch):
    """As a notebook does with its cells."""
    monkeypatch.setitem(linecache.cache, FILENAME, (0, None, text.splitlines(True), FILENAME))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_means_what_its_code_does(seed, monkeypatch):
    for source, code, other in functions(seed):
        offer("", monkeypatch)
        is_rebuilt = is_accepted(code, source)
        offer(other, monkeypatch)
        assert is_accepted(code.replace(), source) or not is_rebuilt, source
        offer(source, monkeypatch)
        assert is_accepted(code.replace(), source), source


@pytest.mark.parametrize("seed", SEEDS)
def test_code_that_compares_equal_behaves_alike(seed):
    rng = random.Random(seed)
    for _ in range(40):
        source = function(rng, 2)
        one, other = compiled(source), compiled(changed := edited(rng, source))
        if other and same_behaviour(one, other):
            assert behaviour(one) == behaviour(other), (source, changed)


@pytest.mark.parametrize(("depth", "count"), [(1, 100), (2, 100), (3, 40)])
def test_nearly_all_are_rebuilt(depth, count):
    rng = random.Random(depth)
    sources = [function(rng, depth) for _ in range(count)]
    refused = [source for source in sources if not is_accepted(compiled(source), source)]
    # What is refused has a constant for a condition, and so code that the compiler dropped.
    assert len(refused) <= count // 20, min(refused, key=len)
