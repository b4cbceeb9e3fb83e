"""Take a loop's products of one large matrix in batches, each of which reads the matrix once.

for i in range(m):                   A stretch of iterations first finds all its products, in one
    c[i, i:] = x[:, i] @ x[:, i:]    contraction. Each total has the same terms, in the same order.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from abreast.ir import ops
from abreast.ir.kernel.nodes import ZERO, Apply, Const, Value
from abreast.ir.program import nodes as ir
from abreast.ir.program.aliasing import Aliasing, exits_of
from abreast.ir.program.boundary import SMALL, Array
from abreast.ir.program.builder import Builder, integer
from abreast.ir.program.rewriter import Copier, rewrite_statements
from abreast.transforms.dead_code import pruned
from abreast.transforms.formulas import Accesses, cost_of
from abreast.transforms.stretches import Stretches, opening_of

LEAST_ELEMENTS, FEWEST_TERMS = 2**17, 128
"""A smaller matrix is in each core's cache. With fewer terms, the loop's rest may cost more."""

_FEWEST_STEPS, _LONGEST_BATCH, _MOST_TOTALS = 4, 128, 2**21
_LIGHT = 8
_SCALAR = Apply | ir.Check | ir.Index | ir.Alias | ir.Checkpoint | ir.Poll


def batch_products(program: ir.Program) -> ir.Program:
    aliasing = Aliasing(program)

    def batch(out: Builder, statement: ir.Statement) -> None:
        if not (isinstance(statement, ir.For) and _batched(out, statement, aliasing)):
            out.emit(statement)

    return rewrite_statements(program, batch)


def _batched(out: Builder, loop: ir.For, aliasing: Aliasing) -> bool:
    """Batch a loop that begins with a product, and has little else to do."""
    first, *rest = [x for x in loop.body.statements if not isinstance(x, _SCALAR)] or [loop]
    if not (isinstance(first, ir.Reduce) and _is_product(first)):
        return False
    others = [*ir.walk(tuple(rest))]
    if any(isinstance(x, ir.Loop | ir.For | ir.Call | ir.Foreign) for x in others):
        return False
    if any(isinstance(x, ir.Nest) and len(x.formula.shape) > 1 for x in others):
        return False
    if not opening_of(loop) or exits_of(loop.body) != {loop.head}:
        return False
    sources = {read.array for read in ir.reads(first.formula)}
    written = {array for each in others for array in ir.written(each)}
    if sources & ir.defined_within((loop,)):
        return False
    is_stale = any(aliasing.may_alias(a, b) for a in written for b in sources)
    return not is_stale and _Batches(out, loop, first).try_to_emit()


def _is_product(reduce: ir.Reduce) -> bool:
    formula = reduce.formula
    return (
        (len(reduce.results), len(reduce.axes), len(formula.shape)) == (1, 1, 2)
        and not any(isinstance(extent, Const) for extent in formula.shape)
        and all(isinstance(each, Apply | ir.Read) for each in formula.statements)
        and cost_of(formula.statements) <= _LIGHT
    )


class _Batches(Stretches):
    """An iteration's totals are for a range of the matrix's *lines*, which may slide or shrink."""

    def __init__(self, out: Builder, loop: ir.For, product: ir.Reduce) -> None:
        super().__init__(out, loop)
        self._product, (self._summed,) = product, product.axes
        self._kept = 1 - self._summed
        self._prefix = loop.body.statements[: loop.body.statements.index(product)]

    def try_to_emit(self) -> bool:
        out, loop, formula = self.out, self.loop, self._product.formula
        if not all(x in self.proven for x in self._prefix if isinstance(x, ir.Check | ir.Index)):
            return False
        self._scalars, needed = list[ir.Statement](), ir.used(self._product)
        """Those that the product needs. They are computed ahead, so none may be a division."""
        for each in reversed(self._prefix):
            if isinstance(each, Apply | ir.Index) and each.result in needed:
                self._scalars.insert(0, each)
                needed |= ir.used(each)
        if needed & {*loop.head.params} or cost_of(tuple(self._scalars)) >= ops.QUOTIENT.cost:
            return False
        if (slide := self._slide()) is None or not (
            terms := self.before(formula.shape[self._summed])
        ):
            return False
        self._step = slide
        """How far the range moves in an iteration."""
        ends = (self._lines(x)[1] for x in (ZERO, out.subtract(loop.count, 1)))
        lines = out.maximum(out.maximum(*ends), 1)
        room = out.apply(ops.QUOTIENT, integer(_MOST_TOTALS), lines)
        self.length = out.maximum(
            out.minimum(out.minimum(room, _LONGEST_BATCH), out.divide_up(lines, 4)), 1
        )
        self.conditions += [
            out.at_most(_FEWEST_STEPS, out.minimum(self.length, loop.count)),
            out.at_most(loop.count, SMALL),
            out.at_most(FEWEST_TERMS, terms),
            out.at_most(out.divide_up(LEAST_ELEMENTS, lines), terms),
        ]
        self.emit()
        return True

    def _slide(self) -> int | None:
        """The step of the range, if a total reads the same of its line in whichever iteration."""
        out, counter, formula = self.out, self.loop.counter, self._product.formula
        accesses, line = Accesses(formula, out.forms), formula.indices[self._kept]
        checked = {x.result: x.value for x in self._scalars if isinstance(x, ir.Index)}
        steps, has_matrix = set[int](), False
        for read in ir.reads(formula):
            forms = [*filter(None, map(accesses.affine, read.indices))]
            if len(forms) < len(read.indices):
                return None
            if any(form.factor(line) for form in forms):
                has_matrix |= len(accesses.indices_of(read.indices)) == 2
                for form in forms:
                    rest = form.without(counter, *formula.indices).terms
                    if not all(self.before(checked.get(x, x)) for x in rest):
                        return None
                    if form.factor(line) == 1:
                        steps.add(form.factor(counter))
                    elif form.factor(line) or form.factor(counter):
                        return None
        return steps.pop() if has_matrix and steps in ({-1}, {0}, {1}) else None

    def _iteration(self, counter: Value) -> Copier:
        (copier := self.unchecked()).bind([self.loop.counter], [counter])
        copier.statements(self._scalars)
        return copier

    def _lines(self, counter: Value) -> tuple[Value, Value]:
        """The first of an iteration's lines, and their number."""
        count = self._iteration(counter).renamed(self._product.formula.shape[self._kept])
        return self.out.multiply(counter, self._step), count

    def stretch(
        self, first: Value, count: Value, state: Sequence[ir.Operand]
    ) -> tuple[ir.Operand, ...]:
        out, loop, product = self.out, self.loop, self._product

        def widen(offset: Value, low: Value, end: Value) -> Sequence[Value]:
            start, number = self._lines(out.add(first, offset))
            has_any = out.less(0, number)
            lower, higher = out.minimum(low, start), out.maximum(end, out.add(start, number))
            return out.select(has_any, lower, low), out.select(has_any, higher, end)

        low, end = out.repeat(count, (integer(2 * SMALL), integer(-2 * SMALL)), widen)
        totals = self._contract(first, count, low, out.maximum(out.subtract(end, low), 0))
        offset, head = out.counter(count), (copier := Copier(out)).label(loop.head)

        def iteration() -> ir.Jump | None:
            copier.bind([loop.counter], [counter := out.add(first, offset)])
            shift = out.subtract(out.multiply(counter, self._step), low)
            for each in loop.body.statements:
                if each is product:
                    copier.define(product.results)
                    (own,) = copier.renamed(product.results)
                    taken = out.formula(
                        own.shape, lambda at: out.read(totals, [offset, out.add(at[0], shift)])
                    )
                    out.emit(ir.Map((own,), taken))
                else:  # With no line, a loop is not offered to the cores.
                    copier.statement(ir.Poll(each.work) if isinstance(each, ir.Poll) else each)
            return copier.renamed(loop.body.exit)

        out.emit(ir.For(count, offset, tuple(state), head, out.block(iteration)))
        return head.params

    def _contract(self, first: Value, count: Value, low: Value, lines: Value) -> Array:
        """Emit the totals of so many iterations, for all the lines that any of them needs."""
        out, product, formula = self.out, self._product, self._product.formula

        def term_of(counter: Value, at: Sequence[Value]) -> Sequence[Value]:
            line = out.subtract(out.add(low, at[1]), out.multiply(counter, self._step))
            place = (line, at[2]) if self._summed else (at[2], line)
            return self._iteration(counter).values(formula, place)

        def term(at: Sequence[Value]) -> Sequence[Value]:
            term_of(first, at)  # So the matrix's indices get names that no iteration enters into.
            return term_of(out.add(first, at[0]), at)

        terms = self._iteration(first).renamed(formula.shape[self._summed])
        is_along_rows = product.order[-1] == self._summed
        totals = out.array(
            product.results[0].dtype, [count, lines], (1, 0) if is_along_rows else (0, 1)
        )
        order = (1, 0, 2) if is_along_rows else (0, 2, 1)
        made = pruned(out.formula([count, lines, terms], term, formula.lines))
        out.emit(replace(product, results=(totals,), formula=made, order=order, axes=(2,)))
        return totals
