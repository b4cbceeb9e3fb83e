"""A tree from bytecode alone, for functions that consist of one expression.

This is what lets a lambda work when it was piped to Python or made by `eval`.
"""

from abreast.frontend.source.rebuild.checked import rebuild
from abreast.frontend.source.rebuild.refusal import RebuildError

__all__ = ["RebuildError", "rebuild"]
