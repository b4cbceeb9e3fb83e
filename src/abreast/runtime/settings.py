"""Changing the settings of `config` from Python."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from abreast import config
from abreast.backends.device import Device
from abreast.errors import public
from abreast.runtime import registry


@public
def configure(
    *,
    device: str | Device | Sequence[str | Device] | None = None,
    threads: int | None = None,
    memory_limit: int | str | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> None:
    """Change settings for the whole process. Those not given stay as they are.

    `device` is where work runs outside any `on` block, or a list to split it among. `threads` is
    how many cores the CPU uses. `memory_limit` caps the arrays on each GPU: bytes, text such as
    "512MB", or "none". `cache_dir` is where compiled kernels are kept. If any value is wrong,
    nothing is changed.
    """
    given: dict[config.Setting[Any], object] = {
        config.DEVICE: None if device is None else registry.resolve(device),
        config.THREADS: threads,
        config.MEMORY_LIMIT: memory_limit,
        config.CACHE_DIR: cache_dir,
    }
    parsed = {
        setting: setting.parse(value) for setting, value in given.items() if value is not None
    }
    for setting, value in parsed.items():
        setting.set(value)
