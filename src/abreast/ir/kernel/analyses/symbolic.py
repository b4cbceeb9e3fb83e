"""Running IR on symbols, to prove that two computations give the same results.

Sums and products are kept as polynomials, and bit operations as sets, so that their grouping does
not show. Any other op is a function of which nothing is known. A comparison that is not implied by
the earlier ones splits the proof into cases. So what is proved holds for all inputs, up to the
rounding of float sums and products, and much that is true is not proved.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias, TypeVar

from abreast.ir import ops
from abreast.ir.kernel import nodes as ir
from abreast.ir.kernel.nodes import Const, folded
from abreast.ir.types import BOOL, Type

T = TypeVar("T")

_MAX_STEPS = 60_000
"""The most statements that a proof runs, over all its cases. That takes about half a second."""
_MAX_DEGREE = 16
_COMPARISONS = {
    ops.LESS: operator.lt,
    ops.LESS_EQUAL: operator.le,
    ops.EQUAL: operator.eq,
    ops.NOT_EQUAL: operator.ne,
}
_OVERFLOWS = (ops.ADD_OVERFLOWS, ops.SUBTRACT_OVERFLOWS, ops.MULTIPLY_OVERFLOWS)


@dataclass(frozen=True, slots=True, eq=False)
class Symbol:
    """An unknown value. Within a case, equal expressions are one object."""

    type: Type
    head: Hashable
    args: Hashable = ()


Term: TypeAlias = Symbol | Const
Lazy: TypeAlias = Callable[[], Term]
Monomial: TypeAlias = frozenset[tuple[Term, int]]
Polynomial: TypeAlias = dict[Monomial, Fraction]

_SUM, _LEAST, _GREATEST = "sum", "least", "greatest"


class Unproved(Exception):
    """The computation is beyond what a proof can follow."""


class Failure(Exception):
    """A check fails, in this case."""


def holds_always(claim: Callable[[Case], bool], with_nans: bool) -> bool:
    """Try a claim in every case. Each is known by the answers that it has given so far."""
    untried: list[tuple[int, ...]] = [()]
    steps = _MAX_STEPS
    try:
        while untried:
            case = Case(untried.pop(), untried, with_nans, steps)
            if not claim(case):
                return False
            steps = case.steps
    except (Unproved, RecursionError):
        return False
    return True


class Case:
    """One consistent set of answers to the questions that the code asks about its symbols."""

    def __init__(
        self, answers: Sequence[int], untried: list[tuple[int, ...]], with_nans: bool, steps: int
    ) -> None:
        self.steps = steps
        self._answers, self._untried, self._with_nans = [*answers], untried, with_nans
        self._asked = 0
        self._symbols: dict[Hashable, Symbol] = {}
        self._truths: dict[Hashable, bool] = {}
        self._order: dict[tuple[Term, Term], int] = {}
        """For two terms, the sign of the first less the second, closed under transitivity."""

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Unproved

    def symbol(self, type: Type, head: Hashable, args: Hashable = ()) -> Term:
        if type is BOOL:
            return Const(self.truth((head, args)), BOOL)
        return self._symbols.setdefault((type, head, args), Symbol(type, head, args))

    def extreme(self, type: Type, greatest: bool) -> Term:
        """A value beyond all the others."""
        return self.symbol(type, _GREATEST if greatest else _LEAST)

    def truth(self, question: Hashable) -> bool:
        if question not in self._truths:
            self._truths[question] = self._choose((False, True))
        return self._truths[question]

    def is_nan(self, x: Term) -> bool:
        if isinstance(x, Const):
            return bool(x.value != x.value)
        may_be = self._with_nans and x.type.is_float and x.head not in (_LEAST, _GREATEST)
        return may_be and self.truth((math.isnan, x))

    def are_same(self, a: Term, b: Term) -> bool:
        """Whether two terms are proved identical. Equal floats may still be zeros of two signs."""
        if a.type.is_float:
            return a == b or all(self._truths.get((math.isnan, x)) for x in (a, b))
        return a == b or self._order.get((a, b)) == 0

    def call(
        self, function: ir.Function, fixed: int, args: Sequence[Lazy], fixed_args: int = 0
    ) -> list[Lazy]:
        """A function's results, which are computed on demand. Raises `Failure` if a check fails.

        Its first `fixed` parameters are the same in every call. So are its last `fixed_args`
        arguments, as far as this proof goes, so what is computed from those alone is not followed.
        """
        return _Frame(self, function, fixed, args, fixed_args).results

    def apply(self, op: ops.Op, args: Sequence[Term], type: Type) -> Term:
        if constant := folded(op, args, type):
            return constant
        if op in _COMPARISONS:
            is_unordered = any(map(self.is_nan, args))
            return Const(_COMPARISONS[op](math.nan if is_unordered else self._sign(*args), 0), BOOL)
        if op in (ops.ADD, ops.SUBTRACT, ops.NEGATE, ops.MULTIPLY):
            operands = [*map(_polynomial, args)]
            self.spend(math.prod(map(len, operands)))
            return self._from_polynomial(_arithmetic(op, operands, type), type)
        if op in (ops.AND, ops.OR, ops.XOR):
            return self._bitwise(op, args, type)
        return self.symbol(type, op, frozenset(args) if op.commutative else tuple(args))

    def _choose(self, options: Sequence[T]) -> T:
        if self._asked == len(self._answers):
            self._untried += [(*self._answers, other) for other in range(1, len(options))]
            self._answers.append(0)
        self._asked += 1
        return options[self._answers[self._asked - 1]]

    def _sign(self, a: Term, b: Term) -> int:
        heads = [x.head if isinstance(x, Symbol) else None for x in (a, b)]
        if a == b or {_LEAST, _GREATEST}.intersection(heads):
            return 0 if a == b else 1 if heads[0] == _GREATEST or heads[1] == _LEAST else -1
        if (a, b) not in self._order:
            sign = self._choose((-1, 1, 0))
            self._learn(*((a, b) if sign <= 0 else (b, a)), -abs(sign))
            if not sign:
                self._learn(b, a, 0)
        return self._order[a, b]

    def _learn(self, low: Term, high: Term, sign: int) -> None:
        known = [(x, y, s) for (x, y), s in self._order.items() if s <= 0]
        below = [(low, 0), *((x, s) for x, y, s in known if y == low)]
        above = [(high, 0), *((y, s) for x, y, s in known if x == high)]
        for (x, under), (y, over) in itertools.product(below, above):
            self._order[x, y] = strict = min(under, sign, over)
            self._order[y, x] = -strict

    def _from_polynomial(self, polynomial: Polynomial, type: Type) -> Term:
        match [*polynomial.items()]:
            case []:
                return Const.of(0, type)
            case [(monomial, 1)] if sum(power for _, power in monomial) == 1:
                return next(iter(monomial))[0]
        return self.symbol(type, _SUM, frozenset(polynomial.items()))

    def _bitwise(self, op: ops.Op, args: Sequence[Term], type: Type) -> Term:
        def operands(x: Term) -> frozenset[Term]:
            if isinstance(x, Symbol) and x.head is op:
                assert isinstance(x.args, frozenset)
                return x.args
            is_identity = isinstance(x, Const) and x.bits == (op is ops.AND) * (2**type.bits - 1)
            return frozenset(() if is_identity else (x,))

        a, b = map(operands, args)
        joined = a ^ b if op is ops.XOR else a | b
        return next(iter(joined)) if len(joined) == 1 else self.symbol(type, op, joined)


def is_compound(x: Term) -> bool:
    """Whether a term is a sum or a product."""
    return isinstance(x, Symbol) and x.head == _SUM


def _polynomial(x: Term) -> Polynomial:
    if isinstance(x, Const) and math.isfinite(x.value):
        return {frozenset(): Fraction(x.value)} if x.value else {}
    if isinstance(x, Symbol) and x.head == _SUM:
        assert isinstance(x.args, frozenset)
        return dict(x.args)
    return {frozenset({(x, 1)}): Fraction(1)}


def _arithmetic(op: ops.Op, args: Sequence[Polynomial], type: Type) -> Polynomial:
    """An arithmetic op on polynomials.

    Floats may not cancel: with an infinity among them, `x - x` and `0 * x` are not 0.
    """
    terms: Iterable[tuple[Monomial, Fraction]]
    if op is ops.MULTIPLY:
        pairs = itertools.product(args[0].items(), args[1].items())
        terms = [(_product(m, n), a * b) for (m, a), (n, b) in pairs]
    else:
        sign = 1 if op is ops.ADD else -1
        terms = [
            *(args[0].items() if args[1:] else ()),
            *((m, sign * a) for m, a in args[-1].items()),
        ]
    total: Polynomial = {}
    for monomial, coefficient in terms:
        total[monomial] = total.get(monomial, 0) + coefficient
    cancels = not all(total.values()) or (op is ops.MULTIPLY and not total)
    degree = max((sum(power for _, power in monomial) for monomial in total), default=0)
    if degree > _MAX_DEGREE or (cancels and type.is_float):
        raise Unproved
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def _product(a: Monomial, b: Monomial) -> Monomial:
    return frozenset((Counter(dict(a)) + Counter(dict(b))).items())


def _once(compute: Callable[[], T]) -> Callable[[], T]:
    """Memoise a thunk. `functools.cache` takes longer to set up than most values do to compute."""
    kept: list[T] = []

    def value() -> T:
        if not kept:
            kept.append(compute())
        return kept[0]

    return value


class _Frame:
    """The symbolic execution of one call.

    Control flow and checks are followed at once, and values when they are used.
    """

    def __init__(
        self, case: Case, function: ir.Function, fixed: int, args: Sequence[Lazy], fixed_args: int
    ) -> None:
        self._case, self._outline = case, _outline(function)
        self._values: dict[ir.Var, Lazy] = {}
        self._buffers = {param: place for place, param in enumerate(function.params)}
        for place, param in enumerate(function.params):
            if isinstance(param, ir.Var):
                own = functools.partial(case.symbol, param.type, ("parameter", place))
                self._values[param] = own if place < fixed else args[place - fixed]
        self._varying = {*function.params[fixed : len(function.params) - fixed_args]}
        _, self.results = self._block(function.body)

    def _lazy(self, value: ir.Value) -> Lazy:
        return self._values[value] if isinstance(value, ir.Var) else lambda: value

    def _terms(self, values: Iterable[ir.Value]) -> tuple[Term, ...]:
        return tuple([self._lazy(value)() for value in values])

    def _block(self, block: ir.Block) -> tuple[ir.Label, list[Lazy]]:
        """Run a block, and return the label that it jumps to with the values that it passes."""
        for statement in block.statements:
            self._case.spend(1)
            if not self._varying.isdisjoint(self._outline.reads[statement]):
                self._varying.update(ir.results(statement))
            if jump := self._statement(statement):
                return jump
        if block.exit is None:
            raise Failure
        return block.exit.target, [*map(self._lazy, block.exit.values)]

    def _statement(self, statement: ir.Statement) -> tuple[ir.Label, list[Lazy]] | None:
        case = self._case
        match statement:
            case ir.Apply(result) if result not in self._varying:
                self._values[result] = functools.partial(case.symbol, result.type, result)
            case ir.Apply(result, ops.SELECT, (condition, a, b)):
                self._define(result, lambda: self._lazy(a if self._holds(condition) else b)())
            case ir.Apply(result, op, args):
                self._define(result, lambda: case.apply(op, self._terms(args), result.type))
            case ir.Load(results, buffer, index):
                self._opaque(results, self._buffers[buffer], [index])
            case ir.Check(condition):
                is_let_off = condition in self._outline.overflows and condition in self._varying
                if not (is_let_off or self._holds(condition)):
                    raise Failure
            case ir.If() | ir.Scope() | ir.Loop():
                return self._region(statement)
        return None

    def _region(self, region: ir.If | ir.Scope | ir.Loop) -> tuple[ir.Label, list[Lazy]] | None:
        reads, results = self._outline.reads[region], region.done.params
        may_fail = region in self._outline.may_fail
        if region.escapes():
            target, values = self._enter(region)
            if target is not region.done:
                return target, values
            self._values.update(zip(results, values, strict=True))
        elif isinstance(region, ir.Loop) or self._varying.isdisjoint(reads):
            if may_fail and self._case.truth((region, self._terms(reads))):
                raise Failure
            self._opaque(results, region, reads)
        else:
            entered = _once(lambda: self._enter(region)[1])
            for place, result in enumerate(results):
                self._define(result, lambda place=place: entered()[place]())
            if may_fail:
                entered()
        return None

    def _enter(self, region: ir.If | ir.Scope | ir.Loop) -> tuple[ir.Label, list[Lazy]]:
        if isinstance(region, ir.Loop):
            raise Unproved
        if isinstance(region, ir.Scope):
            return self._block(region.body)
        return self._block(region.then if self._holds(region.condition) else region.otherwise)

    def _opaque(self, results: Sequence[ir.Var], head: Hashable, args: Iterable[ir.Value]) -> None:
        for place, result in enumerate(results):
            symbol = functools.partial(self._case.symbol, result.type, (head, place))
            self._define(result, lambda symbol=symbol: symbol(self._terms(args)))

    def _define(self, variable: ir.Var, compute: Callable[..., Term]) -> None:
        self._values[variable] = _once(compute)

    def _holds(self, condition: ir.Value) -> bool:
        return self._lazy(condition)() == ir.TRUE


@dataclass(frozen=True)
class _Outline:
    reads: dict[ir.Statement, tuple[ir.Var, ...]]
    """What each statement reads from outside itself."""
    may_fail: set[ir.Statement]
    """The statements with a check, or with a loop, which may not end."""
    overflows: set[ir.Value]
    """The conditions that integers do not overflow, which depends on their grouping."""


@functools.lru_cache(maxsize=64)
def _outline(function: ir.Function) -> _Outline:
    outline = _Outline({}, set(), overflows := set())

    def visit(block: ir.Block) -> dict[ir.Value, None]:
        free: dict[ir.Value, None] = {}
        for statement in block.statements:
            reads = dict.fromkeys(ir.operands(statement))
            match statement:
                case ir.Apply(result, op, args):
                    if op in _OVERFLOWS or (op is ops.NOT and args[0] in overflows):
                        overflows.add(result)
                case ir.Check():
                    outline.may_fail.add(statement)
                case ir.If() | ir.Scope() | ir.Loop():
                    for inner in statement.blocks():
                        reads |= visit(inner)
                        if isinstance(statement, ir.Loop) or outline.may_fail & {*inner.statements}:
                            outline.may_fail.add(statement)
            own = statement.head.params if isinstance(statement, ir.Loop) else ()
            outside = [x for x in reads if isinstance(x, ir.Var) and x not in own]
            outline.reads[statement] = tuple(outside)
            free |= dict.fromkeys(outside)
        free |= dict.fromkeys(block.exit.values if block.exit else ())
        defined = {result for statement in block.statements for result in ir.results(statement)}
        return {value: None for value in free if value not in defined}

    visit(function.body)
    return outline
