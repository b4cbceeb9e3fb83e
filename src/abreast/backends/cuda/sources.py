"""From the user's `.cu` or `.ptx` file to what the driver loads. This needs no GPU."""

from __future__ import annotations

import re
from typing import NamedTuple

from abreast.backends.cuda.compiler import Rejected, run_nvrtc
from abreast.backends.device import ExternalSource, Parameter
from abreast.errors import CompileError

_FLAGS = ("--std=c++17", "--device-as-default-execution-space", "-w")

_FIXED_WIDTHS = """#pragma once
typedef signed char int8_t; typedef short int16_t; typedef int int32_t; typedef long long int64_t;
typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
"""
_STAND_INS = {
    **dict.fromkeys(("cuda.h", "cuda_runtime.h", "device_launch_parameters.h"), ""),
    **dict.fromkeys(("assert.h", "stddef.h", "stdio.h"), ""),
    "stdint.h": _FIXED_WIDTHS,
    "math.h": "#define INFINITY __int_as_float(0xff << 23)\n#define NAN __int_as_float(~0u >> 1)",
}
"""Stubs for the headers that kernels often include. NVRTC lacks the files but has most names."""

_DESCRIBER = """#line 1 "abreast"
namespace abreast {
template <class T> struct Value { enum { code = sizeof(T) << 8 | '?' }; };
template <class T, class = void> struct Element { enum { code = '?' }; };
template <class T> struct Element<T, decltype(void(sizeof(char[sizeof(T) < 65536 ? 1 : -1])))>
    { enum { code = sizeof(T) << 8 | '?' }; };
#define ABREAST_KIND(T, kind) \\
    template <> struct Value<T> { enum { code = sizeof(T) << 8 | kind }; }; \\
    template <> struct Element<T> : Value<T> {};
#define ABREAST_INTEGER(T) ABREAST_KIND(signed T, 'i') ABREAST_KIND(unsigned T, 'u')
ABREAST_KIND(bool, 'b') ABREAST_KIND(char, 'i') ABREAST_KIND(float, 'f') ABREAST_KIND(double, 'f')
ABREAST_INTEGER(char) ABREAST_INTEGER(short) ABREAST_INTEGER(int) ABREAST_INTEGER(long)
ABREAST_INTEGER(long long)
template <class T> struct Value<T*> { enum { code = Element<T>::code | 1 << 24 }; };
template <class T> struct Value<const T*> { enum { code = Value<T*>::code | 1 << 25 }; };
template <int... codes> __global__ void described() {}
template <class... T> constexpr auto describe(void (*)(T...)) {
    return &described<Value<T>::code...>;
}
}
"""
"""C++ that spells a kernel's parameter types into the mangled name of another.

An `extern "C"` kernel's own name tells nothing of them. This comes before the user's text, whose
macros could otherwise change it.
"""
_POINTER, _CONSTANT = 1 << 24, 1 << 25
_KIND_NAMES = {"b": "bool", "i": "int", "u": "uint", "f": "float"}

_PTX_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.S)
_PTX_ENTRY = re.compile(r"\.entry\s+([\w$%]+)\s*(?:\(([^)]*)\))?")
_PTX_PARAMETER = re.compile(r"\.([bsuf])(\d+)\b[^\[]*(?:\[\s*(\d+)\s*\])?")
_PTX_KINDS = {"f": "f", "s": "biu", "u": "biu"}


class Image(NamedTuple):
    code: bytes
    """A cubin, or PTX that ends in a zero."""
    symbol: str
    parameters: list[Parameter]


def image_of(source: ExternalSource, architecture: str) -> Image:
    if source.path.suffix.lower() == ".ptx":
        return _read_ptx(source)
    return _compile(source, architecture)


def _compile(source: ExternalSource, architecture: str) -> Image:
    folders = (source.path.parent, *source.include)
    options = [*_FLAGS, f"--gpu-architecture={architecture}"]
    options += [f"--include-path={folder}" for folder in source.include]
    headers = {
        name: text
        for name, text in _STAND_INS.items()
        if not any((folder / name).exists() for folder in folders)
    }
    kernels = [source.name, f"abreast::describe(&{source.name})"]
    try:
        code, (symbol, described) = run_nvrtc(
            _DESCRIBER + source.text, str(source.path), options, headers, kernels
        )
    except Rejected as log:
        if str(log).startswith("__nv_name_map"):
            cause = f"{source.path} does not have exactly one kernel named {source.name!r}"
            remedy = 'Give the kernel\'s `name`, with any namespace and arguments: "ns::add<int>".'
        else:
            cause = f"{source.path} does not compile for {architecture}"
            remedy = "Correct the file, or the `defines` and `include` that it is given."
        raise CompileError(f"{cause}:\n{log}", remedy=remedy) from None
    return Image(code, symbol, [_decode(int(n)) for n in re.findall(r"Li(\d+)E", described)])


def _decode(code: int) -> Parameter:
    kind, size, is_array = chr(code & 0xFF), code >> 8 & 0xFFFF, bool(code & _POINTER)
    if kind not in _KIND_NAMES:
        spelling = "a pointer" if is_array else f"{size} bytes"
        return Parameter(spelling, is_array, None, size or None, bool(code & _CONSTANT))
    spelling = f"{_KIND_NAMES[kind]}{'' if kind == 'b' else 8 * size}{'*' * is_array}"
    kinds = "biu" if size == 1 else kind
    return Parameter(spelling, is_array, kinds, size, bool(code & _CONSTANT))


def _read_ptx(source: ExternalSource) -> Image:
    entries = dict(_PTX_ENTRY.findall(_PTX_COMMENT.sub("", source.text)))
    mangled = [name for name in entries if name.startswith(f"_Z{len(source.name)}{source.name}")]
    found = [source.name] if source.name in entries else mangled
    if len(found) != 1:
        raise CompileError(
            f"{source.path} does not have exactly one kernel named {source.name!r}",
            remedy=f"Give one of its entries as `name`: {', '.join(entries) or 'none'}.",
        )
    parameters = [_ptx_parameter(text) for text in entries[found[0]].split(",") if text.strip()]
    # The assembler takes only ASCII, even in comments.
    return Image(source.text.encode("ascii", "replace") + b"\0", found[0], parameters)


def _ptx_parameter(text: str) -> Parameter:
    """A parameter from its PTX declaration, where an address is a 64-bit integer like any other."""
    if not (match := _PTX_PARAMETER.search(text)):
        return Parameter(text.strip(), None)
    kind, bits, length = match.groups()
    if length:
        size = int(bits) // 8 * int(length)
        return Parameter(f"{size} bytes", False, None, size)
    may_be_address = bits == "64" and kind != "f"
    is_array = None if may_be_address else False
    return Parameter(f".{kind}{bits}", is_array, _PTX_KINDS.get(kind), int(bits) // 8)
