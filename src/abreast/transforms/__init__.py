"""The passes from the program IR as it is traced, to loops and launches that a back end can take.

First arrays, then parallelism, then memory. What `optimise` leaves is for any device.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable

from abreast import config
from abreast.ir.program.nodes import Program, Reduce
from abreast.ir.program.outcomes import Note
from abreast.ir.program.verifier import verify
from abreast.transforms.batching import batch_products
from abreast.transforms.dead_code import remove_dead_code
from abreast.transforms.deferring import defer_scalars
from abreast.transforms.fusion import fuse_maps
from abreast.transforms.hoisting import hoist_checks
from abreast.transforms.host_math import replace_host_math
from abreast.transforms.interchange import interchange_loops
from abreast.transforms.launching import Target
from abreast.transforms.masks import fuse_masks
from abreast.transforms.overlap import resolve_overlaps
from abreast.transforms.parallel import parallelise
from abreast.transforms.scheduling import schedule
from abreast.transforms.siblings import fuse_siblings
from abreast.transforms.skewing import skew_time_loops
from abreast.transforms.stencils import fuse_stencils
from abreast.transforms.sweeps import share_sweeps
from abreast.transforms.tiling import tile_loops

Pass = Callable[[Program], Program]

FUSION: tuple[Pass, ...] = (
    remove_dead_code,
    fuse_maps,
    fuse_masks,
    remove_dead_code,
    fuse_maps,
    fuse_stencils,
    fuse_siblings,
    remove_dead_code,
    interchange_loops,
    remove_dead_code,
)


def run(program: Program, passes: Iterable[Pass]) -> Program:
    check = verify if config.VERIFY.get() else lambda _: None
    check(program)
    for each in passes:
        check(program := each(program))
    return program


def optimise(program: Program) -> Program:
    return run(program, (*FUSION, replace_host_math))


def optimise_for_the_graph(program: Program) -> Program:
    """Optimise a program whose results are not read until later."""
    fuse_reductions = functools.partial(fuse_siblings, kinds=Reduce)
    return run(program, (*FUSION, fuse_reductions, defer_scalars, remove_dead_code))


def lower_for_cpu(program: Program, target: Target, notes: list[Note]) -> Program:
    """Lower all that the CPU is to run. Only `plan_memory` is then left to do."""
    scheduled = functools.partial(schedule, target=target, notes=notes)
    shared = functools.partial(parallelise, target=target, notes=notes)
    tiled = functools.partial(tile_loops, target=target, notes=notes)
    passes = (
        batch_products,
        shared,
        skew_time_loops,
        tiled,
        remove_dead_code,
        hoist_checks,
        share_sweeps,
        resolve_overlaps,
        scheduled,
        remove_dead_code,
    )
    return run(program, passes)
