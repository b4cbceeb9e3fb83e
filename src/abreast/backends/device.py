"""What the runtime needs from a device."""

from __future__ import annotations

import struct
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from abreast.backends.libraries import Fourier, Lapack
from abreast.backends.matrices import Product
from abreast.ir.kernel.nodes import Buffer, Kernel, Var
from abreast.ir.kernel.printer import show
from abreast.ir.ops import Op
from abreast.ir.types import BOOL, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64

HostArray = np.ndarray[Any, Any]
Blas = Callable[[Product], None]
"""A function that queues a matrix product of allocations, whose layout `suits_blas`."""


class Failure(NamedTuple):
    """A failed `Check`, as a device reports it."""

    fault: int
    """A position in `Kernel.faults`."""
    details: Sequence[int]


class Missing(NamedTuple):
    """Why a kind of device cannot be used, and what would change that."""

    name: str
    reason: str
    remedy: str


class Allocator(ABC):
    """A source of allocations, which are hashable handles that only their allocator understands."""

    capacity: int

    @abstractmethod
    def allocate(self, size: int) -> Any | None:
        """Allocate `size` bytes, or return None if there is no room."""

    @abstractmethod
    def release(self, allocation: Any) -> None: ...


class Memory(Allocator):
    """A device's own memory."""

    max_allocation: int = sys.maxsize
    is_staged: bool = False
    """Whether large copies go through pinned memory, and can overlap with kernels."""
    staging: Any
    """If so, the `staging.Staging` that they go through."""

    @abstractmethod
    def upload(self, source: HostArray, allocation: Any, cores: int = 1) -> None:
        """Copy to the device, and return once `source` may be changed again."""

    @abstractmethod
    def download(self, allocation: Any, destination: HostArray, cores: int = 1) -> None:
        """Copy what all the launches so far leave in the allocation."""

    def copy(self, source: Any, start: int, destination: Any, position: int, size: int) -> None:
        """Copy bytes from one allocation to another, in order with the launches."""
        raise NotImplementedError

    @abstractmethod
    def peek(self, allocation: Any, offset: int, destination: HostArray) -> None:
        """The same for a few bytes, from an offset."""


class AddressedMemory(Memory):
    """Memory whose allocations are addresses, which other libraries in the process can use too."""

    dlpack_device: tuple[int, int]

    @abstractmethod
    def holds(self, address: int) -> bool: ...

    @abstractmethod
    def wait_for(self, stream: int) -> None:
        """Return when the work on another library's stream is done."""


class NativeDriver(NamedTuple):
    """The addresses and handles by which native code launches kernels, with CUDA's signatures."""

    push: int
    pop: int
    launch: int
    launch_together: int
    download: int
    context: int
    stream: int


class Program(ABC):
    """A kernel that is ready to run."""

    binary: bytes | None = None
    """What `Device.restore` can make this program from again, in another process."""
    native: int = 0
    """Its handle for the device's `NativeDriver`, unless its launches must be waited for."""

    @abstractmethod
    def launch(self, blocks: int, args: Sequence[Any], cores: int) -> Failure | None:
        """Run a grid of blocks, using at most `cores` of the host's cores.

        A buffer is given as an allocation, or as a host array if the device has no memory of its
        own. A launch that cannot fail may return before it has finished.
        """


class ExternalSource(NamedTuple):
    """A kernel that the user wrote in a vendor's language."""

    path: Path
    text: str
    """The file's text, with the user's defines and `#line`s that keep the log true to the files."""
    name: str
    include: tuple[Path, ...]


class Parameter(NamedTuple):
    """What a vendor's tools tell of an external kernel's parameter, with None for the rest."""

    spelling: str
    is_array: bool | None
    kinds: str | None = None
    """The values of `dtype.kind` that fit it, or its elements."""
    size: int | None = None
    """The size in bytes of the parameter, or of one of its elements."""
    is_constant: bool = False


