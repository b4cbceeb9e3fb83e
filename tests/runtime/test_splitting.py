"""Jobs that run in pieces: among several devices, or through one that is too small for them."""

import numpy as np
import pytest
from oracle import assert_same_bits

import abreast as ab
from abreast import config, simt
from abreast.arrays.running import groups, pieces
from abreast.runtime import registry
from abreast.runtime.memory import pools
from abreast.runtime.placement.splitting import portion

GRID = np.random.default_rng(0).random((150, 131), np.float32)
TABLE = np.arange(10.0)


def relaxed(u):
    u = u.copy()
    for _ in range(2):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def two_reductions(x):
    ab.evaluate(total := ab.reduce(np.add, x * x, 0.5), least := x.argmin())
    return np.array([total, least])


JOBS = {
    "map": lambda x: ab.exp(x) * x[::-1] + x[0],
    "lookup": lambda x: ab.map(lambda v: TABLE[int(v * 10)], x) * 1j,
    "stencil": relaxed,
    "first and rest": lambda x: x.ravel()[1:] - x.ravel()[0],
    "reductions": two_reductions,
    "filter": lambda x: x[x > 0.5],
    "row sums": lambda x: (x * x[::-1]).sum(axis=1),
    "column sums": lambda x: (x[1:-4] - x[0]).sum(axis=0),
    "short rows": lambda x: (x.ravel() * ab.arange(x.size)).reshape(-1, 5).sum(axis=1),
    "middle axis": lambda x: x.reshape(30, 5, 131).argmax(axis=1),
    "histogram": lambda x: ab.histogram(x * x, 20, (0, 1))[0],
    "scan": lambda x: ab.cumsum(x[:, 1:]),
    "row scans": lambda x: ab.cumsum(x, axis=1),
    "column scans": lambda x: ab.cumsum(x.reshape(-1, 5) - 0.5, axis=0),
    "draws": lambda x: ab.random.default_rng(1).standard_normal(x.shape, np.float32) + x,
    "product": lambda x: (whole := (x * 8).astype(np.int32).astype(np.float32)) @ whole.T,
}


def on_cpu(job):
    with ab.on("cpu"):
        return np.array(job(ab.asarray(GRID)))


@pytest.fixture
def limit(monkeypatch):
    """A third of what a job of one input and one output takes."""
    most, peaks, lease = 2 * GRID.nbytes // 3, [0], pools.Pool.lease

    def watched(pool, *args):
        leased = lease(pool, *args)
        peaks.append(pool.live_bytes if pool is not pools._host else 0)
        return leased

    monkeypatch.setattr(config.MEMORY_LIMIT, "_value", [most])
    monkeypatch.setattr(pools.Pool, "lease", watched)
    yield most
    assert max(peaks) <= most


@pytest.mark.parametrize("name", JOBS)
def test_a_split_has_the_same_bits(remote, counted, name):
    expected = on_cpu(JOBS[name])
    counted.reset()
    with ab.on("cpu", remote):
        assert_same_bits(np.array(JOBS[name](ab.asarray(GRID))), expected)
    assert set(counted.launches) == {"cpu", remote}


def test_all_the_devices_at_once(counted):
    everything = [*ab.devices(), "reference"]
    with ab.on(*everything):
        total = ab.arange(10_000).sum()
    assert int(total) == sum(range(10_000)) and len(counted.launches) == len(everything)


def test_an_offloaded_site_is_split(counted):
    @ab.offload
    def sequence(n):
        return bytes(x % 256 for x in range(1, n + 1))

    with ab.on("cpu", "reference"):
        assert sequence(5000) == bytes(x % 256 for x in range(1, 5001))
    assert set(counted.launches) == {"cpu", "reference"} and not counted.fallbacks


def test_what_cannot_be_split_runs_on_one(counted):
    with ab.on("reference", "cpu"):
        assert_same_bits(ab.sort(GRID[0]), np.sort(GRID[0]))
        assert (ab.ones(0) + 1).size == 0 and (ab.ones(1) + 1).tolist() == [2]


def test_an_error_in_a_piece_is_raised():
    with ab.on("cpu", "reference"), pytest.raises(IndexError, match="index 10 "):
        ab.tabulate(lambda i: TABLE[i // 999], 10_000).numpy()


def test_a_team_has_each_device_once_and_not_auto():
    with ab.on("cpu", "cpu"):
        assert registry.chosen().name == "cpu"
    with pytest.raises(ab.UnknownDeviceError, match="'auto'"):
        ab.on("cpu", "auto")


def test_shares_follow_speed():
    assert portion(800, own=4, total=5) == 4 * portion(800, own=1, total=5)
    assert portion(10, own=1, total=50) == 0
    assert portion(1, own=1, total=1) == 1


@pytest.mark.parametrize("name", JOBS)
def test_work_larger_than_the_limit_is_streamed(remote, limit, counted, name):
    assert_same_bits(np.array(JOBS[name](ab.asarray(GRID))), on_cpu(JOBS[name]))
    assert counted.launches[remote] > 2


def test_long_sums_of_a_product_leave_room_for_their_operands(remote, counted, monkeypatch):
    a = np.random.default_rng(0).integers(8, size=(128, 1024), dtype=np.int32)
    b = np.ascontiguousarray(a.T)
    monkeypatch.setattr(config.MEMORY_LIMIT, "_value", [int(2.3 * a.nbytes)])
    assert_same_bits(np.array(ab.asarray(a) @ ab.asarray(b)), a @ b)
    assert counted.launches[remote]


@pytest.mark.usefixtures("no_garbage")
def test_a_mapped_file_is_not_loaded_whole(remote, limit, counted, tmp_path):
    np.save(tmp_path / "grid.npy", GRID)
    mapped = np.load(tmp_path / "grid.npy", mmap_mode="r")
    for x in (ab.asarray(mapped, copy=False).max(), ab.fuse(np.max)(mapped)):
        assert float(x) == GRID.max() and counted.host_bytes == 0


@ab.kernel
def double(xs):
    for i in range(simt.grid(1), len(xs), simt.gridsize(1)):
        xs[i] *= 2


def test_a_kernel_that_cannot_fit_is_refused_with_the_sizes(remote, limit):
    with pytest.raises(MemoryError, match=f"{GRID.nbytes:,} bytes.* {limit:,}"):
        double[1, 64](x := GRID.flatten())
    double[1, 64](x[:10])
    assert_same_bits(x[:11], np.append(2 * GRID[0, :10], GRID[0, 10]))


def test_parts_travel_alone_and_the_parent_reads_whole(remote, counted):
    parent = ab.asarray(GRID.ravel())
    double[1, 64](parent[1::2])
    with ab.on("cpu"):
        double[1, 64](parent[::2])
    assert_same_bits(parent, 2 * GRID.ravel())
    assert counted.bytes_to_device == counted.bytes_to_host == GRID.nbytes // 2
    counted.reset()
    assert float(ab.asarray(GRID)[:, 3].max()) == GRID[:, 3].max()
    assert counted.bytes_to_device == GRID[:, 3].nbytes


def test_a_vast_reduction_runs_in_pieces_to_the_same_bits(remote, counted, monkeypatch):
    with ab.on("cpu"):
        expected = ab.sqrt(ab.arange(5000)).sum().item()
    monkeypatch.setattr(groups, "_MOST_UNCUT", 4096)
    monkeypatch.setattr(pieces, "_VAST", 4096)
    monkeypatch.setattr(pieces, "_LONGEST_PIECE", 512)
    assert ab.sqrt(ab.arange(5000)).sum().item() == expected
    assert counted.launches[remote] > 10
