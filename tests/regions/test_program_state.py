"""A region finds a program's state wherever it is kept, and keeps nothing stale or for too long."""

import dataclasses
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same_bits
from region_oracle import Outcome, Plain, agree

import abreast as ab

LENGTH, GAIN, WEIGHTS = 0, 2, np.arange(6.0)


# Nothing is remembered that may have changed.


def test_one_call_has_one_answer_with_a_length_in_a_global(monkeypatch, size, numpy_may_run):
    def total(x):
        return (x[:LENGTH] * 1).sum()

    fused, x = ab.fuse(total), np.resize([1e16, 1, -1e16, 1, 0.1], 600_000)
    answers = []
    for length in (size, size, size, 3, len(x), size):
        monkeypatch.setitem(globals(), "LENGTH", length)
        answers += [fused(x)] * (length == size)
        assert fused(np.ones(len(x))) == length
    assert len(set(answers)) == 1


def scaled(value, extra=0):
    return value * GAIN + extra


def negated(value, extra=0):
    return -value


class Filter:
    OFFSET = 1

    def apply(self, value):
        return value + self.OFFSET


def uses_all(x, stage):
    out = np.zeros(len(x))
    for k in range(len(x)):
        out[k] = scaled(x[k]) + stage.apply(x[k]) * GAIN + abs(WEIGHTS[k] - 3)
    return out


