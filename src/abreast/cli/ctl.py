"""`abreast ctl`, and its replies as people read them.

A subcommand's parameters are the fields of the request of the same name.
"""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

import click
from rich.filesize import decimal

from abreast.cli.common import json_option, open_console, print_json
from abreast.errors import AbreastError, ConfigError
from abreast.switching.libraries import anchored, looks_like_library
from abreast.switching.remote import client
from abreast.switching.remote.protocol import Message, refusal


class _Request(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the options with `--json` among them, which the group takes wherever it stands."""
        shown = json_option(click.Command(self.name, params=[*self.params]))
        shown.format_options(ctx, formatter)


class _Group(click.Group):
    command_class = _Request

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse with `--json` moved to the front: a group reads no options after its first
        argument.
        """
        words = [arg for arg in args if arg != "--json"]
        if words and words[0] in self.commands:
            self._answer_without_pid(ctx, words[0], words[1:])
        return super().parse_args(ctx, sorted(args, key=lambda arg: arg != "--json"))

    def _answer_without_pid(self, ctx: click.Context, name: str, args: list[str]) -> NoReturn:
        """Show a command's help, or else complain that the PID is missing."""
        if asked := [arg for arg in args if arg in ctx.help_option_names]:
            self.commands[name].make_context(name, asked, parent=ctx)
        ctx.fail(f"Give a PID before {name!r}. `abreast ctl` lists the processes.")


@click.group(cls=_Group, invoke_without_command=True)
@click.argument("pid", type=int, required=False)
@json_option
@click.pass_context
def ctl(context: click.Context, pid: int | None, as_json: bool) -> None:
    """Steer a running process, or list those that can be steered.

    A process must have called ab.control.serve(), or have been started by `abreast run --control`
    or `abreast exec`.
    """
    context.obj = pid, as_json
    if pid is None and as_json:
        print_json({"processes": client.processes()})
    elif pid is None:
        print_processes(client.processes())
    elif context.invoked_subcommand is None:
        _send("list")


def _send(command: str, **fields: Any) -> None:
    context = click.get_current_context()
    pid, as_json = context.obj
    try:
        reply = client.ask(pid, {"command": command, **fields})
    except AbreastError as error:
        reply = refusal(error)
    if as_json:
        print_json(reply)
        context.exit(0 if reply["ok"] else 1)
    if not reply["ok"]:
        raise ConfigError(reply["error"], remedy=reply["remedy"])
    print_reply(reply)


def _from_here(target: str) -> str:
    """A target with an absolute path to its library, since the process works elsewhere."""
    library, _, symbol = target.rpartition(":")
    return f"{anchored(library)}:{symbol}" if looks_like_library(library) else target


@ctl.command("list")
def list_() -> None:
    """Show the threads, switchables, redirects and relinks."""
    _send("list")


@ctl.command()
@click.argument("name")
@click.argument("implementation", required=False)
@click.option("--thread", metavar="T", help="For one thread alone: its name or its number.")
def select(name: str, implementation: str | None, thread: str | None) -> None:
    """Select an implementation of a switchable.

    `list` shows the names. With --thread and no implementation, that thread follows the process
    again.
    """
    if implementation is None and thread is None:
        raise click.UsageError("Missing argument 'IMPLEMENTATION'.")
    _send("select", name=name, implementation=implementation, thread=thread)


@ctl.command()
@click.argument("name")
@click.argument("implementation")
@click.argument("source")
@click.option("--restype", metavar="TYPE", help="A C function's result, such as double or void.")
@click.option("--argtypes", metavar="TYPE,...", help="Its parameters, such as 'double*,size_t'.")
def add(
    name: str, implementation: str, source: str, restype: str | None, argtypes: str | None
) -> None:
    """Add an implementation: module:function, or library.so:symbol.

    A symbol's types are those of the switchable's first native implementation, unless given.
    """
    types = [each.strip() for each in argtypes.split(",")] if argtypes else None
    fields = {"source": _from_here(source), "restype": restype, "argtypes": types}
    _send("add", name=name, implementation=implementation, **fields)


@ctl.command()
@click.argument("name")
@click.argument("implementation")
def remove(name: str, implementation: str) -> None:
    """Remove an implementation of a switchable."""
    _send("remove", name=name, implementation=implementation)


@ctl.command()
@click.argument("names", nargs=-1, required=True, metavar="NAME...")
def device(names: tuple[str, ...]) -> None:
    """Send new work to a device, and empty the one that is left.

    NAME is one that `abreast devices` lists, or `auto`. Work is split among several.
    """
    _send("device", devices=names)


@ctl.command()
def stats() -> None:
    """Show the process's ab.stats()."""
    _send("stats")


@ctl.command()
@click.argument("name", metavar="MODULE:FUNCTION")
@click.argument("target", metavar="OTHER:FUNCTION")
def redirect(name: str, target: str) -> None:
    """Send the calls of any Python function to another.

    The process must have imported MODULE already. Its script is `__main__`.
    """
    _send("redirect", name=name, target=target)


@ctl.command()
@click.argument("symbol")
@click.argument("target", metavar="LIBRARY:OTHER_SYMBOL")
def relink(symbol: str, target: str) -> None:
    """Send the calls of a native function to another.

    The two must have the same C signature. Under `abreast exec`, the program must have LIBRARY
    loaded: see its --library.
    """
    _send("relink", name=symbol, target=_from_here(target))


@ctl.command()
@click.argument("name", required=False, metavar="[MODULE:FUNCTION | SYMBOL]")
def restore(name: str | None) -> None:
    """Undo a redirect or a relink, or all of them."""
    _send("restore", name=name)


def print_processes(processes: Sequence[Message]) -> None:
    rows = [
        (str(each["pid"]), each["kind"] or "not answering", shlex.join(each["argv"]))
        for each in processes
    ]
    nobody = "No process can be steered. See `abreast ctl --help`."
    _print(_aligned([("PID", "KIND", "COMMAND"), *rows]) if rows else [nobody])


def print_reply(reply: Message) -> None:
    _print([*_lines(reply)] or ["Nothing is redirected or relinked."])


def _lines(reply: Message) -> Iterator[str]:
    if "devices" in reply:
        yield f"device: {', '.join(reply['devices'])}"
    for drained in reply.get("drained", ()):
        left = drained["remaining_bytes"]
        outcome = f"{decimal(left)} is still in use there" if left else "it is empty"
        yield f"{drained['device']}: moved {decimal(drained['moved_bytes'])} to the host; {outcome}"
    if "threads" in reply:
        yield f"threads: {', '.join(map(_thread, reply['threads']))}"
    for switchable in reply.get("switchables", ()):
        yield switchable["name"]
        yield from _aligned([_row(switchable, each) for each in switchable["implementations"]])
    for change in (*reply.get("redirects", ()), *reply.get("relinks", ())):
        yield f"{change['name']} -> {change['target']}"
        yield from (f"  in {path}" for path in change.get("callers", ()))
        yield from (f"  not in {path}, which cannot be read" for path in change.get("skipped", ()))
    yield from (f"restored {name}" for name in reply.get("restored", ()))
    yield from _aligned([(name, _count(x)) for name, x in reply.get("stats", {}).items()])


def _thread(thread: Message) -> str:
    return f"{thread['name']} ({thread['id']})"


def _row(switchable: Message, implementation: Message) -> tuple[str, ...]:
    name = implementation["name"]
    notes = [f"thread {_thread(x)}" for x in switchable["threads"] if x["selected"] == name]
    notes += [] if implementation["loaded"] else ["not loaded"]
    mark = "*" if name == switchable["selected"] else " "
    return f"  {mark} {name}", implementation["source"], ", ".join(notes)


def _count(value: int | dict[str, int]) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {count:,}" for name, count in value.items()) or "0"
    return f"{value:,}"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _print(lines: Iterable[str]) -> None:
    console = open_console()
    for line in lines:
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
        console.print(shown, soft_wrap=True)
