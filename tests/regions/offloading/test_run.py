"""`abreast run` is `python`, but quicker."""

import codecs
import json
import re
import textwrap

import pytest
from oracle import python

PROGRAM = """\
import sys, pickle, multiprocessing
import helpers
from helpers import größe

def work(n):
\treturn sum(helpers.weigh(x) for x in range(n))

if __name__ == "__main__":
\tprint(sys.argv, sys.path[0], __file__, type(__loader__).__name__, sorted(globals()))
\tprint(work(100), größe(9), pickle.loads(pickle.dumps(work)) is work, "é")
\tprint([str(x) for x in range(3)])
\tif "pool" in sys.argv:
\t\tfor method in ("fork", "spawn"):
\t\t\twith multiprocessing.get_context(method).Pool(1) as pool:
\t\t\t\tprint(pool.map(work, [5, 50]))
\tsys.exit(3)
"""
HELPERS = """
def weigh(x):
    return sum(k * x for k in range(3))
def größe(n):
    return bytes(x * 2 for x in range(n))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)
    (tmp_path / "helpers.py").write_text(HELPERS, "utf-8")
    (tmp_path / "main.py").write_text(PROGRAM, "utf-8")
    return tmp_path


def abreast(*args, **environment):
    return python(["-m", "abreast"], *args, check=False, **{"ABREAST_DEVICE": "cpu", **environment})


def assert_acts_as_python(*args):
    quiet = {"PYTHONWARNINGS": "ignore::DeprecationWarning", "PYTHONDONTWRITEBYTECODE": "1"}
    ours, theirs = abreast("run", *args, **quiet), python([], *args, check=False, **quiet)
    assert (ours.stdout, ours.stderr) == (theirs.stdout, theirs.stderr)
    assert ours.returncode == theirs.returncode


def test_a_script_a_module_and_a_folder(folder):
    assert_acts_as_python("main.py", "pool", "--report", "-m", "--", "a b")
    (folder / "__main__.py").write_text(
        "import sys, helpers; print(sys.argv, helpers.größe(3))", "utf-8"
    )
    assert_acts_as_python(".", "x")
    (folder / "broken.py").write_text("import sys\nprint(sys.argv)\n[1 // x for x in range(3)]")
    assert_acts_as_python("-m", "broken", "-x")


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: ("# coding: latin-1\n" + text).encode("latin-1"),
    ],
    ids=["bom and crlf", "coding line"],
)
def test_the_report_of_a_file_in_any_encoding(folder, encode):
    (folder / "main.py").write_bytes(encode(PROGRAM))
    (folder / "helpers.py").write_bytes(encode(HELPERS))
    done = abreast("run", "--report", "main.py", PYTHONDONTWRITEBYTECODE=None)
    assert not list(folder.glob("__pycache__"))
    assert done.stdout == python(["main.py"], check=False).stdout
    assert len(re.findall(r"(?:weigh|x \* 2).*\n +cpu: 1 call, [\d.,]+ ms", done.stderr)) == 2
    assert "stays in Python: it calls str() (line 1" in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "def f(): return sum(1 // x for x in range(-2, 2))\ntry: f()\nfinally: print('last')",
        "import atexit; atexit.register(print, 'bye'); raise KeyboardInterrupt",
        "raise EOFError",
        "class A:\n    __del__ = lambda _, say=print: say('gone')\ndef f(): pass\na = A()",
        "import time; time.perf_counter = None; print([x for x in range(3)])",
        "import atexit; atexit.register(lambda: print(sum(x for x in range(9))))",
        "x = (",
        "import broken",
        "print(1 is 1, [x is 1 for x in range(2)])",
    ],
)
def test_errors_and_warnings_are_pythons(folder, text):
    (folder / "broken.py").write_text("def f(:")
    (folder / "faulty.py").write_text(text)
    for _ in range(1 + ("is 1" in text)):
        assert_acts_as_python("faulty.py")


def test_a_programs_own_module_hides_one_that_abreast_has_loaded(folder):
    (folder / "app").mkdir()
    (folder / "app/numbers.py").write_text("mine = 1")
    (folder / "app/platform.py").write_text("print('never imported')")
    (folder / "app/main.py").write_text("import numbers; print([numbers.mine for _ in range(2)])")
    assert_acts_as_python("app/main.py")


def test_a_second_run_translates_and_compiles_nothing_until_an_edit(folder):
    script = "import abreast as ab, helpers; print(helpers.größe(3), ab.stats().compiles)"
    (folder / "counts.py").write_text(script, "utf-8")
    cache = {"ABREAST_CACHE_DIR": folder / "cache"}

    def run():
        printed = abreast("run", "counts.py", **cache).stdout.split()
        return printed, {path: path.stat().st_ino for path in folder.glob("cache/*/*")}

    (first, stored), (second, stored_later) = run(), run()
    assert (first[1], second[1]) == ("1", "0") and stored == stored_later and len(stored) == 3
    (folder / "helpers.py").write_text(HELPERS.replace("x * 2", "x + 97"), "utf-8")
    assert run()[0][0] == "b'abc'"


def test_a_small_program_loads_no_compiler(folder):
    script = "import sys; print(sum(x for x in range(1000)), 'llvmlite' in sys.modules)"
    (folder / "small.py").write_text(script)
    assert abreast("run", "small.py", ABREAST_DEVICE=None).stdout == "499500 False\n"


def test_control_and_exceptions_from_signal_handlers(folder):
    script = """
        import os, signal
        def late(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, late)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            sum(v & 1 for v in range(10**15))
        except TimeoutError:
            print(sum(v for v in range(10)), len(os.listdir("c")))
    """
    (folder / "slow.py").write_text(textwrap.dedent(script))
    done = abreast("run", "--control", "slow.py", ABREAST_CONTROL_DIR="c", ABREAST_VERIFY=0)
    assert (done.stdout, done.stderr) == ("45 1\n", "")


def test_explain_runs_nothing_and_mistakes_are_messages(folder):
    script = "def log(x):\n    print(x)\nlog([log(x) for x in y])\nz = sum(x for x in y)"
    (folder / "quiet.py").write_text(script)
    verdicts = json.loads(abreast("explain", "--json", "quiet.py").stdout)
    found = [(each["line"], each["reason"], each["reason_at"]) for each in verdicts]
    assert found == [(3, "log() calls print()", "line 2"), (4, None, None)]
    (folder / "broken.py").write_text("\nx = (")
    absent = ("run", "--profile", "trace.json", "none.py")
    for args, message in [(("explain", "broken.py"), "line 2"), (absent, "can't open")]:
        done = abreast(*args)
        assert done.returncode and message in done.stderr and "Traceback" not in done.stderr
    assert not (folder / "trace.json").exists()


def test_notebook_cells():
    pytest.importorskip("IPython")
    script = """
        from IPython.core.interactiveshell import InteractiveShell
        import abreast as ab
        shell = InteractiveShell.instance()
        for cell in [
            "%load_ext abreast",
            "def f(n):\\n    return sum(k for k in range(n))",
            "print([f(n) for n in range(4)])",
            "%unload_ext abreast",
            "print([n for n in range(2)])",
        ]:
            shell.run_cell(cell, store_history=True).raise_error()
        print(ab.stats().launches.total(), ab.stats().fallbacks)
    """
    done = python(script, ABREAST_DEVICE="cpu", IPYTHONDIR="ipython")
    assert done.stdout == "[0, 0, 1, 3]\n[0, 1]\n1 0\n"
