"""Structured dtypes as elements."""

import numpy as np
import pytest
from oracle import agrees, assert_same_bits

import abreast as ab
from abreast import simt

FIELDS = [("flag", "?"), ("x", "f8"), ("n", "i2"), ("z", "c8"), ("at", "f4", 3)]
LAYOUTS = {
    "packed": np.dtype(FIELDS),
    "aligned": np.dtype(FIELDS, align=True),
    "swapped": np.dtype(FIELDS).newbyteorder(">"),
}
POINT = np.dtype([("x", "f4"), ("y", "f4"), ("size", "f4")])


def filled(dtype, count=70):
    records, rng = np.zeros(count, dtype), np.random.default_rng(count)
    for name in dtype.names:
        records[name] = rng.integers(-9, 9, records[name].shape)
    return records.view(np.recarray)


def assert_same_records(actual, expected):
    actual = np.asarray(actual)
    assert actual.dtype == expected.dtype.newbyteorder("=") and (actual == expected).all()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fields_are_read(device, layout):
    def function(p):
        flag, x, *_ = p
        return p.x * p["n"] if flag else x, p.z * 2, p.at[p.n % 3] + sum(p.at), p[-3], len(p)

    agrees(function, filled(LAYOUTS[layout]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_kernel_writes_fields_and_records(device, layout):
    def change(records, others, i):
        p = records[i]
        p.x += p.n
        p["flag"] = not p.flag
        p.at[1] = p.x
        records["n"][i] = -p.n
        before = p.copy()
        p.z = 1j
        if i % 2:
            others[i] = before
        if i % 3 == 0:
            others[i] = True, 0.5, 7, p.z, (1, 2, before.x)
        others[i].at = others[i].at * 2

    actual, expected = ((filled(LAYOUTS[layout]), filled(LAYOUTS["packed"])) for _ in "ab")
    ab.kernel(lambda *arrays: change(*arrays, simt.grid(1)))[2, 35](*actual)
    for i in range(70):
        change(*expected, i)
    assert all((a == b).all() for a, b in zip(actual, expected))


def test_records_pass_through_every_skeleton(device):
    points = filled(POINT, 3000)
    held = ab.asarray(points)
    assert_same_records(ab.filter(lambda p: p.x > p.y, held), points[points.x > points.y])
    by_size = points[np.argsort(points["size"], kind="stable")]
    assert_same_records(ab.sort(held, key=lambda p: p.size), by_size)

    def lower(p, q):
        return q if q.y < p.y else p

    assert ab.reduce(lower, held, points[0]).item() == points[points.y.argmin()].item()
    assert_same_bits(ab.scan(lower, held).numpy()["y"], np.minimum.accumulate(points.y))


def test_records_are_made_captured_and_nested(device):
    pair = np.dtype([("a", POINT), ("id", "u1"), ("b", POINT)])
    points = filled(POINT)
    origin = points[5]
    made = ab.fromiter(((p, i, (origin.x, p.x, 0)) for i, p in enumerate(points)), pair)
    expected = [(p, i, (origin.x, p.x, 0)) for i, p in enumerate(points)]
    assert_same_records(made, np.array(expected, pair))
    assert_same_bits(ab.map(lambda p, q: p.b.y - q.y, made, origin), points.x - origin.y)


def test_shared_records_and_atomics_on_fields(device):
    @ab.kernel
    def reverse(points, total):
        t, tile = simt.threadIdx.x, simt.shared.array(64, POINT)
        tile[t] = points[t]
        simt.syncthreads()
        points[t] = tile[63 - t]
        simt.atomic.add(total.y, 0, tile[t].y)

    reverse[1, 64](points := filled(POINT, 64), total := np.zeros(1, POINT))
    assert_same_records(points, filled(POINT, 64)[::-1])
    assert total.tolist() == [(0, points.y.sum(), 0)]


@pytest.mark.parametrize(
    ("function", "dtype", "cause"),
    [
        (lambda p: p.w, POINT, "no field 'w'"),
        (lambda p: p + 1, POINT, "of record and int"),
        (lambda p: p.x, [("x", "f4"), ("name", "U3")], "cannot hold"),
        (lambda p: p.x, {"names": ["x", "y"], "formats": ["f4", "i4"], "offsets": [0, 0]}, "hold"),
    ],
)
def test_misuse_is_refused(function, dtype, cause):
    with pytest.raises(ab.AbreastError, match=cause):
        ab.map(function, np.zeros(3, dtype))
