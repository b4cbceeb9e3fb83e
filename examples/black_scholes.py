"""Price a million European calls with the Black-Scholes formula, as one kernel."""

import math

import numpy as np

import abreast as ab


@ab.fuse
def call_price(spot, strike, years, rate=0.02, volatility=0.3):
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    # scipy.special.ndtr would be fused just as well.
    return spot * ab.ndtr(d1) - strike * np.exp(-rate * years) * ab.ndtr(d1 - spread)


def main():
    rng = np.random.default_rng(0)
    spot, strike, years = rng.uniform([[50], [50], [0.25]], [[150], [150], [5]], (3, 1_000_000))
    spot[0], strike[0], years[0] = 100, 100, 1

    prices = call_price(spot, strike, years)

    assert math.isclose(prices[0], 12.821581, rel_tol=1e-7)
    print(f"A call at the money is worth {prices[0]:.4f}, and all of them {prices.sum():,.0f}.")
    print(ab.explain(call_price))


if __name__ == "__main__":
    main()
