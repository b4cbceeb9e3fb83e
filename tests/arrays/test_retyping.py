"""`real`, `imag`, fields and `view` are views. The same lines run on NumPy's arrays."""

import numpy as np
import pytest
from array_programs import ALIGNED, PACKED

import abreast as ab
from abreast import simt

SIZES = pytest.mark.parametrize("size", [6, 600_000])
VIEWS = {
    "z.real": np.complex128,
    "z.reshape(2, -1).T[::-1].imag": np.complex64,
    "z.view('f8')[1::2]": np.complex128,
    "z.view('i2')": np.int64,
    "z[2:].view('i8')": np.int32,
    "z.getfield('i2', 2)": np.int64,
    "z['n']": PACKED,
    "z['z'].imag": PACKED,
    "z['v'][:, 1:]": PACKED,
    "z[['x', 'inner']]['inner']['p']": ALIGNED,
}


def agree(program, data):
    def run(wrap):
        return [np.array(x) for x in program(wrap(data.copy()))]

    for found, expected in zip(run(ab.asarray), run(np.asarray), strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@SIZES
@pytest.mark.parametrize("text", VIEWS)
def test_writes_go_both_ways_and_spare_earlier_results(device, text, size, counted):
    def program(z):
        view = eval(text, {"z": z})
        kept = [z.copy(), view + 1]
        z[-2] = 5
        kept += [view.copy(), view[-1].copy()]
        view[1:] += 2
        view[[0, 0, 1]] = view[[1, 0, -1]]
        return [*kept, z, view]

    agree(program, (np.arange(size) % 100).astype(VIEWS[text]))
    assert counted.launches[device] and not counted.fallbacks


@ab.kernel
def exchange(a, b):
    for i in range(simt.grid(1), len(a), simt.gridsize(1)):
        a[i], b[i] = b[i] + 1, a[i]


@SIZES
def test_a_kernel_writes_to_two_parts_of_one_array(device, size):
    z = ab.arange(size) * (1 + 2j)
    before = z.copy()
    exchange[256, 64](z.real, z.imag)
    np.testing.assert_array_equal(z, np.arange(size) * (2 + 1j) + 1)
    np.testing.assert_array_equal(before, np.arange(size) * (1 + 2j))
    with pytest.raises(ab.ConfigError, match="overlaps"):
        exchange[256, 64](z.real, z.view(float)[:size])


def test_a_part_fuses_with_the_formula_of_its_array(device, counted):
    z = ab.arange(100) * (1 + 2j)
    assert (z.real * z.imag).tolist() == [2 * i * i for i in range(100)]
    assert counted.launches == {device: 1}


def test_a_write_to_some_fields_keeps_the_others(device):
    def program(z):
        z[["tag", "n"]] = (7, 8)
        z[["tag", "v"]][[2, 0]] = z[["tag", "v"]][[3, 4]]
        z[["z"]][1:] = z[["z"]][:-1]
        return [z]

    agree(program, np.arange(6).astype(PACKED))


def test_parts_can_be_assigned_and_records_are_views(device):
    def program(z):
        z["z"].real, z["z"].imag = 3, np.arange(6)
        z[1]["v"][2], z[2][2][0] = 9, 8
        for record in z[3:]:
            record["n"] += 1
        return [z, [*z["n"]]]

    agree(program, np.arange(6).astype(PACKED))
    with pytest.raises(TypeError, match="imaginary part"):
        ab.ones(2).imag = 1


def test_memory_that_is_shared_outside_sees_writes_through_a_part(device):
    data = np.zeros(4, complex)
    z = ab.asarray(data, copy=False)
    z.imag[1:] = 2
    z.real[[0, 3]] = 1
    np.from_dlpack(z.real)[2] = 5
    assert data.tolist() == z.tolist() == [1, 2j, 5 + 2j, 1 + 2j]


def test_a_fused_function_reads_and_writes_parts(device):
    def step(part, z):
        part += 1
        z.imag[1:] = part[:-1]
        return z.real

    def program(z):
        result = (ab.fuse(step) if isinstance(z, ab.Array) else step)(z.real, z)
        z += 1
        return z, result

    agree(program, np.arange(6) * (1 + 1j))


@pytest.mark.parametrize("size", [40, 600_000])
def test_a_view_that_numpy_makes_sees_later_writes(device, size):
    def program(x):
        corner = x.reshape(-1, 4)[:3, :3]
        views = np.einsum("ii->i", corner), np.real_if_close(corner)
        x += 1
        return views

    agree(program, np.arange(size).astype(complex))


def test_a_copy_shares_no_memory_and_a_part_does():
    z = ab.asarray(np.ones(9, complex))
    assert np.shares_memory(z[:1], z.imag) and not np.shares_memory(z.real, z.imag)
    assert not np.shares_memory(z, z.copy())
