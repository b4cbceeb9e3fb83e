"""Serial loops as people write them. Numba compiles each of them as it stands."""

import math

import numpy as np


def edit_distance(first, second):
    table = np.zeros((len(first) + 1, len(second) + 1), np.int64)
    for i in range(len(first) + 1):
        table[i, 0] = i
    for j in range(len(second) + 1):
        table[0, j] = j
    for i in range(1, len(first) + 1):
        for j in range(1, len(second) + 1):
            cost = 0 if first[i - 1] == second[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


def gauss_seidel(u, source, spacing, tolerance, most_sweeps):
    """Poisson's equation, in place."""
    rows, columns = u.shape
    sweeps = 0
    while sweeps < most_sweeps:
        sweeps += 1
        change = 0.0
        for i in range(1, rows - 1):
            for j in range(1, columns - 1):
                around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
                new = 0.25 * (around - spacing * spacing * source[i, j])
                change = max(change, abs(new - u[i, j]))
                u[i, j] = new
        if change < tolerance:
            break
    return u, sweeps


def kalman_filter(positions, dt, noise):
    """Position and velocity in a plane, from noisy positions."""
    motion = np.eye(4)
    motion[0, 2] = motion[1, 3] = dt
    sensor = np.zeros((2, 4))
    sensor[0, 0] = sensor[1, 1] = 1.0
    drift, scatter, identity = 0.01 * np.eye(4), noise * np.eye(2), np.eye(4)
    state, covariance = np.zeros(4), np.eye(4)
    states = np.empty((len(positions), 4))
    for t in range(len(positions)):
        state = motion @ state
        covariance = motion @ covariance @ motion.T + drift
        residual = positions[t] - sensor @ state
        spread = sensor @ covariance @ sensor.T + scatter
        gain = covariance @ sensor.T @ np.linalg.inv(spread)
        state = state + gain @ residual
        covariance = (identity - gain @ sensor) @ covariance
        states[t] = state
    return states


def garch_likelihood(returns, omega, alpha, beta):
    variance = omega / (1 - alpha - beta)
    total = 0.0
    for r in returns:
        total -= 0.5 * (math.log(2 * math.pi * variance) + r * r / variance)
        variance = omega + alpha * r * r + beta * variance
    return total


def ising_sweeps(spins, beta, sweeps, rng):
    """Metropolis steps at random sites of a periodic lattice, in place."""
    n = len(spins)
    flips = 0
    for _ in range(sweeps * n * n):
        i = rng.integers(0, n)
        j = rng.integers(0, n)
        around = spins[i - 1, j] + spins[(i + 1) % n, j] + spins[i, j - 1] + spins[i, (j + 1) % n]
        cost = 2 * spins[i, j] * around
        if cost <= 0 or rng.random() < math.exp(-beta * cost):
            spins[i, j] = -spins[i, j]
            flips += 1
    return spins, flips


def breadth_first_search(starts, neighbours, source):
    """The distance of each node, or -1, in a graph of compressed sparse rows."""
    distances = np.full(len(starts) - 1, -1)
    queue = np.empty(len(starts) - 1, np.int64)
    distances[source] = 0
    queue[0] = source
    head, tail = 0, 1
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(starts[node], starts[node + 1]):
            other = neighbours[edge]
            if distances[other] < 0:
                distances[other] = distances[node] + 1
                queue[tail] = other
                tail += 1
    return distances
