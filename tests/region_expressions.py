"""Expressions for the random functions of `region_programs`, over arrays of known shapes."""

import random
from typing import NamedTuple

import numpy as np
from region_arguments import Arguments

FEATURES = ("spy", "helpers", "attributes", "append", "big", "masks", "indices", "try", "mixed")
"""Each program has some of these, so that one that cannot compile does not hide the others."""

SLICES = {
    "all": [":", ":", ":", "::-1", ":999999", "-999999:"],
    "but one": ["1:", ":-1", "1:", ":-1", ":0:-1", "-2::-1"],
    "but two": ["2:", ":-2", "1:-1", "-2:0:-1"],
    "half": ["::2", "::-2"],
    "two": [":2", "-2:", "1:3", "2:0:-1"],
    "none": ["3:1", "999999:", ":0"],
    **{name: [f":{name}", f"0:{name}"] for name in "ijk"},
}
"""Slices by the length that they give, which is the same for all of one entry."""


class Axis(NamedTuple):
    size: str
    cut: str = "all"


N, M, D = map(Axis, "nmd")


class Array(NamedTuple):
    shape: tuple[Axis, ...]
    kind: str
    """Either "int" or "float"."""


class Expressions:
    """Scalars are of the kinds "python" (an int), "int" (NumPy's too) and "float" (any number)."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.arguments = Arguments(seed)
        self.features = {name for name in FEATURES if self.random.random() < 0.4}
        kind = self.arguments.kind
        self.arrays = dict.fromkeys("ab", Array((N,), kind("a")))
        grids = ["u", "v", *["s.grid"] * self.has("attributes")]
        self.arrays |= dict.fromkeys(grids, Array((N, M), kind("u")))
        self.arrays["w"] = Array((N, M, D), kind("w"))
        self.counters = {}
        """Of the enclosing loops, each with the size that it is an index of, if any."""

    def has(self, feature):
        return feature in self.features

    def choose(self, *options):
        return self.random.choice(options)

    def draw(self, *options):
        """Call one of the functions in these pairs of a weight and a function."""
        weights, functions = zip(*options)
        return self.random.choices(functions, weights)[0]()

    def small(self):
        return str(self.choose(1, 2, 2, 3, 5))

    def index(self, size):
        """One that is within an axis of this size."""
        if (names := [k for k, v in self.counters.items() if v == size]) and self.choose(0, 1, 1):
            name = self.choose(*names)
            return self.choose(name, name, name, f"{name} - 1", f"-1 - {name}")
        name = self.choose("p", "q", *self.counters, *self.counters)
        gathered = [f"ix[{name} % n]"] * (size == "n" and self.has("indices"))
        return self.choose("0", "1", "-1", "-2", f"{size} - 1", f"{name} % {size}", *gathered)

    def sources(self, kind, writable=False):
        unwritten = {"fixed": Array((N, M), "float"), "ix": Array((N,), "int")}
        arrays = self.arrays if writable else self.arrays | unwritten
        return {name: array for name, array in arrays.items() if kind in (None, array.kind)}

    def shape(self, within=None):
        """That of a view of `within`, or of any array."""
        axes = within.shape if within else self.choose((N,), (N,), (N, M), (N, M), (N, M, D))
        axes = [axis for axis in axes if self.choose(0, 1, 1, 1, 1)] or [self.choose(*axes)]
        if self.random.random() < 0.15:
            self.random.shuffle(axes)
        cuts = ["all"] * 10 + ["but one", "but two"] * 2 + ["half", "two", *self.counters]
        cuts += ["none"] * self.choose(0, 1)
        return tuple(x._replace(cut=self.choose(*cuts)) if x.cut == "all" else x for x in axes)

    def view(self, name, array, shape):
        """Of `shape`, with a new axis for each that the array lacks. None if there is no such."""
        wanted, keys = dict(shape), []
        for size, cut in array.shape:
            if size not in wanted:
                keys.append(self.index(size) if cut == "all" else self.choose("0", "-1"))
            elif cut in ("all", wanted[size]):
                keys.append(self.choose(*SLICES[wanted[size] if cut == "all" else "all"]))
            else:
                return None
        while keys and keys[-1] == ":":
            keys.pop()
        text = f"{name}[{', '.join(keys)}]" if keys else name
        kept = [size for size, _ in array.shape if size in wanted]
        order = [kept.index(size) for size in wanted if size in kept]
        if order != sorted(order):
            text += ".T" if order == sorted(order)[::-1] else f".transpose{tuple(order)}"
        if kept and len(kept) < len(shape):
            text += f"[{', '.join(':' if size in kept else 'None' for size in wanted)}]"
        return text

    def operand(self, shape, kind, broadcasts=False):
        sizes = {size for size, _ in shape}
        views = [
            self.view(name, array, shape)
            for name, array in self.sources(kind).items()
            if broadcasts or sizes <= {size for size, _ in array.shape}
        ]
        if views := [view for view in views if view]:
            return self.choose(*views)
        whole = self.view("w", Array((N, M, D), None), shape)
        return f"({whole} * 0.5)" if kind == "float" else f"({whole} > 1).astype(np.int64)"

    def element(self, kind):
        name, array = self.choose(*self.sources(kind).items())
        return self.view(name, array, ())

    def array(self, shape, kind, depth):
        if depth == 0:
            return self.operand(shape, kind)
        a = self.array(shape, kind, self.choose(0, depth - 1))
        is_float, first = kind == "float", shape[0]
        operator = self.choose(*"++--*", *("" if is_float else "&|^"))
        dtype = self.choose(*(("float32", "float64") if is_float else ("int32", "int64")))

        def other():
            of = self.choose(kind, kind, "int")
            return self.draw(
                (3, lambda: self.array(shape, of, depth - 1)),
                (2, lambda: self.operand(shape, of, broadcasts=True)),
                (2, lambda: self.scalar(of, 0)),
            )

        return self.draw(
            (8, lambda: f"({a} {operator} {other()})"),
            (2, lambda: f"({other()} {operator} {a})"),
            (2, lambda: f"({a} {self.choose('//', '%', '/' if is_float else '>>')} 3)"),
            (1, lambda: f"{self.choose('-', 'abs', 'np.abs', 'np.square')}({a})"),
            (1, lambda: f"np.{self.choose('minimum', 'maximum')}({a}, {other()})"),
            (1, lambda: f"np.where({self.mask(shape)}, {a}, {other()})"),
            (0.5, lambda: f"np.clip({a}, 0, {self.small()})"),
            (0.5, lambda: f"{a}.astype(np.{dtype})"),
            (0.5, lambda: f"{a}.copy()"),
            (0.5 * is_float, lambda: f"np.sqrt(np.abs({a}))"),
            (0.5, lambda: self.total(shape, kind, "cumsum", self.choose(*range(len(shape))))),
            (2 * (len(shape) < 3), lambda: self.along_an_axis(shape, kind)),
            (1 * (is_float and len(shape) == 1 and first in (N, M)), lambda: self.product(first)),
            (3 * (self.has("indices") and first == N), lambda: f"{a}[ix]"),
            (1 * self.has("spy"), lambda: f"spy({a})"),
        )

    def mask(self, shape):
        a = self.operand(shape, self.choose("int", "float"))
        b = self.choose(self.small(), "0", self.operand(shape, None, broadcasts=True))
        simple = f"({a} {self.choose('<', '>', '>=', '==', '!=')} {b})"
        return self.draw(
            (6, lambda: simple),
            (1, lambda: f"(~{simple})"),
            (1, lambda: f"({simple} {self.choose(*'&|')} {self.mask(shape)})"),
        )

    def summand(self, shape, kind):
        """An array whose sum is the same in any order."""
        if kind == "int":
            return self.array(shape, kind, self.choose(0, 1))
        if D.size not in dict(shape) and self.choose(0, 1):
            return self.view("fixed", Array((N, M), kind), shape)
        return f"({self.array(shape, kind, self.choose(0, 1))} % 8 // 1)"

    def total(self, shape, kind, method, axis=None, selects=False):
        options = [f"axis={axis}"] * (axis is not None)
        # The uint64 that bytes add up to would make floats of the integers that it met.
        if kind == "int" and np.uint8 in self.arguments.dtypes.values():
            options.append("dtype=np.int64")
        a = self.summand(shape, kind) + (f"[{self.mask(shape)}]" if selects else "")
        return self.choose(
            f"{a}.{method}({', '.join(options)})", f"np.{method}({', '.join([a, *options])})"
        )

    def along_an_axis(self, shape, kind):
        extra = self.choose(*(axis for axis in (N, M, D) if axis.size not in dict(shape)))
        at = self.choose(*range(len(shape) + 1))
        larger = (*shape[:at], extra, *shape[at:])
        if self.choose(0, 1):
            return self.total(larger, kind, "sum", at)
        method = self.choose("max", "min", *["argmax"] * (kind == "int"))
        return f"{self.operand(larger, kind)}.{method}(axis={at})"

    def product(self, axis):
        if axis == N:
            return f"(fixed @ {self.summand((M,), 'float')})"
        return f"({self.summand((N,), 'float')} @ fixed)"

    def reduction(self, kind):
        shape, is_float = self.shape(), kind == "float"
        line = self.choose(*shape)

        def dot():
            a, b = (self.summand((line,), kind) for _ in range(2))
            return self.choose(f"({a} @ {b})", f"np.dot({a}, {b})")

        return self.draw(
            (3, lambda: self.total(shape, kind, "sum")),
            (2, lambda: f"{self.operand(shape, kind)}.{self.choose('max', 'min')}()"),
            (1, dot),
            (1 * is_float, lambda: f"{self.summand(shape, kind)}.mean()"),
            (1, lambda: f"{self.operand(shape, kind)}.{self.choose('argmax', 'argmin')}()"),
            (1, lambda: f"{self.mask(shape)}.sum()"),
            (3 * self.has("masks"), lambda: self.total(shape, kind, "sum", selects=True)),
        )

    def simple_scalar(self, kind):
        attributes = self.has("attributes")
        names = ["p", "q", "n", "len(a)", "u.shape[1]", *self.counters, *self.counters]
        names += ["s.count"] * 2 * attributes + ["TICKS"] * self.has("helpers")
        names += ["(h % 11)"] * 2 * self.has("big") + ["flag"] * self.has("mixed")
        if kind == "python":
            return self.choose(*names, self.small(), self.small(), "-1")
        own = ["r"] if kind == "int" else ["x", "y", "0.5", "2.0", *["s.level"] * attributes]
        return self.draw(
            (3, lambda: self.choose(*own)),
            (4, lambda: self.element(self.choose(kind, kind, "int"))),
            (2, lambda: self.simple_scalar("python")),
        )

    def scalar(self, kind, depth):
        if depth == 0:
            return self.simple_scalar(kind)
        a, b = self.scalar(kind, depth - 1), self.scalar(kind, self.choose(0, depth - 1))
        is_float, is_numpy, mixed = kind == "float", kind != "python", self.has("mixed")
        casts = ["float", "np.float32", "np.float64"] if is_float else ["np.int64", "np.int32"]
        return self.draw(
            (8, lambda: f"({a} {self.choose(*'++--', *('' if is_float else '&|^'))} {b})"),
            (2, lambda: f"({a} * ({b} % 4))"),
            (2, lambda: f"({a} {self.choose('//', '%')} {self.choose(2, 3, 7, -3)})"),
            (1, lambda: f"({a} {self.choose('/' if is_float else '%', '//')} (abs({b}) + 1))"),
            (1 * (not is_float), lambda: f"({a} {self.choose('<<', '>>')} {self.small()})"),
            (1, lambda: f"{self.choose('-', 'abs')}({a})"),
            (0.5 + mixed, lambda: f"{self.choose('min', 'max')}({a}, {b})"),
            (0.5 + mixed, lambda: f"({a} if {self.condition(0)} else {b})"),
            (0.5 * mixed, lambda: f"({a} {self.choose('and', 'or')} {b})"),
            (1, lambda: f"{self.choose('int', 'round', 'math.floor')}({self.scalar('float', 0)})"),
            (1 * is_float, lambda: f"math.sqrt(abs({a}))"),
            (1 * is_numpy, lambda: f"{self.choose(*casts)}({a})"),
            (3 * is_numpy, lambda: self.reduction(kind)),
            (1 * self.has("helpers"), lambda: f"clamp({a}, {b})"),
            (3 * self.has("helpers"), lambda: f"({a} + {self.side_effect(kind)} - {b})"),
            (2 * self.has("spy"), lambda: f"({a} + {self.unknown_call()} - {b})"),
        )

    def side_effect(self, kind):
        fits = kind == "float" or kind == self.arguments.kind("a")
        return self.choose("tick()", "advance(s)", *[f"bump(a, {self.index('n')})"] * 2 * fits)

    def unknown_call(self):
        poked = self.choose(*self.arrays)
        return self.choose(
            f"spy({self.scalar('python', 0)})", f"spy.poke({poked})", "spy.meddle(s)"
        )

    def condition(self, depth):
        kind, name = self.choose("python", "int", "float"), self.choose("p", "q", *self.counters)
        compare = self.choose("<", "<=", ">", ">=", "!=", "==")
        simple = self.draw(
            (5, lambda: f"{self.scalar(kind, depth)} {compare} {self.scalar(kind, 0)}"),
            (3, lambda: f"{name} % {self.choose(2, 3)} == {self.choose(0, 1)}"),
            (1, lambda: f"0 <= {self.scalar(kind, 0)} < {self.small()}"),
            (1, lambda: self.choose("flag", "not flag", self.scalar(kind, 0))),
            (0.5, lambda: f"{self.mask(self.shape())}.{self.choose('any', 'all')}()"),
        )
        if depth and self.random.random() < 0.3:
            return f"{simple} {self.choose('and', 'or')} {self.condition(0)}"
        return simple
