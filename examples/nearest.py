"""Find the record nearest to a point, by reducing (distance, index) pairs."""

import math

import numpy as np

import abreast as ab


def nearer(a, b):
    """Of two that are equally near, the first wins: `reduce` keeps the order."""
    return b if b[0] < a[0] else a


def nearest(lats, lons, lat, lon):
    distances = ab.map(lambda y, x: math.sqrt((y - lat) ** 2 + (x - lon) ** 2), lats, lons)
    distance, index = ab.reduce(nearer, (distances, range(len(lats))), (math.inf, -1))
    return float(distance), int(index)


def main():
    generator = np.random.default_rng(0)
    lats, lons = generator.uniform(-90, 90, 2_000_000), generator.uniform(-180, 180, 2_000_000)

    distance, index = nearest(ab.asarray(lats), ab.asarray(lons), 30.0, 90.0)

    expected = np.sqrt((lats - 30) ** 2 + (lons - 90) ** 2)
    assert (distance, index) == (expected.min(), expected.argmin())
    print(f"Record {index:,} is nearest to (30, 90): ({lats[index]:.3f}, {lons[index]:.3f})")


if __name__ == "__main__":
    main()
