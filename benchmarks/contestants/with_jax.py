"""JAX, jitted. Its fractals step the whole grid at once, since XLA has no loop for each element."""

import functools

import jax
import jax.numpy as jnp
from jax.scipy.special import erf

from benchmarks.contestants import Contestant
from benchmarks.workloads import (
    BINS,
    BINS_PER_UNIT,
    ITERATIONS,
    JULIA_IM,
    JULIA_RE,
    LATITUDE,
    LONGITUDE,
    LOW,
    SWEEPS,
    THRESHOLD,
    call_price,
    logistic,
    payoff,
    relaxed,
)

_FUSED_STEPS = 10
_HISTOGRAMS = 64

fractal = functools.partial(jax.jit, static_argnums=0)


@jax.jit
def nearest(lat, lon):
    return jnp.sqrt((lat - LATITUDE) ** 2 + (lon - LONGITUDE) ** 2).min()


@jax.jit
def black_scholes(spot, strike, years):
    return call_price(spot, strike, years, jnp.log, jnp.exp, jnp.sqrt, erf)


def _points(side, left, top, step):
    offsets = step * jnp.arange(side, dtype=jnp.float32)
    return jnp.meshgrid(left + offsets, top + offsets)


def _escape_times(x, y, re, im):
    """An orbit that has left goes on to infinity or NaN, and so is never counted again."""

    def advance(_, state):
        x, y, counts = state
        return x * x - y * y + re, 2 * x * y + im, counts + (x * x + y * y <= 4)

    start = (x, y, jnp.zeros(x.shape, jnp.int32))
    return jax.lax.fori_loop(0, ITERATIONS, advance, start, unroll=_FUSED_STEPS)[2]


@fractal
def mandelbrot(side, left, top, step):
    x, y = _points(side, left, top, step)
    return _escape_times(x, y, x, y)


@fractal
def julia(side, left, top, step):
    return _escape_times(*_points(side, left, top, step), JULIA_RE, JULIA_IM)


@jax.jit
def _count_kept(a):
    return (a > THRESHOLD).sum()


@functools.partial(jax.jit, static_argnums=1)
def _kept(a, count):
    keep = a > THRESHOLD
    places = jnp.where(keep, jnp.cumsum(keep) - 1, count + jnp.arange(len(a)))
    return jnp.empty(count, a.dtype).at[places].set(a, mode="drop", unique_indices=True)


@jax.jit
def histogram(a):
    """Counting into several histograms keeps a GPU's atomic additions apart."""
    bins = ((a - LOW) * BINS_PER_UNIT).astype(jnp.int32)
    which = jnp.arange(len(a)) % _HISTOGRAMS
    counts = jnp.zeros(_HISTOGRAMS * BINS, jnp.int32).at[which * BINS + bins].add(1, mode="drop")
    return counts.reshape(_HISTOGRAMS, BINS).sum(0)


@functools.partial(jax.jit, static_argnums=1)
def _mean_payoff(key, draws):
    return payoff(jax.random.normal(key, (draws,)), jnp.exp, jnp.maximum).mean()


@jax.jit
def _sweeps(u):
    return jax.lax.fori_loop(0, SWEEPS, lambda _, u: u.at[1:-1, 1:-1].set(relaxed(u)), u)


def jacobi(grid):
    with jax.enable_x64():
        return _sweeps(grid)


python_loop = jax.jit(logistic, static_argnums=1)

FORMS = {
    "monte_carlo": functools.partial(_mean_payoff, jax.random.key(0)),
    "sum_arrays": jax.jit(lambda a, b: a + b),
    "dot": {"dot": jax.jit(jnp.dot), "sum": jax.jit(lambda a, b: (a * b).sum())},
    "nearest": nearest,
    "black_scholes": black_scholes,
    "mandelbrot": mandelbrot,
    "julia": julia,
    # A jitted function's shapes cannot depend on its data.
    "filter": lambda a: _kept(a, int(_count_kept(a))),
    "cumsum": jax.jit(jnp.cumsum),
    "histogram": histogram,
}


def cpu():
    """It sits out the sort, which takes XLA seconds on a CPU."""
    forms = FORMS | {"python_loop": python_loop, "jacobi": jacobi, "matmul": jax.jit(jnp.matmul)}
    return Contestant(forms, scope=functools.partial(jax.default_device, jax.devices("cpu")[0]))


def gpu():
    device = jax.devices("gpu")[0]
    forms = FORMS | {"sort": jax.jit(functools.partial(jnp.sort, stable=False))}
    return Contestant(
        forms | {"python_loop": python_loop, "black_scholes_fastmath": black_scholes},
        place=lambda array: jax.device_put(array, device),
        finish=lambda result: result.block_until_ready(),
        fetch=jax.device_get,
    )
