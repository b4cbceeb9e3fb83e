"""Moving a running program to another device."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from typing import Any

from abreast.arrays.graph import Node
from abreast.errors import ConfigError
from abreast.runtime import draining, pools, registry
from abreast.runtime.locks import fork_safe_lock
from abreast.runtime.settings import configure

_moving = fork_safe_lock()


def move_to(names: Sequence[str]) -> dict[str, Any]:
    """Send new work to a device, and empty all the others. "auto" leaves none, so empties none."""
    if len(names) != 1:
        cause = f"{len(names)} devices were named, and a job cannot be split among several"
        raise ConfigError(cause if names else "no device was named", remedy="Name one device.")
    name = registry.resolve(names[0])
    with _moving:
        configure(device=name)
        left = []
        if name != registry.AUTO:
            device = registry.find(name)
            for node in gc.get_referrers(Node):
                if isinstance(node, Node) and getattr(node, "device", None):
                    node.device = device  # Or reading a lazy array would go back to the old one.
            left = [other for other in pools.pooled_devices() if other is not device]
        return {"devices": [name], "drained": [draining.drain(x)._asdict() for x in left]}
