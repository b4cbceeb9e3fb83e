"""Redirecting functions that know nothing of abreast."""

import asyncio
import importlib
import inspect

import numpy as np
import pytest
from oracle import on_device

SLOW = """
import functools
import abreast as ab

def scale(x, by=2, *, plus=0): return x * by + plus
def adder(n, m): return lambda x: x + n + m
closure = adder(1, 2)
def numbers(n): yield from range(n)
async def fetch(x): return x
async def stream(): yield 1
cached = functools.cache(lambda x: x)
chosen = ab.switchable(lambda x: x)

class Shape:
    def area(self): return 1
    @classmethod
    def kind(cls): return "slow"
"""
FAST = """
GAIN = 100
def scale(x, by=2, *, plus=0): return GAIN * x * by + plus
def negate(x): return -x
def numbers(n): return [n] * n
async def fetch(x): return -x
def named(anything): return getattr(anything, "__name__", "instance")
"""


@pytest.fixture
def slow(module):
    module("slow", SLOW)
    module("fast", FAST)
    return importlib.import_module("slow")


def test_it_reaches_callers_that_imported_the_function(here, slow, module):
    module("caller", "from slow import scale\ndef run(): return scale(3), scale(3, by=1, plus=1)")
    run, signature = importlib.import_module("caller").run, inspect.signature(slow.scale)
    for _ in range(2):
        here("redirect", "slow:scale", "fast:scale")
        assert (run(), inspect.signature(slow.scale)) == ((600, 301), signature)
        assert "slow:scale -> fast:scale" in here.text("list")
        here("restore", "caller:scale")
        assert (run(), here("list")["redirects"]) == ((6, 4), [])


def test_every_kind_of_function(here, slow):
    def observe():
        results = slow.closure(1), list(slow.numbers(2)), asyncio.run(slow.fetch(1))
        return *results, slow.Shape().area(), slow.Shape.kind()

    before, running = observe(), slow.numbers(3)
    targets = {"closure": "negate", "numbers": "numbers", "fetch": "fetch"}
    for name, target in (targets | {"Shape.area": "named", "Shape.kind": "named"}).items():
        here("redirect", f"slow:{name}", f"fast:{target}")
    assert observe() == (-1, [2, 2], -1, "instance", "Shape")
    assert list(running) == [0, 1, 2]
    assert len(here("restore")["restored"]) == 5
    assert observe() == before


def test_device_code_follows(here, slow):
    xs = np.arange(3)
    both = lambda x: slow.scale(x) + slow.closure(x)
    before = on_device(both, xs).tolist()
    here("redirect", "slow:scale", "fast:scale")
    here("redirect", "slow:closure", "fast:negate")
    assert on_device(both, xs).tolist() == list(199 * xs)
    here("restore")
    assert on_device(both, xs).tolist() == before


def test_refusals_leave_the_redirect(here, slow):
    here("redirect", "slow:scale", "fast:scale")
    for name, target, message in [
        ("unheard_of:scale", "fast:scale", "has not imported"),
        ("slow:absent", "fast:scale", "slow has no 'absent'"),
        ("slow:scale", "fast:absent", "fast has no 'absent'"),
        ("slow:scale", "fast:negate", "does not fit"),
        ("slow:scale", "fast:GAIN", "cannot be called"),
        ("slow:fetch", "fast:negate", "`async`"),
        ("slow:scale", "slow:scale", "would never end"),
        ("fast:scale", "slow:scale", "would never end"),
        ("slow:stream", "fast:numbers", "asynchronous generator"),
        ("slow:cached", "fast:negate", "not a function written in Python"),
        ("slow:chosen", "fast:negate", "is a switchable"),
    ]:
        assert message in here.refusal("redirect", name, target)
    assert "is not redirected" in here.refusal("restore", "slow:numbers")
    assert slow.scale(1) == 200
