"""Adding, selecting and removing, from inside."""

import asyncio
import inspect
import operator
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import on_device, python

import abreast as ab
from abreast import simt


@ab.switchable
def documented(x: int, scale=2) -> int:
    """Twice x."""
    return x * scale


@pytest.fixture
def combine():
    made = ab.switchable(lambda a, b: a + b)
    made.add("mul", lambda a, b: a * b)
    made.add("sub", operator.sub)
    return made


def test_it_looks_like_its_function():
    assert (documented.__name__, documented.__doc__) == ("documented", "Twice x.")
    assert list(inspect.signature(documented).parameters) == ["x", "scale"]
    assert (documented(3), documented(x=3, scale=4)) == (6, 12)
    assert pickle.loads(pickle.dumps(documented)) is documented


def test_importing_abreast_loads_none_of_it():
    loaded = python("import sys, abreast; print(*sys.modules)").stdout
    assert not any(name in loaded for name in ("switching", "abreast.control", "elftools"))


def test_selecting_and_removing(combine):
    assert combine.implementations == ("default", "mul", "sub")
    assert (combine.selected, combine(5, 3)) == ("default", 8)
    combine.select("mul")
    combine.remove("sub")
    assert (combine.selected, combine(5, 3)) == ("mul", 15)
    combine.remove("mul")
    assert (combine.implementations, combine(5, 3)) == (("default",), 8)


@pytest.mark.parametrize("key", [lambda t: t, *map(operator.attrgetter, ["name", "native_id"])])
def test_one_thread_has_its_own_selection(combine, key):
    with ThreadPoolExecutor(1) as pool:
        there = lambda: pool.submit(combine, 5, 3).result()
        thread = key(pool.submit(threading.current_thread).result())
        combine.select("mul", thread=thread)
        assert (combine(5, 3), there()) == (8, 15)
        combine.select("sub")
        assert (combine(5, 3), there()) == (2, 15)
        combine.select(None, thread=thread)
        assert there() == 2
        combine.select("mul", thread=thread)
        combine.remove("mul")
        assert there() == 2


def test_a_selection_waits_for_its_thread_and_ends_with_it(combine):
    results = []
    first, second = (threading.Thread(target=lambda: results.append(combine(5, 3))) for _ in "12")
    combine.select("mul", thread=first)
    for thread in (first, second):  # The second is usually given the first's ident.
        thread.start()
        thread.join()
    assert results == [15, 8]
    with pytest.raises(ab.ConfigError, match="no running thread"):
        combine.select("mul", thread=first)


def test_blocks_nest_and_stay_in_their_thread(combine):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with combine.using("mul"):
            with pytest.raises(KeyError), combine.using("sub"):
                assert combine(5, 3) == 2
                raise KeyError
            assert (combine(5, 3), pool.submit(combine, 5, 3).result()) == (15, 8)
            combine.remove("mul")
            assert combine(5, 3) == 8


def test_a_block_whose_selection_is_removed_follows_the_block_around_it(combine):
    with combine.using("mul"), combine.using("sub"):
        combine.remove("sub")
        assert (combine.selected, combine(5, 3)) == ("mul", 15)


def test_a_block_stays_with_the_tasks_made_in_it(combine):
    async def later():
        await asyncio.sleep(0)
        return combine(5, 3)

    async def main():
        with combine.using("mul"):
            inside = asyncio.create_task(later())
        return await asyncio.gather(inside, later())

    assert asyncio.run(main()) == [15, 8]


def test_between_switches_a_call_runs_no_code_of_abreasts(combine):
    with combine.using("mul"):
        combine.select("sub", thread=threading.current_thread())
    combine.select(None, thread=threading.current_thread())
    files = []
    sys.setprofile(lambda frame, *_: files.append(frame.f_code.co_filename))
    combine(5, 3)
    sys.setprofile(None)
    assert set(files) == {__file__}


def test_a_call_finishes_on_the_implementation_it_began_with(combine):
    def leaving(a, b):
        combine.remove("leaving")
        return "finished", combine(a, b)

    combine.add("leaving", leaving)
    combine.select("leaving")
    assert combine(5, 3) == ("finished", 8)


