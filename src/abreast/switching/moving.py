"""Moving a running program to another device."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from typing import Any

from abreast.arrays.graph import Node
from abreast.errors import ConfigError
from abreast.locks import fork_safe_lock
from abreast.runtime import registry
from abreast.runtime.memory import draining, pools
from abreast.runtime.settings import configure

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
