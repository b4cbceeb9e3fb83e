"""Products of buffers: our kernels, their tuning, and what cuBLAS is told."""

import ctypes
import itertools
import types
from collections import Counter, defaultdict

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from abreast import config
from abreast.backends.reference import ReferenceDevice
from abreast.errors import DeviceError, OutOfMemoryError
from abreast.patterns.matmul import kernels, tuning
from abreast.patterns.matmul.driver import Operand, multiply
from abreast.patterns.matmul.gemm import Contiguity, Tile
from abreast.runtime import disk_cache, registry
from abreast.runtime.memory.buffers import Buffer
from abreast.runtime.placement.payoff import Account

RANDOM = np.random.default_rng(0)
LAYOUTS = {
    "rows": lambda big, m, n: big[..., 1 : m + 1, 2 : n + 2],
    "columns": lambda big, m, n: big[..., 2 : n + 2, 1 : m + 1].mT,
    "scattered": lambda big, m, n: big[..., m:0:-1, : 2 * n : 2],
}


def matrices(shape, dtype="f4", layout="rows"):
    """A view of small whole numbers, whose products are exact in any order."""
    *batch, m, n = shape
    size = (*batch, n + 3, m + 3) if layout == "columns" else (*batch, m + 3, 2 * n + 3)
    real, imag = RANDOM.integers(-3, 4, (2, *size))
    big = real + 1j * imag if np.dtype(dtype).kind == "c" else real > 2 if dtype == "?" else real
    return LAYOUTS[layout](np.array(big, dtype), m, n)


def operand(view, batch):
    whole, view = view.base, np.broadcast_to(view, (*batch, *view.shape[-2:]))
    offset = (view.ctypes.data - whole.ctypes.data) // view.itemsize
    strides = tuple(stride // view.itemsize for stride in view.strides)
    return Operand(Buffer.holding(whole), offset, view.shape, strides)


def product(a, b, device):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    found = multiply(operand(a, batch), operand(b, batch), device)
    return found.host().reshape(*batch, a.shape[-2], b.shape[-1])


def check(a, b, device):
    np.testing.assert_array_equal(product(a, b, device), a @ b, strict=True)


SHAPES = [
    ((70, 19), (19, 67)),
    ((17, 1), (1, 17)),
    ((5, 70), (70, 1)),
    ((1, 70), (70, 5)),
    ((1, 1), (1, 1)),
    ((3, 1), (1, 1)),
    ((1, 40), (40, 1)),
    ((3, 18, 8), (3, 8, 20)),
    ((50, 3, 3), (50, 3, 1)),
    ((4, 1, 5), (5, 3)),
    ((2, 5), (4, 5, 3)),
    ((2, 1, 3, 2, 4), (3, 1, 4, 5)),
    ((2, 3, 2, 4), (2, 3, 4, 5)),
]


def test_every_shape(device):
    for left, right in SHAPES:
        check(matrices(left), matrices(right), registry.find(device))


@pytest.mark.parametrize("layouts", [*itertools.product(LAYOUTS, repeat=2)], ids="-".join)
def test_every_layout(layouts):
    for shapes in SHAPES:
        a, b = map(matrices, shapes, ["f4"] * 2, layouts)
        check(a, b, registry.find("reference"))
        check(a, b, registry.find("cpu"))


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "c16"])
def test_every_kind_of_element(device, dtype):
    if (found := registry.find(device)).uses_host_cores:
        pytest.skip("slow to compile")
    for left, right in SHAPES[0], SHAPES[2]:
        check(matrices(left, dtype), matrices(right, dtype), found)


@pytest.mark.parametrize(
    ("batch", "m", "n", "k"), [(1, 1, 1, 9001), (2, 2, 3, 9000), (1, 20, 17, 701)]
)
def test_a_long_sum_is_made_in_pieces(counted, batch, m, n, k):
    check(matrices((batch, m, k)), matrices((batch, k, n)), registry.find("reference"))
    assert counted.launches["reference"] >= 2 * batch


def test_matrices_that_share_their_right_take_one_launch(counted):
    a = np.arange(240.0).reshape(3, 4, 2, 10)
    check(a, matrices((10, 3), "f8"), registry.find("reference"))
    assert counted.launches["reference"] == 1


def test_padding_never_meets_an_infinity():
    a, b = matrices((20, 11)), matrices((11, 20))
    a.base[:, :2] = a.base[:, 13:] = b.base[0] = a[-1, 0] = np.inf
    with np.errstate(invalid="ignore"):
        check(a, b, registry.find("reference"))


