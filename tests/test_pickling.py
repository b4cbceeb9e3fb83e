"""Decorated functions, sent to a process that has none of their files, and stored pickles."""

import copy
import ctypes.util
import pickle
import sys
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
from oracle import python
from stored import write

import abreast as ab

SENDER = """
import ctypes.util, math, pathlib, pickle, sys
import cloudpickle, numpy as np
import abreast as ab
from abreast import simt

def steps(n):
    count = 0
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        count += 1
    return count

@ab.fuse
def fused(xs, depth=1):
    return fused(xs, depth - 1) if depth else ab.map(steps, xs) * 2

@ab.offload
def offloaded(count):
    total = sum(steps(n) for n in range(count))
    return total

def scaling(gain):
    @ab.kernel
    def kernel(out):
        i = simt.grid(1)
        if i < len(out):
            out[i] = gain * steps(i)
    return kernel

@ab.switchable
def switched(n):
    return -1

switched.add("steps", steps)
switched.select("steps")

@ab.external(opencl="fill.cl")
def fill(out: ab.Out[np.int32]): ...

functions = {f.__name__: f for f in (fused, offloaded, scaling(3), switched, fill)}
for name, function in functions.items():
    assert name == "kernel" or pickle.loads(pickle.dumps(function)) is function
    pathlib.Path(sys.argv[1], name).write_bytes(cloudpickle.dumps(function))
"""
RECEIVER = """
import pickle, sys
import cloudpickle, numpy as np
import abreast as ab

f = pickle.loads(cloudpickle.dumps(pickle.loads(open(sys.argv[1], "rb").read())))
out = np.zeros(8, np.int32)
with ab.on(sys.argv[2]):
    result = eval(sys.argv[3])
print(np.asarray(out if result is None else result).tolist())
assert ab.stats().launches[sys.argv[2]] and not ab.stats().fallbacks
"""
STORED = Path(write.__file__).parent
STEPS = np.array([0, 0, 1, 7, 2, 5, 8, 16])
OPENCL = [device.name for device in ab.devices() if device.name.startswith("opencl")]


@pytest.fixture(scope="module")
def pickles(tmp_path_factory):
    home, pickles = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("pickles")
    files = {
        "script.py": SENDER,
        "fill.cl": '#include "seven.h"\n'
        "__kernel void fill(__global int *out) { out[get_global_id(0)] = SEVEN; }",
        "seven.h": "#define SEVEN 7",
    }
    for name, text in files.items():
        (home / name).write_text(text)
    python([home / "script.py"], pickles)
    for name in files:
        (home / name).unlink()
    return pickles


@pytest.mark.parametrize(
    ("name", "call", "expected"),
    [
        ("fused", "f(np.arange(8))", 2 * STEPS),
        ("offloaded", "f(8)", STEPS.sum()),
        ("offloaded", "ab.map(f, [8])", STEPS.sum(keepdims=True)),
        ("kernel", "f.forall(8)(out)", 3 * STEPS),
        ("switched", "ab.map(f, np.arange(8))", STEPS),
    ],
)
def test_a_copy_compiles_without_its_file(pickles, name, call, expected):
    assert python(RECEIVER, pickles / name, "cpu", call).stdout == f"{expected.tolist()}\n"


@pytest.mark.skipif(not OPENCL, reason="needs OpenCL")
def test_an_external_kernel_takes_its_files_along(pickles):
    assert python(RECEIVER, pickles / "fill", OPENCL[0], "f[1, 8](out)").stdout == f"{[7] * 8}\n"


def test_a_closure_needs_cloudpickle_and_is_not_copied_otherwise():
    gain = 3
    scaled = ab.fuse(lambda x: gain * x)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        pickle.dumps(scaled)
    assert copy.deepcopy(scaled) is scaled
    assert pickle.loads(cloudpickle.dumps(scaled))(ab.asarray([1, 2])).tolist() == [3, 6]


@pytest.mark.parametrize("was_called", [False, True])
def test_a_copy_of_a_fused_function_runs(was_called):
    fused = ab.fuse(lambda x: (x * 2).sum())
    if was_called:
        assert fused(np.ones(3)) == 6
    assert pickle.loads(cloudpickle.dumps(fused))(np.ones(2**19)) == 2**20


@pytest.fixture(params=sorted(STORED.glob("*.pickle")), ids=lambda file: file.stem)
def stored(request):
    return pickle.loads(request.param.read_bytes())


def bits(array):
    return array.dtype, array.shape, np.asarray(array).tobytes()


def test_the_release_has_left_pickles():
    assert len([*STORED.glob("f990c4d-*.pickle")]) == 4


def test_stored_arrays_load(stored):
    assert stored["arrays"].keys() == write.arrays(np).keys()
    for name, expected in write.arrays(np).items():
        loaded = stored["arrays"][name]
        assert type(loaded) is ab.Array and bits(loaded) == bits(expected), name
        loaded[...] = zeros = np.zeros_like(expected)
        assert bits(loaded) == bits(zeros), name


def test_stored_generators_go_on_with_their_draws(stored, device, counted):
    for name, expected in stored["draws"].items():
        drawn = write.next_draws(stored["generators"][name])
        assert [*map(bits, drawn)] == [*map(bits, expected)], name
    assert counted.launches[device]


@pytest.mark.skipif(sys.platform != "linux", reason="needs libm")
def test_a_native_implementation_is_loaded_again():
    switched = ab.switchable(lambda x, whole: 0.0)
    switched.add(
        "c", ab.native(ctypes.util.find_library("m"), "modf", "double", ["double", "double*"])
    )
    switched.select("c")
    twin, whole = pickle.loads(cloudpickle.dumps(switched)), np.zeros(1)
    assert (twin(2.5, whole), whole[0]) == (0.5, 2)
    twin.select("default")
    assert switched.selected == "c"


def test_an_arrays_method_is_pickled_by_its_name():
    assert pickle.loads(pickle.dumps(ab.arange(5).sum))() == 10
