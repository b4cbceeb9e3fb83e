"""Loading the native routines, once for a process, and telling them of Python's settings."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
import types
import warnings
from collections import Counter
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_int64, c_void_p, py_object
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

from abreast import config
from abreast.backends.cpu import host_math, pool, toolchain, words
from abreast.backends.cpu.words import External, Field
from abreast.errors import UnsupportedError
from abreast.ir.program.boundary import ELSEWHERE, REPEATABLE, UNBOUND
from abreast.locks import after_fork, fork_safe_lock
from abreast.runtime import counters, disk_cache, floating_point, registry
from abreast.runtime.entry import abi, machine, mirrors, scheduling, storage, teams
from abreast.runtime.entry.abi import Global, Mode, NumPy, Python

_FASTCALL_WITH_KEYWORDS = 0x82
_CALLED_BY_REGIONS = "allocate", "release", "call", "poll", "launch", "nonzero"
_CALLED_BY_PARALLEL_LOOPS = "cores", "parallel", "member_for", "block_for", "refuel"

_CALLED_FOR_DEVICES = "attach", "transfer", "enqueue", "exchange_blocks", "resident_blocks"
_loading = fork_safe_lock()


class _MethodDefinition(ctypes.Structure):
    _fields_ = ("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p)


class _Allocator(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("context", c_void_p),
        ("functions", c_void_p * 4),
    )


def python_function(name: str, result: Any, *params: Any) -> Any:
    """With a prototype of our own: those of `ctypes.pythonapi` are shared with other libraries."""
    return ctypes.PYFUNCTYPE(result, *params)((name, ctypes.pythonapi))


def read(field: Field, address: int) -> int:
    kind = {1: ctypes.c_int8, 4: ctypes.c_int32, 8: c_int64}[field.size]
    return int(kind.from_address(address + field.offset).value)


def write(field: Field, address: int, word: int) -> None:
    c_int64.from_address(address + field.offset).value = word


def _forever(kept: Any) -> int:
    """Native code may use it until the very end, as NumPy does when it frees a result."""
    python_function("Py_IncRef", None, py_object)(kept)
    return id(kept)


def _new_thread_local() -> int:
    """The key of a word that each thread has for itself, and that starts at 0."""
    key: int = python_function("PyThread_tss_alloc", c_void_p)()
    if not key or python_function("PyThread_tss_create", c_int, c_void_p)(key):
        raise UnsupportedError("this process has no room for another thread-local variable")
    return key


def _has_known_layouts() -> bool:
    array, item = np.empty((2, 3), ">f4")[:, 1:], object()
    made, pair, items, cell = np.empty(1), (item, item), [item], types.CellType(item)
    found = [read(field, id(array)) for field in (NumPy.DATA, NumPy.RANK, NumPy.DTYPE, NumPy.FLAGS)]
    found += [read(f, id(array.dtype)) for f in (NumPy.KIND, NumPy.ITEM_SIZE, NumPy.METADATA)]
    found += [
        read(Python.TYPE, id(pair)),
        read(Python.SIZE, id(pair)),
        read(Python.VALUE, id(cell)),
    ]
    found += [read(Python.TUPLE_ITEMS, id(pair)), read(Python.VALUE, id(number := np.int64(5)))]
    expected = [array.ctypes.data, 2, id(array.dtype), array.flags.num, ord("f"), 4, 0]
    expected += [id(tuple), 2, id(item), id(item), int(number)]
    return (
        found == expected
        and getattr(sys, "_is_gil_enabled", lambda: True)()
        and read(words.WORD, read(Python.LIST_ITEMS, id(items))) == id(item)
        and not read(NumPy.ALLOCATOR, id(array))
        and read(Python.TYPE, read(NumPy.ALLOCATOR, id(made)))
        == id(type(_multiarray_umath._ARRAY_API))
    )


def _cached(name: str, compile: Callable[[], bytes]) -> bytes:
    key = disk_cache.key_of(name, toolchain.VERSION, toolchain.host(), sys.version)
    if not (binary := disk_cache.load(key)):
        disk_cache.store(key, binary := compile())
    return binary


def _mode() -> Mode:
    if floating_point.errors_are_acted_on():
        return Mode.PYTHON
    if (device := registry.chosen()) and not registry.is_team(device):
        return Mode.DEVICE if device.memory else Mode.NATIVE
    return Mode.NATIVE if device is None and registry.lacks_gpus() else Mode.AUTO


class Runtime:
    def __init__(self) -> None:
        if not _has_known_layouts():
            raise UnsupportedError(
                "this build of Python or NumPy lays out its objects in another way"
            )
        host = toolchain.host()
        workers = pool.workers.load(
            _cached("pool", lambda: toolchain.compile_object(pool.source(), host))
        )
        self._export({each: workers.address(each.name) for each in (abi.share, abi.run)})
        routines = functools.partial(
            words.compile_routines, [scheduling, mirrors, storage, machine, teams]
        )
        self._code = toolchain.Loaded(
            _cached("routines", lambda: toolchain.compile_object(routines(), host, fully=True))
        )
        for name in _CALLED_BY_REGIONS + _CALLED_BY_PARALLEL_LOOPS + _CALLED_FOR_DEVICES:
            toolchain.export(words.PREFIX + name, self._address(name))
        host_math.exported()
        self._state = self._code.global_address(words.STATE)
        self._enter = _MethodDefinition(b"region", self._address("enter"), _FASTCALL_WITH_KEYWORDS)
        self._bind = python_function("PyCFunction_NewEx", py_object, c_void_p, py_object, c_void_p)
        self.shape_of = ctypes.PYFUNCTYPE(c_int64, py_object)(self._address("shape_of"))
        self.trim_pool = ctypes.PYFUNCTYPE(None, c_int64)(self._address("trim_pool"))
        write(Global.WATCH, self._state, self._address("watch"))
        write(Global.REFUEL, self._state, self._address("refuel"))
        write(Global.ENTERED, self._state, _new_thread_local())
        self._entered = _MethodDefinition(
            b"count", self._address("entered"), _FASTCALL_WITH_KEYWORDS
        )
        self.entered: Callable[[], int] = self._bind(ctypes.addressof(self._entered), None, None)
        self._settings: tuple[Any, ...] = ()
        self.mode = Mode.NATIVE
        """As it was when a region was last entered."""
        self._share_objects()
        _forever(self)
        config.listeners.append(self._forget_settings)
        counters.native_counts.append(lambda: Counter(cpu=read(Global.LAUNCHES, self._state)))
        after_fork(self._forget_settings)
        after_fork(lambda: write(Global.POOL_LOCK, self._state, 0))

    def _address(self, routine: str) -> int:
        return self._code.address(words.PREFIX + routine)

    @staticmethod
    def _export(known: dict[External, Any]) -> None:
        pointer = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
        table = pointer(_multiarray_umath._ARRAY_API, None)
        known |= {f: read(words.WORD, table + 8 * i) for f, i in abi.NUMPY_TABLE.items()}
        c_library = ctypes.CDLL("ucrtbase" if os.name == "nt" else None)
        for group, library in ((Python, ctypes.pythonapi), (abi.C, c_library)):
            for function in (x for x in vars(group).values() if isinstance(x, External)):
                # Only Linux is asked for huge pages, and other systems may lack the function.
                known[function] = getattr(library, function.name, c_library.abort)
        for function, address in known.items():
            toolchain.export(words.PREFIX + function.name, address)

    def _share_objects(self) -> None:
        names = "obtain", "obtain_zeroed", "resize", "give_back"
        allocator = _Allocator(b"abreast", 1, None, (c_void_p * 4)(*map(self._address, names)))
        new_capsule = python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
        _forever((allocator, label := b"mem_handler"))
        objects = {
            Global.NDARRAY: np.ndarray,
            Global.INT: int,
            Global.TRUE: True,
            Global.FALSE: False,
            Global.UNBOUND: UNBOUND,
            Global.ELSEWHERE: ELSEWHERE,
            Global.NO_KEYWORDS: (),
            Global.ACQUIRE: "acquire",
            Global.RELEASE: "release",
            Global.FILTERS: "filters",
            Global.REPEATABLE: REPEATABLE,
            Global.ALLOCATOR: new_capsule(ctypes.addressof(allocator), label, None),
            Global.DEVICE_VARIABLE: registry.choice,
            Global.ERRORS_VARIABLE: floating_point.error_state,
            Global.WARNINGS: vars(warnings),
            Global.READ_SETTINGS: self.read_settings,
        }
        for field, kept in objects.items():
            write(field, self._state, _forever(kept))

    def batches(self) -> int:
        return read(Global.BATCHES, self._state)

    def _forget_settings(self) -> None:
        write(Global.SETTINGS, self._state, 0)

    def read_settings(self) -> int:
        mode, filters = _mode(), [*warnings.filters]
        write(Global.HELPERS, self._state, pool.workers.start(config.THREADS.get() - 1))
        write(Global.WORKERS, self._state, pool.workers.address)
        errors = floating_point.error_state.get()
        with _loading:
            self._forget_settings()
            self.mode = mode
            self._settings = (int(mode), registry.choice.get(), errors, *filters)
            write(Global.SETTINGS, self._state, id(self._settings))
        return int(mode)

    def entry(
        self, site: int, callee: object, miss: Callable[..., bool], fallback: Callable[..., Any]
    ) -> Callable[..., Any]:
        """A builtin that runs the version of a site whose guards pass.

        If none does, `miss(mode, callee, args)` may add one. Otherwise `fallback` is called.
        The last of `args` is a tuple, with the names of those that were given by keyword.
        """
        made: Callable[..., Any] = self._bind(
            ctypes.addressof(self._enter), (site, callee, miss, fallback), None
        )
        return made


_runtime = functools.cache(Runtime)


def runtime() -> Runtime:
    with _loading:
        return _runtime()
