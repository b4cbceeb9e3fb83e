"""Memory shared with other libraries. Where there is no GPU, the host's memory plays one's part."""

import gc
import types
import weakref

import numpy as np
import pytest
from oracle import python

import abreast as ab
from abreast import simt
from abreast.arrays.interop.descriptors import Descriptor
from abreast.backends.device import AddressedMemory
from abreast.backends.reference import ReferenceDevice
from abreast.runtime import registry
from abreast.runtime.memory import draining

CUDA = (2, 7)
pytestmark = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.2.5", reason="NumPy's imports are read-only"
)


def at(address, size):
    interface = {"version": 3, "shape": (size,), "typestr": "|u1", "data": (address, False)}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


class PretendedMemory(AddressedMemory):
    capacity, dlpack_device = 2**30, CUDA

    def __init__(self):
        self.blocks, self.waits = {}, []

    def allocate(self, size):
        block = np.zeros(size, np.uint8)
        self.blocks[block.ctypes.data] = block
        return block.ctypes.data

    def release(self, allocation):
        del self.blocks[allocation]

    def upload(self, source, allocation, threads=1):
        at(allocation, source.nbytes)[:] = source.view(np.uint8)

    def download(self, allocation, destination, threads=1):
        destination.view(np.uint8)[:] = at(allocation, destination.nbytes)

    def peek(self, allocation, offset, destination):
        self.download(allocation + offset, destination)

    def holds(self, address):
        return address > 16

    def wait_for(self, stream):
        self.waits.append(stream)


class PretendedGpu(ReferenceDevice):
    name, memory = "cuda:7", PretendedMemory()

    def build(self, kernel):
        program = super().build(kernel)
        is_buffer = [hasattr(param, "element") for param in kernel.function.params]
        interpret = program.launch

        def launch(blocks, args, cores):
            assert not any(x % 16 for x, buffer in zip(args, is_buffer) if buffer)
            args = [at(x, 2**24) if buffer else x for x, buffer in zip(args, is_buffer)]
            return interpret(blocks, args, cores)

        program.launch = launch
        return program

    def synchronize(self):
        self.memory.waits.append("all")


GPU = PretendedGpu()


class Tensor:
    """Another library's array on the pretended GPU."""

    def __init__(self, data):
        self.data = data
        self.__cuda_array_interface__ = {**data.__array_interface__, "stream": 77}

    def __dlpack_device__(self):
        return CUDA

    def __dlpack__(self, *, stream, max_version=None):
        assert stream == 1
        return Descriptor(self.data.__array_interface__, self).capsule(CUDA, max_version, False)


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setitem(registry._discovered, "cuda", [GPU])
    monkeypatch.setattr(registry, "_named", {"auto": None})
    GPU.memory.waits.clear()
    return GPU


def on_cuda():
    if not any(device.name.startswith("cuda") for device in ab.devices()):
        pytest.skip("needs a CUDA device")


@pytest.fixture(params=["numpy", "pretended", "cupy", "torch"])
def peer(request):
    """A library: how it makes an array from NumPy's, takes one of ours, and reads its own."""
    name = request.param
    if name == "numpy":
        parts = "cpu", np.array, np.from_dlpack, np.array, lambda x: x
    elif name == "pretended":
        request.getfixturevalue("gpu")
        take = lambda x: np.asarray(Descriptor.taken_from(x))
        parts = GPU.name, np.array, take, np.array, Tensor
    elif name == "cupy":
        cupy = pytest.importorskip("cupy", reason="needs CuPy")
        on_cuda()
        parts = "cuda:0", cupy.array, cupy.from_dlpack, cupy.asnumpy, lambda x: x
    else:
        torch = pytest.importorskip("torch", reason="needs torch")
        on_cuda()
        make = lambda x: torch.tensor(x, device="cuda")
        parts = "cuda:0", make, torch.from_dlpack, lambda x: x.cpu().numpy(), lambda x: x
    return types.SimpleNamespace(**dict(zip(["device", "make", "take", "read", "give"], parts)))


def equal(found, expected):
    np.testing.assert_array_equal(found, expected)


def ours(peer, data):
    return ab.asarray(data, device=peer.device)


DATA = np.arange(24, dtype=np.float32).reshape(4, 6)


