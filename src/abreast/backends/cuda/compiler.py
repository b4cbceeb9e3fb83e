"""From a kernel to a cubin. NVRTC needs no GPU and no driver, so this can be tested anywhere."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cuda.bindings import nvrtc

from abreast.backends.c_printer import OPTIMISATION_BARRIERS, Dialect, Printer
from abreast.backends.cuda.polling import PollingPrinter
from abreast.backends.faults import needs_report
from abreast.errors import InternalError
from abreast.ir.kernel.nodes import Kernel

CUDA = Dialect(
    preamble="""\
typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;
typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;
typedef unsigned long long u64; typedef float f32; typedef double f64;

template <class To, class From> __device__ To reinterpret(From from) {
    union { From from; To to; } both = {from};
    return both.to;
}
__device__ i64 high_product(i64 a, i64 b) { return __mul64hi(a, b); }
__device__ u64 wide_product(u32 a, u32 b) {
    u64 product;
    asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
    return product;
}
__device__ bool claim(i64* word, u64 value) {
    return !*(volatile i64*)word && !atomicCAS((u64*)word, 0, value);
}

// CUDA has most atomics only for unsigned words, which serve any type of their size.
template <int size> struct Words { typedef u32 Word; };
template <> struct Words<8> { typedef u64 Word; };
#define WORD typename Words<sizeof(T)>::Word
#define ON_WORDS(name, function) template <class T> __device__ T name(T* at, T x) { \\
    return reinterpret<T>(function((WORD*)at, reinterpret<WORD>(x))); }
#define AS_IT_IS(name, function) template <class T> __device__ T name(T* at, T x) { \\
    return function(at, x); }
ON_WORDS(atomic_and, atomicAnd) ON_WORDS(atomic_or, atomicOr) ON_WORDS(atomic_xor, atomicXor)
ON_WORDS(atomic_exchange, atomicExch)
AS_IT_IS(atomic_add, atomicAdd) AS_IT_IS(atomic_min, atomicMin) AS_IT_IS(atomic_max, atomicMax)
__device__ i64 atomic_add(i64* at, i64 x) { return atomicAdd((u64*)at, (u64)x); }
template <class T> __device__ T atomic_compare_exchange(T* at, T expected, T x) {
    return reinterpret<T>(atomicCAS((WORD*)at, reinterpret<WORD>(expected), reinterpret<WORD>(x)));
}
"""
    + OPTIMISATION_BARRIERS.format(qualifier="__device__"),
    entry='extern "C" __global__ void __launch_bounds__({threads})',
    pointer="{element}*",
    restrict="__restrict__",
    aligned="{name} = ({element}*)__builtin_assume_aligned({name}, 16);",
    shared="__shared__ __align__(16)",
    thread_index="threadIdx.x",
    block_index="blockIdx.x",
    # `__syncthreads` promises that a warp comes to it whole, but threads may return or give up.
    # On that promise NVRTC lets the two sides of a later branch overwrite each other's registers.
    barrier="__barrier_sync(0)",
    fence="__threadfence()",
    volatile="(*(volatile {type}*)&{element})",
    atomic="atomic_{update}",
    reinterpret="reinterpret<{type}>({value})",
    float32_suffix="f",
    assume="__builtin_assume({condition});",
    atomic_load="*(volatile {type}*){address}",
    wide_product="wide_product({0}, {1})",
    warp={
        "shuffle": "__shfl_sync(~0u, +{0}, {1})",
        "ballot": "__ballot_sync(~0u, {0})",
        "sync": "__syncwarp()",
    },
)

FLAGS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true", "-w")


class Rejected(Exception):
    """NVRTC has refused a program. The message is its log."""


class Compiled(NamedTuple):
    code: bytes
    symbols: list[str]
    """The mangled name of each kernel that was asked for."""


def version() -> tuple[int, int]:
    major, minor = _call(nvrtc.nvrtcVersion)
    return major, minor


def source_of(kernel: Kernel) -> str:
    return (PollingPrinter if needs_report(kernel) else Printer)(kernel, CUDA).text()


def compile_kernel(kernel: Kernel, architecture: str, assembly: bool = False) -> bytes:
    """A kernel as a cubin, or as PTX to read: a driver older than NVRTC would not load PTX."""
    options = [*FLAGS, f"--gpu-architecture={architecture}"]
    try:
        return run_nvrtc(source_of(kernel), "kernel.cu", options, {}, [], assembly).code
    except Rejected as log:
        raise InternalError(f"NVRTC rejects the generated code:\n{log}") from None


def run_nvrtc(
    text: str,
    filename: str,
    options: Sequence[str],
    headers: Mapping[str, str],
    kernels: Sequence[str],
    assembly: bool = False,
) -> Compiled:
    """Compile CUDA C++. Each option is one whole argument, and `kernels` are C++ expressions."""
    contents, names = [h.encode() for h in headers.values()], [name.encode() for name in headers]
    (program,) = _call(
        nvrtc.nvrtcCreateProgram, text.encode(), os.fsencode(filename), len(names), contents, names
    )
    try:
        for kernel in kernels:
            _call(nvrtc.nvrtcAddNameExpression, program, kernel.encode())
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(os.fsencode, options)])
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = _fetch(program, "ProgramLog").decode(errors="replace").rstrip("\0")
            raise Rejected(log.strip() or status.name)
        symbols = [_call(nvrtc.nvrtcGetLoweredName, program, k.encode())[0] for k in kernels]
        code = _fetch(program, "PTX" if assembly else "CUBIN")
        return Compiled(code, [symbol.decode() for symbol in symbols])
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, what: str) -> bytes:
    (size,) = _call(getattr(nvrtc, f"nvrtcGet{what}Size"), program)
    _call(getattr(nvrtc, f"nvrtcGet{what}"), program, contents := bytearray(size))
    return bytes(contents)


def _call(function: Any, *args: object) -> list[Any]:
    status, *results = function(*args)
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise InternalError(f"{function.__name__} failed with {status.name}")
    return list(results)
