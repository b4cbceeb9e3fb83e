"""Every setting, declared once. Each comes from `configure`, or else from `ABREAST_<NAME>`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from abreast.errors import ConfigError

T = TypeVar("T")

_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}

listeners: list[Callable[[], object]] = []
"""The functions to call when any setting has changed."""


class Setting(Generic[T]):
    def __init__(
        self, name: str, parse: Callable[[object], T], expected: str, default: Callable[[], T]
    ) -> None:
        self._name, self._parse, self._expected, self._default = name, parse, expected, default
        self._value: list[T] = []

    def get(self) -> T:
        if not self._value:
            variable = f"ABREAST_{self._name.upper()}"
            text = os.environ.get(variable)
            self._value = [self.parse(text, variable) if text else self._default()]
        return self._value[0]

    def set(self, value: T) -> None:
        self._value = [value]
        for listener in listeners:
            listener()

    def parse(self, given: object, source: str = "") -> T:
        try:
            return self._parse(given)
        except (OverflowError, TypeError, ValueError):
            cause = f"{source or self._name} cannot be {given!r}"
            raise ConfigError(cause, remedy=f"Give {self._expected}.") from None


def _name(given: object) -> str:
    if isinstance(given, list | tuple) and given:
        return "+".join(map(_name, given))
    name = getattr(given, "name", given)
    if not isinstance(name, str):
        raise TypeError
    return name


def _count(given: object) -> int:
    if (count := int(str(given))) < 1:
        raise ValueError
    return count


def _size(given: object) -> int | None:
    match = re.fullmatch(
        r"(\d+(?:\.\d*)?(?:e\+?\d+)?) *([kmgt]?)(i?)b?", str(given).strip().lower()
    )
    if match:
        number, unit, binary = match.groups()
        if size := int(float(number) * (1024 if binary else 1000) ** _UNITS[unit]):
            return size
    if str(given) in ("none", "inf"):
        return None
    raise ValueError


def _folder(given: object) -> Path | None:
    if not isinstance(given, str | os.PathLike):
        raise TypeError
    return Path(os.path.expanduser(given)).absolute()


def _switch(given: object) -> bool:
    return bool(("0", "1").index(str(given)))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _user_cache() -> Path | None:
    import platformdirs  # noqa: PLC0415 (slow to import, and needed only when a kernel is)

    try:
        folder = platformdirs.user_cache_path("abreast")
    except (KeyError, OSError, RuntimeError):
        return None
    return folder if folder.is_absolute() else None


DEVICE = Setting("device", _name, 'the name of a device, or "auto"', lambda: "auto")
THREADS = Setting("threads", _count, "a whole number, 1 or more", usable_cores)
MEMORY_LIMIT = Setting(
    "memory_limit", _size, 'bytes, text such as "512MB", or "none"', lambda: None
)
CACHE_DIR = Setting("cache_dir", _folder, "the path of a folder", _user_cache)
CONTROL_DIR = Setting("control_dir", _folder, "the path of a folder", lambda: None)
VERIFY = Setting("verify", _switch, "0 or 1", lambda: False)
"""Whether to check the IR after every pass."""
