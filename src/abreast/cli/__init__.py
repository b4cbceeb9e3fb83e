"""The `abreast` command, which gathers the subcommands and reports their errors."""

from __future__ import annotations

import signal
import sys
from typing import Any

import click

from abreast import __version__
from abreast.cli import ctl, demo, machine, run
from abreast.cli.common import finish_output
from abreast.errors import AbreastError, InternalError


class _Commands(click.Group):
    """The group of subcommands.

    A user's mistake is a message, and only our own bug is a traceback.
    """

    def main(self, *args: Any, **options: Any) -> Any:
        try:
            return super().main(*args, **options)
        except run.Handover as handover:
            program = handover.program
        except OSError as error:
            finish_output()
            place = f"{error.filename}: " if error.filename else ""
            sys.exit(f"Error: {place}{error.strerror or error}")
        return program()

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("\nInterrupted.", err=True)
            ctx.exit(128 + signal.SIGINT)
        except InternalError:
            raise
        except AbreastError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[
        machine.cache,
        machine.calibrate,
        ctl.ctl,
        demo.demo,
        machine.devices,
        run.execute,
        run.explain,
        run.run,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="The exit status is 1 if a command fails, 2 if it is misused, and 130 after Ctrl-C. "
    "Once `run` or `exec` has started its program, the status is the program's.",
)
@click.version_option(__version__, message="abreast %(version)s")
def main() -> None:
    """Run ordinary Python on CPU vector units and GPUs.

    Start with `abreast demo`. Each command has its own --help.
    """
