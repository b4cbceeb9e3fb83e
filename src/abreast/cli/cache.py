"""`abreast cache`."""

from __future__ import annotations

import contextlib
from pathlib import Path

import click
from rich.filesize import decimal

from abreast.cli.output import json_option, open_console, print_json
from abreast.runtime import disk_cache


@click.command()
@click.argument("action", type=click.Choice(["clear"]), required=False)
@click.option("--clear", is_flag=True, help="Delete the compiled kernels, as `clear` does.")
@json_option
def cache(action: str | None, clear: bool, as_json: bool) -> None:
    """Show or clear the cache of compiled kernels.

    ABREAST_CACHE_DIR moves it.
    """
    clear = clear or action == "clear"
    folder = disk_cache.folder()
    removed = _remove(_sizes()) if clear else 0
    sizes = _sizes()
    total = sum(sizes.values())
    if as_json:
        state = {"folder": folder and str(folder), "entries": len(sizes), "bytes": total}
        print_json(state | {"removed": removed} if clear else state)
        return
    lines = {
        "folder": folder or "none: set ABREAST_CACHE_DIR to keep kernels between runs",
        **({"removed": removed} if clear else {}),
        "entries": len(sizes),
        "size": decimal(total),
    }
    console = open_console()
    for label, value in lines.items():
        console.print(f"{label:<8} {value}", soft_wrap=True)


def _sizes() -> dict[Path, int]:
    """Another process may rename or delete an entry at any moment."""
    sizes = {}
    for path in disk_cache.entries():
        with contextlib.suppress(FileNotFoundError):
            sizes[path] = path.stat().st_size
    return sizes


def _remove(entries: dict[Path, int]) -> int:
    for path in entries:
        path.unlink(missing_ok=True)
    return len(entries)