class ExternalProgram(ABC):
    """A `ExternalSource` that is ready to run."""

    binary: bytes | None = None
    """What `Device.build_external` can make it from again, in another process."""
    parameters: Sequence[Parameter] = ()
    """The kernel's parameters, known only if it was compiled and not loaded from its binary."""

    @abstractmethod
    def launch(self, blocks: Sequence[int], threads: Sequence[int], args: Sequence[Any]) -> None:
        """Queue a grid of three dimensions. An argument is an allocation, or a scalar's bytes."""


class Device(ABC):
    """A processor that abreast can run on. Its `name` is what `abreast.on` takes."""

    name: str
    description: str
    vector_bytes: int = 0
    """The width of its registers if a block's threads are lanes of a vector, and otherwise 0."""
    memory: Memory | None = None
    """The device's own memory, or None if it works in the host's."""
    max_threads: int = 1024
    max_shared_bytes: int = 48 * 1024
    """A block's most shared memory. The defaults are CUDA's, so what runs on one runs on all."""
    forward_progress: bool = False
    """Whether a thread that has started goes on while another spins, even in the same warp."""
    can_look_back: bool = False
    """Whether a block may wait for what those before it have written."""
    has_warps: bool = False
    """Whether it has shuffles and votes of its own. Otherwise they go through shared memory."""

    resident_blocks: int = 1
    """How many blocks of a cooperative kernel are sure to run at once."""
    time_slice: int = 2**26
    """How long one thread may hold up the others before it is suspected, in additions."""
    uses_host_cores: bool = False
    """Whether it is the CPU under another name, so that sending work there gains nothing."""
    lacks: tuple[str, ...] = ()
    """What some kernels need and it does not have, such as "float64". It refuses to build those."""
    host_ops: frozenset[Op] = frozenset()
    """The ops of `ops.HOST_MATH` that the device has."""
    toolchain: str | None = None
    """Compiler, flags and hardware: all that a binary depends on. None if it has no binaries."""

    @property
    def model(self) -> str:
        """The hardware's name, which is the same for one card under any driver."""
        return self.description.partition(",")[0]

    @abstractmethod
    def build(self, kernel: Kernel) -> Program:
        """Compile a kernel that has only primitive ops."""

    def listing(self, kernel: Kernel) -> str:
        """The code that `build` would compile, for people."""
        return show(kernel.function)

    def restore(self, binary: bytes, kernel: Kernel) -> Program:
        """Load a program's `binary`. Of the kernel's function, only the parameters are read."""
        raise NotImplementedError

    def build_external(
        self, source: ExternalSource, binary: bytes | None = None
    ) -> ExternalProgram:
        """Compile a source in this kind of device's language, or load its `binary`."""
        raise NotImplementedError

    def blas(self, dtype: np.dtype[Any]) -> Blas | None:
        """A vendor's matrix product in the device's own memory, if there is one for this dtype."""
        return None

    def fourier(self) -> Fourier | None:
        """A vendor's Fourier transforms in the device's own memory, if they are installed."""
        return None

    def lapack(self) -> Lapack | None:
        """A vendor's factorisations in the device's own memory, if they are installed."""
        return None

    def native_driver(self) -> NativeDriver | None:
        return None

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all launches."""

    def __repr__(self) -> str:
        return f"<Device {self.name}: {self.description}>"


SLOT = 8

_CODES = {BOOL: "?", F32: "f", F64: "d", I8: "b", I16: "h", I32: "i", I64: "q"}
_CODES |= {U8: "B", U16: "H", U32: "I", U64: "Q"}


def slots(params: Iterable[Var | Buffer]) -> struct.Struct:
    """The layout of a launch's arguments: 8 bytes each, which for a buffer hold its address."""
    types = (U64 if isinstance(param, Buffer) else param.type for param in params)
    return struct.Struct("=" + "".join(f"{_CODES[t]}{SLOT - t.size}x" for t in types))