def test_an_export_shares_memory_both_ways(peer, counted):
    x = ours(peer, DATA)
    counted.reset()
    theirs = peer.take(x[1:, ::2].T)
    assert not counted.launches and counted.bytes_to_host == counted.bytes_to_device == 0
    theirs[0] = -1
    x[:, 2] += 100
    expected = DATA.copy()
    expected[1:, 0], expected[:, 2] = -1, expected[:, 2] + 100
    equal(x, expected)
    equal(peer.read(theirs), expected[1:, ::2].T)


def test_a_write_through_an_export_reaches_nothing_that_was_written_before_it(peer):
    x = ours(peer, DATA)
    earlier = [x * 1, x.copy(), x[::-1][::-1] + 0, np.asarray(x)]
    theirs = peer.take(x)
    earlier += [x * 1, x.copy(), np.asarray(x), ab.map(lambda v: (v, v), x)[0], x @ np.eye(6)]
    total = ab.reduce(lambda a, b: a + b, x, 0)
    theirs[...] = 0
    for result in earlier:
        equal(result, DATA)
    assert total == DATA.sum() and not x.numpy().any()


def test_an_array_is_lazy_again_when_its_exports_have_gone(peer, counted):
    x = ours(peer, DATA)
    first, second = peer.take(x), peer.take(x)
    del first
    doubled = x * 2
    second[...] = 1
    del second
    gc.collect()
    counted.reset()
    result = x + doubled
    assert not counted.launches
    equal(result, DATA * 2 + 1)


def test_an_export_outlives_its_array(peer):
    theirs = peer.take(ours(peer, DATA) + 1)
    ab.evaluate([ours(peer, DATA) * 0 for _ in range(3)])
    equal(peer.read(theirs), DATA + 1)


@ab.kernel
def increment(xs):
    xs[simt.grid(1)] += 1


@pytest.mark.parametrize("copy", [None, False])
@pytest.mark.parametrize("where", ["auto", "cpu"])
def test_an_import_takes_every_kind_of_write(peer, copy, where):
    def program(x, launch):
        kept = x + 0
        x[1:] = x[:-1]
        x *= 2
        x[[0, 2], [1, 1]] = -5
        launch(x[3])
        return kept, x.copy()

    def add_one(row):
        row += 1

    theirs, expected = peer.make(DATA), DATA.copy()
    with ab.on(where):
        found = program(ab.from_dlpack(peer.give(theirs[:, 1:]), copy=copy)[:, :4], increment[1, 4])
    for pair in zip(found, program(expected[:, 1:5], add_one)):
        equal(*pair)
    equal(peer.read(theirs), expected)


def test_copy_decides_which_writes_an_import_sees(peer, counted):
    theirs = peer.make(DATA)
    shared, lazy, copied = (ab.from_dlpack(peer.give(theirs), copy=c) for c in (None, False, True))
    results = shared + 1, lazy + 1, copied + 1, ab.asarray(peer.give(theirs)) + 1
    assert shared.device.name == copied.device.name == peer.device
    theirs[...] = 0
    ab.evaluate(results)
    assert counted.bytes_to_host == counted.bytes_to_device == 0
    for result, expected in zip(results, [DATA, 0, DATA, DATA]):
        equal(result, expected + 1)
    assert [*shared[0]] == [0] * 6


@pytest.mark.parametrize("dtype", ["?", "i1", "i8", "f8", "c8"])
def test_a_round_trip_keeps_dtypes_and_shapes(peer, dtype):
    for data in DATA.astype(dtype), np.ones((), dtype), np.ones((0, 3), dtype):
        back = ab.from_dlpack(peer.give(peer.take(ours(peer, data))))
        np.testing.assert_array_equal(back.numpy(), data, strict=True)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_the_cuda_array_interface_and_a_side_stream(library):
    module = pytest.importorskip(library, reason=f"needs {library}")
    on_cuda()
    data = np.ones((2048, 2048), np.float32)
    x = ab.asarray(data, device="cuda")
    view = module.asarray(x) if library == "cupy" else module.as_tensor(x, device="cuda")
    view[0] = 2
    assert x[0, 0] == 2
    side = module.cuda.Stream(non_blocking=True) if library == "cupy" else module.cuda.Stream()
    with side if library == "cupy" else module.cuda.stream(side):
        theirs = module.from_dlpack(x @ x)
        assert ab.from_dlpack(theirs @ theirs * 0 + theirs)[1, 1] == 2049
        plain = types.SimpleNamespace(__cuda_array_interface__=view.__cuda_array_interface__)
        assert ab.asarray(plain)[0, 5] == 2


