"""Compute an array's elements where they are read, so that it is never stored.

A map is fused if only formulas read it, if nothing that it reads is written before they run, and if
that repeats no work worth storing. Decisions go from the last statement to the first, so that two
reads which end up at the same place of the same formula count as one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from abreast.ir.kernel.nodes import Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import AffineForms
from abreast.ir.program.aliasing import Aliasing
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder
from abreast.ir.program.rewriter import Copier, rewrite_blocks
from abreast.transforms.formulas import Accesses, cost_of, moving_axes

_MOST_REPEATED = 6
"""The cost, in additions, that is no dearer to repeat than its result is to store and load."""
_MAX_SIZE = 2000
_MAX_DEPTH = 100


class _Use(NamedTuple):
    """Where an array's elements are needed, once what is fused so far has been."""

    nest: int
    """The position of the statement that reads them."""
    place: Hashable
    """A key that is equal for reads at the same indices in that statement."""
    is_repeated: bool
    """Whether one element may be needed at many positions, as under broadcasting."""


class _Debt(NamedTuple):
    """The repeated work and the depth of the maps that are fused on the way to an array."""

    repeated: int = 0
    depth: int = 0


def fuse_maps(program: ir.Program) -> ir.Program:
    aliasing, forms = Aliasing(program), AffineForms(program.body.statements)
    readers = count_users(program)
    selections = {x.result for x in ir.walk(program.body.statements) if isinstance(x, ir.Nonzero)}

    def fuse(block: ir.Block) -> Iterable[ir.Statement]:
        fused = _Planner(block.statements, aliasing, forms, readers, selections).fused()
        out = Builder(forms)
        for statement in block.statements:
            if isinstance(statement, ir.Map) and statement.results[0] in fused:
                continue
            if isinstance(statement, ir.Nest) and any(
                x.array in fused for x in ir.reads(statement.formula)
            ):
                statement = replace(statement, formula=inlined(out, statement.formula, fused))
            out.statements.append(statement)
        return out.statements

    return rewrite_blocks(program, fuse)


def count_users(program: ir.Program) -> Counter[ir.Name]:
    """How many statements and jumps use each name."""
    users = Counter[ir.Name]()

    def visit(block: ir.Block) -> None:
        users.update(ir.names_in(block.exit.values if block.exit else ()))
        for statement in block.statements:
            users.update(ir.used(statement))
            for inner in ir.blocks(statement):
                visit(inner)

    visit(program.body)
    return users


def overwrites(aliasing: Aliasing, statements: Sequence[ir.Statement], formula: ir.Formula) -> bool:
    """Whether some statements may change what a formula reads."""
    written = {array for each in ir.walk(tuple(statements)) for array in ir.written(each)}
    sources = {read.array for read in ir.reads(formula)}
    return any(aliasing.may_alias(a, b) for a in written for b in sources)


class _Planner:
    def __init__(
        self,
        statements: Sequence[ir.Statement],
        aliasing: Aliasing,
        forms: AffineForms,
        users: Counter[ir.Name],
        selections: set[Array],
    ) -> None:
        self._statements, self._aliasing, self._forms = statements, aliasing, forms
        self._users, self._selections = users, selections
        self._uses: dict[Array, set[_Use]] = defaultdict(set)
        self._debts: dict[Array, _Debt] = defaultdict(_Debt)
        self._readers = Counter[Array]()
        self._sizes = Counter[int]()

    def fused(self) -> dict[Array, ir.Formula]:
        chosen = {}
        for position, statement in reversed([*enumerate(self._statements)]):
            if not isinstance(statement, ir.Nest):
                continue
            uses, debt = {_Use(position, (), False)}, _Debt()
            if isinstance(statement, ir.Map) and (new := self._debt_if_fused(position, statement)):
                (result,) = statement.results
                chosen[result], uses, debt = statement.formula, self._uses[result], new
            for use in uses:
                self._sizes[use.nest] += len(statement.formula.statements)
            self._note_reads(statement, uses, debt)
        return chosen

    def _debt_if_fused(self, position: int, made: ir.Map) -> _Debt | None:
        result, formula = made.results[0], made.formula
        uses, debt = self._uses[result], self._debts[result]
        if len(made.results) > 1 or not uses or self._readers[result] < self._users[result]:
            return None
        has_loops = any(isinstance(each, ir.For) for each in formula.statements)
        if has_loops and Accesses(formula, self._forms).ragged:
            return None  # Its reader's lanes would all wait for the longest loop.
        repeated = debt.repeated
        if len(uses) > 1 or any(use.is_repeated for use in uses):
            rank = len(moving_axes(formula.shape))
            full = [x for x in ir.reads(formula) if len(moving_axes(x.array.shape)) >= rank]
            repeated += cost_of(formula.statements) + _MOST_REPEATED * max(len(full) - 1, 0)
        too_large = any(self._sizes[use.nest] > _MAX_SIZE for use in uses)
        if repeated > _MOST_REPEATED or debt.depth == _MAX_DEPTH or too_large:
            return None
        between = self._statements[position + 1 : max(use.nest for use in uses)]
        is_stale = overwrites(self._aliasing, between, formula)
        return None if is_stale else _Debt(repeated, debt.depth + 1)

    def _note_reads(self, nest: ir.Nest, uses: set[_Use], debt: _Debt) -> None:
        formula, accesses = nest.formula, Accesses(nest.formula, self._forms)
        own = [formula.indices[axis] for axis in moving_axes(formula.shape)]
        reads = ir.reads(formula)
        selected = {x for read in reads if read.array in self._selections for x in read.results}
        self._readers.update({read.array for read in reads}.difference(ir.written(nest)))
        for read in reads:
            at = [read.indices[axis] for axis in moving_axes(read.array.shape)]
            forms = [self._forms(value) for value in at]
            is_plain = all(accesses.affine(x) or self._forms(x).terms.keys() & selected for x in at)
            is_repeated = not is_plain or len(at) < len(own) or accesses.indices_of(at) != {*own}
            place = tuple((form.without(*own).key, *map(form.factor, own)) for form in forms)
            for use in uses:
                where = use.place if at == own else (use.place, place)
                self._uses[read.array].add(_Use(use.nest, where, use.is_repeated or is_repeated))
            self._debts[read.array] = _Debt(*map(max, self._debts[read.array], debt))


def inlined(out: Builder, formula: ir.Formula, fused: dict[Array, ir.Formula]) -> ir.Formula:
    """A formula that computes the elements of some arrays, where it read them."""
    lines = set(formula.lines)

    def computed(array: Array, indices: Sequence[Value]) -> Sequence[Value] | None:
        if array not in fused:
            return None
        if (key := (array, tuple(indices))) not in out.known:
            lines.update(fused[array].lines)
            out.known[key] = Copier(out, computed).values(fused[array], indices)
        return tuple(out.known[key])

    return replace(Copier(out, computed).formula(formula), lines=frozenset(lines))
