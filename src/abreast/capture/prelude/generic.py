"""The annotation for kernel-language values, whose types the tracer infers for each call."""

from typing import Any, TypeAlias

Generic: TypeAlias = Any