def test_a_named_function_loads_on_first_use(combine, module):
    combine.add("late", "written_late:Maths.power")
    module("written_late", "class Maths:\n    power = staticmethod(lambda a, b: a**b)")
    assert "written_late" not in sys.modules
    combine.select("late")
    assert combine(5, 3) == 125


def test_methods_and_coroutines():
    class Account:
        balance = 10

        @ab.switchable
        async def worth(self):
            return self.balance

    async def doubled(account):
        return 2 * account.balance

    Account.worth.add("doubled", doubled)
    Account.worth.select("doubled")
    assert asyncio.run(Account().worth()) == 20


def test_device_code_uses_the_current_selection(device, combine):
    @ab.kernel
    def apply(xs, out, f):
        out[simt.grid(1)] = f(xs[simt.grid(1)], 3)

    xs, out = np.arange(4), np.zeros(4, int)
    assert on_device(lambda x: combine(x, 3), xs).tolist() == list(xs + 3)
    recorded = ab.map(combine, ab.asarray(xs), 3)
    with combine.using("sub"):
        apply[1, 4](xs, out, combine)
        assert recorded.tolist() == list(xs + 3)
    assert out.tolist() == list(xs - 3)


def test_an_offloaded_site_uses_the_current_selection(combine):
    @ab.offload
    def total(n):
        return sum(combine(i, 3) for i in range(n))

    for name, expected in [("default", 5250), ("mul", 14850)]:
        before = ab.stats().launches["cpu"]
        with ab.on("cpu"), combine.using(name):
            assert total(100) == expected
        assert ab.stats().launches["cpu"] > before


def test_kernels_are_implementations():
    @ab.switchable
    @ab.kernel
    def fill(out):
        out[simt.grid(1)] = 1

    @ab.kernel
    def count(out):
        out[simt.grid(1) % 4] = simt.grid(1) % 4

    fill.add("count", count)
    fill.add("numpy", lambda out: out.fill(7))
    out, seen = np.zeros(4, int), []
    for name in fill.implementations:
        fill.select(name)
        fill[1, 4](out)
        seen.append(out.tolist())
    assert seen == [[1] * 4, [0, 1, 2, 3], [7] * 4]
    fill.select("count")
    fill.forall(4)(out)
    assert out.tolist() == [0, 1, 2, 3]


async def waiting(a, b): ...


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda s: s.select("fast"), "no implementation 'fast'\nChoose one of: default, mul, sub"),
        (lambda s: s.select(None), "no implementation None"),
        (lambda s: s.using("fast"), "no implementation 'fast'"),
        (lambda s: s.remove("fast"), "no implementation 'fast'"),
        (lambda s: s.remove("default"), "cannot be removed"),
        (lambda s: s.select("sub", thread="nobody"), "no running thread 'nobody'"),
        (lambda s: s.add("mul", min), "has 'mul' already"),
        (lambda s: s.add(min, min), "cannot be named"),
        (lambda s: s.add("x", 3), "cannot be called"),
        (lambda s: s.add("x", lambda a: a), r"it takes \(a\), and the calls are for \(a, b\)"),
        (lambda s: s.add("x", lambda a, b, *, c: a), "does not fit"),
        (lambda s: s.add("x", waiting), "only one of them is `async`"),
        (lambda s: s.add("x", ab.kernel(lambda a, b: None)), "give no blocks and threads"),
        (lambda s: s.add("x", "operator.add"), "does not name a Python function"),
        (lambda s: (s.add("x", "no_such_module:f"), s.select("x")), "cannot be imported"),
        (lambda s: (s.add("x", "operator:plus"), s.select("x")), "operator has no 'plus'"),
        (lambda s: (s.add("x", "operator:neg"), s.select("x")), "does not fit"),
        (lambda s: (s.add("x", s), s.select("x")), "the switchable itself"),
        (lambda s: (s.add("x", ab.fuse(s)), s.select("x")), r"(?s)itself.*__wrapped__"),
        (lambda s: documented.add("x", lambda x, scale: x), "does not fit"),
    ],
)
def test_a_mistake_is_refused_and_changes_no_selection(combine, mistake, message):
    combine.select("mul")
    with pytest.raises(ab.AbreastError, match=message):
        mistake(combine)
    assert combine(5, 3) == 15
