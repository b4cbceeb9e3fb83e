"""Loads and stores: scalar at a uniform index, contiguous at a linear one, and else gathered."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from abreast.backends.cpu.lanes import Lanes
from abreast.backends.cpu.writer import I32, I64, LlvmType, Operand, Writer, element_name
from abreast.ir.kernel.nodes import Buffer, Load, Store
from abreast.ir.types import BOOL

_UNALIGNED = I32.constant(1)
_WIDEST_SHUFFLED = 8
_CACHE_LINE = 64
_READ_INTO_ALL_DATA_CACHES = I32.constant(0), I32.constant(3), I32.constant(1)


def stored_as(buffer: Buffer) -> str:
    return "i8" if buffer.element is BOOL else element_name(buffer.element)


def prefetch(out: Writer, pointer: Operand) -> None:
    out.intrinsic(None, "prefetch.p0", pointer, *_READ_INTO_ALL_DATA_CACHES)


class Accesses:
    def __init__(self, lanes: Lanes) -> None:
        self.out, self.lanes = lanes.out, lanes
        self.pointers: dict[Buffer, Operand] = {}
        self.streaming: dict[Buffer, Operand] = {}
        """For a buffer that is only written, whether it is too large for the cache to be of use."""
        self.prefers_masks = False
        """Whether a masked load is as quick as asking if the mask is full."""
        self.prefetch_distance = 1024

    def prefetch(self, load: Load) -> None:
        """Prefetch what follows a contiguous load, which reads a fifth more a second."""
        out, width = self.out, len(load.results)
        if self.lanes.stride(load.index) == width and load.buffer.space == "global":
            (pointer,) = self._addresses(load.buffer, self.lanes.held(load.index), 1)
            for line in range(0, self.lanes.count * width * load.buffer.element.size, _CACHE_LINE):
                prefetch(out, out.offset(pointer, "i8", self.prefetch_distance + line))

    def load(self, load: Load, mask: Operand) -> None:
        out, lanes, width = self.out, self.lanes, len(load.results)
        element, stride = stored_as(load.buffer), lanes.stride(load.index)
        if stride == width <= _WIDEST_SHUFFLED:
            values = self._load_contiguous(load, mask)
        elif stride == -1 == -width and mask == lanes.full:
            first = out.binary("sub", lanes.held(load.index), lanes.count - 1)
            run = out.load(
                LlvmType(element, lanes.count), self._addresses(load.buffer, first, 1)[0]
            )
            values = [out.shuffle(run, run, [*range(lanes.count)][::-1])]
        elif stride == 0:
            pointers = self._addresses(load.buffer, lanes.held(load.index), width)
            values = [out.load(LlvmType(element), pointer) for pointer in pointers]
        else:
            # Idle lanes read element 0, which exists since some lane is active. That spares a
            # processor without a gather instruction a branch for each lane.
            index, llvm_type = lanes.vector(load.index), LlvmType(element, lanes.count)
            index = out.select(lanes.flags(mask), index, index.type.zero())
            rest = _UNALIGNED, llvm_type.of("i1").constant(1), llvm_type.zero()
            values = [
                out.intrinsic(
                    llvm_type, f"masked.gather.{llvm_type.suffix}.{at.type.suffix}", at, *rest
                )
                for at in self._addresses(load.buffer, index, width)
            ]
        for result, value in zip(load.results, values, strict=True):
            lanes.registers[result] = (
                out.binary("icmp ne", value, 0) if result.type is BOOL else value
            )

    def store(self, store: Store, mask: Operand) -> None:
        out, lanes, width = self.out, self.lanes, len(store.values)
        element, stride = stored_as(store.buffer), lanes.stride(store.index)
        values = [
            lanes.first_active(v, mask) if stride == 0 else lanes.vector(v) for v in store.values
        ]
        values = [out.cast("zext", value, value.type.of(element)) for value in values]
        if stride == width <= 2:
            self._store_contiguous(store, values, mask)
            return
        index = lanes.held(store.index) if stride == 0 else lanes.vector(store.index)
        for value, at in zip(values, self._addresses(store.buffer, index, width), strict=True):
            if stride == 0:
                out.store(value, at)
            else:
                name = f"masked.scatter.{value.type.suffix}.{at.type.suffix}"
                out.intrinsic(None, name, value, at, _UNALIGNED, lanes.flags(mask))

    def _addresses(self, buffer: Buffer, index: Operand, width: int) -> list[Operand]:
        indices = (self.out.binary("add", index, offset) for offset in range(width))
        return [self.out.offset(self.pointers[buffer], stored_as(buffer), i) for i in indices]

    def _load_contiguous(self, load: Load, mask: Operand) -> list[Operand]:
        out, width = self.out, len(load.results)
        llvm_type = LlvmType(stored_as(load.buffer), self.lanes.count * width)
        (pointer,) = self._addresses(load.buffer, self.lanes.held(load.index), 1)

        def masked(flags: Operand) -> Operand:
            name = f"masked.load.{llvm_type.suffix}.p0"
            return out.intrinsic(llvm_type, name, pointer, _UNALIGNED, flags, llvm_type.zero())

        is_masked = self.prefers_masks and mask != self.lanes.full
        whole = None if is_masked else lambda: out.load(llvm_type, pointer)
        run = self._whole_or_masked(mask, width, whole, masked)
        return [out.shuffle(run, run, [*range(i, llvm_type.lanes, width)]) for i in range(width)]

    def _store_contiguous(self, store: Store, values: Sequence[Operand], mask: Operand) -> None:
        out, count, width = self.out, self.lanes.count, len(values)
        order = [i * count + lane for lane in range(count) for i in range(width)]
        run = out.shuffle(values[0], values[-1], order)
        (pointer,) = self._addresses(store.buffer, self.lanes.held(store.index), 1)

        def masked(flags: Operand) -> None:
            out.intrinsic(
                None, f"masked.store.{run.type.suffix}.p0", run, pointer, _UNALIGNED, flags
            )

        def whole() -> None:
            is_large = self.streaming.get(store.buffer)
            if not is_large or count * width * store.buffer.element.size % _CACHE_LINE:
                out.store(run, pointer)
                return
            skew = out.binary("and", out.cast("ptrtoint", pointer, I64), _CACHE_LINE - 1)
            streams = out.binary("and", out.binary("icmp eq", skew, 0), is_large)
            out.usually(streams, lambda: out.stream(run, pointer), lambda: out.store(run, pointer))

        self._whole_or_masked(mask, width, whole, masked)

    def _whole_or_masked(
        self,
        mask: Operand,
        width: int,
        whole: Callable[[], Operand | None] | None,
        masked: Callable[[Operand], Operand | None],
    ) -> Operand:
        """Emit a plain access if the mask is full, as most are: masked ones are often slow."""

        def some() -> Operand | None:
            flags = self.lanes.flags(mask)
            return masked(
                self.out.shuffle(flags, flags, sorted([*range(self.lanes.count)] * width))
            )

        if whole is None or mask == self.lanes.full:
            return (whole or some)() or mask
        return self.out.usually(self.out.binary("icmp eq", mask, -1), whole, some)
