"""External kernels. Each is written in OpenCL C, and put into CUDA's words for CUDA.

Tests that take `target` also go through NVRTC where there is no GPU, and then only compile.
"""

import codecs
import importlib.util
import re
from unittest.mock import Mock

import numpy as np
import pytest
from oracle import python

import abreast as ab
from abreast.backends.device import Missing
from abreast.backends.reference import ReferenceDevice
from abreast.runtime import registry

DEVICES = [device.name for device in ab.devices() if device.name != "cpu"]
GPUS = [name for name in DEVICES if name.startswith("cuda")]
HAS_NVRTC = importlib.util.find_spec("cuda") and importlib.util.find_spec("cuda.bindings")
CUDA_TARGETS = GPUS or (["nvrtc"] if HAS_NVRTC else [])
OPENCL_TARGETS = [name for name in DEVICES if name not in GPUS]

SCALE = """__kernel void scale(__global const float* a, __global float* b, int n) {
    int i = get_global_id(0);
    if (i < n) b[i] = a[i] * 2;
}
"""
XS = np.arange(100, dtype=np.float32)
F32, I32 = np.float32, np.int32


def scale(a: ab.In[F32], b: ab.Out[F32], n: I32): ...


def in_cuda(text):
    def index(match):
        axis = "xyz"[int(match[1])]
        return f"(blockIdx.{axis} * blockDim.{axis} + threadIdx.{axis})"

    text = text.replace("__global ", "").replace("__local ", "__shared__ ")
    text = text.replace("__kernel", 'extern "C" __global__')
    return re.sub(r"get_global_id\((\d)\)", index, text)


class OnlyNvrtc(ReferenceDevice):
    name, toolchain = "cuda:0", "NVRTC"

    def build_external(self, source, binary=None):
        from abreast.backends.cuda.sources import image_of  # noqa: PLC0415

        image = image_of(source, "sm_90")
        return Mock(binary=image.code, parameters=image.parameters)


class Target:
    def __init__(self, name, folder):
        self.name, self.folder, self.runs = name, folder, name != "nvrtc"
        self.kind = "opencl" if name.startswith("opencl") else "cuda"
        self.path = folder / ("kernel.cl" if self.kind == "opencl" else "kernel.cu")

    def declare(self, text=SCALE, stub=scale, encode=str.encode, **options):
        self.path.write_bytes(encode(in_cuda(text) if self.kind == "cuda" else text))
        return ab.external(**{self.kind: self.path}, **options)(stub)

    def write(self, name, text):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_bytes(text.encode())
        return self.folder / name

    def assert_scales(self, kernel, factor=2):
        """A launch of no blocks only compiles."""
        before, out = ab.stats().launches[self.name], np.zeros_like(XS)
        kernel[4 * self.runs, 32](XS, out, len(XS))
        if self.runs:
            np.testing.assert_array_equal(out, XS * factor)
            assert ab.stats().launches[self.name] == before + 1


@pytest.fixture(params=CUDA_TARGETS + OPENCL_TARGETS)
def target(request, tmp_path, monkeypatch):
    (folder := tmp_path / "a földer, spaced").mkdir()
    if request.param == "nvrtc":
        compiler = OnlyNvrtc()
        monkeypatch.setattr(registry, "chosen", lambda: compiler)
    with ab.on(request.param if request.param in DEVICES else "auto"):
        yield Target(request.param, folder)


running = pytest.mark.parametrize("target", DEVICES, indirect=True)
cuda_only = pytest.mark.parametrize("target", CUDA_TARGETS, indirect=True)
gpu_only = pytest.mark.parametrize("target", GPUS, indirect=True)
opencl_only = pytest.mark.parametrize("target", OPENCL_TARGETS, indirect=True)


@pytest.fixture
def both(tmp_path):
    """It multiplies by 2 on OpenCL, and by 3 on CUDA."""
    (tmp_path / "scale.cl").write_text(SCALE)
    (tmp_path / "scale.cu").write_text(in_cuda(SCALE.replace("* 2", "* 3")))
    return ab.external(cuda=tmp_path / "scale.cu", opencl=str(tmp_path / "scale.cl"))(scale)


# Launching