EDITS = {
    "a number": lambda patch, _: patch.setitem(globals(), "GAIN", 5),
    "its type": lambda patch, _: patch.setitem(globals(), "GAIN", 0.5),
    "an array": lambda patch, _: patch.setitem(globals(), "WEIGHTS", np.ones(9, np.int8)),
    "an element": lambda patch, _: WEIGHTS.put(0, WEIGHTS[0] - 1),
    "a helper": lambda patch, _: patch.setitem(globals(), "scaled", negated),
    "its code": lambda patch, _: patch.setattr(scaled, "__code__", negated.__code__),
    "its default": lambda patch, _: patch.setattr(scaled, "__defaults__", (4,)),
    "a method": lambda patch, _: patch.setattr(Filter, "apply", lambda self, value: value * 9),
    "an instance's method": lambda patch, stage: setattr(stage, "apply", negated),
    "a class's constant": lambda patch, _: patch.setattr(Filter, "OFFSET", 3),
    "an instance's constant": lambda patch, stage: setattr(stage, "OFFSET", 3),
    "a property": lambda patch, _: patch.setattr(Filter, "OFFSET", property(lambda self: 8)),
    "a builtin": lambda patch, _: patch.setitem(globals(), "abs", negated),
    "a module": lambda patch, _: patch.setitem(globals(), "np", Plain(zeros=np.arange)),
    "a deletion": lambda patch, _: patch.delitem(globals(), "GAIN"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_between_calls_is_noticed(edit):
    fused, arguments = ab.fuse(uses_all), (np.arange(6.0), stage := Filter())

    def agreed():
        found, expected = (Outcome(each, arguments, __file__) for each in (fused, uses_all))
        found.assert_like(expected)
        return found

    before = agreed()
    with pytest.MonkeyPatch.context() as patch:
        EDITS[edit](patch, stage)
        assert agreed().differences(before)
    agreed()
    assert before.launches


def test_an_edit_during_a_call_is_noticed(monkeypatch):
    def function(x, meddle):
        for k in range(3):
            x[k:] += GAIN
            x *= GAIN + meddle() + GAIN

    def make():
        monkeypatch.setitem(globals(), "GAIN", 2)
        return np.ones(5), lambda: globals().update(GAIN=GAIN + 0.5) or 1

    agree(function, make)


def test_a_file_that_was_edited_after_its_import_is_not_believed(module):
    source = "def double(x):\n    for k in range(len(x)):\n        x[k] *= 2\n"
    loaded = module(source)
    Path(loaded.__file__).write_text(source.replace("*= 2", "*= 3"))
    agree(loaded.double, lambda: (np.ones(5),))


def test_a_function_without_source():
    source = (
        "def running(x):\n    for k in range(1, 7):\n        x[k] += x[k - 1]\n    return x * 2"
    )
    exec(source, namespace := {})
    agree(namespace["running"], lambda: (np.ones(7),))
    agree(namespace["running"], lambda: (np.ones(5),), raises=IndexError)
    (fused := ab.fuse(namespace["running"]))(np.ones(7))
    assert ab.explain(fused)


# Arrays are found wherever a program keeps them.


def advance(self, steps):
    for _ in range(steps):
        self.new[1:-1] = self.old[1:-1] + self.rate * (self.old[2:] - self.old[:-2])
        self.old, self.new = self.new, self.old
        self.time += 1
    return self.old


@dataclasses.dataclass
class Record:
    old: np.ndarray
    new: np.ndarray
    rate: float
    time: int


@dataclasses.dataclass(slots=True)
class Slotted:
    old: np.ndarray
    new: np.ndarray
    rate: float
    time: int


class Watched(Plain):
    def __setattr__(self, name, value):
        vars(self).setdefault("writes", []).append(name)
        vars(self)[name] = value


@pytest.mark.parametrize("kind", [Plain, Record, Slotted, Watched])
def test_arrays_in_attributes(kind, size):
    def make():
        return kind(old=np.arange(float(size)) % 5, new=np.zeros(size), rate=0.25, time=0), 3

    agree(advance, make, launches=kind is not Watched)


def test_a_frozen_dataclass_stays_so():
    frozen = dataclasses.make_dataclass("Frozen", ["old", "new", "rate", "time"], frozen=True)
    error = dataclasses.FrozenInstanceError
    agree(advance, lambda: (frozen(np.ones(5), np.zeros(5), 0.5, 0), 2), raises=error)


def test_a_fused_method_of_several_instances(counted):
    class Solver(Plain):
        step = ab.fuse(advance)

    for dtype, length in [(float, 9), (np.float32, 9), (float, 30)]:
        ours, theirs = (
            Solver(old=np.arange(length, dtype=dtype) % 4, new=np.zeros(length), rate=0.5, time=0)
            for _ in range(2)
        )
        found = Outcome(ours.step, (3,), __file__, ours)
        found.assert_like(Outcome(advance.__get__(theirs), (3,), __file__, theirs))
    assert counted.launches


def test_arrays_in_lists(size):
    def relax(levels):
        for _ in range(3):
            levels[0][1:] += levels[1][:-1]
            levels[1] = levels[1] * 2 - levels[-1]
            levels[0], levels[2] = levels[2], levels[0]

    agree(relax, lambda: ([np.full(size, k + 1.0) for k in range(3)],), launches=True)
    agree(relax, lambda: ([np.ones(size)] * 3,), launches=True)
    agree(relax, lambda: ([np.ones(size), np.ones(size)],), raises=IndexError)


def test_arrays_in_dicts(size):
    def move(state):
        for _ in range(3):
            state["v"] -= state["x"] * state["dt"]
            state["x"] = state["x"] + state["v"] * state["dt"]
        state["speed"] = abs(state["v"])

    agree(move, lambda: ({"x": np.ones(size), "v": np.zeros(size), "dt": 0.5},), launches=True)
    agree(move, lambda: ({"x": np.ones(size), "v": np.zeros(size)},), raises=KeyError)


def test_arrays_in_cells(size, counted):
    def accumulator(decorate, start):
        total, count = np.full(size, start), 0

        def add(x):
            nonlocal total, count
            for _ in range(2):
                total = total + x * count
                count += 1

        return decorate(add), lambda: (total, count)

    for start in (0.0, 1.5, 2):
        (fused, ours), (plain, theirs) = (accumulator(d, start) for d in (ab.fuse, lambda f: f))
        for x in (np.ones(size), np.arange(size)):
            fused(x), plain(x)
            assert_same_bits(ours(), theirs())
    assert counted.launches


# One function serves many calls.


def smooth(x, steps):
    total = 0.0
    for _ in range(steps):
        x[1:-1] = (x[2:] + x[:-2]) * 0.5
        total += x[1]
    return x * total


def test_threads_call_one_function_from_its_first_call_on(counted):
    fused, barrier = ab.fuse(smooth), threading.Barrier(6)

    def work(number):
        dtype, length = (np.float32, np.float64)[number % 2], (9, 1000, 200_000)[number % 3]
        barrier.wait(60)
        for steps in range(1, 9):
            x = np.arange(length, dtype=dtype) % (number + 3)
            assert_same_bits(fused(x.copy(), steps), smooth(x, steps))

    with ThreadPoolExecutor(6) as pool:
        [*pool.map(work, range(6))]
    assert counted.launches


def handles_everything(x, holder, items, at, scale):
    view = x[1:]
    for k in range(3):
        view[k] += x[at + k] * scale
        holder.last = x * scale
        items.append(view)
    product = 1
    for _ in range(at):
        product *= 2**40
    return x, view, holder.last, scale, product


@pytest.mark.parametrize("at", [0, 2, 4, 99], ids=["plain", "large", "fails late", "fails at once"])
def test_no_reference_is_leaked_or_lost(at, counted):
    fused, x, holder, items, scale = ab.fuse(handles_everything), np.zeros(6), Plain(), [], 1 / 3

    def counts_after(calls):
        for _ in range(calls):
            try:
                fused(x, holder, items, at, scale)
            except IndexError:
                assert at >= 4
        items.clear()
        vars(holder).clear()
        gc.collect()
        return [sys.getrefcount(each) for each in (x, holder, items, scale)]

    fused(x, holder, items, 0, scale)
    assert counts_after(2) == counts_after(300)
    shared = [sys.getrefcount(each) for each in (x.dtype, None, np.ndarray)]
    counts_after(1000)
    after = [sys.getrefcount(each) for each in (x.dtype, None, np.ndarray)]
    assert after == pytest.approx(shared, abs=300) and counted.launches


def test_arguments_and_results_are_freed(size):
    x, holder = np.zeros(size), Plain()
    results = (fused := ab.fuse(handles_everything))(x, holder, [], 0, 0.5)
    references = [weakref.ref(each) for each in (holder, *results[:3])]
    del x, holder, results
    gc.collect()
    assert [each() is None for each in references] == [True] * 4 and fused
