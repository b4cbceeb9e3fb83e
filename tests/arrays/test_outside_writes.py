"""What other libraries do to an array's memory reaches that array, and nothing made from it."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.linalg

import abreast as ab

SIZES = pytest.mark.parametrize("size", [3, 600_000])
WRITES = {
    "at": lambda x: np.add.at(np.asarray(x), [0], 1),
    "buffer": lambda x: np.add.at(np.frombuffer(x.data), [0], 1),
    "reversed": lambda x: np.add.at(np.asarray(x[::-1]), [-1], 1),
    "reshaped": lambda x: np.add.at(np.asarray(x.reshape(1, -1))[0], [0], 1),
    "callback": lambda x: np.apply_along_axis(lambda row: np.add.at(row, [0], 1) or 0, 0, x),
    "dlpack": lambda x: np.add.at(np.from_dlpack(x, device="cpu"), [0], 1),
}


@SIZES
@pytest.mark.parametrize("write", WRITES)
def test_a_write_reaches_the_array_and_no_other(device, write, size):
    if write == "dlpack" and device.startswith("cuda"):
        pytest.skip("an export to the host is a copy")
    z = ab.zeros(size)
    copy, later, part = z.copy(), z + 1, z[:2] + 1
    WRITES[write](copy)
    assert (z.sum(), copy.sum(), copy[0].item()) == (0, 1, 1)
    WRITES[write](z)
    WRITES[write](z)
    assert (z.sum(), z[0].item(), copy.sum(), later.sum(), part.sum()) == (2, 2, 1, size, 2)


@SIZES
def test_results_keep_the_values_of_their_own_line_while_numpy_has_the_memory(device, size):
    x, results = ab.zeros(size), []
    theirs = np.asarray(x)
    for _ in range(3):
        results += [x + 0, x.copy(), x[:2] * 1, x.reshape(-1, 1).copy(), np.roll(x, size)]
        np.add.at(theirs, [0], 1)
    assert [result.sum().item() for result in results] == [0] * 5 + [1] * 5 + [2] * 5


@SIZES
@pytest.mark.parametrize("key", [..., 0, slice(2), [0, 0]])
def test_a_write_to_the_array_leaves_numpys_view_unchanged(device, key, size):
    x = ab.zeros(size)
    theirs = np.asarray(x)
    x[key] = 5
    assert not theirs.any()
    np.add.at(theirs, [0], 1)
    assert x[0] == 5


def test_an_array_is_lazy_again_when_numpy_lets_go(device, counted):
    x = ab.arange(4) + 1
    assert np.asarray(x).sum() == 10 and x.device.name == device
    counted.reset()
    doubled = x * 2
    assert not counted.launches and doubled.tolist() == [2, 4, 6, 8]


def test_a_fresh_result_is_given_without_a_copy(device):
    x = ab.arange(100_000) + 1
    assert np.shares_memory(np.asarray(x), np.asarray(x))
    assert np.asarray(x).ctypes.data == np.asarray(x).ctypes.data


def test_scipy_overwrites_only_the_copy(device):
    data = np.array([[4.0, 1.0], [2.0, 3.0]])
    a, twin = ab.asarray(data), data.copy()
    copy = a.copy()
    for each in (copy, twin):
        scipy.linalg.lu_factor(each.T, overwrite_a=True)
    assert a.tolist() == data.tolist() and copy.tolist() == twin.tolist()


def test_bytes_are_never_written():
    data = bytes(4)
    x = ab.asarray(data)
    np.add.at(np.asarray(x), [0], 1)
    assert data == bytes(4) and x.tolist() == [1, 0, 0, 0]


@SIZES
def test_a_write_to_a_small_part_is_seen_or_reported(device, size):
    x = ab.arange(size) * 0.0
    with warnings.catch_warnings(record=True, action="always") as caught:
        np.add.at(np.asarray(x[:1]), [0], 1)
    is_away = size > 3 and device != "cpu"
    assert [(each.filename, "did not reach" in str(each.message)) for each in caught] == [
        (__file__, True)
    ] * is_away
    assert x.sum() == (not is_away)


def frames():
    values = np.array([10.0, 20, 30, 40])
    return {
        "df": pd.DataFrame(np.arange(16.0).reshape(4, 4)),
        "s": pd.Series(values),
        "flags": pd.Series(values, index=[True, False, True, False]),
    }


@pytest.mark.parametrize(
    "line",
    """
    r = df.iloc[m] | r = df.loc[m] | r = df[m] | r = s[m] | r = s.iloc[m] | r = flags[m]
    r = df.iloc[:, m] | r = df.iloc[m, m] | r = df.loc[m, 0] | r = s.index[m] | r = s.where(m)
    r = df.drop(df.index[m]) | df.loc[m, m] = 0 | df.loc[:, m] = 0 | s[m] = 0
    df["mask"] = m | r = df.iloc[i] | df.loc[i, i] = 0 | r = s.loc[i] | r = df.iloc[i, i]
    df.iloc[i, 1] = 0 | df.iloc[m, :2] = 0 | r = df.assign(mask=m) | r = (s > 15) & m
    df.iloc[i.max()] = 0 | df.loc[1, 1] = i.max()
    """.strip().replace("\n", "|").split("|"),
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:Treating an array-like")
def test_pandas_indexes_as_with_numpys_array(line):
    def outcome(xp):
        names = frames() | {"m": xp.asarray([10, 20, 30, 40]) > 25, "i": xp.asarray([2, 0])}
        exec(line.strip(), names)
        return [repr(names.get(name)) for name in ("r", "df", "s")]

    assert outcome(ab) == outcome(np)


@pytest.mark.parametrize(
    "line", ["df.loc[i] = 0", "df[i] = 0", "df.at[i, 0] = 0", "i in s.index", "s.get(i)"]
)
def test_pandas_is_refused_a_lazy_label_that_it_would_not_find(line):
    with pytest.raises(ab.UnsupportedError, match=r"int\(x\)"):
        exec(line, frames() | {"i": ab.arange(3).max()})


def test_pandas_is_refused_a_lazy_float_for_a_label():
    with pytest.raises(ab.UnsupportedError, match=r"float\(x\)"):
        assert (ab.arange(3) / 4).max() in pd.Index([0.5])


@pytest.mark.parametrize("key", ["i, i", "m, m", "i, [0, 1]", "[0, 1], m"])
def test_pandas_is_refused_a_block_that_it_would_take_for_pairs(key):
    names = frames() | {"m": ab.arange(4) > 1, "i": ab.asarray([2, 0])}
    with pytest.raises(ab.UnsupportedError, match=r"x\.numpy\(\)"):
        exec(f"df.iloc[{key}] = -1", names)
    assert names["df"].equals(frames()["df"])


REDUCTIONS = """
    sum prod mean var std min max amax argmin argmax any all cumsum cumprod ptp median average
    nansum nanmean nanstd nanmax nanargmax count_nonzero
