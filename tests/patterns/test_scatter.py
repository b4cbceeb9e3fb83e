"""`ufunc.at` and weighted counts on a device, which have NumPy's bits."""

import numpy as np
import pytest
from array_oracle import agrees
from oracle import assert_same_bits

import abreast as ab

rng = np.random.default_rng(0)


def uneven(size, length):
    """Indices of both signs, a few of which are very common."""
    return (rng.random(size) ** 6 * length).astype(int) - length // 2


def numbers(dtype, *shape):
    real, imaginary = rng.standard_normal((2, *shape)) * 10.0 ** rng.integers(0, 3, shape)
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


@pytest.mark.parametrize(
    "name, dtype, given, length",
    [
        ("add", "f8", "f8", 7),
        ("add", "f4", "f8", 300),
        ("add", "f4", "f4", 70_000),
        ("add", "c8", "c8", 1),
        ("add", "i8", "i8", 300),
        ("add", "i4", "i8", 7),
        ("add", "i1", "i1", 300),
        ("add", "?", "?", 300),
        ("subtract", "f8", "i4", 256),
        ("maximum", "f4", "f4", 300),
        ("bitwise_xor", "i4", "i4", 300),
    ],
)
def test_elements_are_combined_in_order_on_the_device(device, counted, name, dtype, given, length):
    expected, indices, values = numbers(dtype, length), uneven(3000, length), numbers(given, 3000)
    found = ab.asarray(expected)
    before = found + found
    getattr(np, name).at(found, ab.asarray(indices), ab.asarray(values))
    assert counted.fallbacks == counted.bytes_to_host == 0 and counted.launches[device]
    assert_same_bits(before.numpy(), expected + expected)
    getattr(np, name).at(expected, indices, values)
    assert_same_bits(found.numpy(), expected)


@pytest.mark.parametrize(
    "call",
    [
        "a, (i, i), 0.1",
        "a.T[::-1], (slice(1, 3), i), a[0, :2, None]",
        "a, [0, 0, -1], a[1]",
        "a, a > 0, 1",
        "a, (1, 2), 3",
        "a, i[:0], 1",
        "a, i, np.ones(3)",
    ],
)
def test_every_kind_of_key_and_value(device, call):
    def added(a, i):
        np.add.at(*eval(call, {"a": (a := a.copy()), "i": i, "np": np}))
        return a

    agrees(added, numbers("f4", 5, 4), uneven(50, 4))


def test_an_index_out_of_range_changes_nothing(device):
    a = ab.ones(4)
    with pytest.raises(IndexError):
        np.add.at(a, ab.arange(6), 1)
    assert a.tolist() == [1] * 4


def test_weighted_counts_stay_on_the_device(device, counted):
    groups, weights = uneven(3000, 300) + 150, numbers("f4", 3000)
    ab.evaluate(totals := ab.bincount(ab.asarray(groups), ab.asarray(weights), 310))
    assert counted.fallbacks == 0 and counted.bytes_to_host <= 8
    assert_same_bits(totals.numpy(), np.bincount(groups, weights, 310))
    agrees(lambda x, w: np.histogram(x, 9, weights=w), groups, weights.astype(float))
    agrees(np.bincount, groups - 1, weights)


def test_a_fused_function_scatters_on_the_device(remote, counted):
    def deposit(grid, cells, charges):
        for _ in range(3):
            np.add.at(grid, cells, charges * grid[cells])

    arrays = numbers("f8", 300), uneven(3000, 300), numbers("f8", 3000) / 1e4
    lazy = [*map(ab.asarray, arrays)]
    ab.fuse(deposit)(*lazy), deposit(*arrays)
    assert counted.bytes_to_host < 100
    assert_same_bits(lazy[0].numpy(), arrays[0])


def test_a_device_with_no_room_leaves_it_to_the_cpu(remote):
    groups, weights = uneven(100_000, 300) + 150, numbers("f8", 100_000)
    ab.configure(memory_limit=ab.stats().device_bytes + 2_000_000)
    try:
        agrees(np.bincount, groups, weights)
    finally:
        ab.configure(memory_limit="none")
