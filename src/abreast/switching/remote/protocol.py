"""From a request's line to a call of a command, and from its outcome to a reply's line."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable
from typing import Any

from abreast.errors import AbreastError, ConfigError

VERSION = 1
MAX_REQUEST_BYTES = 2**16
_MAX_BRACKETS = 256
"""The most brackets in a request.

The parser recurses for each, and threads' stacks may be small.
"""

Message = dict[str, Any]


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value


_TEXT = ("a string", _is_text)
_TEXTS = ("a list of strings", lambda x: isinstance(x, list) and all(map(_is_text, x)))
_FIELDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "thread": ("a string or a whole number", lambda x: _is_text(x) or type(x) is int),
    "argtypes": _TEXTS,
    "devices": _TEXTS,
}
"""The description and the test of each field that is not simply a string."""


def encode(message: Message) -> bytes:
    return json.dumps(message).encode() + b"\n"


def refusal(error: AbreastError) -> Message:
    return {"ok": False, "error": error.cause, "remedy": error.remedy}


def answer(commands: object, line: bytes) -> Message:
    """The reply to a request.

    A command is a method `do_NAME`, and the other fields are its arguments.
    """
    try:
        request = _decode(line)
        command = _command(commands, request.pop("command", None))
        return {"ok": True, **command(**_arguments(command, request))}
    except AbreastError as error:
        return refusal(error)
    except Exception as error:
        return refusal(AbreastError(f"the request failed with {type(error).__name__}: {error}"))


def _decode(line: bytes) -> Message:
    try:
        request = json.loads(line) if sum(map(line.count, b"[{")) <= _MAX_BRACKETS else None
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        remedy = 'Send one on each line, such as {"command": "list"}.'
        raise ConfigError("the request is not a JSON object", remedy=remedy)
    return request


def _command(commands: object, name: object) -> Callable[..., Message]:
    known = {x.removeprefix("do_"): x for x in dir(commands) if x.startswith("do_")}
    if not (isinstance(name, str) and name in known):
        remedy = f"Choose one of: {', '.join(known)}."
        raise ConfigError(f"this process has no command {name!r}", remedy=remedy)
    command: Callable[..., Message] = getattr(commands, known[name])
    return command


def _arguments(command: Callable[..., Message], request: Message) -> Message:
    given = {field: value for field, value in request.items() if value is not None}
    signature = inspect.signature(command)
    try:
        signature.bind(**given)
    except TypeError as error:
        remedy = f"The command's fields are: {', '.join(signature.parameters) or 'none'}."
        raise ConfigError(f"the request does not fit: {error}", remedy=remedy) from None
    for field, value in given.items():
        expected, fits = _FIELDS.get(field, _TEXT)
        if not fits(value):
            raise ConfigError(f"{field} cannot be {value!r}", remedy=f"Give {expected}.")
    return given
