"""Real processes, sockets and libraries. Every socket is in a temporary folder of its test's."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
from click.testing import CliRunner

import abreast as ab
from abreast import config
from abreast.cli import main

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture(autouse=True)
def sockets(monkeypatch):
    """Not under `tmp_path`, which can be longer than a socket's address."""
    with tempfile.TemporaryDirectory(prefix="ab-") as folder:
        monkeypatch.setenv("ABREAST_CONTROL_DIR", folder)
        monkeypatch.setattr(config.CONTROL_DIR, "_value", [])
        yield Path(folder)
        ab.control.stop()


class Ctl:
    """`abreast ctl PID ...`, run in this process to save starting one."""

    def __init__(self, *pid):
        self._pid = pid

    def _run(self, status, *words):
        args = ["ctl", *map(str, (*self._pid, *words))]
        done = CliRunner().invoke(main, args, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    def __call__(self, *words):
        return json.loads(self._run(0, *words, "--json"))

    def text(self, *words):
        return self._run(0, *words)

    def refusal(self, *words):
        return self._run(1, *words)


@pytest.fixture
def ctl():
    """With no process named."""
    return Ctl()


@pytest.fixture
def here():
    """Steers the test's own process, through its socket."""
    ab.control.serve()
    yield (steer := Ctl(os.getpid()))
    steer("restore")


class Program(subprocess.Popen):
    """It prints a line when it is ready, and a line for each that it is sent."""

    def __init__(self, command, **options):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        # The child may have another working folder, and abreast need not be installed.
        paths = [str(Path(ab.__file__).parents[1]), os.environ.get("PYTHONPATH")]
        source = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
        options["env"] = options.get("env", os.environ) | source
        super().__init__([*map(str, command)], text=True, bufsize=1, **pipes, **options)
        self.ctl = Ctl(self.pid)
        self.greeting = self.line()

    def line(self):
        return self.stdout.readline().strip()

    def ask(self, line=""):
        print(line, file=self.stdin)
        return self.line()


@pytest.fixture
def start():
    started = []

    def start(*command, **options):
        started.append(Program(command, **options))
        return started[-1]

    yield start
    for program in started:
        with program:
            program.kill()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Write a module that this process can import, until the test ends."""
    names = []

    def write(name, source):
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        names.append(name)

    monkeypatch.syspath_prepend(tmp_path)
    yield write
    for name in names:
        sys.modules.pop(name, None)


@pytest.fixture(scope="session")
def cc(tmp_path_factory):
    """Compile C into a shared library or, if the name has no .so, a program. Return its path."""
    pytest.importorskip("elftools")
    if not (compiler := shutil.which("cc")):
        pytest.skip("there is no C compiler, cc")
    folder = tmp_path_factory.mktemp("native")

    def build(name, source, *flags, optional=False):
        kind = ["-shared", "-fPIC"] if name.endswith(".so") else []
        command = [compiler, "-O1", *kind, "-o", folder / name, "-xc", "-", "-xnone", *flags]
        done = subprocess.run(command, input=source, text=True, capture_output=True)
        if done.returncode and optional:
            pytest.skip(f"cc cannot build with {flags[0]}")
        assert done.returncode == 0, done.stderr
        return folder / name

    return build
