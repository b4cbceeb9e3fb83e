"""Faults that are common in such tools, tried through every way in."""

import errno
import os
from pathlib import Path

import numpy as np
import pytest
from oracle import assert_same_bits, python
from regions.offloading.cases import compare, compiles, outcome

import abreast as ab
from abreast import config, simt
from abreast.regions.offloading import importing

TABLE = np.array([7, 8, 9])


@ab.kernel
def apply(function, out, *inputs):
    i = simt.grid(1)
    if i < len(out):
        out[i] = function(*[each[i] for each in inputs])


def launched(function, dtype, *inputs):
    out = np.zeros(len(inputs[0]), dtype)
    apply.forall(len(out))(function, out, *inputs)
    return out


@pytest.fixture(autouse=True, params=[x.name for x in ab.devices() if not x.uses_host_cores])
def device(request):
    """The reference device and PoCL are too slow for these sizes."""
    with ab.on(request.param):
        yield request.param


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x: x**3, [[3_000_000]]),
        (lambda x, y: x + y, [[np.uint64(2**60)], [1]]),
        (lambda x, y: x // y, [[-9, -(2**63), 12], [4, -1, 0]]),
        (lambda x, y: x << y, [[3, 3, 3], [33, 64, -1]]),
        (lambda x: x * 10.0 - 1.0, [np.array([0.1], ">f8")]),
        (lambda x: x * 0.7, [[np.float32(1)]]),
    ],
)
def test_numpys_arithmetic_on_reversed_read_only_arrays(function, inputs, device):
    inputs = [np.tile(each, 6001)[::-1] for each in inputs]
    for each in inputs:
        each.flags.writeable = False
    before = ab.stats()
    with np.errstate(all="ignore"):
        expected = function(*inputs)
    assert_same_bits(ab.fuse(function)(*inputs), expected)
    assert_same_bits(launched(function, expected.dtype, *inputs), expected)
    regions = int(inputs[0].dtype.isnative)
    assert ab.stats().launches[device] >= before.launches[device] + 1 + regions
    first, last = inputs[0][:60], inputs[-1][:60]
    if len(inputs) == 2:
        compare(lambda: [function(x, y) for x, y in zip(first, last)])
    else:
        compare(lambda: [function(x) for x in first])


@pytest.mark.parametrize(
    ("function", "last", "error"),
    [(lambda i: TABLE[i], 3, IndexError), (lambda e: 4**e, -2, ValueError)],
)
def test_an_error_in_the_last_element_reaches_the_caller(function, last, error):
    data = np.append(np.zeros(50_000, int), last)
    for way in (
        lambda: ab.fuse(function)(data),
        lambda: launched(function, int, data),
        ab.offload(lambda: [function(x) for x in data]),
    ):
        assert issubclass(outcome(way)[0][0], error)


def test_positions_past_two_to_the_31():
    place = 2**31 + 3
    big = np.zeros(place + 5, np.uint8)
    big[place] = 1
    assert ab.fuse(lambda x: x[3 :: 2**30] + 1)(big).tolist() == [1, 1, 2]
    assert launched(lambda i: big[i], np.uint8, np.array([3, place, -5])).tolist() == [0, 1, 1]
    compiles(lambda: [i for i in range(place - 99, len(big)) if big[i]])


def test_a_full_disk_is_no_error_and_leaves_no_file(tmp_path, monkeypatch, counted):
    def write_bytes(path, data):
        refused.append(path)
        path.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    refused = []
    monkeypatch.setattr(config.CACHE_DIR, "_value", [tmp_path])
    monkeypatch.setattr(Path, "write_bytes", write_bytes)
    monkeypatch.setattr(importing, "translations", [])
    assert ab.map(lambda x: x + 28_001, [1]).tolist() == [28_002]
    exec(importing.translate(b"xs = [x + 28_002 for x in range(2)]", "full.py"), names := {})
    assert names["xs"] == [28_002, 28_003]
    assert (counted.compiles, len(refused)) == (2, 3)
    assert not list((tmp_path / "kernels").iterdir())


@pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
def test_ctrl_c_fork_and_exit(device):
    if device.startswith("opencl"):
        pytest.skip("an OpenCL kernel cannot be stopped")
    script = """
        import os, signal, sys, threading, time, numpy as np, abreast as ab
        from abreast import simt
        @ab.offload
        def offloaded(n): return sum(v & 1 for v in range(n))
        @ab.fuse
        def fused(n): return (np.arange(n) & 1).sum()
        @ab.kernel
        def count(out, n):
            for v in range(simt.grid(1), n, simt.gridsize(1)):
                simt.atomic.add(out, 0, v & 1)
        def launched(n):
            count[4, 64](out := np.zeros(1, int), n)
            return out[0]
        ab.configure(device=sys.argv[1], threads=3)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        sys.unraisablehook = lambda _: signal.alarm(1)  # It was lost in a finaliser.
        for odd in (offloaded, fused, launched):
            odd(10**6)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05 if sys.argv[1] == "cpu" else 2)
                odd(10**14)
            except KeyboardInterrupt:
                if (pid := os.fork()) == 0:
                    ab.configure(device="cpu")
                    os._exit(odd(10**6) // 10**4)
                print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), odd(10))
        for odd in (offloaded, fused, launched):
            threading.Thread(target=odd, args=[10**14], daemon=True).start()
        time.sleep(0.05)
        print(ab.stats().fallbacks)
    """
    done = python(script, device, PYTHONWARNINGS="ignore:This process:DeprecationWarning")
    assert (done.stdout, done.stderr) == ("50 5\n" * 3 + "0\n", "")
