"""Run each parallel algorithm at awkward sizes, for a tool that watches addresses and races.

    compute-sanitizer --tool memcheck python tools/algorithms.py
    compute-sanitizer --tool racecheck python tools/algorithms.py

Each result is compared with NumPy's too. The exit status is 1 if one differs.
"""

import math
import sys
from unittest import mock

import click
import numpy as np

import abreast as ab
from abreast.runtime.memory import pools


def stencil(x):
    x[1:-1, 1:-1] = x[2:, 2:] + x[:-2, :-2]
    x[:2] += 1
    return x


def scatter(x):
    x[np.abs(x).astype(np.int64) % len(x)] = x * 2
    return x


def from_zero(x):
    """Factors whose products overflow, unless they are taken in order."""
    return np.concatenate([x[:1] * 0.0, np.abs(x[1:]) + 1e30])


def running_divisors(x):
    """A function with a loop, so that a block takes its tile in several steps."""
    return ab.scan(math.gcd, abs(x)) if isinstance(x, ab.Array) else np.gcd.accumulate(abs(x))


OF_VECTORS = {
    "map": lambda x: x * 2 + x[::-1],
    "reduce": lambda x: np.stack([x.max(), x.sum(dtype=np.int64), x.argmin()]),
    "scan": lambda x: np.cumsum(x, dtype=np.int64),
    "scan in steps": lambda x: running_divisors(x.astype(np.int64) * 6),
    "scan of groups": lambda x: np.cumsum(np.tile(x, 16), dtype=np.float64),
    "recomputed product": lambda x: from_zero(x).prod(),
    "recomputed scan": lambda x: from_zero(x).cumprod(),
    "filter": lambda x: x[x > 3],
    "sort": np.sort,
    "argsort": lambda x: np.argsort(x, stable=True),
    "histogram": lambda x: np.histogram(x, 37, (-50, 90))[0],
    "many bins": lambda x: np.bincount(np.abs(x).astype(np.int64) * 99),
    "unique": np.unique,
    "search": lambda x: np.searchsorted(np.sort(x), x),
    "scatter": scatter,
    "concatenate": lambda x: np.concatenate([x[1:], np.roll(x, 5)]),
}
OF_MATRICES = {
    "sum of rows": lambda x: (x - x[:, :1]).sum(axis=1),
    "sum of columns": lambda x: (x - x[0]).sum(axis=0),
    "least of rows": lambda x: x.argmin(axis=1),
    "recomputed columns": lambda x: from_zero(x).prod(axis=0) + from_zero(x).cumprod(axis=0),
    "scan of rows": lambda x: np.cumsum(x, axis=1),
    "scan of columns": lambda x: np.cumsum(x, axis=0),
    "sort of rows": lambda x: np.sort(x, axis=1),
    "stencil": stencil,
    "product": lambda x: x.T[:200] @ x[:, :150],
    "thin product": lambda x: x @ x[0],
}


def relaxed(x):
    u, v = x.copy(), x.copy()
    for _ in range(6):
        v[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) // 4
        v[0], v[:, -1] = v[1], 0
        u, v = v, u
        if np.abs(u - v).max() == 0:
            break
    return u


def statements(x):
    y = x.copy()
    y[1:] += y[:-1] * x.sum(axis=0) + x.max(axis=1)[1:, None]
    y[np.abs(x[:, 0]) % len(x), 1] = x[:, 2]
    return np.cumsum(y, axis=0)[y > y.sum() % 7]


def loops(x):
    out = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        row = x[i] * 2
        for j in range(1, len(row)):
            row[j] += row[j - 1] % 5
        out[i] = row.sum()
    return out


OF_MATRICES |= {f"region of {f.__name__}": ab.fuse(f) for f in (relaxed, statements, loops)}
VECTORS = [(1,), (33,), (1025,), (70_001,)]
MATRICES = [(1301, 3), (67, 45), (5, 4099)]


@click.command()
@click.option("--device", default="cuda", show_default=True)
@click.option("--only", default="", help="Keep the algorithms whose names have this in them.")
def main(device, only):
    rng, wrong = np.random.default_rng(0), 0
    tables = (OF_VECTORS, VECTORS, (np.int8, np.float64)), (OF_MATRICES, MATRICES, (np.int32,))
    # A pool rounds sizes up and hands blocks on, which would hide an access just past the end.
    with ab.on(device), mock.patch.object(pools, "size_class", lambda size: max(size, 1)):
        for functions, shapes, dtypes in tables:
            for name, function in (x for x in functions.items() if only in x[0]):
                inputs = [rng.integers(-99, 99, x).astype(y) for x in shapes for y in dtypes]
                plain = function.__wrapped__ if "region" in name else function
                agree = [np.array_equal(function(ab.asarray(x)), plain(x)) for x in inputs]
                click.echo(f"{name}: {sum(agree)} of {len(agree)} agree")
                wrong += agree.count(False)
    click.echo(f"{sum(ab.stats().launches.values())} launches, {ab.stats().fallbacks} fallbacks")
    sys.exit(1 if wrong else 0)


if __name__ == "__main__":
    main()
