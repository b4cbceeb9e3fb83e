"""Price American puts on a binomial tree. Every step back through the tree is the same kernel."""

import math

import numpy as np

import abreast as ab


@ab.fuse
def american_put(strikes, spot=100.0, rate=0.05, volatility=0.2, years=1.0, steps=200):
    dt = years / steps
    up = math.exp(volatility * math.sqrt(dt))
    rise = (math.exp(rate * dt) - 1 / up) / (up - 1 / up)
    prices = spot * up ** np.arange(-steps, steps + 1)[:, None]
    values = np.zeros((steps + 1, len(strikes)))
    values[:] = np.maximum(strikes - prices[::2], 0)
    for step in range(1, steps + 1):
        held = math.exp(-rate * dt) * (rise * values[1:] + (1 - rise) * values[:-1])
        values = np.maximum(held, strikes - prices[step:-step:2])
    return values[0]


def main():
    strikes = np.linspace(80, 120, 2001)

    values = american_put(strikes)

    np.testing.assert_allclose(values, american_put.__wrapped__(strikes), rtol=1e-13)
    print(f"The put at the money is worth {values[1000]:.4f}.")
    print(ab.explain(american_put))


if __name__ == "__main__":
    main()
