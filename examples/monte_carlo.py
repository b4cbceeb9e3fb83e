"""Price an Asian option over 100 time steps. The loop runs in the kernel, and stores no path."""

import math

import numpy as np

import abreast as ab

SPOT, STRIKE, RATE, VOLATILITY, YEARS = 100.0, 100.0, 0.02, 0.3, 1.0


def simulate(paths, steps, seed):
    """Return each path's last price, and its average one."""
    rng, dt = ab.random.default_rng(seed), YEARS / steps
    drift, shock = (RATE - VOLATILITY**2 / 2) * dt, VOLATILITY * math.sqrt(dt)
    price, total = ab.full(paths, SPOT, np.float32), ab.zeros(paths, np.float32)
    for _ in range(steps):
        price = price * ab.exp(drift + shock * rng.standard_normal(paths, dtype=np.float32))
        total += price
    return price, total / steps


def main():
    last, average = simulate(paths=500_000, steps=100, seed=1)
    discount = math.exp(-RATE * YEARS)
    european = discount * ab.maximum(last - STRIKE, 0).mean()
    asian = discount * ab.maximum(average - STRIKE, 0).mean()
    print(ab.explain(asian))

    ab.evaluate(european, asian)  # Together, so that the paths are simulated once.

    assert abs(european - 12.8216) < 0.15  # Black and Scholes's price
    print(f"The Asian call is worth {asian:.2f}, and the European one {european:.2f}.")


if __name__ == "__main__":
    main()
