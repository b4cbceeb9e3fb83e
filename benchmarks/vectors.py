"""`--vectors avx2`: AVX2 code from abreast and its peers, on a processor that has AVX-512.

The peers read their settings as they are imported, NumPy among them, so the run starts again with
those in its environment. PoCL, and libraries that pick their own routines, keep their full width.
"""

import os
import sys

_MARK = "BENCHMARK_VECTORS"
_NAME = "haswell"
_FEATURES = (
    "+64bit,+avx,+avx2,+bmi,+bmi2,+cmov,+cx16,+f16c,+fma,+lzcnt,+movbe,+popcnt,"
    "+sse,+sse2,+sse3,+sse4.1,+sse4.2,+ssse3"
)


def are_narrowed() -> bool:
    return os.environ.get(_MARK) == "avx2"


def processor() -> tuple[str, str]:
    """The name and features that LLVM is to compile for."""
    import llvmlite.binding as llvm

    if are_narrowed():
        return _NAME, _FEATURES
    return llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def restart_narrowed() -> None:
    from numpy._core._multiarray_umath import __cpu_dispatch__

    too_wide = [name for name in __cpu_dispatch__ if name.startswith(("AVX512", "X86_V4"))]
    settings = {
        _MARK: "avx2",
        "NPY_DISABLE_CPU_FEATURES": " ".join(too_wide),
        "OPENBLAS_CORETYPE": "Haswell",
        "NUMBA_CPU_NAME": _NAME,
        "NUMBA_CPU_FEATURES": _FEATURES,
        "XLA_FLAGS": f"{os.environ.get('XLA_FLAGS', '')} --xla_cpu_max_isa=AVX2".strip(),
        "ATEN_CPU_CAPABILITY": "avx2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
    }
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | settings)


def tell_abreast() -> None:
    """It has no setting for this. To be called before it looks for its devices."""
    if are_narrowed():
        from abreast.backends.cpu import toolchain

        narrowed = toolchain.host()._replace(name=_NAME, features=_FEATURES)
        toolchain.host = lambda: narrowed
