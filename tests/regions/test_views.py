"""Programs that would notice if `fuse` changed a result's type, or where a write goes."""

import collections
import contextlib
import json
import numbers
import weakref

import numpy as np
import pandas as pd
import pytest
import region_oracle
from regions.conformance import (
    Grid,
    Monitor,
    Scale,
    X,
    agree,
    alone,
    applies,
    kind_of,
    matches,
    relax,
)

import abreast as ab


def asks_for_types(x, single):
    kinds = (float, int, np.floating, np.ndarray, numbers.Real, int | float, (list, np.generic))
    scalars = (x.max(), np.sum(x > 0), np.minimum.reduce(x, None), (x * 2)[1, 1], single * 2)
    answers = [isinstance(value, kind) for value in (x * 2, *scalars, 1) for kind in kinds]
    names = [type(value).__name__ for value in (*scalars, x[0] @ x[1])]
    return str([answers, names, kind_of(x.max()), json.dumps(x.min()), x[0] * 2])


def is_a_float(value):
    return type(value) is np.float64


def is_a(value, kind):
    return isinstance(value, kind)


def keeps_copies_of_a_part(x):
    z = x + 1j
    copies = [z.real.ravel(), np.ascontiguousarray(z.real), z[:, :3].real.reshape(-1)]
    copies += [z.real.astype(float, "C", copy=False)]
    view = z.real.reshape(-1)
    z *= 2
    return np.concatenate([each.ravel() for each in (*copies, view)])


def stores_by_arrays(x):
    counts = np.zeros(x.shape, np.int8)
    counts[x > 0.5] = (x > 0).sum() * 100
    counts[[1, 2]] = (x > 0).sum() * 7
    counts[x < 0.2] = np.int64(300)
    return counts


class Attributes(dict):
    def __init__(self, **items):
        super().__init__(items)
        self.__dict__ = self


COLUMNS = Attributes(values=[2, 3], keys=[])
total = ab.fuse(lambda x: x.sum())


class Settings:
    __slots__ = ("values",)

    def __init__(self, **values):
        self.values = {key: float(x) if isinstance(x, str) else x for key, x in values.items()}

    def __getattr__(self, name):
        return self.values[name]


OPTIONS = {"A": 2, "start": pd.Timestamp("2020-01-01"), "observers": [weakref.proxy(Scale())]}


def only_looks_hazardous(x, kind):
    if x.ndim != 2:
        raise ValueError
    try:
        gain = Settings(K="1.5").K * OPTIONS.get("A")
    except KeyError:
        gain = 1
    with np.errstate(divide="ignore"):
        return (x * gain * (kind == "call")).reshape(-1)


def keeps_parts(x):
    z = x + 1j
    real, imag = z.real, z[1:].imag
    z *= 2
    z[2] = real[1] * imag[0]
    return real[1:] + imag


def keeps_a_field(x):
    records = np.zeros(x.shape, [("a", float), ("b", int)])
    field = records["a"]
    records[2] = (1.5, 2)
    return field * x


def writes_to_one_record(x):
    records = np.zeros(x.shape, [("a", float), ("b", int)])
    before, record = records.copy(), records[2, 3]
    records[1, 1]["a"] = x.max()
    record[1] = 7
    record["b"] += 1
    earlier = record["b"]
    records[2] = (0.5, record["b"] * 3)
    records[3, 0] = (earlier, record["b"])
    records[3, 1] = record
    records[records == before] = (0.25, records[3, 1] == record)
    records[0, 0], records[1, 1] = records[1, 1].copy(), records[0, 0].copy()
    return np.stack([each["a"] + each["b"] * record["b"] for each in (records, before)])


def writes_to_a_conjugate(x):
    conjugate = x.conj()
    conjugate *= 2


def stores(x, number):
    counts = np.zeros(3, np.int8)
    counts[1] = (x * 0 + number).max()
    return counts


