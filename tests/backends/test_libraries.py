"""`fft` and `linalg` by a device's libraries: CUDA's, and on the reference device NumPy's."""

import threading

import numpy as np
import pytest
from host_libraries import HostFourier, HostLapack

import abreast as ab
from abreast.arrays.programs.nests import COUNTERPARTS, runs_on
from abreast.backends.reference import ReferenceDevice
from abreast.runtime import registry

CUDA = [device.name for device in ab.devices() if device.name.startswith("cuda")]
DTYPES = "dDfFl"
LinAlgError = np.linalg.LinAlgError


@pytest.fixture(params=["reference", *CUDA])
def device(request, monkeypatch):
    monkeypatch.setattr(ReferenceDevice, "fourier", lambda _: HostFourier())
    monkeypatch.setattr(ReferenceDevice, "lapack", lambda _: HostLapack())
    found = registry.find(request.param)
    if not (found.fourier() and found.lapack()):
        pytest.skip("needs cuFFT and cuSOLVER")
    with ab.on(request.param):
        yield request.param


@pytest.fixture
def cuda(device):
    if device == "reference":
        pytest.skip("needs CUDA")
    return registry.find(device)


def random(dtype, *shape):
    rng = np.random.default_rng(shape)
    data = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        data = data + 1j * rng.standard_normal(shape)
    return (data if np.dtype(dtype).kind in "fc" else 4 * data).astype(dtype)


def positive(dtype, *shape):
    a = random(dtype, *shape, shape[-1])
    return (a @ a.conj().mT + shape[-1] * np.eye(shape[-1])).astype(dtype)


def on_device(function, *arrays):
    """The results, for which no more than a flag has come to the host. The arguments are intact."""
    lazy, before = [*map(ab.asarray, arrays)], ab.stats()
    ab.evaluate(results := function(*lazy))
    after = ab.stats()
    assert after.fallbacks == before.fallbacks and after.bytes_to_host - before.bytes_to_host <= 16
    for given, array in zip(lazy, arrays):
        np.testing.assert_array_equal(given.copy() * 1, array)
    return results


def close(found, expected, values=True):
    if isinstance(expected, tuple):
        assert type(found) is type(expected) and len(found) == len(expected)
        for pair in zip(found, expected):
            close(*pair, values)
        return
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if isinstance(found, ab.Array) and expected.flags.forc:
        ours, theirs = found.flags, expected.flags
        assert (ours.c_contiguous, ours.f_contiguous) == (theirs.c_contiguous, theirs.f_contiguous)
    if values:
        epsilon = np.finfo(np.result_type(expected.dtype, 1.0)).eps
        tolerance = (1e5 if epsilon < 1e-10 else 1e2) * epsilon * abs(expected).max(initial=1)
        np.testing.assert_allclose(np.asarray(found), expected, rtol=0, atol=tolerance)


def agrees(function, *arrays):
    close(on_device(function, *arrays), function(*arrays))


def evaluated(text, module):
    return lambda a, b=None: eval(text, {**vars(module), "a": a, "b": b, "np": np})


def rows(text):
    return [row.strip() for row in text.replace("\n", "|").split("|") if row.strip()]


OF_ANYTHING = """
    fft(a) | ifft(a, axis=0) | fft(a, 9, 1, "ortho") | ifft(a, 3, norm="forward") | fft(a, 1)
    fft2(a) | ifft2(a, (3, 8), (0, 2)) | fftn(a) | ifftn(a, (-1, 2), (1, 0)) | fft(a.T, axis=1)
    fft(a[::-1, 1:, ::2]) | fft2(a.transpose(1, 2, 0)) | fftn(a.reshape(2, 2, 5, 1, 3, 2))
    irfft(a) | irfft(a, 7, 0) | irfft(a, 14, 1, "ortho") | irfft(a, 1) | irfft(a, 2) | irfft2(a)
    irfftn(a) | irfftn(a, (5, 4), (2, 0)) | irfftn(a.reshape(2, 2, 5, 3, 2)) | irfft2(a.T, (3, 1))
    hfft(a) | hfft(a, 5, 0, "forward") | fftshift(a) | ifftshift(a, 1) | fftshift(a.T, (0, 1))
"""
OF_REALS = """
    rfft(a) | rfft(a, 7, 0, "ortho") | rfft(a, 1) | rfft(a[0, :, 1]) | rfft2(a) | rfftn(a)
    rfftn(a, (3, 9), (2, 0)) | rfftn(a.reshape(2, 2, 5, 3, 2)) | rfft2(a.T) | rfft2(a, (4, 1))
    ihfft(a) | ihfft(a, 5, 1, "ortho")
"""


def sampled(device, table, dtype):
    """All the rows, or on the slow device those that fall to one dtype."""
    return rows(table)[DTYPES.index(dtype) :: len(DTYPES)] if device == "reference" else rows(table)


@pytest.mark.parametrize("dtype", DTYPES)
def test_transforms_agree_with_numpy(device, dtype):
    for table, data in (
        (OF_ANYTHING, random(dtype, 4, 5, 6)),
        (OF_REALS, random(dtype, 4, 5, 6).real),
    ):
        for row in sampled(device, table, dtype):
            print(row)
            agrees(evaluated(row, np.fft), data)


