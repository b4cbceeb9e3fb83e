"""The commands that take a program: `abreast run`, `explain` and `exec`."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

import click

from abreast.cli.common import check_settings, json_option, open_console, print_json
from abreast.errors import ConfigError
from abreast.runtime import timeline

# Each command imports what it needs when it needs it, so that the others start quickly.
# ruff: noqa: PLC0415


class Handover(BaseException):
    """Carries a program out of click, so that click takes none of its exceptions for its own."""

    def __init__(self, program: Callable[[], None]) -> None:
        self.program = program


@click.command(
    short_help="Run a Python program, with its comprehensions compiled.",
    context_settings={"allow_interspersed_args": False},
)
@click.option("--report", is_flag=True, help="At the end, say where each comprehension ran.")
@click.option("--control", is_flag=True, help="Let `abreast ctl` steer the program.")
@click.option("--profile", metavar="FILE", help="Write a timeline of devices' work, for Perfetto.")
@click.option("-m", "is_module", is_flag=True, help="PROGRAM is a module, as for `python -m`.")
@click.argument("program")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
def run(
    report: bool,
    control: bool,
    profile: str | None,
    is_module: bool,
    program: str,
    args: tuple[str, ...],
) -> None:
    """Run a Python program, with its numeric comprehensions compiled where that is quicker.

    It behaves as `python PROGRAM ARGS` does, and prints the same.
    """
    from abreast.regions.offloading import launching

    check_settings()
    file = None if profile is None else timeline.checked_file(profile)
    if report:
        _report_at_exit()
    if file:
        until_exit = contextlib.ExitStack()
        until_exit.enter_context(timeline.profiling(file, launching.has_started))
        atexit.register(until_exit.close)
    if control:
        from abreast.control import serve

        serve()
    start = launching.run_module if is_module else launching.run_script
    raise Handover(lambda: start(program, args))


def _report_at_exit() -> None:
    from abreast.regions.offloading import importing, reports

    def print_report(process: int) -> None:
        if os.getpid() == process:
            verdicts = [x for each in importing.translations for x in reports.of_translation(each)]
            print(f"\nabreast's report:\n{reports.as_text(verdicts)}", file=sys.stderr)

    atexit.register(print_report, os.getpid())


@click.command(short_help="Say which comprehensions of a script can be compiled.")
@json_option
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def explain(as_json: bool, script: Path) -> None:
    """List a script's comprehensions, and what would keep any in Python. It is not run."""
    from abreast.regions.offloading import importing, reports

    try:
        tree = importing.read(script.read_bytes(), str(script)).tree
        verdicts = reports.of_tree(tree, str(script), {})
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        cause = f"{script}{line} is not valid Python: {getattr(error, 'msg', error)}"
        raise ConfigError(cause, remedy="Correct it, so that `python` would run it.") from None
    except (RecursionError, MemoryError):  # The second is how the parser's own stack overflows.
        cause = f"{script} has an expression that is nested too deeply to be explained"
        raise ConfigError(cause, remedy="Split it into several statements.") from None
    if as_json:
        print_json([verdict._asdict() for verdict in verdicts])
    else:
        open_console().print(reports.as_text(verdicts), soft_wrap=True)


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option(
    "--library",
    "libraries",
    metavar="PATH",
    multiple=True,
    help="A shared library to load into the program, to relink to. May be repeated.",
)
@click.argument("command", nargs=-1, required=True, metavar="-- PROGRAM [ARGS]...")
def execute(libraries: tuple[str, ...], command: tuple[str, ...]) -> None:
    """Run a native program that `abreast ctl` can relink.

    Signals, standard streams and the exit status pass through.
    """
    if sys.platform != "linux":
        raise click.ClickException("relinking needs Linux")
    from abreast.switching.supervisor import supervise  # It needs Linux.

    supervise(command, libraries)
