"""Launching a CPU's sort by parts. A sample of the words says where to split."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from abreast import config
from abreast.backends.device import HostArray
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.values import INT64, DType
from abreast.patterns import jobs
from abreast.patterns.compiling import Column, Function, columns, compile_pattern
from abreast.patterns.sort import part_sort
from abreast.patterns.sort.radix_sort_driver import LANES, Digits, Items, Sorting, one_pass
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Argument, Launcher
from abreast.runtime.memory.buffers import Buffer

_PART = np.dtype(np.uint16)
_FEWEST_ITEMS = 2**20
_PART_BITS, _BIN_BITS = 9, 16
_SAMPLE = 16 << _PART_BITS
_BLOCKS_PER_CORE = 4
_LARGEST_PART = 2**32 - 1
"""The most items in a part, since a block counts in 32 bits."""
_LEAST_SHARE = 2**12


def suits(sorting: Sorting, size: int) -> bool:
    """Whether to sort by parts. The key must be one word, and wide enough to spare passes."""
    is_wide = sorting.key.dtypes[0].itemsize >= 4
    return (
        _has_one_word(sorting) and not sorting.order.by_line and is_wide and size >= _FEWEST_ITEMS
    )


def suits_lines(sorting: Sorting, lines: int, length: int) -> bool:
    """Whether to give each line to one core: not if they are long and would idle half of them."""
    busy = length < _FEWEST_ITEMS or 2 * lines > config.THREADS.get()
    return _has_one_word(sorting) and lines > 1 and busy and length <= _LARGEST_PART


def _has_one_word(sorting: Sorting) -> bool:
    key, *others = sorting.key.dtypes
    return sorting.device.vector_bytes > 0 and not others and key.kind != "c"


def sort_lines(
    job: jobs.Job,
    sorting: Sorting,
    captured: Sequence[Argument],
    items: Items,
    length: int,
    stride: int,
) -> Items:
    size = items[0].size
    lines = size // length
    share = max(-(-lines // _blocks()), _LEAST_SHARE // length)
    blocks = -(-lines // share)
    outputs, spare = job.empty(size, sorting.dtypes), job.empty(blocks * length, sorting.dtypes)
    args: list[Argument] = [*captured, share, lines, length, stride, *items, *outputs, *spare]
    job.launch(_sorting_lines(sorting), blocks, args)
    return outputs


def into_parts(
    job: jobs.Job, sorting: Sorting, captured: Sequence[Argument], items: Items
) -> tuple[Items, HostArray]:
    """Return the items part by part, and how many each part has."""
    word = np.dtype(f"u{sorting.key.dtypes[0].itemsize}")
    sample = Buffer.empty(_SAMPLE, word, sorting.device)
    _sampling(sorting, word).launch(_SAMPLE, [*captured, items[0].size // _SAMPLE, *items, sample])
    words = np.sort(sample.host())
    low, high = int(words[0]), int(words[-1])
    shift, each = max((high - low).bit_length() - _BIN_BITS, 0), _SAMPLE >> _PART_BITS
    first_bins = ((words[each::each] - low) >> shift).astype(INT64)
    parts = np.bincount(first_bins, minlength=1 << _BIN_BITS).cumsum(dtype=_PART)

    ends = NumberSpec(word), NumberSpec(word)
    split = TupleSpec((*ends, IndexSpec(), Column(_PART)), part_sort.Split)
    digits = Digits(_PART_BITS, part_sort.bin_of, part_sort.part_of, split)
    given: list[Argument] = [*captured, low, high, shift, Buffer.holding(parts)]
    moved, table = one_pass(job, sorting, digits, given, items)
    return moved, table.host().reshape(1 << _PART_BITS, -1)[:, -1]


def are_even(sizes: HostArray) -> bool:
    """Whether all the cores would have work, with no more spare room than the items take."""
    return int(sizes.max()) <= min(int(sizes.sum()) // _blocks(), _LARGEST_PART)


def sort_each(
    sorting: Sorting, captured: Sequence[Argument], items: Items, sizes: HostArray
) -> None:
    starts, blocks, room = np.append(0, sizes.cumsum()), _blocks(), int(sizes.max())
    firsts = starts.searchsorted(np.arange(blocks + 1) * items[0].size // blocks).astype(INT64)
    spare = [Buffer.empty(blocks * room, dtype, sorting.device) for dtype in sorting.dtypes]
    args: list[Argument] = [*captured, Buffer.holding(firsts), Buffer.holding(starts), room]
    _sorting_parts(sorting).launch(blocks, [*args, *items, *spare])


def _blocks() -> int:
    return min(_BLOCKS_PER_CORE * config.THREADS.get(), 1 << _PART_BITS - 3)


@compiled_once
def _sampling(sorting: Sorting, word: DType) -> Launcher:
    args = KnownSpec(sorting.order), Function(sorting.key), IndexSpec(), columns(sorting.dtypes)
    return compile_pattern(part_sort.sample_words, [*args, Column(word)], 1, sorting.device)


@compiled_once
def _sorting_parts(sorting: Sorting) -> Launcher:
    args: list[Spec] = [KnownSpec(LANES), KnownSpec(sorting.order), Function(sorting.key)]
    args += [Column(INT64), Column(INT64), IndexSpec(), *[columns(sorting.dtypes)] * 2]
    return compile_pattern(part_sort.sort_parts, args, LANES.threads, sorting.device)


@compiled_once
def _sorting_lines(sorting: Sorting) -> Launcher:
    args: list[Spec] = [KnownSpec(LANES), KnownSpec(sorting.order), Function(sorting.key)]
    args += [*[IndexSpec()] * 4, *[columns(sorting.dtypes)] * 3]
    return compile_pattern(part_sort.sort_lines, args, LANES.threads, sorting.device)