def test_a_transform_fills_out_and_spreads_nan(device):
    a, out = random("D", 3, 8), ab.zeros((3, 8), complex)
    a[1, 2] = np.nan
    assert on_device(lambda a: np.fft.fft(a, out=out), a) is out
    assert np.isnan(out).any(1).tolist() == np.isnan(out).all(1).tolist() == [False, True, False]
    a[1, 2], a[:, 0] = 0, complex(1, np.nan)
    close(np.fft.irfft(ab.asarray(a)), np.fft.irfft(a))


SYSTEMS = """
    solve(a, b) | solve(a, b[0, :, 0]) | solve(a[0], b) | solve(a[0].T, b[0, ::-1, 0]) | inv(a)
    solve(a[:, None], b[:2]) | solve(a[:1], b[0]) | solve(a[0, :1, :1], b[0, :1]) | inv(a[1].T)
    solve(a[0], b[0].real.astype("f")) | lstsq(a[0], b[0]) | lstsq(a[0, :, :3], b[0, :, 0])
    lstsq(a[0, :2], b[0, :2]) | lstsq(a[0][:, [0, 1, 1]], b[0]) | lstsq(a[0], b[0], 0.5)
    svdvals(a) | svd(b[0].T, compute_uv=False) | svd(a, False, False, True) | eigvalsh(a[0], "U")
    eigvalsh(a) | qr(a[0]) | qr(b[0], "complete") | qr(b[0].T) | qr(b[0], "r") | qr(b[0], "raw")
"""


@pytest.mark.parametrize("dtype", DTYPES)
def test_factorisations_agree_with_numpy(device, dtype):
    for row in sampled(device, SYSTEMS, dtype):
        print(row)
        agrees(evaluated(row, np.linalg), random(dtype, 3, 5, 5), random(dtype, 3, 5, 2))


def shapes(device, *more):
    """Of single matrices and of small ones in batches, and on CUDA of every other routine's."""
    large = [(150, 150), (3, 40, 40), (2, 260, 260), (70_000, 2, 2)]
    return [(4, 4), (2, 10, 3, 3), *more, *large * (device != "reference")]


@pytest.mark.parametrize("dtype", "dD")
def test_positive_matrices_are_solved_and_read_by_one_triangle(device, dtype):
    for shape in shapes(device):
        a = positive(dtype, *shape[:-1])
        agrees(np.linalg.solve, a, random(dtype, *shape[:-1], 3))
        agrees(np.linalg.inv, a)
        lower = np.where(np.tri(shape[-1]), a, np.nan)
        agrees(np.linalg.cholesky, lower)
        agrees(lambda a: np.linalg.cholesky(a.mT, upper=True), lower)
        close(found := on_device(np.linalg.eigh, lower), np.linalg.eigh(a), values=False)
        w, v = map(np.asarray, found)
        close(w, np.linalg.eigvalsh(a))
        close(v * w[..., None, :] @ v.conj().mT, a)


def is_orthonormal(columns):
    return np.allclose(columns.conj().mT @ columns, np.eye(columns.shape[-1]), atol=1e-11)


@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("dtype", "dD")
def test_qr_and_svd_multiply_back(device, dtype, is_full):
    for shape in shapes(device, (5, 3), (20, 2, 4), (2, 34, 3), (13, 4, 3), (1, 1)):
        a = random(dtype, *shape)
        if a.ndim > 2:
            a[1] = 0
        agrees(lambda a: np.linalg.qr(a, "complete" if is_full else "reduced"), a)
        found, expected = (
            on_device(lambda a: np.linalg.svd(a, is_full), a),
            np.linalg.svd(a, is_full),
        )
        close(found, expected, values=False)
        (u, s, vh), count = map(np.asarray, found), min(shape[-2:])
        close(s, expected.S)
        close(u[..., :count] * s[..., None, :] @ vh[..., :count, :], a)
        assert is_orthonormal(u) and is_orthonormal(vh.mT)


def test_a_singular_or_indefinite_matrix_is_numpys_error(device, counted):
    for shape in shapes(device):
        a = positive("d", *shape[:-1])
        (last := a.reshape(-1, *shape[-2:])[-1])[:, -1] = last[-1] = 0
        for function in (np.linalg.inv, lambda a: np.linalg.solve(a, a)):
            with pytest.raises(LinAlgError, match="Singular matrix"):
                function(ab.asarray(a))
        last[-1, -1] = -1
        with pytest.raises(LinAlgError, match="Matrix is not positive definite"):
            np.linalg.cholesky(ab.asarray(a))
    assert counted.fallbacks == 0


def outcome(function, *arrays):
    try:
        return function(*arrays)
    except (ValueError, TypeError, IndexError) as error:
        return type(error), str(error)