def test_data_in_another_devices_memory_is_exported_from_the_host():
    x = ab.asarray(DATA, device="reference")
    assert x.__dlpack_device__() == (1, 0) and not hasattr(x, "__cuda_array_interface__")
    np.from_dlpack(x)[0] = 1
    with ab.on("reference"):
        equal((x + 1)[0], 2)


def test_the_cuda_array_interface_counts_bytes_and_keeps_the_memory(gpu):
    x = ab.asarray(DATA, device=gpu)[1:, ::2]
    interface = x.__cuda_array_interface__
    assert (interface["strides"], interface["stream"], interface["version"]) == ((24, 8), 1, 3)
    seen = np.asarray(Descriptor(interface, x))
    x += 1
    assert draining._vacate(gpu) == 0
    equal(seen, DATA[1:, ::2] + 1)


def test_an_import_waits_for_its_stream_and_is_released_after_our_kernels(gpu):
    data = DATA.copy()
    plain = types.SimpleNamespace(**vars(Tensor(data[::-1, 1:])))
    x, alive = ab.asarray(plain, copy=False), weakref.ref(data)
    del data, plain
    equal(x, DATA[::-1, 1:])
    assert gpu.memory.waits == [77] and alive() is not None
    del x
    gc.collect()
    assert gpu.memory.waits == [77, "all"] and alive() is None


def test_only_a_side_stream_makes_an_export_wait(gpu):
    x = ab.asarray(DATA, device=gpu)
    for stream in None, -1, 1, 12345:
        assert not gpu.memory.waits
        x.__dlpack__(stream=stream)
    assert gpu.memory.waits == ["all"]


def test_copies_on_request(gpu):
    x, host = ab.asarray(DATA, device=gpu), ab.asarray(DATA)
    np.from_dlpack(x, device="cpu")[:] = np.from_dlpack(host, copy=True)[:] = 0
    equal(x, DATA)
    equal(host, DATA)
    assert ab.from_dlpack(DATA, device=gpu).__dlpack_device__() == CUDA
    assert ab.from_dlpack(x) is x


def test_read_only_stays_so():
    frozen = np.frombuffer(bytes(8), np.uint8)
    with pytest.raises(ValueError, match="read-only"):
        ab.from_dlpack(frozen)[0] = 1
    assert not np.from_dlpack(np.broadcast_to(ab.asarray(DATA), (2, 4, 6))).flags.writeable
    np.from_dlpack(ab.asarray(frozen))[:] = 1
    assert not frozen.any()


def test_a_write_through_an_export_reaches_the_argument_of_fuse():
    @ab.fuse
    def clear(x):
        before = x + 1
        np.from_dlpack(x)[:] = 0
        return before

    data = DATA.copy()
    with ab.on("cpu"):
        equal(clear(data), DATA + 1)
    assert not data.any()


def test_what_cannot_be_shared_is_refused(gpu):
    x = ab.asarray(DATA, device=gpu)
    nowhere = {"shape": (3,), "typestr": "<f4", "data": (8, False)}
    described = lambda **more: types.SimpleNamespace(__cuda_array_interface__=nowhere | more)
    for error, words, attempt in [
        (AttributeError, "list has no __dlpack__", lambda: ab.from_dlpack([1])),
        (ValueError, "without a copy", lambda: ab.from_dlpack(DATA, device=gpu, copy=False)),
        (TypeError, "float16", lambda: ab.from_dlpack(Tensor(DATA.astype("f2")))),
        (BufferError, "needs a copy", lambda: x.__dlpack__(dl_device=(1, 0), copy=False)),
        (BufferError, "DLPack device", lambda: x.__dlpack__(dl_device=(4, 0))),
        (ValueError, "`stream` cannot be 0", lambda: x.__dlpack__(stream=0)),
        (ValueError, "on the host", lambda: ab.asarray(DATA).__dlpack__(stream=1)),
        (BufferError, "DLPack", lambda: ab.asarray(np.zeros(2, "i4,f4")).__dlpack__()),
        (RuntimeError, "any CUDA device", lambda: ab.asarray(described())),
        (TypeError, "mask", lambda: ab.asarray(described(mask=x))),
        (BufferError, "aligned", lambda: ab.asarray(described(data=(1025, False)))),
    ]:
        with pytest.raises(error, match=words):
            attempt()


def test_exports_that_are_alive_at_exit_end_silently(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import abreast as ab, numpy as np\n"
        "x = ab.asarray(np.ones(10**5))\n"
        "np.kept = np.from_dlpack(x), x.__dlpack__(), ab.from_dlpack(np.from_dlpack(x))\n"
    )
    assert python([script]).stderr == ""
