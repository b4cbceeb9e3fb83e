"""Launching the recomputation of totals that may have overflowed or underflowed on the way.

A GPU is always given the launch, which ends at once in the usual case, so that the host need not
wait for the totals. On a CPU the host looks first, and usually nothing is even compiled.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Iterator, Sequence

from abreast.backends.device import Device
from abreast.frontend.tracing.specs import IndexSpec, KnownSpec, NumberSpec, Spec, TupleSpec
from abreast.frontend.tracing.tracing import Traced
from abreast.frontend.tracing.values import INT64, DType, words_of
from abreast.ir import ops
from abreast.ir.kernel.nodes import Apply, operands, walk
from abreast.ir.kernel.passes.dead_code import remove_dead_code
from abreast.ir.kernel.passes.simplify import simplify
from abreast.patterns import jobs
from abreast.patterns.compiling import (
    Column,
    Elements,
    Function,
    columns,
    compile_pattern,
    indices_in,
)
from abreast.patterns.jobs import Real
from abreast.patterns.plans import Plan
from abreast.patterns.reduce.axis import Cut
from abreast.patterns.reduce.overflow import ExtremeFlag, Hazard
from abreast.patterns.reduce.recomputation import (
    PAIRWISE_LANES,
    recompute_running_totals,
    recompute_totals,
)
from abreast.runtime.compiler import compiled_once
from abreast.runtime.launching import Launcher, Queue
from abreast.runtime.memory.buffers import Buffer

FlagArguments = tuple[Buffer, int] | tuple[()]

_EXACT = {ops.SELECT, ops.NEGATE, ops.ABS, ops.COPYSIGN, ops.CAST, ops.BITCAST}
_INFINITIES = {4: 0xFF << 23, 8: 0x7FF << 52}
"""The bits of a float's infinity, by its size."""
_GPU_THREADS = 128
_MOST_BLOCKS = 1024
_PIECE, _PIECE_OF_A_LARGE_JOB, _LARGE_JOB = 2**14, 2**10, 2**24
"""The sizes of pieces. Inspecting by pieces takes a launch more, which only a large job hides."""

_tickets = itertools.count(0x5CA9 << 24)


@functools.lru_cache(maxsize=1024)
def hazard_of(combine: Traced) -> Hazard:
    applied = (x for x in walk(combine.function.body) if isinstance(x, Apply))
    used = {x.op for x in applied if x.result.type.is_float} - _EXACT
    paths = tuple(path for i, dtype in enumerate(combine.dtypes) for path in _paths(dtype, i))
    if not (used and paths):
        return Hazard()
    is_lone = len(combine.dtypes) == 1 and paths == ((0,),)
    products = () if ops.MULTIPLY not in used else paths if is_lone else tuple(_products(combine))
    return Hazard(rounds=True, paths=paths, is_sum=used == {ops.ADD}, products=products)


def _products(combine: Traced) -> Iterator[tuple[int]]:
    """The floats of a tuple that are products, and that nothing else uses, unlike a map's slope."""
    body = remove_dead_code(simplify(combine.function)).body
    uses = Counter(value for part in walk(body) for value in operands(part))
    made: dict[object, Apply] = {
        x.result: x for x in body.statements if isinstance(x, Apply) and x.op is ops.MULTIPLY
    }
    results = iter(body.exit.values if body.exit else ())
    for place, dtype in enumerate(combine.dtypes):
        first, *_ = [*itertools.islice(results, len(words_of(dtype))), None]
        if dtype.kind == "f" and first in made and all(uses[x] == 1 for x in made[first].args):
            yield (place,)


def _paths(dtype: DType, *keys: int | str) -> Iterator[tuple[int | str, ...]]:
    if dtype.shape:
        for indices in itertools.product(*map(range, dtype.shape)):
            yield from _paths(dtype.base, *keys, *indices)
    elif dtype.kind in "fc":
        yield keys
    for name in dtype.names or ():
        yield from _paths(dtype[name], *keys, name)


def is_pairwise_in_numpy(combine: Traced, length: int) -> bool:
    """Whether NumPy would not take a row of this length in order."""
    reals = length * (2 if combine.dtypes[0].kind == "c" else 1)
    return hazard_of(combine).is_sum and reals >= PAIRWISE_LANES