@running
def test_the_file_is_chosen_by_device(target, both):
    target.assert_scales(both, 3 if target.kind == "cuda" else 2)


@running
def test_auto_finds_a_device_that_it_has_a_source_for(target, counted):
    with ab.on("auto"):
        target.declare().forall(100)(n=100, b=(out := np.empty_like(XS)), a=XS)
    np.testing.assert_array_equal(out, XS * 2)
    assert list(counted.launches) == [f"{target.kind}:0"]


@running
def test_auto_follows_the_data(target, both, counted):
    ab.evaluate(xs := ab.map(abs, XS))
    counted.reset()
    with ab.on("auto"):
        both.forall(100)(xs, np.empty_like(XS), 100)
    assert (list(counted.launches), counted.bytes_to_device) == ([target.name], 0)


def test_with_no_device_for_its_sources(both, monkeypatch):
    with ab.on("cpu"), pytest.raises(ab.DeviceError, match="scale has no source for cpu"):
        both.forall(100)(XS, np.empty_like(XS), 100)
    monkeypatch.setattr(registry, "discover", lambda kind: Missing(kind, "no driver", "Get one."))
    with pytest.raises(ab.DeviceError, match=r"(?s)no device can run scale.*no driver.*Get one"):
        both.forall(100)(XS, np.empty_like(XS), 100)


@running
@pytest.mark.parametrize(("role", "uploads"), [(ab.Out, 1), (ab.InOut, 2)])
def test_only_what_is_declared_travels(target, counted, role, uploads):
    def scale(a: ab.In[F32], b: role[F32], n: I32): ...

    target.assert_scales(target.declare(stub=scale))
    assert (counted.bytes_to_device, counted.bytes_to_host) == (uploads * XS.nbytes, XS.nbytes)


@running
def test_arrays_stay_on_the_device_and_lazy_readers_keep_the_old_values(target, counted):
    launch, a, b = target.declare().forall(100), ab.asarray(XS), ab.asarray(XS * 0)
    launch(a, b, 100)
    earlier = a + b
    launch(b, a, 100)
    launch(a, a, 100)
    assert (counted.bytes_to_device, counted.bytes_to_host) == (XS.nbytes, 0)
    np.testing.assert_array_equal([a, b, earlier], [8 * XS, 2 * XS, 3 * XS])


@running
def test_strided_arrays_are_flat_to_the_kernel(target):
    a, out = XS.reshape(10, 10).T.astype(">f4"), np.full(200, -1, F32)
    target.declare().forall(100)(a, out[::2], 100)
    np.testing.assert_array_equal(out.reshape(100, 2).T, [2 * a.ravel(), np.full(100, -1)])


@running
@pytest.mark.parametrize("blocks", [0, 1])
@pytest.mark.parametrize("wrap", [np.asarray, ab.asarray])
def test_empty_arrays(target, counted, blocks, wrap):
    target.declare()[blocks, 32](wrap(np.empty(0, F32)), out := wrap(np.empty((0, 3), F32)), 0)
    assert np.asarray(out).shape == (0, 3)
    assert (counted.launches.total(), counted.bytes_to_device) == (blocks, 0)


def test_three_dimensions_and_scalars_of_each_size(target):
    def fill(out: ab.Out[np.float64], a: np.int8, b: "np.float64", c: np.uint16, d: F32 = 0.5): ...

    text = """__kernel void fill(__global double* out, char a, double b, unsigned short c, float d)
    {
        int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
        out[(z * 6 + y) * 8 + x] = a * x + b * y + c * z + d;
    }"""
    launch = target.declare(text, fill)[(2 * target.runs, 3, 2), (4, 2, 2)]
    launch(out := np.zeros((4, 6, 8)), -3, 2**40, 65_535)
    z, y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out, (-3 * x + 2**40 * y + 65_535 * z + 0.5) * target.runs)


def test_structs(target):
    pair = np.dtype([("count", I32), ("weight", F32)])

    def weigh(pairs: ab.InOut[pair], by: pair): ...

    text = """typedef struct { int count; float weight; } Pair;
    __kernel void weigh(__global Pair* pairs, Pair by) {
        pairs[get_global_id(0)].weight *= by.count + by.weight;
    }"""
    pairs = np.array([(1, 2), (3, 4)], pair)
    target.declare(text, weigh)[int(target.runs), 2](pairs, pairs[0])
    assert pairs.tolist() == ([(1, 6), (3, 12)] if target.runs else [(1, 2), (3, 4)])


