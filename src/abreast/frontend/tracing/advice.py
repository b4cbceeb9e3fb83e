"""What to write in the place of a function that device code cannot call."""

from __future__ import annotations

_GENERATORS = ("random.", "numpy.random.", "abreast.random.")

FOR_A_DRAW = (
    "Draw an array outside, with ab.random.default_rng(), and give that to the function. "
    "For any number of draws an element, use ab.random.philox."
)


def is_a_draw(function: object) -> bool:
    """Whether it is a method of a generator of random numbers, as `random.random` is."""
    owner = getattr(function, "__self__", None)
    return f"{type(owner).__module__}.".startswith(_GENERATORS)


def for_a_call(function: object, name: str) -> tuple[str, str]:
    """The cause and the remedy."""
    cause = f"{name}() is not available in device code"
    if is_a_draw(function):
        return cause, FOR_A_DRAW
    return cause, (
        "If its result is the same for every element, call it outside and capture that. "
        "Otherwise write it as a plain function of numbers."
    )
