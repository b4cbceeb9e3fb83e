"""From a code object to a syntax tree that is known to mean the same.

A tree comes from source text where there is some, and from bytecode otherwise. Neither is trusted:
every tree is compiled again and compared with the code object before anyone sees it.
"""

from abreast.frontend.source.definition import Definition
from abreast.frontend.source.lookup import definition_of

__all__ = ["Definition", "definition_of"]
