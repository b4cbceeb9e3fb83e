"""Arrays whose rows stay on several devices, and the choice between a team and its members."""

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast import config, simt
from abreast.runtime import registry
from abreast.runtime.placement import trials

rng = np.random.default_rng(0)
GRID, WEIGHTS = rng.random((2, 200, 50))
ROW_BYTES = GRID[0].nbytes


@pytest.fixture
def team(remote):
    """A device beside the CPU, or beside the reference device so that both have memories."""
    with ab.on(remote, other := "cpu" if remote == "reference" else "reference"):
        yield {remote, other}


def in_place(u, weights):
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    u[1:-1, 1:-1] = around * weights[1:-1, 1:-1] / 2
    u[:, 0] = u[:, 1]
    u[-1] = 0.5
    return u


def on_a_copy(u, weights):
    new = u.copy()
    new[1:] = 0.5 * (u[1:] + u[:-1])
    return new * weights + 0.25


@pytest.mark.parametrize("step", [in_place, on_a_copy])
def test_only_halos_travel_from_step_to_step(team, counted, step):
    u, weights, expected = ab.asarray(GRID), ab.asarray(WEIGHTS), GRID.copy()
    for turn in range(6):
        if turn == 2:
            counted.reset()
        ab.evaluate(u := step(u, weights))
        expected = step(expected, WEIGHTS)
        assert float(abs(u).max()) == abs(expected).max()
    assert team <= {*counted.launches} and not counted.fallbacks
    assert 0 < counted.bytes_to_device + counted.bytes_to_host < 4 * 30 * ROW_BYTES
    assert_same_bits(u.numpy(), expected)


@ab.kernel
def negate(xs):
    xs[simt.grid(1), 0] *= -1


def written(change):
    def use(x):
        before = x + 0
        change(x)
        return np.array([np.array(x + 1), np.array(before), np.array(x)])

    return use


USES = {
    "sum": lambda x: x.sum(),
    "column sums": lambda x: x.sum(axis=0),
    "row scans": lambda x: ab.cumsum(x, axis=1)[::-1] + 1,
    "sort": lambda x: ab.sort(x.ravel()),
    "transposed": lambda x: x.T * 2,
    "element": written(lambda x: x.__setitem__((150, 3), 7)),
    "across rows": written(lambda x: x.reshape(-1, 400).__setitem__(np.s_[1:, 3:], 7)),
    "backwards": written(lambda x: x.__setitem__(np.s_[::-2], x[::2])),
    "masked": written(lambda x: x.__setitem__(x > 1, 0)),
    "kernel": written(lambda x: negate[2, 100](x)),
    "exported": lambda x: (np.asarray(x), x.__setitem__(np.s_[1:], 0), np.array(x))[::2],
}


@pytest.mark.parametrize("name", USES)
def test_a_divided_array_is_an_array_like_any_other(name):
    with ab.on("cpu"):
        expected = np.array(USES[name](ab.asarray(GRID) * 2))
    with ab.on("cpu", "reference"):
        ab.evaluate(x := ab.asarray(GRID) * 2)
        assert "reference" in ab.explain(x)
        assert_same_bits(np.array(USES[name](x)), expected)


def test_a_write_that_a_shard_has_no_room_for_is_made_on_the_host(monkeypatch):
    monkeypatch.setattr(config.MEMORY_LIMIT, "_value", [GRID.nbytes])
    with ab.on("cpu", "reference"):
        x = ab.asarray(GRID)
        x[1:] = 3
    assert_same_bits(x.numpy(), np.concatenate([GRID[:1], np.full((199, 50), 3.0)]))


def test_totals_that_overflow_on_the_way_are_mended_as_they_are_whole():
    xs = np.ones((3000, 2))
    xs[0], xs[2048:] = 0, 1e300
    for job in (lambda x: x.prod(axis=0), lambda x: x.cumprod(axis=0), lambda x: x.cumprod()):
        with ab.on("cpu", "reference"), np.errstate(all="ignore"):
            assert_same_bits(np.array(job(ab.asarray(xs))), job(xs))


def test_a_scan_of_several_groups_of_tiles_has_the_same_bits():
    xs = rng.random(2**20 + 5000, np.float32)
    with ab.on("cpu"):
        expected = ab.cumsum(xs).numpy()
    with ab.on("cpu", "reference"):
        assert_same_bits(ab.cumsum(xs).numpy(), expected)


@pytest.mark.parametrize(("split_seconds", "winner"), [(3, "reference"), (0.5, "cpu+reference")])
def test_a_team_is_kept_only_if_it_beats_its_fastest_member(split_seconds, winner):
    team, cpu, gpu = map(registry.find, ("cpu+reference", "cpu", "reference"))
    record, seconds, chosen = trials.Trials(), {team: split_seconds, gpu: 1, cpu: 10}, []
    for _ in range(20):
        chosen.append(device := record.choose(team, {cpu: 1, gpu: 10}))
        record.note(device, seconds[device])
    assert chosen[0] is team and cpu not in chosen
    assert {device.name for device in chosen[4:]} == {winner}


def test_a_large_job_that_repeats_is_tried_on_one_device(counted, monkeypatch):
    monkeypatch.setattr(trials, "LEAST_SIZE", 0)
    used = []
    for _ in range(2):
        counted.reset()
        with ab.on("reference", "cpu"):
            assert (
                ab.tabulate(lambda i: i * i - 7, 5000).numpy() == np.arange(5000) ** 2 - 7
            ).all()
        used.append(len(counted.launches))
    assert used == [2, 1]
