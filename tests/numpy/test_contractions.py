"""`einsum`, `tensordot` and covariances, under `fuse` and on lazy arrays, against NumPy's."""

import numpy as np
import pytest
from array_oracle import agrees

import abreast as ab
from tests.numpy import table
from tests.numpy.table import sample

ARRAYS = {
    "v": sample(4),
    "s": sample(4, 4),
    "m": sample(3, 4),
    "n": sample(4, 5),
    "c": sample(2, 3, 4),
    "d": sample(2, 4, 5),
}
SUMS = """
    "ij,jk->ik", m, n ; "ij,jk", m, n ; "kj,ji", m, n ; "ij,j", m, v ; "i,i", v, v ; "i,J", v, v
    "ii", s ; "ij->", m ; "ij->j", m ; "ii,ij->ji", s, n ; "i,i->i", v, v * 0 ; ",ij", 2, m
    "...ij,...jk", c, d ; "...j,jk->k...", c, n ; "bij,bjk->kbi", c, d ; "bij,bjk->ik", c, d
    "bij,jk->k", c, n ; "i,ij,j", v, s, v ; "ij,ij->i", m, m[:1] ; "bij,ajk->iabk", c, d
    m, [0, 1], n, [1, 2] ; c, [..., 3], v, [3], [...] ; "i j , j k -> k i", m, n > 0
"""
OPTIMISED = """
    "bij,jk->k", c, n, optimize=True ; "ij,jk->ki", m, n, optimize="greedy"
    "ij,jk,k", m, s, v, optimize=["einsum_path", (1, 2), (0, 1)] ; "iij", d[:, :2], optimize=True
"""
VIEWS = '"ii->i", s ; "ij->ji", m ; "ba", m ; "...j->j...", c ; "iji->ij", c[:, :, :2]'


def calls(text):
    return [
        f"np.einsum({row.strip()})" for row in text.replace("\n", ";").split(";") if row.strip()
    ]


def function_of(row):
    return eval(f"lambda {', '.join(ARRAYS)}: {row}")


def test_einsum_is_compiled():
    table.agree(calls(SUMS)[::2], layouts="C", dtypes="i1", **ARRAYS)
    table.agree(calls(SUMS)[1::2], layouts="F", dtypes="f8", **ARRAYS)
    table.agree(calls(OPTIMISED + VIEWS), layouts="rotated", dtypes="c8", **ARRAYS)


def test_large_pairs_and_paths_that_depend_on_lengths_are_numpys_calls():
    rows = calls(
        '"bij,bkj->kbi", a, a ; "bij,aij", a, a ; "bij,bkj,k", a, a, a[0, :, 0], optimize=1 > 0'
    )
    table.agree(rows, layouts="C", dtypes="f8", runs="with NumPy", rtol=1e-13, a=sample(9, 20, 30))


def test_what_einsum_refuses_is_numpys_error():
    rows = """
        "ij,jk", m, m ; "ii", m ; "i", m ; "ij->ii", s ; "ij->k", m ; "...->", m ; "i1", m
        m, [0, 52]
    """
    table.refuse(calls(rows), m=ARRAYS["m"], s=ARRAYS["s"])
    for row in calls(rows):
        agrees(function_of(row), *ARRAYS.values())


@pytest.mark.parametrize(
    "row",
    [
        *calls(SUMS + OPTIMISED + VIEWS),
        *calls('"ij,jk,kl", m, s, n, optimize=True ; "ij,jk", m[:, :0], n[:0]'),
        *calls('"bij,kj", np.tile(c, (9, 9, 9)), np.tile(m, 9)'),
        *["np.tensordot(c, d, ([0, 2], [0, 1]))", "np.tensordot(v, m, 0)", "np.tensordot(s, s)"],
        "np.linalg.tensordot(c, n, axes=1)",
    ],
)
def test_contractions_of_lazy_arrays_stay_on_the_device(device, row):
    agrees(function_of(row), *ARRAYS.values())


def test_einsum_of_one_operand_is_a_view_that_can_be_written_through():
    def shift(a):
        for _ in range(2):
            np.einsum("ii->i", a)[1:] += 1
            np.einsum("ij->ji", a)[0] *= 2

    expected, plain, lazy = sample(4, 4), sample(4, 4), ab.asarray(sample(4, 4))
    shift(expected), ab.fuse(shift)(plain), shift(lazy)
    assert plain.tolist() == lazy.tolist() == expected.tolist()


COVARIANCES = """
    np.cov(m); np.cov(m, rowvar=False, ddof=2); np.cov(v, v * v, bias=True); np.cov(v); np.cov(m, v)
    np.corrcoef(m); np.corrcoef(n, s, False); np.corrcoef(v)
"""


def test_covariances_are_compiled():
    table.agree(COVARIANCES, layouts="F", dtypes="i4", rtol=1e-13, **ARRAYS)
    table.agree("np.cov(m)", layouts="C", dtypes="c8", rtol=1e-13, **ARRAYS)


def test_covariances_of_lazy_arrays_stay_on_the_device(device):
    data = np.random.default_rng(0).random((300, 20), np.float32)
    agrees(lambda x: (np.cov(x.T), np.corrcoef(x, rowvar=False), np.cov(x[0])), data, exact=False)
