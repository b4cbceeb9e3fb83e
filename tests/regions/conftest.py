"""Fixtures for the tests of regions: a small and a large size, and a module from elsewhere."""

import importlib.util
import sys

import numpy as np
import pytest

import abreast as ab
from abreast import config
from abreast.transforms.parallel import batches, blocks, inspection, lanes, sinking, wavefronts


@pytest.fixture(params=[12, 600_000])
def size(request):
    return request.param


@pytest.fixture
def ones(size):
    return lambda: (np.ones(size),)


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Imports text from a file in a folder that looks like that of installed packages."""

    def load(source):
        (folder := tmp_path / "site-packages").mkdir()
        (path := folder / "their_helpers.py").write_text(source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        monkeypatch.setitem(sys.modules, path.stem, loaded := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(loaded)
        return loaded

    return load


@pytest.fixture
def eager_sharing(monkeypatch):
    """The smallest loops run in parallel, and in many batches."""
    least = dict.fromkeys(["LEAST_WORK", "LEAST_REPEATED_WORK", "WORK_PER_COPY", "FIRST_TURNS"], 0)
    for name, value in (
        least | {"FUEL_FOR_A_CORE": 8, "BLOCKS_FOR_A_CORE": 2, "PATIENCE": 2**18}
    ).items():
        monkeypatch.setattr(batches, name, value)
    monkeypatch.setattr(blocks, "FEWEST_SIDE_BY_SIDE", 2)
    monkeypatch.setattr(lanes, "BYTES_FOR_INTEGERS", 0)
    monkeypatch.setattr(sinking, "WIDE", 8)
    monkeypatch.setattr(sinking, "NARROW", 4)
    monkeypatch.setattr(wavefronts, "FEWEST_COLUMNS", 3)
    monkeypatch.setattr(inspection, "WORK_PER_INDEX", 0)
    monkeypatch.setattr(inspection, "LEAST_WORK", 0)


@pytest.fixture
def threads():
    """A function that sets the number of threads, until the test ends."""
    before = config.THREADS.get()
    yield lambda count: ab.configure(threads=count)
    ab.configure(threads=before)