@functools.lru_cache(maxsize=1024)
def flag_spec(combine: Traced, has_word: bool) -> Spec:
    hazard = hazard_of(combine)
    if has_word:
        return TupleSpec((KnownSpec(hazard), Column(INT64), IndexSpec()), ExtremeFlag)
    return TupleSpec((KnownSpec(hazard), KnownSpec(None), KnownSpec(0)), ExtremeFlag)


def new_flag(job: jobs.Job, combine: Traced) -> FlagArguments:
    """A flag that is not set, or none if the order cannot matter."""
    return (job.empty(1, [INT64])[0], next(_tickets)) if hazard_of(combine).rounds else ()


def mend_total(
    job: jobs.Job, combine: Traced, initial: Sequence[Real], total: Sequence[Buffer]
) -> None:
    """Recompute in place the result of a whole reduction, if it needs it."""
    hazard = hazard_of(combine)
    if hazard.rounds and (job.device.memory or _may_be_extreme(job.queue, hazard, total)):
        _launch(job, combine, job.size, 1, initial, (), total)


def mend_lines(
    job: jobs.Job,
    combine: Traced,
    length: int,
    inner: int,
    initial: Sequence[Real],
    flag: FlagArguments,
    totals: Sequence[Buffer],
) -> None:
    """Recompute in place the lines that need it: a reduction's, or with no `initial` a scan's."""
    if len(flag) == 2 and (job.device.memory or job.queue.read(flag[0], 0) == flag[1]):
        _launch(job, combine, length, inner, initial, flag, totals)


def _may_be_extreme(queue: Queue, hazard: Hazard, total: Sequence[Buffer]) -> bool:
    """Whether a total has a NaN, an infinity or a zero product. A record is left to the kernel."""
    if any(number.dtype.names for number in total):
        return True
    for place, number in enumerate(total):
        if number.dtype.kind in "fc":
            parts = words_of(number.dtype)
            size, infinity = parts[0].size, _INFINITIES[parts[0].size]
            sizes = [
                queue.read(number, i, size) & 2 ** (8 * size - 1) - 1 for i in range(len(parts))
            ]
            is_zero_product = (place,) in hazard.products and not any(sizes)
            if is_zero_product or any(x >= infinity for x in sizes):
                return True
    return False


def _launch(
    job: jobs.Job,
    combine: Traced,
    length: int,
    inner: int,
    initial: Sequence[Real],
    flag: FlagArguments,
    totals: Sequence[Buffer],
) -> None:
    least = _PIECE if job.size < _LARGE_JOB else _PIECE_OF_A_LARGE_JOB
    piece = max(least, math.isqrt(operator.index(length)))
    lines, pieces = job.size // length, -(-length // piece)
    threads = 1 if job.device.vector_bytes else _GPU_THREADS
    launcher = _compiled(not initial, threads, bool(flag), job.plan, combine, job.device)
    (findings,) = job.empty(lines * pieces if pieces > 1 else 1, [INT64])
    rest = [job.size, *job.arguments, *job.captured, *initial, *flag, findings, *totals]
    for tasks in (lines * pieces, lines) if pieces > 1 else (lines,):
        steps = -(-tasks // (threads * _MOST_BLOCKS))
        cut = Cut(length, inner, piece, pieces, tasks, steps)
        job.launch(launcher, -(-tasks // (threads * steps)), [*cut, *rest])


@compiled_once
def _compiled(
    is_scan: bool, threads: int, has_word: bool, plan: Plan, combine: Traced, device: Device
) -> Launcher:
    dtypes = combine.dtypes
    args: list[Spec] = [KnownSpec(threads), indices_in(Cut)]
    args += [Elements(plan, dtypes, lockstep=False), Function(combine)]
    if not is_scan:
        args += [TupleSpec(tuple(map(NumberSpec, dtypes)))]
    args += [flag_spec(combine, has_word), Column(INT64), columns(dtypes)]
    pattern = recompute_running_totals if is_scan else recompute_totals
    return compile_pattern(pattern, args, threads, device)
