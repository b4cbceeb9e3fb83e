"""When a site compiles under `auto`. Time is made up: each item takes what the test says."""

import types

import pytest

import abreast as ab
from abreast.regions.offloading import watch
from abreast.regions.offloading.ledger import Pace
from abreast.runtime.placement.payoff import COMPILE_SECONDS, LAUNCH_SECONDS


@pytest.fixture
def clock(monkeypatch):
    clock = types.SimpleNamespace(now=0.0, per_item=1e-7, items=0)
    advance = Pace.advance

    def counting(pace, count):
        clock.items += (length := advance(pace, count))
        clock.now += length * clock.per_item
        return length

    monkeypatch.setattr(Pace, "advance", counting)
    monkeypatch.setattr(watch, "perf_counter", lambda: clock.now)
    return clock


def fresh(function):
    """With a ledger of its own."""
    return ab.offload(types.FunctionType(function.__code__.replace(), globals()))


def squares(n):
    return sum(x * x for x in range(n))


def test_small_and_one_off_jobs_stay_in_python(clock, counted):
    function = fresh(squares)
    assert [function(10) for _ in range(20_000)] == [285] * 20_000
    assert function(100_000) == squares(100_000)
    assert not counted.launches and not counted.fallbacks and clock.items < 110_000


def test_a_long_job_is_handed_over_early_even_after_short_ones(clock, counted):
    function = fresh(squares)
    for _ in range(2000):
        function(10)
    assert function(n := 10**7) == (n - 1) * n * (2 * n - 1) // 6
    assert counted.launches and clock.items < 100_000


def test_middling_calls_compile_once_together_they_repay_it(clock, counted):
    function, calls = fresh(squares), 0
    while not counted.launches and calls < 100:
        assert function(30_000) == squares(30_000)
        calls += 1
    assert calls == pytest.approx(COMPILE_SECONDS / (30_000 * clock.per_item), abs=2)
    counted.reset()
    function(int(LAUNCH_SECONDS / clock.per_item / 2))
    assert not counted.launches


def test_a_short_input_with_a_heavy_helper_is_noticed(clock, counted):
    clock.per_item = 0.5
    assert fresh(lambda: [squares(n) for n in range(8)])() == [*map(squares, range(8))]
    assert counted.launches and clock.items == 1


def test_a_search_that_ends_early_compiles_nothing(clock, counted):
    assert fresh(lambda: any(x > 50_000 for x in range(10**15)))()
    assert not counted.launches


def test_a_site_that_cannot_compile_is_tried_ever_more_rarely(clock, counted):
    clock.per_item = 1e-3
    function = fresh(lambda: [hash(x) for x in range(50)])
    assert all(function() == [*range(50)] for _ in range(200))
    assert 1 <= counted.fallbacks <= 6


def test_a_site_that_is_given_no_numbers_rests_but_wakes(counted):
    function = fresh(lambda xs: [x * 2 for x in xs])
    assert all(function(["a"]) == ["aa"] for _ in range(500))
    with ab.on("cpu"):
        assert all(function([1]) == [2] for _ in range(1100))
    assert counted.launches


def test_a_site_that_only_looked_slow_goes_back_to_python(clock, counted):
    function, clock.per_item = fresh(squares), 1e-2
    function(20_000)
    clock.per_item = 1e-7
    assert counted.launches and [function(200) for _ in range(4)]
    counted.reset()
    assert function(200) == squares(200) and not counted.launches


def test_a_pause_in_a_short_plain_call_compiles_nothing(clock, counted):
    function = fresh(squares)
    for clock.per_item in (1.0, 1e-7) * 3:
        assert all(function(12) == 506 for _ in range(1000))
    assert not counted.launches


def test_a_search_that_keeps_ending_at_once_rests(clock):
    function = fresh(lambda: any(x > 3 for x in range(10**9)))
    assert all(function() for _ in range(3000)) and clock.items < 1000


def test_a_call_that_is_interrupted_while_compiled_is_not_called_short(clock, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr("abreast.regions.offloading.engine.compute", interrupt)
    with pytest.raises(KeyboardInterrupt):
        (function := fresh(squares))(10**9)
    assert "interrupted" in ab.explain(function) and "too short" not in ab.explain(function)
