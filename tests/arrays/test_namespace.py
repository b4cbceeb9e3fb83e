"""`ab.f(...)` against `np.f(...)`. Each case is an expression, in which `xp` is either."""

import importlib

import numpy as np
import pandas as pd
import pytest
import scipy.special
from oracle import assert_same_bits, python

import abreast as ab
from abreast.arrays import dispatch
from abreast.arrays.functions.ufunc_table import Ufunc

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DATA = {
    "v": np.linspace(-3, 4, 37) ** 3,
    "f": np.linspace(-2, 2, 37, dtype=np.float32),
    "odd": np.array([np.nan, np.inf, -np.inf, -0.0, 0.5, 1.5, 2.5, -1e300, 1.255]),
    "z": np.array([1 + 2j, -3.5j, np.nan + 1j, -4]),
    "u": np.array([0, 5, 200, 255], np.uint8),
    "i": np.array([2, 0, -1, 2]),
    "m": np.arange(35.0).reshape(5, 7),
    "t": np.arange(24).reshape(2, 3, 4),
    "r": np.array([(1, 2.5), (3, 4.5)], "i4,f8"),
    "s": np.array(2.5),
    "none": np.zeros((0, 7)),
}


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" | ")]


EVERYWHERE = cases("""
    xp.arange(0.1, 30, 0.7, dtype=np.float32) | xp.linspace(-1, 7.3, 41) | xp.tril(m, 1)
    xp.concatenate([v[::-1], u, f[3:]]) | xp.roll(m, 3, 1) - m | xp.where(v > 0, f, 0.1)
""")

CREATION = cases("""
    xp.zeros((2, 3)) | xp.zeros(3, bool) | xp.zeros(()) | xp.zeros((0, 2), np.int8)
    xp.zeros(np.array([2, 3])) | xp.ones((2, 3), np.complex64, order="F") | xp.ones(i[0])
    xp.empty((4, 2), int).shape | xp.empty_like(f).dtype | xp.identity(3)
    xp.full(3, 7) | xp.full(2, 2.9, int) | xp.full((2, 4), i) | xp.full(3, s, np.float32)
    xp.zeros_like(m.T) | xp.ones_like(u, float, shape=2) | xp.full_like(i, 1.5)
    xp.zeros_like([1, 2]) | xp.zeros(2, device="cpu")
    xp.arange(5) | xp.arange(stop=4) | xp.arange(9, -3, -4) | xp.arange(3, 1) | xp.arange(i[0])
    xp.arange(-0.0, 1, 0.1) | xp.arange(1e9, 1e9 + 3, 0.01) | xp.arange(0.5, 5, 1.7, dtype=int)
    xp.arange(250, 260, dtype=np.uint8) | xp.arange(f[0], f[-1], np.float32(0.3))
    xp.linspace(0, 1, 7, endpoint=False) | xp.linspace(3, 3, 4) | xp.linspace(f[1], 9, 30)
    xp.linspace(-5, 5, 8, dtype=int) | xp.linspace(0, 1, 4, retstep=True)
    xp.linspace(0.1, 7, 33, dtype=np.float32)
    xp.eye(3, 5, 1) | xp.eye(2, k=-9) | xp.eye(0) | xp.tri(3, 4, -1, bool)
    xp.triu(t, 1) | xp.tril(i) | xp.diag(m, 1) | xp.diag(i, -2) | xp.diag(i, 1)
    xp.meshgrid(i, f) | xp.meshgrid(i, u, [1, 2], indexing="ij") | xp.meshgrid(i, u, sparse=True)
    xp.array(m.T, order="C") | xp.array(i, float, ndmin=3) | xp.array([[1, 2], [3, 4]])
    xp.array([i, u]) | xp.array([[s, 1], (f[0], True)]) | xp.array([f[0], 1.0])
    xp.array([v, f], np.float32) | xp.ascontiguousarray(s) | xp.asanyarray(u, int)
    xp.copy(m) | xp.astype(f, np.int8)
""")

