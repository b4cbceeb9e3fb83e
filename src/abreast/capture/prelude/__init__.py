"""Python's and NumPy's own functions, written in the kernel language.

None of these is ever run by Python: the tracer inlines them, and places their errors at the user's
call. Each module mirrors a namespace, and a function is found there by its name.
"""

from __future__ import annotations

import builtins
import cmath
import importlib
import math
import operator
import types

import numpy as np

_MIRRORS = {
    builtins: "builtin_functions",
    math: "math_functions",
    cmath: "cmath_functions",
    np: "numpy_functions",
    operator: "operator_functions",
}


def written_as(function: object) -> types.FunctionType | None:
    """The kernel-language function that stands for `function`. abreast's own stand for themselves."""
    if isinstance(function, types.FunctionType):
        package, _, rest = function.__globals__.get("__name__", "").partition(".")
        if package == "abreast" and rest.startswith(("capture", "library")):
            return function
    name = getattr(function, "__name__", "")
    for module, mirror in _MIRRORS.items():
        if vars(module).get(name) is function:
            found = getattr(importlib.import_module(f"{__name__}.{mirror}"), name, None)
            return found if isinstance(found, types.FunctionType) else None
    return None
