"""OpenCL C 1.2, which is the most that every vendor's compiler takes."""

from __future__ import annotations

from abreast.backends.c_printer import OPTIMISATION_BARRIERS, Dialect
from abreast.backends.opencl.printers import (
    PoclPrinter,
    PollingPrinter,
    RoundsPrinter,
    may_mislead_pocl,
    needs_rounds,
)
from abreast.ir.kernel.nodes import Atomic, Kernel, Space, Update, walk
from abreast.ir.types import UNSIGNED, Type

_OPTIMISATION_BARRIERS = f"""\
#ifdef __NV_CL_C_VERSION
{OPTIMISATION_BARRIERS.format(qualifier="inline")}#else
#define hidden_u32
#define hidden_f32(x) ((x) + 0.0f)
#define hidden_f64(x) ((x) + 0.0)
#endif
"""
"""The optimisation barriers, for NVIDIA and for PoCL, whose LLVM mixes up zeros too.

A float is hidden only to be compared, so it may lose a sign.
"""

OPENCL = Dialect(
    preamble="""\
#pragma OPENCL FP_CONTRACT OFF
typedef char i8; typedef short i16; typedef int i32; typedef long i64; typedef float f32;
typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;
#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double f64;
#endif
#ifdef cl_khr_int64_base_atomics
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif
#ifdef cl_khr_int64_extended_atomics
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable
#endif

#define as_i8 as_char
#define as_i16 as_short
#define as_i32 as_int
#define as_i64 as_long
#define as_u8 as_uchar
#define as_u16 as_ushort
#define as_u32 as_uint
#define as_u64 as_ulong
#define as_f32 as_float
#define as_f64 as_double
#define high_product mul_hi
#define global_space __global
#define shared_space __local
#ifdef __NV_CL_C_VERSION
#define fence() asm volatile("membar.gl;" ::: "memory")
#else
#define fence() mem_fence(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif
// Only the word's low half is claimed, because 64-bit atomics are optional.
#define claim(word, value) \\
    (!*(volatile __global u32*)word && !atomic_cmpxchg((volatile __global u32*)word, 0U, value##U))
"""
    + _OPTIMISATION_BARRIERS,
    entry="__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void",
    pointer="__global {element}*",
    restrict="restrict",
    aligned="",
    shared="__local __attribute__((aligned(16)))",
    thread_index="get_local_id(0)",
    block_index="get_group_id(0)",
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
    fence="fence()",
    volatile="(*(volatile {space}_space {type}*)&{element})",
    atomic="{space}_{update}_{type}",
    reinterpret="as_{type}({value})",
    float32_suffix="",
)

_QUALIFIERS = {"global": "volatile __global", "shared": "volatile __local"}
_BUILT_IN = "return {family}_{update}(at, x);"
_ON_WORDS = {
    "exchange": "return as_{type}({family}_xchg({words}, as_{word}(x)));",
    "compare_exchange": (
        "return as_{type}({family}_cmpxchg({words}, as_{word}(expected), as_{word}(x)));"
    ),
}
_FLOAT_ADD = """\
{word} seen = as_{word}(*at), expected;
    do {{
        expected = seen;
        seen = {family}_cmpxchg({words}, expected, as_{word}(as_{type}(expected) + x));
    }} while (seen != expected);
    return as_{type}(seen);"""


def source_of(kernel: Kernel, is_for_pocl: bool) -> str:
    """A kernel as OpenCL C, with just its atomics: C has no templates, and devices lack some."""
    atomics = (s for s in walk(kernel.function.body) if isinstance(s, Atomic))
    used = dict.fromkeys((s.update, s.result.type, s.buffer.space) for s in atomics)
    preamble = "\n".join([OPENCL.preamble, *(_define_atomic(*each) for each in used)])
    printer = RoundsPrinter if needs_rounds(kernel) else PollingPrinter
    if is_for_pocl and (printer is RoundsPrinter or may_mislead_pocl(kernel)):
        printer = PoclPrinter
    return printer(kernel, OPENCL._replace(preamble=preamble)).text()


def _define_atomic(update: Update, type: Type, space: Space) -> str:
    qualifiers, word = _QUALIFIERS[space], UNSIGNED[type.bits]
    body = _ON_WORDS.get(update, _FLOAT_ADD if type.is_float else _BUILT_IN).format(
        family="atomic" if type.bits == 32 else "atom",
        update=update,
        type=type,
        word=word,
        words=f"({qualifiers} {word}*)at",
    )
    name = OPENCL.atomic.format(update=update, type=type, space=space)
    operands = f"{type} expected, {type} x" if update == "compare_exchange" else f"{type} x"
    return f"{type} {name}({qualifiers} {type}* at, {operands}) {{\n    {body}\n}}\n"