def is_lenient(x):
    with np.errstate(divide="ignore"), contextlib.suppress(KeyError):
        return 1 / (x * 0)


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (asks_for_types, lambda x: (x, np.array(1.5))),
        (matches, alone),
        (lambda x, test: test(x.max()), lambda x: (x, is_a_float)),
        (lambda x, test: x * test(x, np.ndarray), lambda x: (x, is_a)),
        (lambda x: is_a_float(total(x)), alone),
        (lambda x: x * COLUMNS.values[0] * Grid.STEP, alone),
        (keeps_copies_of_a_part, alone),
        (stores_by_arrays, alone),
        (lambda x, settings: x * settings.rate, lambda x: (x, Settings(rate=2))),
        (only_looks_hazardous, lambda x: (x, "call")),
        (keeps_parts, alone),
        (keeps_a_field, alone),
        (writes_to_a_conjugate, alone),
        (stores, lambda x: (x, 100)),
        (is_lenient, alone),
        (lambda x: hasattr(x.max(), "__len__"), alone),
        (lambda x: getattr(x.max(), "__iter__", None) is None, alone),
        (lambda x: isinstance(x.max(), collections.abc.Iterable), alone),
        (applies, lambda x: (x[0, :1], np.max)),
        (relax, lambda x: (x, Monitor(X))),
    ],
)
def test_results_have_numpys_types_and_views(function, make):
    agree(function, make)


@pytest.mark.parametrize(("number", "error"), [(300, OverflowError), (np.nan, ValueError)])
def test_a_number_that_does_not_fit_is_not_stored(number, error):
    agree(stores, lambda x: (x, number), raises=error)


def test_a_write_to_one_record_reaches_its_array_and_no_copy():
    agree(writes_to_one_record, alone)


def test_a_test_of_a_type_among_reductions():
    def spread(x, n):
        return x.astype(float).max() - x.min() * isinstance(n, int | str)

    agree(spread, lambda x: (x, 2), launches=True)


def test_a_write_through_a_view_that_einsum_made():
    agree(lambda x: np.einsum("ii->i", x[:2, :2]).fill(0), alone)


class Model:
    def doubled(self, x):
        return x * 2 if isinstance(x, np.ndarray) else x

    def mixed(self, x):
        np.random.default_rng(0).shuffle(x)


def step(holder, x):
    x[:] = 1
    holder.u += 10


def set_diagonal(x):
    x.flat[::9] = 0


def through_views(x):
    row = x[3].reshape(2, 4).T
    row.sort(axis=0)
    np.clip(x[4], 0.2, 0.6, x[4])
    np.negative(x[5], out=x[0], where=x[5] > 0.5)
    row[0] *= 2
    return np.concatenate([x[3][x[3] > 0.5], np.cumsum(x[1]), x[:3].sum(axis=0)])


def overwrites_a_scalar_with_a_new_axis(x):
    most = x.max()
    most[None][0] = -1
    return most


@pytest.mark.parametrize(
    ("function", "make"),
    [
        (lambda model, x: model.doubled(x), lambda x: (Model(), x)),
        (lambda model, x: model.mixed(x), lambda x: (Model(), x)),
        (set_diagonal, alone),
        (step, lambda x: (region_oracle.Plain(u=x), x)),
        (overwrites_a_scalar_with_a_new_axis, alone),
        (lambda x: np.ma.array(x.copy()), alone),
    ],
)
def test_writes_reach_what_they_would(function, make):
    agree(function, make)


def test_views_write_to_their_arrays():
    agree(through_views, alone, rtol=1e-14)


STATE = {"x": None, "steps": 0}


def test_an_argument_that_is_a_global_container_too():
    def counting(state):
        STATE["steps"] += 1
        return state["x"] * state["steps"]

    agree(counting, lambda x: STATE.update(x=x, steps=0) or (STATE,))


def test_changes_to_a_container_by_others_are_kept():
    def function(items, table, others):
        others.pop()()
        items.append(3)
        table["most"] = table["x"].max()

    def make(x):
        listed, named = [x], {"x": x}
        return listed, named, [lambda: listed.append(1) or named.update(new=2)]

    agree(function, make)


def test_pandas_is_given_numpys_arrays():
    def with_a_series(x):
        return pd.Series(x.ravel()), x.ravel()

    agree(lambda s, x: s[x > 0.5].sum(), with_a_series)
    agree(lambda x: str(pd.Series({"most": x.max()}).dtype), alone)
    agree(lambda s, _: (np.asarray(s) * 2).max(), with_a_series)
