"""The kernel cache on disk: shared between processes, never stale, and never an error."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from oracle import python

import abreast as ab
from abreast import config
from abreast.runtime import disk_cache

SCRIPT = """
import math, sys
import abreast as ab
from helper import rate
with ab.on(sys.argv[1]):
    prices = ab.map(lambda v: rate(v) + math.floor(math.exp(v * 0)) - 1, [5, 6])
    print(prices.tolist(), ab.stats().compiles)
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "main.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text("def rate(v): return v * 2\n")

    def run(device="cpu", **environment):
        environment = {"ABREAST_CACHE_DIR": tmp_path / "cache", **environment}
        done = python(["-B", tmp_path / "main.py", device], **environment)
        assert not done.stderr
        return done.stdout.strip()

    return run


def entries(tmp_path):
    return list((tmp_path / "cache" / "kernels").iterdir())


@pytest.mark.parametrize("name", [device.name for device in ab.devices()])
def test_a_second_process_compiles_nothing(run, name):
    assert run(name, PYTHONHASHSEED=1) == "[10, 12] 1"
    assert run(name, PYTHONHASHSEED=2) == "[10, 12] 0"


def test_a_helper_edited_between_runs(run, tmp_path):
    run()
    (tmp_path / "helper.py").write_text("def rate(v): return v * 3\n")
    assert run() == "[15, 18] 1"


def test_a_cached_kernel_raises_at_the_line_where_its_function_is_now(run, tmp_path):
    helper = "def rate(v):\n    assert v < 6\n    return v\n"
    for blank_lines in (0, 3):
        (tmp_path / "helper.py").write_text("\n" * blank_lines + helper)
        with pytest.raises(AssertionError, match=f'helper.py", line {2 + blank_lines}'):
            run()
    assert len(entries(tmp_path)) == 1


def test_several_processes_on_one_empty_cache(run, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert all(output.startswith("[10, 12]") for output in pool.map(run, ["cpu"] * 3))
    assert len(entries(tmp_path)) == 1


def test_a_damaged_entry_is_a_miss_and_is_replaced(run, tmp_path, monkeypatch):
    run()
    (entry,) = entries(tmp_path)
    whole = entry.read_bytes()
    monkeypatch.setattr(config.CACHE_DIR, "_value", [tmp_path / "cache"])
    assert disk_cache.load(entry.stem)
    for damaged in (b"", whole[:-9] + b"x" * 9, whole.replace(b"1\n", b"2\n", 1), whole[:-9]):
        entry.write_bytes(damaged)
        assert disk_cache.load(entry.stem) is None
    assert run() == "[10, 12] 1"
    assert run() == "[10, 12] 0"


def test_a_cache_that_cannot_be_written_is_no_error(run, tmp_path):
    (tmp_path / "file").touch()
    assert run(ABREAST_CACHE_DIR=tmp_path / "file") == "[10, 12] 1"
    homeless = {"ABREAST_CACHE_DIR": None, "XDG_CACHE_HOME": None, "HOME": tmp_path / "file"}
    assert run(**homeless) == "[10, 12] 1"


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_cache_that_others_can_write_to_is_ignored(run, tmp_path):
    run()
    (tmp_path / "cache" / "kernels").chmod(0o777)
    assert run() == "[10, 12] 1"


def test_the_least_recently_used_entries_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(config.CACHE_DIR, "_value", [tmp_path])
    monkeypatch.setattr(disk_cache, "_MAX_BYTES", 2500)
    used, unused, sweeping = (digit * 64 for digit in "120")
    for key in (used, unused):
        disk_cache.store(key, bytes(1000))
    for entry in disk_cache.entries():
        os.utime(entry, (0, 0))
    disk_cache.load(used)
    disk_cache.store(sweeping, bytes(1000))
    assert [entry.stem for entry in disk_cache.entries()] == [sweeping, used]
