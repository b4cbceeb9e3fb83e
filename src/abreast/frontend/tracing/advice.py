"""What to write in the place of a function that device code cannot call."""

from __future__ import annotations

_ALLOCATORS = {"array", "empty", "full", "ones", "zeros"}
_GENERATORS = ("random.", "numpy.random.", "abreast.random.")

FOR_A_DRAW = (
    "Draw an array outside, with ab.random.default_rng(), and give that to the function. "
    "For any number of draws an element, use ab.random.philox."
)


def is_a_draw(function: object) -> bool:
    """Whether it is a method of a generator of random numbers, as `random.random` is."""
    owner = getattr(function, "__self__", None)
    return f"{type(owner).__module__}.".startswith(_GENERATORS)


def for_a_call(function: object, name: str, in_kernel: bool) -> tuple[str, str]:
    """The cause and the remedy."""
    cause = f"{name}() is not available in device code"
    if is_a_draw(function):
        return cause, FOR_A_DRAW
    if name.removesuffix("_like") not in _ALLOCATORS:
        return cause, (
            "If its result is the same for every element, call it outside and capture that. "
            "Otherwise write it as a plain function of numbers."
        )
    if in_kernel:
        remedy = "Use simt.local.array(shape, dtype), and set its elements: `a[:] = 0`."
        return f"{name}() would allocate memory, which a kernel cannot", remedy
    return cause, f"Capture an array that is only read. {for_scratch(in_kernel)}"


def for_scratch(in_kernel: bool) -> str:
    if in_kernel:
        return "Keep values that change in a simt.local.array(shape, dtype)."
    return "Keep values that change in separate numbers, or in a tuple."
