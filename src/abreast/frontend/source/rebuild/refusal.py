"""The one way in which rebuilding gives up."""

from __future__ import annotations


class RebuildError(Exception):
    """Bytecode that we cannot turn into a tree. The message completes "because ..."."""

    def __init__(self, reason: str = "it is not a single expression") -> None:
        super().__init__(reason)
