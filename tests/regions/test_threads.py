"""What another thread or a signal handler does while a region runs, and what it finds after."""

import threading

import numpy as np
import pytest

import abreast as ab
from abreast.transforms.devices import cooperation

PATIENCE = 30
"""In seconds. Only a hang takes so long."""


@pytest.fixture(autouse=True)
def short_stretches(monkeypatch):
    """The reference device is slow."""
    monkeypatch.setattr(cooperation, "PHASES_AT_ONCE", 128)


def ends(function, *args, meanwhile=lambda: None):
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    meanwhile()
    thread.join(PATIENCE)
    return not thread.is_alive()


def wait_for_its_start(counted):
    """Nothing tells of a region that was compiled before, and has not ended."""
    for _ in range(1000):
        if not counted.compiles + counted.launches.total():
            threading.Event().wait(0.001)
    threading.Event().wait(0.2)


class Simulation:
    stop = False

    def __init__(self):
        self.u, self.limit = np.zeros(4), 2**60

    @ab.fuse
    def run(self):
        steps = 0
        while not self.stop:
            self.u += 1
            steps += 1
            if steps == self.limit:
                self.stop = True
        self.steps = steps


def test_a_loop_sees_the_flag_that_stops_it(counted):
    simulation = Simulation()

    def stop_it():
        while not simulation.u[0]:
            threading.Event().wait(0.001)
        simulation.stop = True

    assert ends(simulation.run, meanwhile=stop_it)
    assert simulation.u.tolist() == [simulation.steps] * 4 and counted.launches


def test_a_loop_on_a_device_sees_it_too(device, counted):
    simulation = Simulation()

    def run():
        with ab.on(device):
            simulation.run()

    def stop_it():
        wait_for_its_start(counted)
        simulation.stop = True

    assert ends(run, meanwhile=stop_it)
    assert simulation.u.tolist() == [simulation.steps] * 4


def test_a_loop_sees_a_list_grow(device, counted):
    messages, u = [], np.zeros(4)

    @ab.fuse
    def wait(u):
        while not messages:
            u += 1

    def run():
        with ab.on(device):
            wait(u)

    def post():
        wait_for_its_start(counted)
        messages.append("stop")

    assert ends(run, meanwhile=post) and u[0] > 0


def test_a_loop_sees_an_element_change(device, counted):
    stop, u = np.zeros(1), np.zeros(4)

    @ab.fuse
    def wait(u, stop):
        while not stop[0]:
            u += 1

    def run():
        with ab.on(device):
            wait(u, stop)

    def post():
        wait_for_its_start(counted)
        stop[0] = 1

    assert ends(run, meanwhile=post) and u[0] > 0


def test_an_attribute_that_no_turn_assigns_is_not_stored(counted):
    simulation = Simulation()

    @ab.fuse
    def search(owner, x):
        for each in x:
            if each < 0:
                owner.stop = True

    search(simulation, np.ones(5))
    assert "stop" not in vars(simulation) and counted.launches
    search(simulation, -np.ones(5))
    assert simulation.stop is True


def assign(x, mask):
    x[mask] += 1


def add_where(x, mask):
    np.add(x, 1, out=x, where=mask)


@pytest.mark.parametrize("function", [assign, add_where])
@pytest.mark.parametrize("dtype", [np.int16, np.float64, np.complex64])
def test_a_masked_write_leaves_the_other_elements_to_other_threads(function, dtype):
    fused, x, turns = ab.fuse(function), np.zeros(2**19, dtype), 20
    even = np.arange(x.size) % 2 == 0
    fused(x.copy(), even)

    def work(mask):
        for _ in range(turns):
            fused(x, mask)

    assert ends(work, even, meanwhile=lambda: work(~even))
    assert (x == turns).all()


@pytest.mark.parametrize("count", [1, 100])
def test_a_generator_is_left_unlocked(count):
    rng = np.random.default_rng(0)
    ab.fuse(lambda rng: rng.random())(rng)
    ab.fuse(lambda rng: rng.random(count) * 2)(rng)
    assert ends(rng.random)


def test_what_a_loop_compiles_does_not_depend_on_other_threads(counted):
    halved = ab.fuse(lambda x: x / 2 + 1)

    def elsewhere():
        assert ends(halved, np.ones(3))

    @ab.fuse
    def late(x, meanwhile):
        for turn in iter(range(10)):
            meanwhile.__call__()
            if turn > 7:
                x += np.exp(x)

    late(np.ones(3), int)
    alone = counted.launches.total()
    late(np.ones(3), elsewhere)
    assert counted.launches.total() == 2 * alone + 10


def test_a_sum_of_more_pieces_than_places(counted):
    @ab.fuse
    def total(n):
        odd = np.arange(n) & 1
        return odd.sum()

    assert total(2**31 + 77) == 2**30 + 38
    assert counted.launches.total() == 1
