"""What the passes ask about a formula: what it costs, and how it moves through memory."""

from __future__ import annotations

from collections.abc import Container, Sequence

from abreast.ir import ops
from abreast.ir.kernel import nodes as kernel
from abreast.ir.kernel.analyses.work import ASSUMED_TRIPS, work_of
from abreast.ir.kernel.nodes import ONE, ZERO, Apply, Value, Var
from abreast.ir.program import nodes as ir
from abreast.ir.program.affine import Affine, AffineForms
from abreast.ir.program.boundary import Array
from abreast.ir.program.builder import Builder

Store = ir.Map | ir.Assign
Subscript = tuple[Array, Sequence[Value]]


def cost_of(statements: tuple[ir.Statement, ...]) -> int:
    """The cost of one element's arithmetic, in additions. That on indices is as good as free."""
    forms, total = AffineForms(), 0
    for each in statements:
        if isinstance(each, Apply):
            is_affine = forms.of_expression((each.op, each.args, each.result.type))
            total += 0 if is_affine else each.op.cost
        elif isinstance(each, ir.Evaluate):
            total += work_of(each.function).size
        inside = sum(cost_of(block.statements) for block in ir.blocks(each))
        total += inside * (ASSUMED_TRIPS if isinstance(each, ir.For) else 1)
    return total


def uses_host_math(statements: Sequence[ir.Statement]) -> bool:
    """Whether some statements call the C library, as only one lane of the CPU can."""
    return any(
        (isinstance(each, Apply) and each.op in ops.HOST_MATH.values())
        or (isinstance(each, ir.Evaluate) and bool(work_of(each.function).host_ops))
        for each in ir.walk(tuple(statements))
    )


def rounds(combine: kernel.Function, by: Container[ops.Op] = (ops.ADD, ops.MULTIPLY)) -> bool:
    """Whether the order in which it is given its values shows in the result."""
    applied = (each for each in kernel.walk(combine.body) if isinstance(each, Apply))
    return any(x.op in by and x.result.type.is_float for x in applied)


def moving_axes(shape: Sequence[Value]) -> list[int]:
    return [axis for axis, extent in enumerate(shape) if extent != ONE]


def own_position(formula: ir.Formula, at: Sequence[Value] = ()) -> tuple[Value, ...]:
    """The indices by which a formula reads an array of its own shape, element by element."""
    pairs = zip(at or formula.indices, formula.shape, strict=True)
    return tuple(ZERO if extent == ONE else index for index, extent in pairs)


def split_values(nest: ir.Assign | ir.Scatter) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """The indices that are written at, and the parts of the element."""
    rank = len(nest.array.shape)
    return nest.formula.values[:rank], nest.formula.values[rank:]


def writes_of(nest: Store) -> list[Subscript]:
    if isinstance(nest, ir.Assign):
        return [(nest.array, split_values(nest)[0])]
    return [(array, nest.formula.indices) for array in nest.results]


def subscripts_of(nest: Store) -> list[Subscript]:
    return [*writes_of(nest), *((read.array, read.indices) for read in ir.reads(nest.formula))]


def mask_of(assign: ir.Assign) -> Value | None:
    """The condition on which an `Assign` writes a new element, if otherwise it keeps the old."""
    (place, parts), statements = split_values(assign), assign.formula.statements
    old = [
        x.results for x in ir.reads(assign.formula) if (x.array, x.indices) == (assign.array, place)
    ]
    for each in statements:
        if isinstance(each, ir.If) and each.done.params == parts and each.otherwise.exit:
            return each.condition if each.otherwise.exit.values in old else None
    selects: dict[Value, Sequence[Value]] = {
        x.result: x.args for x in statements if isinstance(x, Apply) and x.op is ops.SELECT
    }
    if not all(part in selects for part in parts):
        return None
    conditions, _, others = zip(*(selects[part] for part in parts), strict=True)
    return conditions[0] if len({*conditions}) == 1 and others in old else None


def writes_each_once(nest: ir.Assign | ir.Scatter, forms: AffineForms) -> bool:
    """Whether a nest writes no element twice, since what it writes at determines each index."""
    formula, accesses = nest.formula, Accesses(nest.formula, forms)
    places = [accesses.affine(value) for value in split_values(nest)[0]]
    moved = [{i for i in formula.indices if form.factor(i)} for form in places if form]
    own = [{formula.indices[axis]} for axis in moving_axes(formula.shape)]
    return all(places) and all(index in moved for index in own)


class Accesses:
    """The indices in a formula, as functions of its own."""

    def __init__(self, formula: ir.Formula, forms: AffineForms) -> None:
        self.formula, self.forms = formula, forms
        self._depends: dict[Value, frozenset[Var]] = {i: frozenset([i]) for i in formula.indices}
        for each in ir.walk(formula.statements):
            given = [x for part in ir.walk((each,)) for x in ir.used(part) if isinstance(x, Var)]
            passed = (x for arm in ir.blocks(each) if arm.exit for x in arm.exit.values)
            given += [x for x in passed if isinstance(x, Var)]
            defined = [x for x in ir.defined(each) if isinstance(x, Var)]
            self._depends.update(dict.fromkeys(defined, self.indices_of(given)))

    def indices_of(self, values: Sequence[Value]) -> frozenset[Var]:
        """The formula's indices on which some values depend."""
        return frozenset[Var]().union(*(self._depends.get(value, ()) for value in values))

    @property
    def ragged(self) -> frozenset[Var]:
        """The indices on which the length of a loop depends, as on the row of a sparse matrix."""
        inside = ir.walk(self.formula.statements)
        return self.indices_of([each.count for each in inside if isinstance(each, ir.For)])

    def affine(self, value: Value) -> Affine | None:
        """A value's form, if that has only the formula's indices and values from before it."""
        form, own = self.forms(value), self.formula.indices
        return None if any(x in self._depends and x not in own for x in form.terms) else form

    def is_affine_along(self, index: Var, values: Sequence[Value]) -> bool:
        others = [x for value in values for x in self.forms(value).terms if x is not index]
        return index not in self.indices_of(others)

    def stride(self, out: Builder, array: Array, at: Sequence[Value], index: Var) -> Value:
        """The stride in elements of an access that is affine along an index."""
        steps = (self.forms(value).factor(index) for value in at)
        return out.add(*map(out.multiply, array.strides, steps))

    def order(self, array: Array, at: Sequence[Value]) -> tuple[int, ...]:
        """The formula's axes, so that an affine access goes through an array's memory in order."""

        def rank(axis: int) -> tuple[int, int]:
            steps = [self.forms(at[k]).factor(self.formula.indices[axis]) for k in array.order]
            return min(((depth, -abs(x)) for depth, x in enumerate(steps) if x), default=(-1, 0))

        return tuple(sorted(range(len(self.formula.shape)), key=rank))
