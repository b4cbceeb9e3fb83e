"""Rows, records and choices among arrays, in kernels that write to what they read."""

import copy

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast import simt

rng = np.random.default_rng(7)


def agrees_in_place(function, *arrays):
    """Thread `i` calls `function(i, *arrays)`, for each row of the first."""
    expected = copy.deepcopy(arrays)
    for i in range(len(arrays[0])):
        function(i, *expected)
    ab.kernel(lambda *arrays: function(simt.grid(1), *arrays))[1, len(arrays[0])](*arrays)
    for actual, wanted in zip(arrays, expected, strict=True):
        assert (actual == wanted).all()


def test_a_short_row_is_computed_where_it_is_written(device):
    def swap(i, places, speeds):
        new = places[i] + speeds[i]
        places[i, 0] = new[1]
        places[i, 1] = new[0]

    agrees_in_place(swap, rng.random((8, 2)), rng.random((8, 2)))


def test_rows_are_assigned_and_changed_in_place(device):
    def change(i, bodies, rows, cube):
        body, row = bodies[i], rows[i]
        body.at += rows[i] * 2
        body.turn = (i, 7)
        row[:] = row[::-1]
        row *= body.at
        rows[i] += 3
        cube[i] = i
        cube[i, 1:, ::3] = -1

    bodies = np.ones(8, [("at", "f8", 3), ("turn", "i4", (2, 2))]).view(np.recarray)
    agrees_in_place(change, bodies, rng.random((8, 3)), np.zeros((8, 3, 100)))


def after_a_write(xs, out):
    new = xs * 2
    xs[0] = 1
    out[0] = new[0]


def before_a_write_in_a_loop(xs, out):
    for x in [xs[i] * 2 for i in range(len(xs))]:
        xs[-1] = x


def after_a_barrier(xs, out):
    new = xs * 2
    simt.syncthreads()
    xs[simt.threadIdx.x] = new[0]


def with_effects(xs, out):
    for _ in [simt.atomic.add(xs, i, 1) for i in range(len(xs))]:
        out[0] = 1


@pytest.mark.parametrize("function", [after_a_write, after_a_barrier])
def test_a_long_row_is_stored_if_its_operands_may_change(device, function):
    xs, out = np.full(100, 3.0), np.zeros(1)
    ab.kernel(function)[1, 4](xs, out)
    assert (out if function is after_a_write else xs[:4]).tolist() in ([6], [6] * 4)


@pytest.mark.parametrize("function", [before_a_write_in_a_loop, with_effects])
def test_a_long_list_is_refused_once_its_operands_may_have_changed(function):
    with pytest.raises(ab.UnsupportedError, match=r"(?s)too long to keep.*in a loop"):
        ab.kernel(function)[1, 4](np.zeros(100), np.zeros(1))


def test_a_long_row_can_be_used_while_other_arrays_are_written(device):
    def double(i, rows, out):
        for _ in range(2):
            new = rows[i] * 2
            for x in [y + 1 for y in new]:
                out[i] += x
            rows[i, 0] = out[i]

    agrees_in_place(double, rng.random((8, 100)), np.zeros(8))


def test_the_target_of_an_augmented_assignment_is_evaluated_once(device):
    @ab.kernel
    def append(counts, out, records):
        out[simt.atomic.add(counts, 0, 1)] += 5
        records[simt.atomic.add(counts, 1, 1)].x += 5

    append[1, 4](
        counts := np.zeros(2, int), out := np.zeros(8), records := np.zeros(8, [("x", "f8")])
    )
    assert counts.tolist() == [4, 4] and out.tolist() == records["x"].tolist() == [5] * 4 + [0] * 4


@pytest.mark.parametrize("step", [1, 2])
def test_a_record_is_written_around_the_fields_that_its_view_hides(device, step):
    @ab.kernel
    def store(records):
        records[0] = (1, 2)

    whole = np.array([(5, 6, 7)] * 3, [("x", "f4"), ("y", "f4"), ("z", "f4")])
    store[1, 1](whole[["x", "z"]][::step])
    assert whole.tolist() == [(1, 6, 2), (5, 6, 7), (5, 6, 7)]


def test_a_field_that_is_a_big_endian_array(device):
    def double(i, records):
        records[i]["at"][0] += records[i]["at"][1]

    agrees_in_place(double, records := np.array([((1, 2),)], [("at", ">f4", 2)]))
    assert ab.map(lambda record: record.at[0], records).tolist() == [3]


def test_shared_arrays_swap_roles(device):
    @ab.kernel
    def smooth(xs, rounds):
        old, new = simt.shared.array(40, xs.dtype), simt.shared.array(40, xs.dtype)
        t = simt.threadIdx.x
        old[t] = xs[t]
        for _ in range(rounds):
            simt.syncthreads()
            new[t] = old[t] + old[t - 1]
            old, new = new, old
        xs[t] = old[t]

    expected = (xs := rng.integers(99, size=40)).copy()
    smooth[1, 40](xs, 3)
    for _ in range(3):
        expected += np.roll(expected, 1)
    assert_same_bits(xs, expected)


def test_each_thread_chooses_among_arrays(device):
    def rotate(i, a, b, c):
        for _ in range(i % 4):
            a, b, c = b, c, a
        (a if i % 5 else c[::-1][::-1])[i] = b[i] + len(c)

    agrees_in_place(rotate, rng.random(20), rng.random(21), rng.random(22))


def test_an_atomic_on_a_chosen_array(device):
    @ab.kernel
    def count(even, odd):
        simt.atomic.add(odd if simt.grid(1) % 2 else even, 0, 1)

    count[1, 9](*(counts := np.zeros((2, 1), np.int32)))
    assert counts.tolist() == [[5], [4]]


def test_an_array_that_is_new_in_each_turn_is_carried(device):
    @ab.kernel
    def chain(xs):
        last = np.zeros(1)
        for x in xs:
            own = simt.local.array(1, xs.dtype)
            own[0] = x
            own[0] += 2 * last[0]
            last = own
        xs[0] = last[0]

    chain[1, 1](xs := np.array([1.0, 2.0, 3.0]))
    assert xs[0] == 11
