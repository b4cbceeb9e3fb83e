"""Programs that a decorator can easily slow down: small steps, calls of libraries, little work."""

import math
from dataclasses import dataclass

import numpy as np


def log_likelihood(returns, mean, deviation):
    total = 0.0
    for r in returns:
        z = (r - mean) / deviation
        total -= 0.5 * z * z + math.log(deviation * math.sqrt(2 * math.pi))
    return total


def swap_rows(m, i, j):
    m[[i, j]] = m[[j, i]]
    return m


def search_sorted(x, value):
    return np.searchsorted(x, value)


def lorenz(t, state, sigma=10.0, rho=28.0, beta=8 / 3):
    """With a force that depends on the time."""
    x, y, z = state
    return np.array([sigma * (y - x) + math.sin(t), x * (rho - z) - y, x * y - beta * z])


def holt_winters(sales, alpha, beta, gamma):
    """Next week's forecast for each row of daily sales."""
    level = sales[:, :7].mean(axis=1)
    trend = np.zeros(len(sales))
    season = sales[:, :7] - level[:, None]
    for t in range(7, sales.shape[1]):
        previous = level
        level = alpha * (sales[:, t] - season[:, t % 7]) + (1 - alpha) * (level + trend)
        trend = beta * (level - previous) + (1 - beta) * trend
        season[:, t % 7] = gamma * (sales[:, t] - level) + (1 - gamma) * season[:, t % 7]
    return level[:, None] + trend[:, None] * np.arange(1, 8) + season


def maximum(x):
    return x.max()


def scatter_and_mirror(g):
    g[np.arange(len(g))] = g * 3
    g += g[::-1]
    return g


def conjugate_gradients(matrix, b, tolerance, most_steps):
    x = np.zeros_like(b)
    residual = b.copy()
    direction = residual.copy()
    square = residual @ residual
    for _ in range(most_steps):
        product = matrix @ direction
        length = square / (direction @ product)
        x += length * direction
        residual -= length * product
        square, previous = residual @ residual, square
        if np.sqrt(square) < tolerance:
            break
        direction = residual + square / previous * direction
    return x


def spectral_solver(u, dt, steps):
    """The Allen-Cahn equation on a periodic square."""
    k = 2 * np.pi * np.fft.fftfreq(len(u))
    damping = 1 + dt * (k[:, None] ** 2 + k[None, :] ** 2)
    for _ in range(steps):
        spectrum = np.fft.fft2(u + dt * (u - u * u * u))
        u = np.fft.ifft2(spectrum / damping).real
    return u


def heston_paths(rng, paths, steps, strike):
    """The price of a call."""
    dt, rate, reversion, usual, swing, correlation = 1 / steps, 0.03, 2.0, 0.04, 0.3, -0.7
    price, variance = np.full(paths, 100.0), np.full(paths, usual)
    for _ in range(steps):
        first = rng.standard_normal(paths)
        second = correlation * first + math.sqrt(1 - correlation**2) * rng.standard_normal(paths)
        spread = np.sqrt(variance * dt)
        price = price * np.exp((rate - 0.5 * variance) * dt + spread * first)
        variance = variance + reversion * (usual - variance) * dt + swing * spread * second
        variance = np.maximum(variance, 0)
    return math.exp(-rate) * np.maximum(price - strike, 0).mean()


@dataclass
class WaveSolver:
    height: np.ndarray
    velocity: np.ndarray
    dt: float = 0.1
    time: float = 0.0

    def step(self):
        h = self.height
        curvature = h[2:, 1:-1] + h[:-2, 1:-1] + h[1:-1, 2:] + h[1:-1, :-2] - 4 * h[1:-1, 1:-1]
        self.velocity[1:-1, 1:-1] += self.dt * curvature
        self.height += self.dt * self.velocity
        self.time += self.dt
        return self.height


def small_call(x, y, scale):
    return x * scale + y
