"""Matrix products, for devices and dtypes that have no BLAS.

Both operands are taken as *lines* along k: the rows of the left, and the columns of the right.
"""

from typing import NamedTuple

from abreast.frontend.tracing.intrinsics import (
    Generic,
    assume,
    barrier,
    block_index,
    compose,
    fma,
    shared_array,
    thread_index,
)

_WIDEST_ACCESS = 16
_SECTOR = 8
"""How many neighbouring threads read neighbouring elements of a line."""


class Lines(NamedTuple):
    """The lines of a stack of matrices."""

    elements: Generic
    offset: int
    step: int
    """The stride from one matrix to the next."""
    apart: int
    """The stride from one line to the next."""
    along: int


class Sizes(NamedTuple):
    batch: int
    m: int
    n: int
    k: int


class Contiguity(NamedTuple):
    """Whether each operand is best read along its lines, or else across them."""

    left: bool
    right: bool


class Tile(NamedTuple):
    """A block's part of the result. It changes the speed alone: sums are always in order of k."""

    rows: int
    columns: int
    depth: int
    """How much of k is in shared memory at a time."""
    own_rows: int
    own_columns: int
    """The sums that one thread keeps in its registers are `own_rows` by `own_columns`."""

    @property
    def threads(self) -> int:
        return self.rows // self.own_rows * (self.columns // self.own_columns)


def shared_bytes(tile: Tile, itemsize: int) -> int:
    return 2 * tile.depth * ((tile.rows + tile.columns) * itemsize + 2 * _WIDEST_ACCESS)


def multiply_tiles(
    tile: Tile, contiguous: Contiguity, sizes: Sizes, left: Lines, right: Lines, out: Lines
) -> None:
    """Compute a tile of the product, double-buffered: the next panels load while these multiply.

    The first panels are the short ones, padded in front with zeros, so the loop tests no bounds.
    """
    dtype = out.elements.dtype
    run = min(_WIDEST_ACCESS // dtype.itemsize, 4)
    grid = (sizes.m - 1) // tile.rows + 1, (sizes.n - 1) // tile.columns + 1
    matrix, top, side = _unravel(block_index(), *grid)
    top, side = top * tile.rows, side * tile.columns
    rows, columns = _own_lines(tile, run)
    fetch_left, stage_left, lefts = _panels(
        tile, tile.rows, run, contiguous.left, left, matrix, top, sizes.m
    )
    fetch_right, stage_right, rights = _panels(
        tile, tile.columns, run, contiguous.right, right, matrix, side, sizes.n
    )
    panels = (sizes.k - 1) // tile.depth + 1
    start = sizes.k - panels * tile.depth
    fetched = fetch_left(start, padded=True), fetch_right(start, padded=True)
    sums = [[dtype.type(0) for _ in columns] for _ in rows]
    for panel in range(panels):
        parity = panel % 2  # With two places for a panel, one barrier is enough.
        stage_left(parity, fetched[0])
        stage_right(parity, fetched[1])
        start += tile.depth
        if start < sizes.k:  # After the barrier, compilers would move this below the arithmetic.
            fetched = fetch_left(start, padded=False), fetch_right(start, padded=False)
        barrier()
        for k in tuple(range(tile.depth)):
            xs, ys = [lefts[parity, k, i] for i in rows], [rights[parity, k, j] for j in columns]
            sums = [
                [_multiply_add(x, y, total) for y, total in zip(ys, totals, strict=True)]
                for x, totals in zip(xs, sums, strict=True)
            ]
    for i, totals in zip(rows, sums, strict=True):
        if top + i < sizes.m:
            first = _start_of(out, matrix, top + i) + side
            for j, total in zip(columns, totals, strict=True):
                if side + j < sizes.n:
                    out.elements[first + j] = total


def _own_lines(tile: Tile, run: int) -> tuple[list[int], list[int]]:
    """A thread's rows and columns in the tile. They come in runs, each read in one access.

    Every four threads form a square, because shared memory serves such pairs of reads as one.
    """
    thread, width = thread_index(), tile.columns // tile.own_columns
    height, square = tile.rows // tile.own_rows, thread // 4
    row = square // (width // 2) * 2 + thread // 2 % 2
    column = square % (width // 2) * 2 + thread % 2
    return (
        [row * run + (i // run * height * run + i % run) for i in range(tile.own_rows)],
        [column * run + (j // run * width * run + j % run) for j in range(tile.own_columns)],
    )


def _panels(
    tile: Tile,
    width: int,
    run: int,
    contiguous: bool,
    lines: Lines,
    matrix: int,
    first: int,
    count: int,
) -> Generic:
    """How a thread fetches its part of a panel of `width` lines, how it stages that, and where."""
    thread, dtype = thread_index(), lines.elements.dtype
    # The spare columns make the rows start in different banks.
    shared = shared_array((2, tile.depth, width + run), dtype)
    if contiguous:
        deep = min(_SECTOR, tile.depth)
        wide = tile.threads // deep
        line, depth = thread // deep, thread % deep
    else:
        wide = min(width, tile.threads)
        deep = tile.threads // wide
        line, depth = thread % wide, thread // wide
    own, ks = tuple(range(0, width, wide)), tuple(range(0, tile.depth, deep))
    # The last line stands in for those past the end, whose sums are never stored.
    starts = [
        _start_of(lines, matrix, min(first + line + i, count - 1)) + depth * lines.along
        for i in own
    ]

    def fetch(start: int, padded: bool) -> Generic:
        def element(at: int, k: int) -> Generic:
            if padded and k + depth < 0:
                return dtype.type(0)
            return lines.elements[at + k * lines.along]

        return [[element(at, start + k) for k in ks] for at in starts]

    def stage(parity: int, fetched: Generic) -> None:
        for i, elements in zip(own, fetched, strict=True):
            for k, element in zip(ks, elements, strict=True):
                shared[parity, depth + k, line + i] = element

    return fetch, stage, shared


def multiply_lines(
    threads: int, team: int, sizes: Sizes, left: Lines, right: Lines, out: Lines
) -> None:
    """Multiply vectors and thin matrices, which would waste a tile. A team takes an element."""
    thread, dtype = thread_index(), out.elements.dtype
    position, member = block_index() * (threads // team) + thread // team, thread % team
    matrix, i, j = _unravel(position, sizes.m, sizes.n)
    total = dtype.type(0)
    if matrix < sizes.batch:
        x, y = _start_of(left, matrix, i), _start_of(right, matrix, j)
        for k in range(member, sizes.k, team):
            pair = left.elements[x + k * left.along], right.elements[y + k * right.along]
            total = _multiply_add(*pair, total)
    if team > 1:
        totals = shared_array(threads, dtype)
        totals[thread] = total
        barrier()
        if member == 0:
            for other in range(1, team):
                total += totals[thread + other]
    if member == 0 and matrix < sizes.batch:
        out.elements[_start_of(out, matrix, i) + j] = total


def _unravel(position: int, height: int, width: int) -> tuple[int, int, int]:
    assume(height > 0)
    assume(width > 0)
    row = position // width
    matrix = row // height
    return matrix, row - matrix * height, position - row * width


def _start_of(lines: Lines, matrix: int, line: int) -> int:
    return lines.offset + matrix * lines.step + line * lines.apart


def _multiply_add(x: Generic, y: Generic, total: Generic) -> Generic:
    if total.dtype.kind == "f":
        return fma(x, y, total)
    if total.dtype.kind == "c":
        real = fma(-x.imag, y.imag, fma(x.real, y.real, total.real))
        return compose(real, fma(x.imag, y.real, fma(x.real, y.imag, total.imag)))
    return total + x * y
