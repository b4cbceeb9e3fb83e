"""Forecast many series by Holt's smoothing. Once compiling pays, the loop runs in the kernel."""

import numpy as np

import abreast as ab


@ab.fuse
def holt(sales, alpha, beta, ahead):
    """`sales` has a row for each week. Return each series' forecast, and its typical error."""
    level, trend, squares = sales[0], sales[1] - sales[0], np.zeros(sales.shape[1])
    for week in sales[1:]:
        error = week - (level + trend)
        level = level + trend + alpha * error
        trend = trend + alpha * beta * error
        squares += error**2
    return level + ahead * trend, np.sqrt(squares / (len(sales) - 1))


def main():
    rng = np.random.default_rng(0)
    weeks = np.arange(104)[:, None]
    sales = 100 + rng.uniform(0, 2, 50_000) * weeks + rng.normal(0, 5, (104, 50_000))

    forecasts, errors = holt(sales, alpha=0.3, beta=0.1, ahead=4)

    np.testing.assert_array_equal((forecasts, errors), holt.__wrapped__(sales, 0.3, 0.1, 4))
    print(f"The first series will sell {forecasts[0]:.0f}, give or take {errors[0]:.0f}.")
    print(ab.explain(holt))


if __name__ == "__main__":
    main()
