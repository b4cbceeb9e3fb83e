"""`abreast devices`."""

from __future__ import annotations

import click
from rich.text import Text

from abreast.backends.device import Missing
from abreast.cli.output import json_option, open_console, print_json
from abreast.cli.settings import check_settings
from abreast.runtime import registry


@click.command()
@json_option
def devices(as_json: bool) -> None:
    """List the devices, and how to get any that is missing."""
    present = {device.name: device.description for device in registry.devices()}
    missing = [x for x in map(registry.discover, registry.HARDWARE) if isinstance(x, Missing)]
    if as_json:
        listed = [{"name": name, "description": text} for name, text in present.items()]
        print_json({"devices": listed, "missing": [kind._asdict() for kind in missing]})
    else:
        _print_lines(present, missing)
    check_settings()  # Last, since the list helps to correct ABREAST_DEVICE.


def _print_lines(present: dict[str, str], missing: list[Missing]) -> None:
    """Lines are not wrapped, so that a command in a remedy can be copied."""
    lines = [(name, "bold green", description) for name, description in present.items()]
    for kind in missing:
        lines += [(kind.name, "bold yellow", f"missing: {kind.reason}"), ("", "", kind.remedy)]
    console, width = open_console(), max(len(name) for name, _, _ in lines)
    for name, style, text in lines:
        if text:
            console.print(Text(name.ljust(width), style), text, sep="  ", soft_wrap=True)
