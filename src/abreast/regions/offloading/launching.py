"""Running a script or a module in this process, as the `python` command would."""

from __future__ import annotations

import atexit
import builtins
import gc
import importlib.machinery
import os
import pkgutil
import runpy
import signal
import sys
import types
from collections.abc import Callable, Sequence
from typing import NoReturn

from abreast.regions.offloading import importing
from abreast.runtime import registry

_interrupted: list[bool] = []
_started: list[bool] = []


def has_started() -> bool:
    """Whether the program was found and compiled. It is asked at exit."""
    return any(_started)


def run_script(path: str, args: Sequence[str]) -> NoReturn:
    """Run a script, or a folder or a zip file that has a `__main__.py`."""
    whole = os.path.join(os.getcwd(), path)
    if pkgutil.get_importer(whole) is not None:
        _run([path, *args], whole, lambda _: _run_module("__main__", False))
    try:
        with open(whole, "rb") as file:
            source = file.read()
    except OSError as error:
        print(f"abreast: can't open file {whole!r}: {error.strerror}", file=sys.stderr)
        sys.exit(2)

    def start(main: types.ModuleType) -> None:
        code = importing.translate(source, whole)
        loader = importlib.machinery.SourceFileLoader("__main__", whole)
        vars(main).update(__loader__=loader, __file__=whole, __cached__=None)
        exec(code, vars(main))

    _run([path, *args], os.path.dirname(os.path.realpath(whole)), start)


def run_module(name: str, args: Sequence[str]) -> NoReturn:
    _run(["-m", *args], os.getcwd(), lambda _: _run_module(name, True))


def _run_module(name: str, sets_argv: bool) -> None:
    """Run a module by the function that `python -m` itself calls."""
    vars(runpy)["_run_module_as_main"](name, sets_argv)


def _run(argv: list[str], folder: str, start: Callable[[types.ModuleType], None]) -> NoReturn:
    sys.argv[:] = argv
    if not sys.flags.safe_path:
        _make_way_for(folder)
        sys.path[0] = folder
    gc.freeze()  # Or the program's collections would pay for all that abreast has imported.
    main = types.ModuleType("__main__")
    vars(main).update(__builtins__=builtins)
    if sys.version_info < (3, 14):
        vars(main).update(__annotations__={})
    sys.modules["__main__"] = main
    importing.install()
    try:
        start(main)
    except SystemExit:
        raise
    except BaseException as error:
        failure = error
    else:
        sys.exit()
    finally:
        _started.append(vars(main).get("__loader__") is not None)  # It is set just before it runs.
    _report(failure)


def _make_way_for(folder: str) -> None:
    """Unload modules that the program shadows: it must get its `random.py`, and abreast not."""
    own = {module.name for module in pkgutil.iter_modules([folder])} - {"__main__", "abreast"}
    if not own.isdisjoint(sys.stdlib_module_names):
        importlib.import_module("abreast.regions.offloading.engine")
        registry.find("cpu")
    for name, module in list(sys.modules.items()):
        spec = getattr(module, "__spec__", None)
        if name.partition(".")[0] in own and spec and spec.has_location:
            del sys.modules[name]


def _report(error: BaseException) -> NoReturn:
    trace = error.__traceback__
    while trace and trace.tb_frame.f_globals.get("__package__") == __package__:
        trace = trace.tb_next
    sys.last_type, sys.last_value, sys.last_traceback = type(error), error, trace
    sys.excepthook(type(error), error.with_traceback(trace), trace)
    _interrupted.append(isinstance(error, KeyboardInterrupt))
    sys.exit(1)


@atexit.register
def _die_of_the_interrupt() -> None:
    """End by SIGINT after the exit handlers, as Python does, so that a shell's loop stops too."""
    if any(_interrupted):
        sys.stdout.flush()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