@pytest.mark.parametrize("fields", ["i1,f8", "f8,i4"])
def test_a_packed_dtype_needs_a_source_that_is_known_to_agree(target, fields):
    def touch(records: ab.InOut[np.dtype(fields)]): ...

    def launch(element):
        text = """typedef struct { double a, b; } Padded;
        typedef struct { char bytes[SIZE]; } Packed;
        __kernel void touch(__global ELEMENT* records) {}"""
        defines = {"ELEMENT": element, "SIZE": np.dtype(fields).itemsize}
        target.declare(text, touch, defines=defines)[0, 1](np.zeros(1, fields))

    launch("Packed" if target.kind == "cuda" else "char")
    with pytest.raises(ab.TypingError, match=r"(?s)is packed.*align=True"):
        launch("Padded")


@running
def test_an_array_that_is_declared_as_read_never_changes(target, counted):
    def scale(a: ab.In[F32], b: ab.In[F32], n: I32): ...

    for _ in ("compiled", "cached"):
        target.declare(stub=scale).forall(100)(XS, out := ab.asarray(XS), 100)
        np.testing.assert_array_equal([out, +out], [XS, XS])
    counted.reset()
    target.declare().forall(100)(out, np.empty_like(XS), 100)
    assert counted.launches.total() == 1, "what is const is not copied"


# Compiling once


def test_it_is_compiled_once_until_a_header_or_a_define_changes(target, counted):
    text = '#include "factor.h"\n' + SCALE.replace("2", "FACTOR")
    if target.kind == "cuda":
        text = '#include <stdint.h>\n#include "cuda_runtime.h"\n' + text
    for in_header, defined, compiles in [(2, 1, 1), (2, 1, 1), (3, 1, 2), (3, 2, 3), (2, 1, 3)]:
        target.write("factor.h", f"#define FACTOR ({in_header} * MORE)")
        kernel = target.declare(text, defines={"MORE": defined})
        target.assert_scales(kernel, in_header * defined)
        target.assert_scales(kernel, in_header * defined)
        assert counted.compiles == compiles


@running
def test_paths_are_relative_to_the_script_and_a_second_process_compiles_nothing(target):
    target.declare()
    script = f"""from __future__ import annotations
import numpy as np, abreast as ab

def declare(real):
    @ab.external({target.kind}="{target.path.name}")
    def scale(a: ab.In[real], b: ab.Out[real], n: np.int32): ...
    return scale

declare(np.float32)[1, 2](np.float32([1, 2]), out := np.empty(2, np.float32), 2)
print(ab.stats().compiles, out)
"""
    path = target.write("script.py", script)
    printed = [python([path], ABREAST_DEVICE=target.name).stdout for _ in range(2)]
    assert printed == ["1 [2. 4.]\n", "0 [2. 4.]\n"]


# Files


@pytest.mark.parametrize("mark", ["", "\ufeff"], ids=["plain", "marked"])
def test_defines_and_include_folders(target, counted, mark):
    target.write("lib/outer.h", '#pragma once\n#include "inner.h"\ntypedef struct { T x; } Box;')
    target.write("lib/inner.h", f'{mark}// größe\r\n#include "outer.h"\r\n#define TEN 10\r\n')
    text = '#include <outer.h>\n#include "outer.h"\n// #include "absent.h"\n' + SCALE.replace(
        "2", "(TEN-MINUS + HALF + ON NOTHING + sizeof(Box) + sizeof(HALF))"
    )
    defines = {"T": "unsigned short", "MINUS": -1, "HALF": F32(0.5), "ON": True, "NOTHING": None}
    kernel = target.declare(text, defines=defines, include=target.folder / "lib")
    target.assert_scales(kernel, 10 + 1 + 0.5 + 1 + 2 + 4)
    assert counted.compiles == 1


ENCODINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: text.encode("latin-1", "replace"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_any_encoding_loads_and_an_error_has_the_vendors_log_and_line(target, encoding):
    text = "#define TWO \\\n 2 // größe, 大きさ\n" + SCALE.replace("2", "TWO")
    options = {"encode": ENCODINGS[encoding], "defines": {"A": 1, "B": 2}}
    with pytest.raises(ab.CompileError, match=r"kernel\.c[lu][:(]5\b.*absent") as raised:
        target.assert_scales(target.declare(text.replace("* TWO", "* absent"), **options))
    assert "test_external.py" in str(raised.value)
    target.assert_scales(target.declare(text, **options))


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ('#define BAD\n#include "a.h"\n', r"a\.h[:(]3\b"),
        ('#include "a.h"\n#error here\n', r"kernel\.c[lu][:(]2\b"),
        ('#if 0\n#include "a.h"\n#elif 1\n#error here\n#endif\n', r"kernel\.c[lu][:(]4\b"),
        ('#if 0\n#include "a.h"\n#endif // no\n#error here\n', r"kernel\.c[lu][:(]4\b"),
        ('\n#include "absent.h"\n', r"kernel\.c[lu][:(]2\b.*absent\.h"),
    ],
)
def test_lines_stay_true_around_headers(target, text, place):
    target.write("a.h", "\n#ifdef BAD\n#error here\n#endif\n")
    with pytest.raises(ab.CompileError, match=place):
        target.assert_scales(target.declare(text + SCALE))


def test_the_kernels_name(target):
    text = SCALE.replace("scale", "other")
    with pytest.raises(ab.CompileError, match="kernel named 'scale'"):
        target.assert_scales(target.declare(text))
    target.assert_scales(target.declare(text, name="other"))


@cuda_only
def test_a_template_in_a_namespace(target):
    text = SCALE.replace("__kernel", "template <class T, int by> __global__")
    text = "namespace ns {" + text.replace("float*", "T* __restrict__").replace("2", "by") + "}"
    target.assert_scales(target.declare(text, name="ns::scale<float, 5>"), 5)


def ptx_of(text):
    """Of a version that every driver knows, however new NVRTC is."""
    from abreast.backends.cuda.compiler import run_nvrtc  # noqa: PLC0415

    code = run_nvrtc(in_cuda(text), "k.cu", ["--gpu-architecture=compute_75"], {}, [], True).code
    return re.sub(r"\.version \S+", ".version 7.0", code.decode().rstrip("\0"))


@cuda_only
@pytest.mark.parametrize("linkage", ["__kernel", "__global__"])
def test_ptx(target, linkage):
    def wider(a: ab.In[F32], b: ab.Out[F32], n: np.int64): ...

    text = "\ufeff// größe .entry scale()\n" + ptx_of(SCALE.replace("__kernel", linkage))
    path = target.write("scale.ptx", text.replace("\n", "\r\n"))
    target.assert_scales(ab.external(cuda=path)(scale))
    with pytest.raises(ab.TypingError, match=r"`n: int64` is \.[bus]32"):
        target.assert_scales(ab.external(cuda=path, name="scale")(wider))
    with pytest.raises(ab.CompileError, match=r"(?s)named 'wider'.*scale"):
        target.assert_scales(ab.external(cuda=path)(wider))


@gpu_only
def test_an_error_in_ptx_has_the_drivers_log_and_line(target):
    before, _, after = ptx_of(SCALE).rpartition("ret;")
    path, line = target.write("scale.ptx", f"{before}nonsense;{after}"), before.count("\n") + 1
    with pytest.raises(ab.CompileError, match=rf"line {line}\b"):
        target.assert_scales(ab.external(cuda=path)(scale))
    target.assert_scales(target.declare())


