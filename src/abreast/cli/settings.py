"""The check of the environment that a command makes before it starts work."""

from __future__ import annotations

import os

from abreast import config
from abreast.runtime import registry


def check_settings() -> None:
    """Raise for a bad `ABREAST_*` variable, which would otherwise show late or not at all.

    The values are not kept, since the program that `abreast run` starts may yet change them.
    """
    for name, setting in vars(config).items():
        variable = f"ABREAST_{name}"
        if isinstance(setting, config.Setting) and (text := os.environ.get(variable)):
            setting.parse(text, variable)
    registry.chosen()