@pytest.mark.parametrize("shape", [(4, 4), (3, 4, 4)])
def test_nan_and_extreme_elements_do_what_they_do_in_numpy(device, shape):
    calls = "inv(a) | solve(a, a) | cholesky(a) | qr(a).R | eigvalsh(a) | svd(a).S | lstsq(a, a)[0]"
    spoilt = positive("d", *shape[:-1])
    spoilt.reshape(-1)[0] = np.nan
    for a in (spoilt, positive("d", *shape[:-1]) * 1e200, positive("d", *shape[:-1]) * 1e-200):
        for row in rows(calls)[: -1 if a is spoilt else None]:
            function = evaluated(row, np.linalg)
            found, expected = outcome(function, ab.asarray(a)), outcome(function, a)
            if type(expected) is tuple:
                assert found == expected, row
            else:
                atol = 1e-9 * abs(np.nan_to_num(expected)).max()
                np.testing.assert_allclose(found.numpy(), expected, 0, atol, err_msg=row)


def test_what_is_empty_or_wrong_is_numpys_to_say(device):
    calls = """
        linalg.inv(a[:0, :0]) | linalg.solve(a, a[:, :0]) | linalg.svd(a[:0]).Vh | fft.fft(a[:0])
        linalg.qr(a[:, :0]).Q | linalg.lstsq(a[:0], a[:0])[0] | linalg.eigh(a[None][:0])[0]
        linalg.inv(a[0]) | linalg.inv(a[:2]) | linalg.solve(a, a[:2]) | linalg.lstsq(a, a[:2])
        linalg.solve(a + a[:2, None], a + a[:, None]) | linalg.qr(a, "x") | linalg.eigh(a, "x")
        linalg.inv(a, 1) | fft.fft(a, 0) | fft.fft(a, axis=2) | fft.fft(a, norm="x")
        fft.fft2(a[0])
        fft.rfft(a * 1j) | fft.irfft(a[:, :1]) | fft.fftn(a, axes=(0, 0)) | fft.fft(a, 2.0)
    """
    a = random("d", 3, 3)
    for row in rows(calls):
        found, expected = (outcome(evaluated(row, np), x) for x in (ab.asarray(a), a))
        if type(expected) is tuple:
            assert found == expected, row
        else:
            close(found, expected)


def test_a_call_goes_where_its_data_is_and_explain_says_who_made_it(device, counted):
    a = positive("d", 300)
    resident = ab.asarray(a, device=device)
    with ab.on("auto"):
        there = np.linalg.cholesky(resident), np.fft.fft(resident[1:]), ab.linalg.inv(resident)
        assert counted.fallbacks == 0
        here = np.fft.fft(ab.asarray(a))
    assert all(f", on {device}." in ab.explain(x) and x.device.name == device for x in there)
    assert "NumPy made np.fft.fft, on the host: it takes cuFFT" in ab.explain(here)


def test_the_host_stands_in_for_a_missing_library(device, monkeypatch):
    found, a = registry.find(device), positive("d", 4)
    assert all(runs_on(function, found) for function in COUNTERPARTS)
    monkeypatch.setattr(type(found), "lapack", lambda _: None)
    assert runs_on(np.fft.fft, found) and not runs_on(np.linalg.inv, found)
    close(inverse := np.linalg.inv(ab.asarray(a)), np.linalg.inv(a))
    reason = "it takes cuSOLVER" if device == "reference" else "cuSOLVER is not installed"
    assert f"on the host: {reason}" in ab.explain(inverse)


def test_the_host_stands_in_for_a_full_device(device):
    a = random("D", 64, 1024)
    ab.configure(memory_limit=ab.stats().device_bytes + a.nbytes * 3 // 2)
    try:
        found = np.fft.fft(ab.asarray(a))
    finally:
        ab.configure(memory_limit="none")
    close(found, np.fft.fft(a))


def test_a_fused_function_calls_the_libraries(device, counted):
    def step(a, b):
        for _ in range(2):
            q, r = np.linalg.qr(a + 1)
            b = np.fft.irfft(np.fft.rfft(np.linalg.solve(a, b * 2) @ r)) + q
        return b

    a, b = positive("d", 20), random("d", 20, 20)
    close(ab.fuse(step)(ab.asarray(a), ab.asarray(b)), step(a, b))
    assert counted.fallbacks == 0


def test_only_the_latest_plans_are_kept(cuda):
    from abreast.backends.cuda.cufft import MAX_PLANS  # noqa: PLC0415

    signals = [random("F", length) for length in range(2, MAX_PLANS + 5)]
    spectra = [ab.fft.fft(x) for x in signals]
    assert len(cuda.fourier().plans) == MAX_PLANS
    for spectrum, signal in zip(spectra, signals):
        close(spectrum, np.fft.fft(signal))


def test_threads_share_the_libraries(cuda):
    def work(a):
        with ab.on(cuda):
            for _ in range(10):
                results[len(a)] = ab.fft.irfft(ab.fft.rfft(ab.linalg.inv(a)), len(a)).numpy()

    results, matrices = {}, [positive("d", side) for side in (97, 100, 1031, 128)]
    threads = [threading.Thread(target=work, args=(a,)) for a in matrices]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    for a in matrices:
        close(results[len(a)], np.linalg.inv(a))
