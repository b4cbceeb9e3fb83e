"""The commands of a Python process, moving it to another device among them."""

from __future__ import annotations

import gc
import sys
import threading
from collections.abc import Sequence
from typing import Any

from abreast import config
from abreast.arrays.graph import Node
from abreast.errors import ConfigError
from abreast.locks import fork_safe_lock
from abreast.runtime import counters, registry
from abreast.runtime.memory import draining, pools
from abreast.runtime.registry import configure
from abreast.switching import redirects, switchables
from abreast.switching.libraries import looks_like_library
from abreast.switching.natives import Native, native
from abreast.switching.relink.processes import ThisProcess
from abreast.switching.relink.relinker import Relinker
from abreast.switching.remote.commands import Commands, split_symbol
from abreast.switching.remote.protocol import Message
from abreast.switching.remote.server import THREAD_NAME
from abreast.switching.switchables import Switchable


class PythonCommands(Commands):
    kind = "python"

    def __init__(self) -> None:
        super().__init__(Relinker(ThisProcess()), sys.orig_argv)

    def do_list(self) -> Message:
        threads = [thread for thread in threading.enumerate() if thread.name != THREAD_NAME]
        return {
            "devices": config.DEVICE.get().split("+"),
            "threads": [{"name": thread.name, "id": thread.native_id} for thread in threads],
            "switchables": [*map(switchables.describe, switchables.everything())],
            "redirects": redirects.describe(),
            **super().do_list(),
        }

    def do_select(
        self, name: str, implementation: str | None = None, thread: str | int | None = None
    ) -> Message:
        (switchable := switchables.find(name)).select(implementation, thread=thread)
        return _state(switchable)

    def do_add(
        self,
        name: str,
        implementation: str,
        source: str,
        restype: str | None = None,
        argtypes: list[str] | None = None,
    ) -> Message:
        """Add an implementation.

        It is loaded once now, so that the operator hears of a mistake now.
        """
        switchable = switchables.find(name)
        is_native = restype or argtypes or looks_like_library(source.rpartition(":")[0])
        added = _native(switchable, source, restype, argtypes) if is_native else source
        switchables.try_out(switchable, added)
        switchable.add(implementation, added)
        return _state(switchable)

    def do_remove(self, name: str, implementation: str) -> Message:
        (switchable := switchables.find(name)).remove(implementation)
        return _state(switchable)

    def do_device(self, devices: list[str]) -> Message:
        return move_to(devices)

    def do_stats(self) -> Message:
        return {"stats": counters.stats()._asdict()}

    def do_redirect(self, name: str, target: str) -> Message:
        redirects.redirect(name, target)
        return {"redirects": [{"name": name, "target": target}]}

    def _restore(self, name: str) -> None:
        (redirects.restore if ":" in name else super()._restore)(name)


def _state(switchable: Switchable) -> Message:
    return {"switchables": [switchables.describe(switchable)]}


def _native(
    switchable: Switchable, source: str, restype: str | None, argtypes: list[str] | None
) -> Native:
    if restype is not None:
        return native(*split_symbol(source), restype, argtypes or [])
    if argtypes is None and (like := switchables.first_native(switchable)):
        return native(*split_symbol(source), like.restype, like.argtypes)
    remedy = "Give them, as in: --restype double --argtypes 'double*,size_t'."
    raise ConfigError(f"the C types of {source} are not known", remedy=remedy)


_moving = fork_safe_lock()


def move_to(names: Sequence[str]) -> dict[str, Any]:
    """Send new work to some devices, and empty the others. "auto" empties none."""
    if not names:
        raise ConfigError("no device was named", remedy="Name one, or several to split work among.")
    name = registry.resolve(names)
    with _moving:
        configure(device=name)
        left = []
        if name != registry.AUTO:
            device = registry.find(name)
            for node in gc.get_referrers(Node):
                if isinstance(node, Node) and getattr(node, "device", None):
                    node.device = device  # Or reading a lazy array would go back to the old one.
            left = [
                other for other in pools.pooled_devices() if other not in registry.members(device)
            ]
        return {"devices": name.split("+"), "drained": [draining.drain(x)._asdict() for x in left]}
