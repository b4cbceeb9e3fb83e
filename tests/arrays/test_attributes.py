"""What `Array` declares for editors is what it takes, and means what NumPy's does."""

import inspect
import operator
import typing

import numpy as np
import pytest

import abreast as ab
from abreast.arrays.attributes import Attributes

DATA = np.array([[3.0, 0.0, 1.0], [2.0, 5.0, 4.0]])
METHODS = [name for name, value in vars(Attributes).items() if inspect.isfunction(value)]
REQUIRED = {
    "astype": [np.int32],
    "clip": [1.0],
    "dot": [np.ones(3)],
    "fill": [7.0],
    "getfield": [np.int32],
    "put": [[1], [9.0]],
    "repeat": [2],
    "reshape": [3, 2],
    "searchsorted": [2.5],
    "swapaxes": [0, 1],
    "take": [[2, 0]],
}


@pytest.mark.parametrize("name", [name for name in METHODS if not name.startswith("_")])
def test_a_method_takes_its_declared_defaults(name, numpy_may_run):
    data = np.sort(DATA, None) if name == "searchsorted" else DATA
    numpys, ours, args = data.copy(), ab.asarray(data.copy()), REQUIRED.get(name, [])
    signature = inspect.signature(getattr(ours, name))
    given = signature.bind(*args).arguments
    defaults = {
        each.name: each.default
        for each in signature.parameters.values()
        if each.default not in (each.empty, ...) and each.name not in given
    }
    result, expected = getattr(ours, name)(*args, **defaults), getattr(numpys, name)(*args)
    if typing.get_type_hints(getattr(ours, name))["return"] is typing.Self:
        assert isinstance(result, ab.Array)
    np.testing.assert_equal(np.asarray(result), np.asarray(expected))
    np.testing.assert_equal(ours.numpy(), numpys)


def test_the_attributes_that_are_left_to_numpy_exist():
    declared = inspect.get_annotations(Attributes)
    assert "tobytes" in declared and declared.keys() <= set(dir(ab.Array))


@pytest.mark.parametrize("make", [lambda x: x, lambda x: x[:], lambda x: x.reshape(2, 2).flatten()])
@pytest.mark.parametrize(
    "allow",
    [
        lambda x, write: x.setflags(write=write),
        lambda x, write: setattr(x.flags, "writeable", write),
        lambda x, write: operator.setitem(x.flags, "W", write),
    ],
)
def test_flags_forbid_writes_and_allow_them_again(make, allow):
    array = make(ab.arange(4))
    was = array.flags.writeable
    allow(array, False)
    assert not array.flags["WRITEABLE"] and array.flags.c_contiguous
    for target in (array, array[1:]):
        with pytest.raises(ValueError, match="read-only"):
            target[0] = 9
    allow(array, was)
    array[0] = 9
    assert array.tolist() == [9, 1, 2, 3]


def test_flags_do_not_unlock_a_view_of_what_is_read_only():
    locked = ab.arange(4)
    locked.setflags(write=False)
    for view in (locked[1:], locked.view(np.uint8), ab.ones(2).imag):
        view.setflags(write=False)
        view.setflags(write=True)
        assert not view.flags.writeable


def test_resizing_in_place_is_refused():
    with pytest.raises(ab.ConfigError, match=r"np\.resize"):
        ab.arange(6).resize((2, 3))


@pytest.mark.parametrize("data", [[1, 2], np.arange(6), 3])
def test_the_class_points_to_asarray(data):
    with pytest.raises(ab.ConfigError, match="asarray"):
        ab.Array(data)
