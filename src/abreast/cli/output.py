"""How the commands print."""

from __future__ import annotations

import contextlib
import io
import json
import shutil
import sys

import click
from rich.console import Console

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")


def open_console() -> Console:
    """A console that prints any text as it is: a path may have brackets, or be unencodable."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    width, height = shutil.get_terminal_size()  # rich would take COLUMNS=0 at its word.
    return Console(width=width, height=height, markup=False, emoji=False, highlight=False)


def print_progress(text: str) -> None:
    """Apart from the results, so that a program can read those."""
    click.echo(f"{text}...", err=True)


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def finish_output() -> None:
    """Drop what cannot be written, or Python would try again at exit and complain."""
    try:
        print(end="", flush=True)
    except OSError:
        with contextlib.suppress(OSError):
            sys.stdout.close()
