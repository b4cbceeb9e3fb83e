"""Python's and NumPy's own functions, written in the kernel language.

None of these is ever run by Python: the tracer inlines them, and places their errors at the user's
call. A *mirror* stands for a namespace, and a function is found there by its name. So a mirror
keeps its helpers private, and reaches those of the other modules through the module's name.
"""

from __future__ import annotations

import builtins
import cmath
import importlib
import math
import operator
import types

_IN_THE_KERNEL_LANGUAGE = "frontend", "mathlib", "patterns", "numpy", "simt"
_MIRRORS = {
    builtins: "builtin_functions",
    math: "math_functions",
    cmath: "cmath_functions",
    operator: "operator_functions",
}


def written_as(function: object) -> types.FunctionType | None:
    """The function in the kernel language that stands for another. abreast's own are themselves."""
    if isinstance(function, types.FunctionType):
        package, _, rest = function.__globals__.get("__name__", "").partition(".")
        if package == "abreast" and rest.startswith(_IN_THE_KERNEL_LANGUAGE):
            return function
    name = getattr(function, "__name__", "")
    for module, mirror in _MIRRORS.items():
        if vars(module).get(name) is function:
            found = getattr(importlib.import_module(f"{__name__}.{mirror}"), name, None)
            return found if _is_written_here(found) else None
    return None


def _is_written_here(found: object) -> bool:
    """Whether a mirror defines it, and does not just import it: `select` is not `np.select`."""
    return isinstance(found, types.FunctionType) and found.__module__.startswith(__name__)