ELEMENTWISE = cases("""
    xp.add([1, 2], 3) | xp.sqrt(2.0) | xp.multiply(np.float32(2), 0.1) | xp.pow(i, 2)
    xp.add(u, u, dtype=np.int16) | xp.divmod(i, 2) | xp.signbit(odd) | xp.negative(range(3))
    xp.add(i, 1, i) | xp.subtract(v, 1, out=v, where=f > 0) | xp.add(i, 1, out=np.zeros(4))
    xp.add.reduce(t) | xp.multiply.outer(i, [1, 2]) | xp.add.identity
    xp.where(i, u, 7) | xp.where(m > 9, 1, 0.5) | xp.where(True, 1, 2) | xp.where(i > 0, z, i)
    xp.select([i > 1, i > -1], [f[:4], 9], 3) | xp.select([f > 1], [f])
    xp.clip(odd, -1, 2) | xp.clip(u, -5, 300) | xp.clip(u, 3, None) | xp.clip(f, max=0.3)
    xp.clip(i, 0.5, u) | xp.clip(i, 3, 1) | xp.clip(v, 0, 1, out=v) | m.clip(3, 9)
    xp.round(odd) | xp.round(odd, 2) | xp.round(f, 3) | xp.round(u, -1) | xp.round(z) | i.round()
    xp.real(z) | z.imag | xp.real(v) | xp.imag(u) | z[0].real | xp.angle(z[1::2], deg=True)
    xp.nan_to_num(odd) | xp.nan_to_num(z, nan=1) | xp.nan_to_num(odd, False, 1, 2, 3) is odd
    xp.isposinf(odd) | xp.isneginf(odd) | xp.isclose(odd, odd + 1e-9) | xp.isclose(1, 1.0)
    xp.isclose(odd, odd, equal_nan=True) | xp.isclose(u, 4, atol=1) | xp.allclose(v, v + 1e-3)
    xp.array_equal(odd, odd) | xp.array_equal(odd, odd, True) | xp.array_equal(i, v)
    xp.polyval([2, -1, 0.5], v) | xp.polyval(i, 3)
""")

MANIPULATION = cases("""
    xp.reshape(m.T, -1) | xp.reshape([1, 2], (2, 1)) | xp.ravel(m, "F") | xp.permute_dims(t)
    xp.flip(t) | xp.flip(t, (0, 2)) | xp.flip(s) | xp.fliplr(m) | xp.flipud(m) | xp.rot90(m, 3)
    xp.moveaxis(t, 0, -1) | xp.rollaxis(t, 2) | xp.expand_dims(i, 0) | xp.squeeze(m[:1])
    xp.split(m, [1, 3]) | xp.array_split(v, 5) | xp.hsplit(t, 3) | xp.vsplit(t, 2) | xp.dsplit(t, 2)
    xp.unstack(t, axis=1) | xp.unstack(i) | xp.atleast_1d(s, i) | xp.atleast_2d(3)
    xp.atleast_3d(m)
    xp.broadcast_arrays(t, i, 1.0) | xp.broadcast_to(i, (2, 4)) | xp.linalg.diagonal(t)
    xp.concat([m, none, m[::2]]) | xp.concatenate([m, m.T], None) | xp.concatenate(t, -1)
    xp.concatenate([[0], i], dtype=np.float32) | xp.take(r, i % 2) | xp.hstack([1.0, 2] * 9)
    xp.roll(t, i[1:3], (0, 2)) | xp.pad(m, np.array([[1, 2]])) | xp.pad(m, ((1, 1), (0, 0)))
    xp.concatenate([t[..., 1:], t], 2) | xp.concatenate([t, t[:, ::2]], 1) | xp.tile(m.T, 1)
    xp.concatenate([none, none]) | xp.concatenate([i[k % 3 :] for k in range(70)])
    xp.stack([v, f], -1) | xp.stack([s, s + 1]) | xp.hstack([1, i]) | xp.hstack([m, m])
    xp.vstack([m, v[:7]]) | xp.dstack([m, m]) | xp.column_stack([v[:5], m]) | xp.append(m, 1)
    xp.roll(v, 1) | xp.roll(v, -40) | xp.roll(v, 0) | xp.roll(m, 9) | xp.roll(none, 1, 0)
    xp.roll(t, (1, -1), (1, 2)) | xp.roll(m, (1, 2), 0) | xp.roll(s, 1)
    xp.pad(v, 2) | xp.pad(m, ((1, 0), (2, 3)), constant_values=((1, 2), (3, 4)))
    xp.pad(i, 1, constant_values=2.7) | xp.pad(m, (1, 9), "edge") | xp.pad(m, (2, 4), "reflect")
    xp.pad(v, (37, 1), "symmetric") | xp.pad(m, (1, 3), mode="wrap")
    xp.tile(i, 3) | xp.tile(m, (2, 1, 3)) | xp.tile(m.T, 2) | xp.tile(i, 0) | xp.tile(s, 2)
    xp.repeat(m, 2) | xp.repeat(m, 3, 0) | xp.repeat(7, 3) | i.repeat([2])
    xp.take(m, i) | xp.take(t, i, 1) | xp.take(m, 3) | xp.take(m, [[1], [2]], axis=-1)
    xp.take(i, u, mode="wrap") | xp.take(v, i * 99, mode="clip")
    xp.take_along_axis(t, t % 3, 1) | xp.take_along_axis(m, i[None], 1)
    xp.copyto(v, f), v | xp.copyto(m, 3, where=m > 9), m | xp.copyto(i, v[:4], "unsafe"), i
    xp.linalg.norm(m) | xp.linalg.norm(i, 1) | xp.linalg.norm(m, np.inf, 1, True)
    xp.linalg.norm(z[:2]) | xp.linalg.matrix_norm(t) | xp.linalg.vector_norm(t, axis=(0, 2))
""")