# Mistakes


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("const float*", "const int*", r"`a: In\[float32\]` is const int"),
        ("const float*", "const double*", r"`a: In\[float32\]` is const (double|float64)\*"),
        ("int n", "float n", "`n: int32` is float"),
        ("int n", "short n", "`n: int32` is (short|int16)"),
        ("int n", "__global int* n", r"`n: int32` is int\d*\*"),
        ("int n", "int n, int m", "3 parameters are declared, but scale of .* has 4"),
        ("float* b", "const float* b", r"`b: Out\[float32\]` is const float"),
    ],
)
def test_the_declaration_is_held_against_the_source(target, old, new, message):
    kernel = target.declare(SCALE.partition("\n")[0].replace(old, new) + "}")
    for _ in range(2):
        with pytest.raises(ab.TypingError, match=message):
            target.assert_scales(kernel)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((XS, XS), TypeError, "missing a required argument: 'n'"),
        ((XS, XS, 1, 2), TypeError, "too many"),
        ((XS.astype(float), XS, 1), TypeError, "`a: In.float32.` is given an array of float64"),
        (([1.0], XS, 1), TypeError, "is given a list"),
        ((XS, XS, 1.0), TypeError, "`n: int32` is given a float"),
        ((XS, XS, XS), TypeError, "`n: int32` is given an array"),
        ((XS, XS, 2**31), ValueError, "cannot hold 2147483648"),
    ],
)
def test_arguments_are_held_against_the_declaration(both, args, error, message):
    with pytest.raises(error, match=message) as raised:
        both[1, 1](*args)
    assert isinstance(raised.value, ab.AbreastError)


@running
def test_a_refused_launch_changes_nothing(target):
    bound = "__attribute__((reqd_work_group_size(32, 1, 1)))"
    bound = "__launch_bounds__(32)" if target.kind == "cuda" else bound
    kernel, out = target.declare(SCALE.replace("void", f"void {bound}")), ab.asarray(XS + 7)
    for threads, message in [(2048, "too many"), (64, r"32.*not \(?64")]:
        with pytest.raises(ab.ConfigError, match=message):
            kernel[1, threads](XS, out, 100)
    with pytest.raises(ab.ConfigError, match="`b`, which is read-only"):
        kernel[4, 32](XS, np.frombuffer(bytes(400), F32), 100)
    with pytest.raises(ab.TypingError, match=r"scale\[blocks, threads\]"):
        kernel(XS, out, 100)
    np.testing.assert_array_equal(out, XS + 7)
    target.assert_scales(kernel)


def test_too_much_shared_memory(target):
    if any(d.name == target.name and "cpu-" in d.description for d in ab.devices()):
        pytest.skip("PoCL 4 and later abort the process on such a kernel")
    text = SCALE.replace("int i", "__local volatile float all[1 << 24]; all[n] = 1; int i")
    with pytest.raises(ab.CompileError, match="shared"):
        target.assert_scales(target.declare(text.replace("* 2", "* all[i]")))
    target.assert_scales(target.declare())


@opencl_only
def test_a_local_pointer_is_refused(target):
    with pytest.raises(ab.UnsupportedError, match=r"parameter 2 .* __local pointer"):
        target.assert_scales(target.declare(SCALE.replace("__global float", "__local float")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opencl": None}, "has no file"),
        ({"opencl": "absent.cl"}, r"no file .*kernels.absent\.cl"),
        ({"cuda": "test_external.py"}, r"\.cu or \.ptx"),
        ({"cuda": 3}, "not a path"),
        ({"include": ["absent"]}, "no folder"),
        ({"include": None}, "not a path"),
        ({"name": "a(); b"}, "cannot be named"),
        ({"defines": ["A"]}, "defines cannot be"),
        ({"defines": {"A B": 1}}, "cannot be named"),
        ({"defines": {"A": "1\n#error"}}, "define A cannot be"),
        ({"defines": {"A": float("inf")}}, "define A cannot be"),
    ],
)
def test_a_bad_declaration_is_refused_at_once(tmp_path, options, message):
    (path := tmp_path / "scale.cl").touch()
    with pytest.raises(ab.ConfigError, match=message) as raised:
        ab.external(**{"opencl": path, **options})(scale)
    assert "def scale(" in str(raised.value)


@pytest.mark.parametrize("annotation", [int, ab.In, ab.In[float], list[F32], str, "absent", ...])
def test_a_parameter_needs_a_type_of_a_definite_size(annotation):
    def stub(x): ...

    stub.__annotations__ = {} if annotation is ... else {"x": annotation}
    with pytest.raises(ab.TypingError, match=r"(?s)`x`.*Write ab\.In"):
        ab.external(opencl="stub.cl")(stub)
