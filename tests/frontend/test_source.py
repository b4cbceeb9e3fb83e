"""Finding source in files, and not being misled by files that have changed."""

import ast
import functools
import gc
import importlib.util
import linecache
import math
import sys
import textwrap
import warnings
import weakref
import zipfile
import zipimport
from concurrent.futures import ThreadPoolExecutor

import pytest

from abreast.errors import SourceError
from abreast.frontend.source import definition_of


def text_of(function):
    return ast.unparse(definition_of(function.__code__).node)


def body_of(function):
    return "; ".join(map(ast.unparse, definition_of(function.__code__).node.body))


def quoted(function):
    definition = definition_of(function.__code__)
    return definition.span(definition.node).text


@pytest.fixture
def path(tmp_path):
    return tmp_path / "module.py"


@pytest.fixture
def load(path):
    """Write the module's file and run it, as an import or a reload would."""

    def load(source):
        path.write_bytes(source if isinstance(source, bytes) else textwrap.dedent(source).encode())
        namespace = {}
        exec(compile(path.read_bytes(), str(path), "exec"), namespace)
        return namespace

    return load


def test_two_lambdas_on_a_line():
    up, down = (lambda v: v + 1), (lambda v: v - 1)
    assert (text_of(up), text_of(down)) == ("lambda v: v + 1", "lambda v: v - 1")


def test_equal_lambdas_on_a_line_keep_their_own_columns():
    first, second = (lambda v: v + 1), (lambda v: v + 1)
    columns = [definition_of(f.__code__).node.col_offset for f in (first, second)]
    assert columns[0] < columns[1]


def test_nested_lambdas():
    outer = lambda a, g=lambda: 0: lambda b: a + b
    assert text_of(outer) == "lambda a, g=lambda: 0: lambda b: a + b"
    assert text_of(outer(1)) == "lambda b: a + b"
    assert text_of(outer.__defaults__[0]) == "lambda: 0"


def test_generator_expressions():
    outer = (x + 1 for x in (y * 2 for y in range(3)) if x)
    node = definition_of(outer.gi_code).node
    assert ast.unparse(node.elt) == "x + 1"
    assert ast.unparse(node.generators[0].ifs[0]) == "x"


def test_decorated_function_that_calls_into_a_module():
    @functools.cache
    @functools.lru_cache(
        maxsize=1,
    )
    def root(x: float = 2.0) -> float:
        y = math.sqrt(x)
        return y

    assert body_of(root.__wrapped__.__wrapped__) == "y = math.sqrt(x); return y"


def test_private_names_are_mangled():
    class _Shape:
        def __area(self, __scale):
            return self.__side * __scale + self.__len__() + (lambda: self.__side)()

        def base(self):
            size = super().size
            return size

    assert body_of(_Shape._Shape__area) == (
        "return self._Shape__side * _Shape__scale + self.__len__() + (lambda: self._Shape__side)()"
    )
    assert body_of(_Shape.base) == "size = super().size; return size"


def test_assertions_that_pytest_rewrote():
    def checked(x):
        assert math.sqrt(x) > 0 and x < 9, "out of range"
        return x

    assert body_of(checked) == "assert math.sqrt(x) > 0 and x < 9, 'out of range'; return x"


def test_statements_outside_the_subset_are_left_for_the_compiler_to_refuse():
    def unusual(x):
        class Inner:
            __slots__ = ("__x",)

        try:
            return Inner(x)
        except TypeError:
            return None

    assert isinstance(definition_of(unusual.__code__).node.body[0], ast.ClassDef)


def test_coroutines_are_refused():
    async def later():
        return 1

    with pytest.raises(SourceError, match="without `async`"):
        definition_of(later.__code__)


def test_spans_point_at_the_node(load, path):
    definition = definition_of(load("f = lambda é: 'é' + (é\n  * 2)")["f"].__code__)
    addition = definition.node.body
    assert str(definition.span(addition.left)).splitlines() == [
        f'  File "{path}", line 1, in <lambda>',
        "    f = lambda é: 'é' + (é",
        "                  ^^^",
    ]
    assert definition.span(addition.right, "inner")[1:5] == ("inner", 1, 23, None)
    assert definition.span(definition.node.args).column == 11


FUNCTION = "def f(x):\n    y = 'é'\n    return y\n"


