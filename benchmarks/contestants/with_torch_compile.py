"""torch.compile, specialised to each size, and beside it torch's own kernel where there is one."""

import functools

import torch

from benchmarks.contestants import Contestant
from benchmarks.workloads import (
    BINS,
    HIGH,
    ITERATIONS,
    JULIA_IM,
    JULIA_RE,
    LATITUDE,
    LONGITUDE,
    LOW,
    SWEEPS,
    THRESHOLD,
    call_price,
    payoff,
    relaxed,
    sums,
)

_FUSED_STEPS = 20
"""There is no loop for each element, and all the steps unrolled take too long to compile."""

compiled = functools.partial(torch.compile, dynamic=False, fullgraph=True)


@compiled
def sum_arrays(a, b):
    return a + b


@compiled
def dot(a, b):
    return (a * b).sum()


@compiled
def nearest(lat, lon):
    return torch.sqrt((lat - LATITUDE) ** 2 + (lon - LONGITUDE) ** 2).min()


@compiled
def black_scholes(spot, strike, years):
    return call_price(spot, strike, years, torch.log, torch.exp, torch.sqrt, torch.erf)


@compiled
def cumsum(a):
    return a.cumsum(0)


@compiled
def _advance(x, y, counts):
    """An orbit that has left goes on to infinity or NaN, and so is never counted again."""
    for _ in range(_FUSED_STEPS):
        xx, yy = x * x, y * y
        x, y, counts = xx - yy + JULIA_RE, 2 * x * y + JULIA_IM, counts + (xx + yy <= 4)
    return x, y, counts


@compiled
def monte_carlo(draws):
    return payoff(torch.randn(draws, device="cuda"), torch.exp, torch.clamp_min).mean()


@compiled
def _sweep(new, u):
    new[1:-1, 1:-1] = relaxed(u)


def jacobi(grid):
    u, new = grid.clone(), grid.clone()
    for _ in range(SWEEPS):
        _sweep(new, u)
        u, new = new, u
    return u


def julia(side, left, top, step):
    offsets = float(step) * torch.arange(side, dtype=torch.float32, device="cuda")
    x = (float(left) + offsets).expand(side, side).contiguous()
    y = (float(top) + offsets)[:, None].expand(side, side).contiguous()
    counts = torch.zeros_like(x, dtype=torch.int32)
    for _ in range(ITERATIONS // _FUSED_STEPS):
        x, y, counts = _advance(x, y, counts)
    return counts


def gpu():
    def finish(result):
        torch.cuda.synchronize()
        return result

    forms = {
        "sum_arrays": {"compiled": sum_arrays, "eager": torch.add},
        "dot": {"compiled": dot, "cuBLAS": torch.dot},
        "nearest": nearest,
        "black_scholes": black_scholes,
        "black_scholes_fastmath": black_scholes,
        "monte_carlo": monte_carlo,
        "jacobi": jacobi,
        "matmul": {"eager": torch.matmul},
        "recording": {"eager": sums},
        "julia": julia,
        "filter": {"eager": lambda a: a[a > THRESHOLD]},
        "cumsum": {"compiled": cumsum, "eager": lambda a: a.cumsum(0)},
        "sort": {"eager": lambda a: a.sort().values},
        "histogram": {"eager": lambda a: a.histc(BINS, LOW, HIGH)},
    }
    return Contestant(
        forms,
        place=lambda array: torch.from_numpy(array).cuda(),
        finish=finish,
        fetch=lambda result: result.cpu().numpy(),
    )
