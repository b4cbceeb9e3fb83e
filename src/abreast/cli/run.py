"""`abreast run` and `abreast explain`."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from abreast.cli.output import json_option, open_console, print_json
from abreast.cli.settings import check_settings
from abreast.errors import ConfigError
from abreast.runtime import timeline


class Handover(BaseException):
    """Leaves click behind, so that it takes none of the program's exceptions for its own."""

    def __init__(self, program: Callable[[], None]) -> None:
        self.program = program


def _part(name: str) -> Any:
    """Other commands should not pay for the import."""
    return importlib.import_module(f"abreast.{name}")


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
    check_settings()
    launching = _part("offloading.launching")
    if report:
        atexit.register(_print_report, _part("offloading.reports"), os.getpid())
    if profile is not None:
        (until_exit := contextlib.ExitStack()).enter_context(timeline.profile(profile))
        atexit.register(until_exit.close)
    if control:
        _part("control").serve()
    start = launching.run_module if is_module else launching.run_script
    raise Handover(lambda: start(program, args))


def _print_report(reports: Any, process: int) -> None:
    if os.getpid() == process:
        modules = _part("offloading.importing").translations
        verdicts = [verdict for module in modules for verdict in reports.of_translation(module)]
        print(f"\nabreast's report:\n{reports.as_text(verdicts)}", file=sys.stderr)


@click.command(short_help="Say which comprehensions of a script can be compiled.")
@json_option
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def explain(as_json: bool, script: Path) -> None:
    """List a script's comprehensions, and what would keep any in Python. It is not run."""
    reports = _part("offloading.reports")
    try:
        tree = _part("offloading.importing").read(script.read_bytes(), str(script)).tree
        verdicts = reports.of_tree(tree, str(script), {})
    except (SyntaxError, ValueError) as error:
        line = f", line {error.lineno}" if isinstance(error, SyntaxError) and error.lineno else ""
        cause = f"{script}{line} is not valid Python: {getattr(error, 'msg', error)}"
        raise ConfigError(cause, remedy="Correct it, so that `python` would run it.") from None
    except RecursionError:
        cause = f"{script} has an expression that is nested too deeply to be explained"
        raise ConfigError(cause, remedy="Split it into several statements.") from None
    if as_json:
        print_json([verdict._asdict() for verdict in verdicts])
    else:
        open_console().print(reports.as_text(verdicts), soft_wrap=True)