ON_NUMPY = cases("""
    xp.zeros(2, "U3") | xp.ones(2, ">f8").tolist() | xp.arange(2, dtype=complex) | xp.array(["a"])
    xp.linspace([0, 1], 5, 3) | xp.linspace(0, 1, 1) | xp.sin(u) | xp.round(i > 0)
    xp.where(i > 0, "a", "b") | xp.add(np.ma.array([1, 2], mask=[0, 1]), 1).mask
    xp.pad(m, 2, "mean") | xp.pad(i, 9, "reflect") | xp.pad(i, 1, "reflect", reflect_type="odd")
    xp.repeat(i, u) | xp.concatenate([u, 1], None) | xp.delete(m, 1, 0) | xp.gradient(v)
    xp.zeros(2, r.dtype) | xp.concatenate([r, r[::-1]]) | xp.arange(0, 2**60 + 1, 2**60)
    xp.linalg.norm(m, 2) | xp.linalg.solve(m[:2, :2], v[:2]) | xp.linalg.qr(m).R | xp.fft.rfft(v)
""")

WRONG = cases("""
    xp.zeros(-1) | xp.zeros(2.0) | xp.zeros(2, "nonsense") | xp.full(2, 300, np.uint8)
    xp.full(3, i) | xp.arange(0, 5, 0) | xp.arange(np.inf) | xp.arange() | xp.linspace(0, 1, -1)
    xp.eye(-1) | xp.diag(t) | xp.meshgrid(i, indexing="ji") | xp.array([i, v])
    xp.array(i, float, copy=False) | xp.add(i, v) | xp.add(i) | xp.add(u, 256) | xp.invert(v)
    xp.where(i, 1) | xp.where(i, v, 0) | xp.select([i], [i]) | xp.clip(u, 300, 400)
    xp.round(v, 1.5) | xp.isclose(i, v) | xp.reshape(m, 4) | xp.flip(m, 2) | xp.split(v, 2)
    xp.concatenate([]) | xp.concatenate([m, t]) | xp.concatenate([m, m.T]) | xp.concatenate([s, s])
    xp.concatenate([m, m], 2) | xp.concatenate([v, v], dtype=int) | xp.stack([i, v])
    xp.roll(m, 1, 2) | xp.pad(v, -1) | xp.pad(v, 1.5) | xp.pad(v, 1, "edge", constant_values=1)
    xp.tile(i, -1) | xp.repeat(i, -1) | xp.take(i, [4]) | xp.take(i, v)
    xp.take_along_axis(m, i, 0)
    xp.copyto(i, v[:4]) | xp.copyto(i, 1.5) | xp.broadcast_arrays(i, v) | xp.linalg.norm(v, "fro")
    xp.linalg.inv(xp.zeros((2, 2))) | xp.zeros(True) | xp.take(i, [1]), xp.take(i, [9])
""")

WITH_THEIR_OWN_ARGUMENTS = {"asarray", "sort", "argsort", "histogram", "bincount"}


