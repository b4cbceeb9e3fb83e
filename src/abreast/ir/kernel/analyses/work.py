"""A rough measure of a function, from which tilings and devices are chosen."""

from __future__ import annotations

from typing import NamedTuple

from abreast.ir.kernel.nodes import (
    Apply,
    Block,
    Function,
    Load,
    Loop,
    MemoryAccess,
    Region,
    results,
    walk,
)
from abreast.ir.ops import HOST_MATH, Op

ASSUMED_TRIPS = 32
"""How often a loop is taken to run, since its bounds are only known at launch."""


class Work(NamedTuple):
    cost: int = 0
    """The cost of one call, in additions."""
    size: int = 0
    """The size of the code, in additions: each loop counts once."""
    loops: bool = False
    widest_float: int = 0
    """The size of the widest float, in bytes."""
    host_ops: frozenset[Op] = frozenset()

    def then(self, other: Work) -> Work:
        return Work(
            self.cost + other.cost,
            self.size + other.size,
            self.loops or other.loops,
            max(self.widest_float, other.widest_float),
            self.host_ops | other.host_ops,
        )


def work_of(function: Function) -> Work:
    statements = [s for s in walk(function.body) if isinstance(s, Apply | Load | Loop)]
    floats = [v.type.size for s in statements for v in results(s) if v.type.is_float]
    loops = any(isinstance(s, Loop) for s in statements)
    body, used = function.body, {s.op for s in statements if isinstance(s, Apply)}
    host_ops = frozenset(used.intersection(HOST_MATH.values()))
    return Work(cost_of(body), cost_of(body, 1), loops, max(floats, default=0), host_ops)


def cost_of(block: Block, trips: int = ASSUMED_TRIPS) -> int:
    """The cost of a block in additions, if each loop runs `trips` times."""
    total = 0
    for statement in block.statements:
        if isinstance(statement, Apply):
            total += statement.op.cost
        elif isinstance(statement, MemoryAccess):
            total += 1
        elif isinstance(statement, Region):
            inside = 1 + sum(cost_of(inner, trips) for inner in statement.blocks())
            total += inside * trips if isinstance(statement, Loop) else inside
    return total
