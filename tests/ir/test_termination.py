"""What Python leaves by an exception or a short circuit ends, though later elements would not."""

import faulthandler

import numpy as np
import pytest
from regions.offloading.cases import compare, compiles

import abreast as ab


@pytest.fixture(autouse=True)
def a_hang_ends_the_run():
    faulthandler.dump_traceback_later(300, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()


def steps(n):
    """Endless for 0."""
    count = 0
    while n != 1:
        n = 3 * n + 1 if n % 2 else n // 2
        count += 1
    return count


def divisors(n):
    return sum(1 for d in range(1, n) if n % d == 0)


def nested(n):
    while n != 1:
        n -= steps(n + 2) > 0 and n > 0
    return n


HIT = [*range(1, 8)] * 5 + [27] + [0] * 300
"""Only 27 takes over 100 steps, and 7 takes 16."""

SITES = {
    "any": (True, lambda: any(steps(x) > 100 for x in HIT)),
    "all": (True, lambda: all(steps(x) < 100 for x in HIT)),
    "filter": (True, lambda: any(x > 20 for x in HIT if steps(x))),
    "for": (True, lambda: any(divisors(x or 10**18) > 2 for x in HIT)),
    "nested": (True, lambda: any(nested(x) + x > 20 for x in HIT)),
    "count": (False, lambda: np.fromiter((steps(x) for x in HIT), int, 36)),
    "raises": (False, lambda: [1 // (steps(x) - 111) for x in HIT]),
    "raises past a filter": (False, lambda: sum(1 // (x - 27) for x in HIT if steps(x))),
    "needs Python": (False, lambda: any(2 ** steps(x) > 2**70 for x in HIT)),
    "consumer raises": (False, lambda: bytes(3 * steps(x) for x in HIT)),
    "in one row": (False, lambda: any(steps(x * k) > 100 for k in (1, 2) for x in HIT)),
}


@pytest.mark.parametrize("name", SITES)
def test_a_site_ends_where_python_does(device, name):
    stays_compiled, site = SITES[name]
    assert compare(site) == stays_compiled


def test_an_element_that_python_reaches_may_take_any_time(device):
    long = 3000 if device == "reference" else 10_000_000
    lengths = [5] * 40 + [long] + [5] * 40
    offloaded = ab.offload(lambda: [sum(i & 1 for i in range(n)) for n in lengths])
    before = ab.stats()
    assert offloaded() == [n // 2 for n in lengths]
    assert ab.stats().fallbacks == before.fallbacks
    compiles(lambda: [steps(x + y) for x in (1, 870) for y in (0, 1)])


def after_the_loop(x):
    return 1 // (steps(x) - 111)


def in_the_other_arm(x):
    return steps(x) if x != 27 else 1 // (int(x) - 27)


def in_an_outer_loop(x):
    for _ in range(3):
        x += 0 // (steps(x) - 111)
    return x


SKELETONS = {
    "map": lambda xs: ab.map(after_the_loop, xs),
    "past a filter": lambda xs: ab.fromiter(1 // (int(x) - 27) for x in xs if steps(x)),
    "arm": lambda xs: ab.map(in_the_other_arm, xs),
    "outer loop": lambda xs: ab.map(in_an_outer_loop, xs),
    "tabulate": lambda xs: ab.tabulate(lambda i: after_the_loop(xs[i]), len(xs)),
    "fromiter": lambda xs: ab.fromiter(after_the_loop(x) for x in xs),
    "filter": lambda xs: ab.filter(lambda x: after_the_loop(x) > 0, xs),
    "sum": lambda xs: ab.map(after_the_loop, xs).sum(),
}


@pytest.mark.parametrize("name", SKELETONS)
def test_a_skeleton_raises_though_later_elements_never_end(device, name):
    with pytest.raises(ZeroDivisionError):
        SKELETONS[name](np.array(HIT + [0] * 2000)).tolist()


@pytest.mark.parametrize("first", ["cpu", "reference"])
def test_an_error_on_one_device_stops_the_others(device, first):
    xs = np.array(HIT + [0] * 2000)
    with ab.on(*{first: None, device: None}), pytest.raises(ZeroDivisionError):
        ab.map(after_the_loop, xs).tolist()
    assert ab.map(after_the_loop, xs[:7]).tolist() == [*map(after_the_loop, range(1, 8))]


def test_an_element_that_outlasts_its_time_slice_starts_again(device):
    def root(n):
        k = 0
        while k * k != n:
            k += 1
        return 10**9 // k

    roots = [3, 5000 if device == "reference" else 30_000_000, 4]
    assert ab.map(root, [k * k for k in roots]).tolist() == [10**9 // k for k in roots]
