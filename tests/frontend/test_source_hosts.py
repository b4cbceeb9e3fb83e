"""Finding source under each of the programs that run Python code."""

import os
import subprocess
import sys

import pytest

# `f` has two statements, so it cannot be rebuilt: only its source can be shown.
SETUP = """\
import ast, math
from abreast.frontend.source import definition_of
show = lambda f: print("found", ast.unparse(definition_of(f.__code__).node.body[0]))
"""
DEFINITION = """\
def f(x):
    y = math.sqrt(x)
    return y
"""
PROGRAM = f"{SETUP}{DEFINITION}\nshow(f)\n"
FOUND = "found y = math.sqrt(x)"


@pytest.fixture
def python(tmp_path):
    def python(*arguments, stdin=""):
        done = subprocess.run(
            [sys.executable, *arguments],
            input=stdin,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=tmp_path,
            env={**os.environ, "IPYTHONDIR": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
            timeout=120,
        )
        return done.stdout

    return python


@pytest.mark.parametrize("arguments", [["-c", PROGRAM, "-c", "other"], [f"-Bc{PROGRAM}"]])
def test_command_line(python, arguments):
    assert FOUND in python(*arguments)


def test_piped_lambda_is_rebuilt_and_a_longer_function_is_refused(python):
    rebuilt = "print(ast.unparse(definition_of((lambda v: v * v - 1).__code__).node))\n"
    output = python(stdin=f"{SETUP}{rebuilt}{DEFINITION}show(f)")
    assert "lambda v: v * v - 1" in output
    assert "SourceError: `f` has no source" in output
    assert "Put the function in a file" in output


@pytest.mark.skipif(sys.version_info < (3, 13), reason="earlier shells keep no source")
def test_interactive_shell(python):
    assert FOUND in python("-i", stdin=PROGRAM)


def test_doctest(python, tmp_path):
    lines = (SETUP + DEFINITION + "show(f)").splitlines()
    examples = [f"{'...' if line.startswith(' ') else '>>>'} {line}" for line in lines]
    (tmp_path / "examples.txt").write_text("\n".join([*examples, FOUND]))
    assert "Test passed" in python("-m", "doctest", "-v", "examples.txt")


def test_ipython(python):
    pytest.importorskip("IPython")
    cells = [f"%time pass\n{SETUP}{DEFINITION}", "show(f)"]
    driver = (
        "from IPython import InteractiveShell\n"
        f"for cell in {cells!r}: InteractiveShell.instance().run_cell(cell, store_history=True)"
    )
    assert FOUND in python(stdin=driver)


def test_optimised_python_drops_assertions(python):
    program = f"{SETUP}def f(x):\n    assert x\n    x += 1\nshow(f)"
    assert "found pass" in python("-O", "-c", program)


def test_without_columns(python):
    program = f"{PROGRAM}f, g = lambda v: v + 1, lambda v: v - 1\n"
    program += "print(ast.unparse(definition_of(g.__code__).node))"
    output = python("-X", "no_debug_ranges", "-c", program)
    assert output.splitlines() == [FOUND, "lambda v: v - 1"]


def test_an_edited_assertion_is_noticed_under_pytest(python, tmp_path):
    (tmp_path / "test_edit.py").write_text(
        "import pathlib, pytest\n"
        "from abreast.frontend.source import definition_of\n"
        "def f(x):\n"
        "    assert x < 1\n"
        "def test():\n"
        "    path = pathlib.Path(__file__)\n"
        "    path.write_text(path.read_text().replace('x < 1', 'x < 2'))\n"
        "    with pytest.raises(Exception, match='does not match its file'):\n"
        "        definition_of(f.__code__)\n"
    )
    assert "1 passed" in python("-m", "pytest", "test_edit.py")
