"""Code that `fuse` does not compile meets the real objects, and no write of its is lost."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from oracle import python
from region_oracle import agree

import abreast as ab

TABLE = {}


def test_a_write_by_scikit_learn(ones):
    preprocessing = pytest.importorskip("sklearn.preprocessing")

    def normalise(x):
        preprocessing.normalize(x.reshape(-1, 3), copy=False)
        return x[0]

    agree(normalise, ones)


def test_a_write_by_a_helper_of_another_module(ones, module):
    helpers = module("import numpy as np\ndef count(x):\n    np.add.at(np.asarray(x), [0, 0], 1)\n")
    agree(lambda x: helpers.count(x), ones)


def test_views_from_a_generator_that_outlives_the_call(size):
    def pieces(x):
        return (x[i : i + 1000] for i in range(0, size, 1000))

    for piece in ab.fuse(pieces)(x := np.ones(size)):
        piece[:] = 0
    assert not x.any()


def test_an_argument_that_is_also_in_a_large_global_dict(size):
    def bump(x):
        x += 1
        return TABLE[0].sum()

    def make():
        TABLE.update({key: np.ones(3 if key else size) for key in range(70)})
        return (TABLE[0],)

    agree(bump, make, launches=True)


def test_a_masked_array_sees_a_later_write(ones):
    def bump(x):
        m = np.ma.masked_array(x)
        x += 1
        return m.sum()

    agree(bump, ones)


def test_columns_that_were_gathered_are_in_fortrans_order(size):
    def gather(m, order):
        b = m[:, order]
        b.reshape(-1)[:] = 0
        return b.sum(), b

    agree(gather, lambda: (np.ones((size // 3, 3)), np.array([2, 0, 1])))


def test_the_real_part_is_a_view(size):
    def real(z):
        return z.real

    part = ab.fuse(real)(z := np.ones(size, complex))
    z[0] = 5
    assert part[0] == 5
    agree(real, lambda: (np.ones(size, complex),))


def test_a_whole_slice_is_a_new_view(ones):
    def after_a_write(x):
        x += 1
        return x[:], x[...], x

    agree(lambda x: x[:], ones)
    agree(after_a_write, ones, launches=True)


def test_containers_are_the_callers_own(size):
    def rearrange(d, items, kept):
        d["a"] = d.pop("a")
        kept.append(items)
        return d, items

    agree(rearrange, lambda: ({"a": np.ones(size), "b": np.zeros(size)}, [np.ones(size)], []))


def test_numpys_generator_fills_an_array_that_was_made(size):
    def draw(x, rng):
        return rng.standard_normal(out=np.empty(x.shape)), rng.random()

    agree(draw, lambda: (np.ones(size), np.random.default_rng(0)))


def test_a_helper_that_numba_compiled():
    numba = pytest.importorskip("numba")

    @numba.njit
    def first(x):
        x[1] = 5
        return x[0]

    for size in (12, 600_000):
        agree(lambda x: first(x * 2) + first(x), lambda: (np.ones(size),))


def test_an_installed_helper_that_tests_a_type(ones, module):
    helpers = module("import numpy as np\ndef is_plain(x):\n    return type(x) is np.ndarray\n")
    agree(lambda x: (helpers.is_plain(x), helpers.is_plain(x * 2)), ones)


USERS_SCRIPT = """
import numpy as np
import abreast as ab

TABLE = {}

@ab.fuse
def norm(x):
    return np.sqrt(np.sum(np.square(x) + np.ones(len(x))))

assert norm(np.zeros(640_000)) == 800 and ab.stats().launches.total()
print(np.__file__)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_it_compiles_when_numpy_is_in_the_users_own_folder(tmp_path):
    (folder := tmp_path / ".local" / "lib" / "python3" / "site-packages").mkdir(parents=True)
    for path in Path(np.__file__).parents[1].glob("numpy*"):
        (folder / path.name).symlink_to(path)
    (script := tmp_path / "script.py").write_text(USERS_SCRIPT)
    paths = str(folder), os.environ.get("PYTHONPATH", "")
    assert python([script], PYTHONPATH=os.pathsep.join(paths)).stdout.startswith(str(folder))