def evaluated(case, xp, convert):
    return eval(case, {"xp": xp, "np": np} | {name: convert(x) for name, x in DATA.items()})


def assert_agrees(case):
    actual, expected = evaluated(case, ab, ab.asarray), evaluated(case, np, np.copy)
    assert_same(actual, expected)


def assert_same(actual, expected):
    if isinstance(expected, list | tuple):
        assert type(actual) is type(expected)
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        assert_same_bits(actual, expected)
    else:
        assert actual == expected


@pytest.fixture
def on_cpu():
    with ab.on("cpu"):
        yield


@pytest.mark.parametrize("case", EVERYWHERE)
def test_on_every_device(device, counted, case):
    assert_agrees(case)
    assert counted.fallbacks == 0
    assert counted.launches[device]


@pytest.mark.parametrize("case", CREATION + ELEMENTWISE + MANIPULATION)
def test_without_numpy(on_cpu, counted, case):
    assert_agrees(case)
    assert counted.fallbacks == 0


@pytest.mark.parametrize("case", ON_NUMPY)
def test_numpy_does_the_rest(on_cpu, counted, case):
    assert_agrees(case)
    assert counted.fallbacks == 1


@pytest.mark.parametrize("case", WRONG)
def test_errors_are_numpys_and_come_at_the_call(on_cpu, case):
    with pytest.raises((ValueError, TypeError, IndexError, ArithmeticError)) as expected:
        evaluated(case, np, np.copy)
    with pytest.raises(expected.type):
        evaluated(case, ab, ab.asarray)


def test_ranges_have_numpys_bits(on_cpu):
    rng = np.random.default_rng(0)
    for start, stop, num in zip(*rng.normal(0, 99, (2, 50)).tolist(), range(2, 52)):
        for dtype in (np.float32, np.float64):
            step = (stop - start) / (num + 0.5)
            assert_same_bits(*[xp.arange(start, stop, step, dtype) for xp in (ab, np)])
            assert_same_bits(*[xp.linspace(dtype(start), stop, num) for xp in (ab, np)])


@pytest.mark.parametrize(
    "case",
    cases("""
        xp.logspace(0, 2, 9) | xp.sinc(f) | xp.angle(z) | xp.linalg.norm(f)
    """),
)
def test_within_rounding(on_cpu, counted, case):
    actual, expected = evaluated(case, ab, ab.asarray), evaluated(case, np, np.copy)
    np.testing.assert_allclose(np.asarray(actual), expected, rtol=1e-6, atol=1e-7, strict=True)
    assert counted.fallbacks == 0


@pytest.mark.parametrize("name", ["erf", "erfc", "ndtr", "expit"])
def test_special_functions_are_scipys(on_cpu, name):
    for x in (DATA["f"], DATA["i"]):
        actual, expected = getattr(ab, name)(x).numpy(), getattr(scipy.special, name)(x)
        tolerance = 8 * np.finfo(expected.dtype).eps
        np.testing.assert_allclose(actual, expected, rtol=tolerance, strict=True)
    with pytest.raises(ab.DTypeError, match="complex128"):
        getattr(ab, name)(DATA["z"])


def test_each_name_is_what_numpy_calls_for_an_array():
    for name in filter(lambda name: hasattr(np, name), ab.__all__):
        ours, numpys = getattr(ab, name), getattr(np, name)
        if isinstance(ours, Ufunc):
            assert ours.__wrapped__ is numpys
        elif numpys in dispatch.table() and name not in WITH_THEIR_OWN_ARGUMENTS:
            assert dispatch.table()[numpys] is ours


def test_functions_take_a_series_and_work_in_device_code(on_cpu):
    series = pd.Series([1.0, 4.0], index=[7, 3])
    assert isinstance(ab.sqrt(series), ab.Array)
    assert ab.where(series > 2, ab.sqrt(series), 0).tolist() == [0, 2]
    assert ab.map(lambda x: ab.maximum(ab.sqrt(x), ab.float32(1.5)), series).tolist() == [1.5, 2]
    rows = ab.map_rows(lambda row: ab.where(ab.sum(row) > 1, ab.ndtr(row[0]), 0), [[0, 2], [0, 1]])
    assert rows.tolist() == [0.5, 0]


