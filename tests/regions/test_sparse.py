"""Products of SciPy's compressed sparse rows under `fuse`, which have SciPy's bits."""

import sys

import numpy as np
import pytest
from oracle import assert_same_bits
from scipy import sparse

import abreast as ab


def matrix(kind=sparse.csr_array, dtype="f8", shape=(70, 90), index="i4"):
    """One with empty rows, a long one, and entries that are repeated and in no order."""
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 6, shape[0])
    counts[shape[0] // 2 :][:1] = 40
    starts = np.concatenate([[0], counts.cumsum()]).astype(index)
    columns = rng.integers(0, shape[1], starts[-1]).astype(index)
    return kind((numbers(dtype, starts[-1]), columns, starts), shape)


def numbers(dtype, *shape):
    real, imaginary = 40 * np.random.default_rng(1).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real.round(2)).astype(dtype)


def without_scipy(function, *args):
    """The result of a warm call, which must not run any of SciPy's Python."""
    function(*args)
    files = set()
    sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
    try:
        return function(*args)
    finally:
        sys.setprofile(None)
        assert not [name for name in files if "scipy" in name], ab.explain(function)


@pytest.mark.parametrize(
    "product, a, x",
    [
        (lambda a, x: a @ x, matrix(), numbers("f8", 90)),
        (lambda a, x: a.dot(x[::-2]), matrix(dtype="f4", index="i8"), numbers("f4", 180)),
        (lambda a, x: a * x + a.shape[0], matrix(sparse.csr_matrix, "i2"), numbers("f4", 90)),
        (lambda a, x: a @ x.T, matrix(dtype="c16"), numbers("c8", 3, 90)),
        (lambda a, x: a @ x[:, None], matrix(dtype="i1"), numbers("i1", 90)),
        (lambda a, x: a @ (x > 40), matrix(dtype="?"), numbers("f8", 90)),
        (lambda a, x: a @ x, matrix(shape=(0, 1)), numbers("f8", 1)),
    ],
)
def test_a_product_has_scipys_bits(product, a, x):
    with ab.on("cpu"):
        found = without_scipy(ab.fuse(product), a, x)
    assert type(found) is np.ndarray and found.flags.c_contiguous
    assert_same_bits(found, product(a, x))


def iterate(a, x, steps):
    for _ in range(steps):
        x = a @ x / 100 + x
    return x


@pytest.mark.parametrize("place", [np.asarray, ab.asarray])
def test_a_solvers_loop_runs_on_the_device(device, place, counted):
    a, x = matrix(shape=(90, 90)), numbers("f8", 90)
    found = without_scipy(ab.fuse(iterate), a, place(x), 3)
    assert type(found) is type(place(x)) and counted.launches[device]
    assert_same_bits(np.asarray(found), iterate(a, x, 3))


def test_a_matrix_is_read_afresh_at_each_call():
    fused, a, x = ab.fuse(iterate), matrix(shape=(90, 90)), numbers("f8", 90)
    for change in (
        "a.data[:] *= 2",
        "a.indices[:] = a.indices[::-1]",
        "a.data = a.data.astype('f')",
    ):
        fused(a, x, 2)
        exec(change)
        assert_same_bits(fused(a, x, 2), iterate(a, x, 2))
    for other in (a.tocsc(), a.tocoo(), a[:50, :50]):
        assert_same_bits(fused(other, y := x[: other.shape[0]], 2), iterate(other, y, 2))
    with pytest.raises(ValueError, match="dimension mismatch"):
        fused(a, x[1:], 2)


@pytest.mark.parametrize(
    "damage",
    [
        *("a.indices[7] = 90", "a.indices[7] = -1", "a.indptr[-1] += 1", "a.indptr[3] = 10**9"),
        *("a.indptr[0] = -1", "a.indptr = a.indptr[1:]", "a.data = a.data[1:]"),
    ],
)
def test_a_malformed_matrix_is_left_to_scipy(damage, monkeypatch):
    def refuse(*_):
        raise LookupError("SciPy would read out of bounds")

    a, x = matrix(shape=(90, 90)), numbers("f8", 90)
    (fused := ab.fuse(iterate))(a, x, 2)
    monkeypatch.setattr(sparse.csr_array, "_matmul_vector", refuse)
    exec(damage)
    with pytest.raises(LookupError):
        fused(a, x, 2)


def test_indices_that_the_loop_spoils_are_never_followed_out_of_bounds():
    def spoil(a, x):
        for _ in range(2):
            a.indices[-1] = a.indptr[-1] = 2**31 - 1
            a.indices[-2] = a.indptr[-3] = -(2**31)
            y = a @ x
        return y

    a, x = matrix(), numbers("f8", 90)
    with ab.on("cpu"):
        assert_same_bits(ab.fuse(spoil)(a.copy(), x)[:60], (a @ x)[:60])


def test_a_loop_of_products_may_return():
    def power(a, x):
        for k in range(5):
            x = a @ x
            if k == 3:
                return x
        return None

    args = matrix(shape=(20, 20)), numbers("f8", 20)
    assert_same_bits(without_scipy(fused := ab.fuse(power), *args), power(*args))
    assert "Python" not in ab.explain(fused)