"""


@pytest.mark.parametrize("name", REDUCTIONS.split())
@pytest.mark.parametrize(
    "data",
    [
        pd.Series([1, np.nan, 3]),
        pd.Series([0, np.nan]),
        pd.Series([4.0, 1, 3]),
        pd.DataFrame({"a": [1, np.nan, 3], "b": [2.0, 5, 0]}),
        pd.DataFrame({"a": [1, 7], "b": [2, 5]}),
    ],
)
def test_a_reduction_of_pandas_data_is_numpys(name, data):
    found = getattr(ab, name)(data)
    assert isinstance(found, ab.Array)
    np.testing.assert_allclose(found, np.asarray(getattr(np, name)(data)), strict=True)


def test_a_series_with_nothing_missing_is_compiled(device, counted):
    assert ab.mean(pd.Series([1.0, 2, 3])).item() == 2
    assert counted.launches[device] and not counted.fallbacks


def test_a_ufunc_aligns_series_and_skips_nothing():
    a, b = pd.Series([1.0, np.nan], index=["x", "y"]), pd.Series([10.0, 20], index=["y", "x"])
    np.testing.assert_array_equal(ab.add(a, b), np.add(a, b))
    np.testing.assert_array_equal(ab.add.reduce(a), np.add.reduce(a))
