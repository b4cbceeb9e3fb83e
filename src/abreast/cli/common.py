"""What the commands share: how they print, and the check of the environment."""

from __future__ import annotations

import contextlib
import io
import json
import os
import shutil
import sys

import click
from rich.console import Console

from abreast import config
from abreast.runtime import registry

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for a program.")


def open_console() -> Console:
    """A console that prints any text as it is: a path may have brackets, or be unencodable."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    width, height = shutil.get_terminal_size()  # rich would take COLUMNS=0 at its word.
    return Console(width=width, height=height, markup=False, emoji=False, highlight=False)


def print_progress(text: str) -> None:
    """Print to standard error, apart from the results, so that a program can read those."""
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


def check_settings() -> None:
    """Raise for a bad `ABREAST_*` variable, which would otherwise show late or not at all.

    The values are not kept, since the program that `abreast run` starts may yet change them.
    """
    for name, setting in vars(config).items():
        variable = f"ABREAST_{name}"
        if isinstance(setting, config.Setting) and (text := os.environ.get(variable)):
            setting.parse(text, variable)
    registry.chosen()
