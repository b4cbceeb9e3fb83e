"""Writes arrays and generators as pickles, for later versions to load. See `test_pickling.py`.

    python tests/stored/write.py tests/stored/VERSION

Run it with a release installed, and never write a release's files again.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import abreast as ab

DRAWS = [
    ("random", (5,)),
    ("random", (5, "float32")),
    ("standard_normal", (5,)),
    ("standard_normal", (5, "float32")),
    ("uniform", (-1.0, 3.0, 5)),
    ("normal", (2.0, 0.5, 5)),
    ("integers", (-7, 1000, 5)),
]


def arrays(xp):
    grid = xp.asarray(np.arange(12.0).reshape(3, 4))
    kinds = "? i1 u1 i2 u2 i4 u4 i8 u8 f4 f8 c8 c16".split()
    return {kind: xp.asarray(np.arange(3).astype(kind)) for kind in kinds} | {
        "special": xp.asarray([-0.0, np.inf, np.nan, 5e-324]),
        "empty": xp.zeros((0, 3)),
        "0-D": xp.asarray(2.5),
        "total": grid.sum(),
        "pending": grid * 2 + 1,
        "transposed": grid.T,
        "strided": grid[::-1, 1::2],
        "records": xp.asarray(np.array([(1, [2, 3])], [("id", "i2"), ("at", "f4", (2,))])),
    }


def generators():
    used, parent = ab.random.default_rng(2), ab.random.default_rng(3)
    used.random(7), used.standard_normal(3)
    (child,) = parent.spawn(1)
    return {"fresh": ab.random.default_rng(1), "used": used, "parent": parent, "spawned": child}


def next_draws(generator):
    """Its own, and those of the next generator that it spawns."""
    both = generator, *generator.spawn(1)
    return [np.array(getattr(x, method)(*args)) for x in both for method, args in DRAWS]


if __name__ == "__main__":
    stored = {
        "arrays": arrays(ab),
        "generators": generators(),
        "draws": {name: next_draws(x) for name, x in generators().items()},
    }
    for protocol in range(2, 6):
        Path(f"{sys.argv[1]}-protocol-{protocol}.pickle").write_bytes(
            pickle.dumps(stored, protocol)
        )
