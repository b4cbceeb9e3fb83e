"""Finding what "module:function" names."""

from __future__ import annotations

import functools
import importlib
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from abreast.errors import ConfigError


def split(name: str) -> tuple[str, str]:
    module, _, path = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *path.split("."))):
        remedy = 'Write "package.module:function", or "module:Class.method".'
        raise ConfigError(f"{name!r} does not name a Python function", remedy=remedy)
    return module, path


def find(name: str) -> Any:
    """The object that a name refers to, in a module that the program has imported already."""
    module, path = split(name)
    if (found := _imported(module)) is None:
        remedy = "Check its spelling. The script itself is `__main__`."
        raise ConfigError(f"the program has not imported a module {module!r}", remedy=remedy)
    try:
        return functools.reduce(getattr, path.split("."), found)
    except AttributeError:
        raise ConfigError(f"{module} has no {path!r}", remedy="Check its spelling.") from None


def load(name: str) -> Any:
    module, _ = split(name)
    if module in sys.modules or _imported(module) is None:
        importlib.invalidate_caches()  # The file may be newer than the program.
        try:
            importlib.import_module(module)
        except (Exception, SystemExit) as error:
            cause = f"{module} cannot be imported: {type(error).__name__}: {error}"
            remedy = "It must be on the program's sys.path, and import without an error."
            raise ConfigError(cause, remedy=remedy) from None
    return find(name)


def _imported(module: str) -> ModuleType | None:
    """A module that has been imported, or None.

    The script goes by its own name too: importing that would run it a second time.
    """
    script = sys.modules.get("__main__")
    spec, file = getattr(script, "__spec__", None), getattr(script, "__file__", None)
    own_name = spec.name if spec else Path(file or "").stem
    return sys.modules.get(module, script if module == own_name else None)
