"""Price a call on a Dask cluster. Each task has a stream of its own, so reruns change nothing."""

import math
import sys

import numpy as np

import abreast as ab

try:
    from distributed import Client, LocalCluster

    import abreast.dask
except ImportError:
    print('This example needs Dask. In abreast\'s folder, run: pip install ".[dask]"')
    sys.exit()

SPOT, STRIKE, RATE, VOLATILITY = 100.0, 100.0, 0.02, 0.3
TASKS, PATHS = 8, 2_000_000


def mean_payoff(rng):
    """One kernel draws the paths, prices them and adds them up."""
    z = rng.standard_normal(PATHS, dtype=np.float32)
    price = SPOT * ab.exp(RATE - VOLATILITY**2 / 2 + VOLATILITY * z)
    return math.exp(-RATE) * ab.maximum(price - STRIKE, 0).mean()


def main():
    streams = ab.random.default_rng(1).spawn(TASKS)
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.register_plugin(abreast.dask.Plugin())
        means = np.array([float(x) for x in client.gather(client.map(mean_payoff, streams))])

    assert means[0] == mean_payoff(streams[0])  # A worker gives the same bits as this process.
    assert abs(means.mean() - 12.8216) < 0.03  # Black and Scholes's price
    error = means.std(ddof=1) / math.sqrt(TASKS)
    print(f"The call is worth {means.mean():.3f} ± {error:.3f}, from {TASKS * PATHS:,} paths.")


if __name__ == "__main__":
    main()