class FakeCublas:
    """What cuBLAS's manual says of the functions that we call, on the host's memory."""

    def __init__(self):
        self.calls, self.status = Counter(), 0

    def __getattr__(self, name):
        def call(handle, *args):
            self.calls[name] += 1
            if name.endswith("_64"):
                self.dtype = np.dtype("fdFD"["SDCZ".index(name[6])])
                getattr(FakeCublas, name[7:-3])(self, *[arg.value for arg in args])
            return self.status

        return call

    def matrix(self, address, rows, columns, pitch, transposed=0):
        if transposed:
            return self.matrix(address, columns, rows, pitch).T
        assert pitch >= rows
        size = self.dtype.itemsize
        first = np.frombuffer((ctypes.c_char * size).from_address(address), self.dtype)
        return as_strided(first, (rows, columns), (size, pitch * size))

    def gemm_v2(self, ta, tb, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        assert self.matrix(alpha, 1, 1, 1) == 1 and self.matrix(beta, 1, 1, 1) == 0
        a, b = self.matrix(a, m, k, lda, ta), self.matrix(b, k, n, ldb, tb)
        self.matrix(c, m, n, ldc)[:] = a @ b

    def gemv_v2(self, t, m, n, alpha, a, lda, x, incx, beta, y, incy):
        outputs, k = (n, m) if t else (m, n)
        self.gemm_v2(0, not t, 1, outputs, k, alpha, x, incx, a, lda, beta, y, incy)

    def gemmStridedBatched(self, *args):
        *head, a, lda, sa, b, ldb, sb, beta, c, ldc, sc, count = args
        for i in range(0, count * self.dtype.itemsize, self.dtype.itemsize):
            self.gemm_v2(*head, a + i * sa, lda, b + i * sb, ldb, beta, c + i * sc, ldc)


@pytest.fixture
def with_cublas():
    cublas = pytest.importorskip("abreast.backends.cuda.cublas", reason="needs the cuda extra")

    class WithCublas(ReferenceDevice):
        def __init__(self):
            self.fake = FakeCublas()
            context = types.SimpleNamespace(attempt=lambda call: call(), stream=0)
            self.library = cublas.Cublas(self.fake, context)

        def blas(self, dtype):
            def by_address(p):
                left, right, out = (x._replace(data=x.data.bytes.ctypes.data) for x in p.stacks)
                self.library.multiply(dtype, p._replace(left=left, right=right, out=out))

            return by_address

    return WithCublas()


@pytest.mark.parametrize("dtype", "fdFD")
def test_cublas_takes_transposes_and_slices_as_they_are(with_cublas, counted, dtype):
    for shapes, layouts in itertools.product(
        SHAPES, itertools.product(["rows", "columns"], repeat=2)
    ):
        check(*map(matrices, shapes, [dtype] * 2, layouts), with_cublas)
    calls = with_cublas.fake.calls
    assert calls.pop("cublasCreate_v2") == calls.pop("cublasSetStream_v2") == 1
    assert len(calls) == 3 and calls.total() == counted.launches["reference"]


def test_what_cublas_cannot_take_goes_to_our_kernel(with_cublas):
    check(matrices((4, 5), layout="scattered"), matrices((5, 3)), with_cublas)
    assert not with_cublas.fake.calls


@pytest.mark.parametrize(("status", "error"), [(3, OutOfMemoryError), (13, DeviceError)])
def test_a_failure_of_cublas_is_raised(with_cublas, status, error):
    with_cublas.fake.status = status
    with pytest.raises(error, match="cuBLAS"):
        product(matrices((2, 2)), matrices((2, 2)), with_cublas)


@pytest.mark.parametrize("position", range(len(tuning.CANDIDATES)))
def test_every_candidate_is_correct(remote, position):
    device = registry.find(remote)
    if device.uses_host_cores or (remote == "reference" and position):
        pytest.skip("slow to compile, and tuning checks each candidate where it is used")
    layout = Contiguity(position % 2 == 0, position % 4 >= 2)
    assert tuning.is_correct(tuning.CANDIDATES[position], np.dtype("f4"), layout, device)


QUICK, SLOW = Tile(32, 16, 4, 4, 4), Tile(16, 32, 4, 4, 4)


@pytest.fixture
def tuned(monkeypatch, tmp_path):
    """Multiplies as a new process would, on a device where `QUICK` is so. Gives the tiles tried."""
    device, tried = ReferenceDevice(), []
    device.toolchain = "a toolchain"
    a, b = (RANDOM.random(shape, "f4")[:] for shape in [(20, 9), (9, 20)])
    untuned = product(a, b, device)

    def seconds(product, tile, device, repeats=1):
        tried.append(tile)
        return 1 if tile == QUICK else 2

    def run(operations=1):
        tried.clear()
        monkeypatch.setattr(tuning, "_winners", {})
        monkeypatch.setattr(tuning, "_accounts", defaultdict(lambda: Account(operations)))
        np.testing.assert_array_equal(product(a, b, device), untuned)
        (winner,) = tuning._winners.values()
        return winner, set(tried) - set(tuning.DEFAULTS)

    monkeypatch.setattr(config.CACHE_DIR, "_value", [tmp_path])
    monkeypatch.setattr(tuning, "_seconds", seconds)
    monkeypatch.setattr(tuning, "_LARGE_RESULT", 1)
    monkeypatch.setattr(tuning, "CANDIDATES", (SLOW, QUICK, Tile(512, 512, 8, 8, 8)))
    return run


def test_the_winner_is_remembered_until_its_entry_is_damaged(tuned):
    assert tuned() == (QUICK, {SLOW, QUICK})
    assert tuned() == (QUICK, set())
    (entry,) = disk_cache.entries()
    entry.write_bytes(entry.read_bytes().replace(b"32", b"64"))
    assert tuned() == (QUICK, {SLOW, QUICK})


def test_little_work_tunes_nothing(tuned):
    assert tuned(operations=10**6) == (None, set())


def test_no_candidate_is_begun_after_the_time_limit(tuned, monkeypatch):
    monkeypatch.setattr(tuning, "_LIMIT_SECONDS", 0)
    assert tuned() == (tuning.DEFAULTS[0], set())


@pytest.mark.parametrize("refused", [False, True])
def test_a_candidate_that_is_wrong_or_refused_cannot_win(tuned, monkeypatch, refused):
    by_tiles = kernels.by_tiles

    def faulty(product, tile, device):
        if tile == QUICK and refused:
            raise DeviceError("too many registers")
        by_tiles(product._replace(k=product.k - (tile == QUICK)), tile, device)

    monkeypatch.setattr(kernels, "by_tiles", faulty)
    assert tuned() == (SLOW, {SLOW})