def test_questions_compute_nothing(on_cpu, counted):
    x = ab.ones((2**20, 2**20), np.float32) * 1j
    assert (np.shape(x), np.ndim(x), np.size(x, 1)) == (x.shape, 2, 2**20)
    assert np.result_type(x, 1.0) == ab.result_type(x, np.int8) == ab.complex64
    assert np.iscomplexobj(x) and not np.can_cast(x, float) and ab.finfo(x).bits == 32
    assert np.zeros_like(x).shape == x.shape and ab.iinfo(ab.arange(2)).bits == 64
    assert (counted.launches.total(), counted.fallbacks) == (0, 0)


@pytest.mark.parametrize(
    "case",
    cases("""
        xp.arange(37) * xp.ones(37) + xp.linspace(0, 1, 37) | xp.eye(5, 7) + m
        xp.roll(v, 1) + xp.roll(v, -1) - 2 * v | xp.concatenate([v[1:], f[:1]]) * v
        xp.linalg.norm(m - 1, np.inf, 1) | xp.tile(i, 2) + 1 | xp.pad(v[None], 1) * 2
        xp.take(v + 1, i) * 2 | (m + 1)[i, 1:] * 2 | xp.diag(i) + 1 | xp.repeat(i, 2) + 1
    """),
)
def test_is_one_kernel(on_cpu, counted, case):
    assert_agrees(case)
    assert counted.launches.total() == 1


@pytest.mark.parametrize(
    "case",
    cases("""
        xp.roll(v, 0) | xp.roll(v, 2) | xp.concatenate([v]) | xp.tile(v, 1) | xp.pad(v, 0)
        xp.take(m, 1, 0) | xp.clip(i, None, None) | xp.meshgrid(v)[0] | xp.array(v) | xp.full(37, v)
        xp.flip(v) | xp.atleast_2d(v) | xp.unstack(m)[1] | xp.real(v) | xp.ascontiguousarray(m)
        xp.ascontiguousarray(m.T) | xp.asanyarray(v) | xp.meshgrid(v, copy=False)[0] | xp.copy(v)
    """),
)
def test_shares_writes_only_where_numpy_does(on_cpu, case):
    assert_agrees(f"(y := {case}), [x.fill(9) for x in (v, m, i)], y.copy(), y.fill(1), v, m, i")


def test_fuse_makes_arrays_as_numpy_does(on_cpu, counted):
    def program(x):
        rows = np.array([np.asarray(x), np.arange(len(x))]) + np.zeros((2, 1))
        return np.ascontiguousarray(rows.T), np.full(2, 3), np.eye(2)

    assert_same(ab.fuse(program)(DATA["v"]), program(DATA["v"]))
    assert counted.fallbacks == 0


def test_device_is_where_an_array_is_made(remote, counted):
    with ab.on("cpu"):
        x = ab.arange(4, device=remote)
    assert x.device.name == remote
    assert x.tolist() == [0, 1, 2, 3]
    assert counted.launches == {remote: 1}


def test_the_namespace_describes_itself():
    info = ab.zeros(1).__array_namespace__().__array_namespace_info__()
    assert ab.__array_api_version__ == "2025.12"
    assert info.default_device() in info.devices()
    assert {*info.dtypes(kind="real floating")} == {"float32", "float64"}
    assert info.default_dtypes()["integral"] == ab.arange(1).dtype
    assert_same_bits(ab.fft.fftfreq(5, dtype=ab.float32), np.fft.fftfreq(5).astype(np.float32))


def test_names_load_when_used_and_are_those_that_editors_see():
    script = "import sys, abreast as ab; ab.pi; print('abreast.arrays' in sys.modules)"
    assert python(script).stdout == "False\n"
    names = importlib.import_module("abreast.names")
    assert all(getattr(ab, name) is getattr(names, name) for name in ab.__all__)
    assert "zeros" in dir(ab) and not hasattr(ab, "zeroes")


@pytest.mark.parametrize("bounds", [(0.0, 1.0), (-0.0, 1.0), (-1.0, 0.0), (-1.0, -0.0)])
@pytest.mark.parametrize("shape", [(), (4,)])
def test_clip_gives_a_zero_the_sign_that_numpy_does(device, bounds, shape):
    x, (low, high) = np.array([0.0, -0.0, 2, -2]), [np.full(shape, each) for each in bounds]
    assert_same_bits(ab.clip(x, low, high), np.clip(x, low, high))
