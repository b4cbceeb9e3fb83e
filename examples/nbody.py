"""Gravity among a few thousand bodies, each a record, with tiles of them in shared memory."""

import math

import numpy as np

import abreast as ab
from abreast import simt

BODY = np.dtype([(name, np.float32) for name in ("x", "y", "z", "vx", "vy", "vz", "mass")])
COUNT, STEPS, TILE = 2000, 10, 128
DT, SOFTENING = 0.01, 0.01


@ab.kernel
def accelerate(bodies):
    i, t, tile = simt.grid(1), simt.threadIdx.x, simt.shared.array(TILE, BODY)
    me = bodies[min(i, len(bodies) - 1)]
    x, y, z = me.x, me.y, me.z
    ax = ay = az = 0.0
    for start in range(0, len(bodies), TILE):
        if start + t < len(bodies):
            source = bodies[start + t]
            tile[t] = source.x, source.y, source.z, 0, 0, 0, source.mass
        simt.syncthreads()
        for other in tile[: len(bodies) - start]:
            dx, dy, dz = other.x - x, other.y - y, other.z - z
            squared = dx * dx + dy * dy + dz * dz + SOFTENING
            pull = other.mass / (squared * np.sqrt(squared))
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        simt.syncthreads()
    if i < len(bodies):
        me.vx += DT * ax
        me.vy += DT * ay
        me.vz += DT * az


@ab.kernel
def move(bodies):
    if simt.grid(1) < len(bodies):
        body = bodies[simt.grid(1)]
        body.x += DT * body.vx
        body.y += DT * body.vy
        body.z += DT * body.vz


def simulate(start, steps):
    bodies = ab.asarray(start)  # It stays on the device from one launch to the next.
    for _ in range(steps):
        accelerate[math.ceil(len(start) / TILE), TILE](bodies)
        move.forall(len(start))(bodies)
    return bodies.numpy()


def vectors(bodies, names):
    return np.stack([bodies[name] for name in names], axis=1).astype(float)


def first_velocities_in_numpy(bodies):
    places = vectors(bodies, "xyz")
    apart = places - places[:, None]
    pulls = bodies["mass"] / ((apart**2).sum(axis=2) + SOFTENING) ** 1.5
    return DT * np.einsum("ij,ijk->ik", pulls, apart)


def main():
    start = np.zeros(COUNT, BODY)
    start["x"], start["y"], start["z"] = np.random.default_rng(0).normal(size=(3, COUNT))
    start["mass"] = 1 / COUNT
    velocities = vectors(simulate(start, 1), ("vx", "vy", "vz"))
    assert np.allclose(velocities, first_velocities_in_numpy(start), atol=1e-6)

    end = simulate(start, STEPS)
    energy = ab.map(lambda b: b.mass * (b.vx**2 + b.vy**2 + b.vz**2) / 2, end).numpy().sum()
    print(f"{COUNT:,} bodies have a kinetic energy of {energy:.6f} after {STEPS} steps")


if __name__ == "__main__":
    main()
