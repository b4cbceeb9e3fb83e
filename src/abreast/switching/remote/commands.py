"""The commands that every process has, which are all that a native program has."""

from __future__ import annotations

from collections.abc import Sequence

from abreast.errors import ConfigError
from abreast.switching.relink.relinker import Relinker
from abreast.switching.remote.protocol import VERSION, Message


class Commands:
    kind = "native"

    def __init__(self, relinker: Relinker, argv: Sequence[str]) -> None:
        self._relinker, self._argv = relinker, list(argv)

    def do_info(self) -> Message:
        pid = self._relinker.process.pid
        return {"protocol": VERSION, "pid": pid, "kind": self.kind, "argv": self._argv}

    def do_list(self) -> Message:
        return {"relinks": self._relinker.describe()}

    def do_relink(self, name: str, target: str) -> Message:
        return {"relinks": [self._relinker.relink(name, *split_symbol(target))]}

    def do_restore(self, name: str | None = None) -> Message:
        """Undo a redirect or a relink, or with no name all of them."""
        changes = self.do_list()
        every = [x["name"] for kind in ("redirects", "relinks") for x in changes.get(kind, ())]
        restored = [*dict.fromkeys(every)] if name is None else [name]
        for each in restored:
            self._restore(each)
        return {"restored": restored}

    def _restore(self, name: str) -> None:
        self._relinker.restore(name)


def split_symbol(target: str) -> tuple[str, str]:
    library, _, symbol = target.rpartition(":")
    if not (library and symbol):
        remedy = 'Write "libfast.so:symbol".'
        raise ConfigError(f"{target!r} does not name a function in a library", remedy=remedy)
    return library, symbol
