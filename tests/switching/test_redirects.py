"""Redirecting functions that know nothing of abreast."""

import asyncio
import importlib
import inspect
import sys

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

class Engine:
    def scale(self, x, by=2, *, plus=0): return -x
engine = Engine()
"""
OFFLOADED = """
import sys
import abreast as ab

def weight(x, by=2): return x * by
def heavier(x, by=3): return x * by
def total(n): return sum(weight(i) for i in range(n))
def squares(n): return sum(i * i for i in range(n))

ab.configure(device="cpu")
print(flush=True)
for line in sys.stdin:
    before = ab.stats().launches.total()
    print(total(100), ab.stats().launches.total() > before, flush=True)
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


def test_a_bound_method_as_the_target_keeps_its_object(here, slow):
    here("redirect", "slow:scale", "fast:engine.scale")
    assert slow.scale(3) == -3


def test_restoring_gives_back_the_function_as_it_was_last(here, slow):
    for by in (2, 5):
        slow.scale.__defaults__ = (by,)
        here("redirect", "slow:scale", "fast:scale")
        here("restore")
        assert (slow.scale(1), vars(slow.scale)) == (by, {})


def test_offloaded_functions_and_their_helpers(start, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop" / "till.py").write_text(OFFLOADED)
    command = "-m", "abreast", "run", "--control", "-m", "shop.till"
    program = start(sys.executable, *command, cwd=tmp_path)
    assert program.ask() == "9900 True"
    program.ctl("redirect", "shop.till:weight", "shop.till:heavier")
    assert program.ask() == "14850 True"
    program.ctl("redirect", "shop.till:total", "__main__:squares")
    assert program.ask() == "328350 True"
    program.ctl("restore")
    assert program.ask() == "9900 True"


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
        ("slow:cached", "fast:negate", "no function written in Python"),
        ("slow:chosen", "fast:negate", "is a switchable"),
    ]:
        assert message in here.refusal("redirect", name, target)
    assert "is not redirected" in here.refusal("restore", "slow:numbers")
    assert slow.scale(1) == 200
