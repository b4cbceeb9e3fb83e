"""The replies to `abreast ctl`, for people."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Iterator, Sequence

from rich.filesize import decimal

from abreast.cli.output import open_console
from abreast.switching.remote.protocol import Message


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
