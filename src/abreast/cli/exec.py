"""`abreast exec`."""

from __future__ import annotations

import sys

import click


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
    from abreast.switching.supervisor import supervise  # noqa: PLC0415 (it needs Linux)

    supervise(command, libraries)