@pytest.mark.parametrize(
    "source",
    [
        FUNCTION.replace("\n", "\r\n").encode(),
        FUNCTION.replace("\n", "\r").encode(),
        FUNCTION.encode("utf-8-sig"),
        f"# coding: latin-1\n{FUNCTION}".encode("latin-1"),
        f"\f\n'\u2028'\n{FUNCTION.rstrip()}".encode(),
    ],
    ids=["crlf", "cr", "bom", "latin-1", "odd line breaks"],
)
def test_encodings(load, source):
    function = load(source)["f"]
    assert body_of(function) == "y = 'é'; return y"
    assert quoted(function) == "def f(x):"


def test_postponed_annotations(load):
    source = """
        from __future__ import annotations
        def f(x):
            def g(y: Missing) -> Missing: ...
            return g
    """
    assert "y: Missing" in body_of(load(source)["f"])


def test_zip_import(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("zipped.py", f"# coding: latin-1\n{FUNCTION}".encode("latin-1"))
    spec = zipimport.zipimporter(str(tmp_path / "all.zip")).find_spec("zipped")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, "zipped", module)
    spec.loader.exec_module(module)
    assert body_of(module.f) == "y = 'é'; return y"


def test_warnings_about_the_source_are_not_repeated(load):
    with warnings.catch_warnings(action="ignore"):
        function = load("def f(x):\n    y = '\\d'\n    return x is 1\n")["f"]
    with warnings.catch_warnings(action="error"):
        assert "x is 1" in body_of(function)


ORIGINAL = """
def f(x, n):
    total = 0.0
    for i in range(n):
        if x > i:
            total += x * 2
        total += (lambda: i + 1)()
    try:
        total /= n
        total /= x
    except ZeroDivisionError:
        pass
    return total
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* 2", "* 3"),
        ("* 2", "* 2.0"),
        ("0.0", "-0.0"),
        ("* 2", "+ 2"),
        ("x > i", "x >= i"),
        ("x > i", "not x > i"),
        ("x > i", "n > i"),
        ("range", "irange"),
        ("i + 1", "i + True"),
        ("(x, n)", "(n, x)"),
        ("(x, n)", "(x, *, n)"),
        ("        total += (", "            total += ("),
        ("    try:\n        total /= n", "    total /= n\n    try:"),
        ("def f", "def g"),
        ("return", "return return"),
    ],
)
def test_edited_function_is_refused(load, path, old, new):
    function = load(ORIGINAL)["f"]
    path.write_text(ORIGINAL.replace(old, new))
    with pytest.raises(SourceError, match="does not match its file") as caught:
        definition_of(function.__code__)
    assert (caught.value.span.line, caught.value.span.text) == (2, "")
    assert "reload" in caught.value.remedy


@pytest.mark.parametrize("header", ["import math\n", "\n\n\n# moved\n"])
def test_edits_around_a_function_do_no_harm(load, path, header):
    source = ORIGINAL.replace("range(n)", "range(math.floor(n))")
    function = load(f"\n{source}")["f"]
    path.write_text(header + source)
    assert "math.floor(n)" in body_of(function)
    assert quoted(function) == "def f(x, n):"


def test_edited_lambda_is_rebuilt(load, path):
    function = load("\nf = lambda v: v + 1")["f"]
    path.write_text("\nf = lambda v: v + 2")
    assert text_of(function) == quoted(function) == "lambda v: v + 1"
    assert definition_of(function.__code__).node.body.lineno == 2


def test_old_and_reloaded_functions_each_get_their_own_text(load, path):
    old = load("def f(x):\n    y: int = x\n    return y + 1\n")["f"]
    linecache.getlines(str(path))
    retyped = load("def f(x):\n    y: float = x\n    return y + 1\n")["f"]
    assert body_of(retyped) == "y: float = x; return y + 1"
    new = load("def f(x):\n    y: int = x\n    return y + 2\n")["f"]
    assert body_of(new).endswith("y + 2")
    assert body_of(old).endswith("y + 1")


def test_a_definition_lives_as_long_as_its_code(load):
    function = load(FUNCTION).pop("f")
    definition = weakref.ref(definition_of(function.__code__))
    assert definition() is definition_of(function.__code__)
    del function
    gc.collect()
    assert definition() is None


def test_threads_get_the_same_definition(load):
    code = load(ORIGINAL)["f"].__code__
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(definition_of, [code] * 32))) == 1
