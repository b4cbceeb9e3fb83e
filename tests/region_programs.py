"""Random functions for `fuse`: loops, slices, aliases, unknown calls and planted errors.

`python tests/region_programs.py SEED` prints one, with its arguments.

The plain function is an exact oracle for them. Floats are summed only as small whole numbers,
nothing is transcendental, and no float is cast to an integer that cannot hold it. A program is run
as it is written, and most statements that fail by accident are drawn again, so a seed's program
may differ between versions of NumPy.
"""

import copy
import random
import re
import sys
from typing import NamedTuple

import numpy as np
from region_oracle import Plain, no_warnings

HEADER = """\
import math

import numpy as np

TICKS = 0


def tick():
    global TICKS
    TICKS += 1
    return TICKS


def advance(s):
    s.count += 1
    return s.count % 5


def bump(row, at):
    row[at] += 1
    return row[at]


def clamp(value, most):
    if value > most:
        return most
    return value


def fill(row, most):
    for at in range(4):
        row[at] = at
        if at == most:
            raise ValueError("too far")
    return most


def program(a, b, u, v, w, fixed, ix, p, x, s, out, spy):
    n, m, d = w.shape
    i = j = k = 0
    q, r, y, h, flag = 2, 1, 0.5, 7, False
"""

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
"""Those of one entry give the same length."""

LARGE = 30_011


class Axis(NamedTuple):
    size: str
    cut: str = "all"


N, M, D = map(Axis, "nmd")


class Array(NamedTuple):
    shape: tuple[Axis, ...]
    kind: str
    """Either "int" or "float"."""


class Spy(Plain):
    """Calls that no compiler knows. Each is logged with what it was given."""

    def __call__(self, value):
        self.log.append(("call", copy.deepcopy(value)))
        return value

    def poke(self, array):
        self.log.append(("poke", copy.deepcopy(array)))
        array.flat[:1] = len(self.log) % 9
        return len(self.log) % 3

    def meddle(self, s):
        self.log.append(("meddle", s.count))
        vars(s).update(count=s.count + 2, grid=s.grid[::-1])
        return 1


class Arguments:
    """For the calls of one program. Dtypes and layouts stay, while sizes and aliases change."""

    def __init__(self, seed):
        choose = random.Random(f"arguments {seed}").choice
        dtypes = ["float64"] * 4 + ["int64"] * 2 + ["float32", "int32", "int16", "uint8"]
        self.seed = seed
        self.dtypes = {name: np.dtype(choose(dtypes)) for name in "auw"}
        self.dtypes["fixed"] = np.dtype(choose(["float64", "float32"]))
        self.dtypes["ix"] = np.dtype(choose(["int64", "int64", "int32"]))
        self.layouts = {name: choose(["C", "C", "F", "strided"]) for name in self.dtypes}
        self.sizes = [
            (choose([4, 5, 8, 9]), choose([3, 4, 5]), 3),
            (choose([4, 6, 19, 37]), choose([3, 4, 6]), choose([3, 4])),
            *[(LARGE, 4, 3)] * (seed % 8 == 7),
        ]

    def kind(self, name):
        return "float" if self.dtypes[name].kind == "f" else "int"

    def make(self, call):
        """Fresh arguments, and the memory that they lie in."""
        rng, memory = np.random.default_rng([self.seed, call]), []
        choose = random.Random(f"call {self.seed} {call}").choice
        n, m, d = self.sizes[call]

        def new(name, *shape):
            dtype, layout = self.dtypes[name], self.layouts[name]
            step = 2 if layout == "strided" else 1
            low, high = (-n, n) if name == "ix" else (0 if dtype.kind == "u" else -4, 7)
            values = rng.integers(low, high, (*shape[:-1], shape[-1] * step))
            memory.append(values.astype(dtype, order="F" if layout == "F" else "C"))
            return memory[-1][..., ::step]

        def pair(name, *rest):
            first, longer = new(name, n, *rest), new(name, n + 1, *rest)
            overlapping = [(first, first), (first, first[::-1]), (longer[1:], longer[:-1])]
            overlapping.append((longer[:-1], longer[1:]))
            return choose([(first, new(name, n, *rest))] * (2 if call else 16) + overlapping)

        (a, b), (u, v), w = pair("a"), pair("u", m), new("w", n, m, d)
        if self.dtypes["a"] == self.dtypes["u"]:
            b = choose([b, b, u[:, 1]])
        s = Plain(grid=choose([new("u", n, m), u]), count=choose(range(4)), level=1.5)
        scalars = choose(range(-2, 6)), choose([-2.0, 0.25, 1.0, 3.5])
        arrays = a, b, u, v, w, new("fixed", n, m), new("ix", n)
        return (*arrays, *scalars, s, [], Spy(log=[])), memory

    def describe(self, call):
        (*arrays, p, x, s, _, _), _ = self.make(call)
        named = dict(zip(["a", "b", "u", "v", "w", "fixed", "ix", "s.grid"], [*arrays, s.grid]))
        yield f"Call {call}: p = {p}, x = {x}, s.count = {s.count}"
        for name, array in named.items():
            others = [k for k, v in named.items() if k != name and np.shares_memory(array, v)]
            overlaps = f", overlaps {', '.join(others)}" * bool(others)
            yield f"  {name}: {array.dtype}{list(array.shape)}, strides {array.strides}{overlaps}"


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


class Program(Expressions):
    """A module's text in `source`, whose function `program` takes what `arguments` makes."""

    def __init__(self, seed):
        super().__init__(seed)
        self.lines, self.made = [], 0
        self.is_large = len(self.arguments.sizes) > 2
        plan = [self.make_array, *[self.loop] * self.choose(1, 2)]
        plan += [self.statement] * self.choose(2, 3, 4) + [self.caught] * self.has("try")
        self.random.shuffle(plan)
        if all(map(self.extend, plan)) and self.random.random() < 0.3:
            self.lines += self.failing_loop()
        self.source = self.text(self.lines)

    def text(self, lines):
        results = ", ".join(["p, q, r, x, y, h, flag, i, j, k", *self.arrays])
        return HEADER + "\n".join(indented([*lines, f"return 'end', {results}"])) + "\n"

    def extend(self, write):
        """Add a statement after which some call reaches the end. Return False if none does."""
        for _ in range(30):
            arrays, lines = dict(self.arrays), [*self.lines, *write()]
            endings = self.endings(lines)
            is_sound = "end" in endings and "error" not in endings
            if is_sound or self.random.random() < 0.03:
                self.lines = lines
                return "end" in endings
            self.arrays = arrays
        return True

    def endings(self, lines):
        namespace, found = {}, set()
        exec(self.text(lines), namespace)
        for call in range(2):
            arguments, _ = self.arguments.make(call)
            try:
                with no_warnings():
                    found.add(namespace["program"](*arguments)[0])
            except Exception:
                found.add("error")
        return found

    def block(self, depth, most=3, planted=None):
        """Arrays that it makes are not used after it, since it may not run."""
        arrays = dict(self.arrays)
        writers = [lambda: self.statement(depth)] * self.random.randint(1, most)
        if planted:
            writers.insert(self.random.randint(0, len(writers)), planted)
        lines = [line for write in writers for line in write()]
        self.arrays = arrays
        return indented(lines)

    def statement(self, depth=0):
        has, may_nest = self.has, depth < 3
        return self.draw(
            (5, self.assign_scalar),
            (5, self.write_element),
            (5, self.write_view),
            (1.5, self.make_array),
            (2, self.rebind),
            (1.5, self.assign_several),
            (3 * has("masks"), self.write_masked),
            (2 * has("indices"), self.write_indexed),
            (2 * has("big"), self.grow),
            (2 * has("append"), self.append),
            (1 * has("spy"), lambda: [self.unknown_call()]),
            (3 * may_nest, lambda: self.branch(depth)),
            (3 * (depth < 2 or (may_nest and not self.is_large)), lambda: self.loop(depth)),
            (0.5 * (may_nest and has("try")), lambda: self.caught(depth)),
            (2 * bool(self.counters), self.leave),
        )

    def operator(self, kind):
        return self.choose("=", "=", "=", "+=", "+=", "-=", "*=" if kind == "float" else "^=")

    def scalar_target(self):
        targets = {"p": "python", "q": "python", "r": "int", "x": "float", "y": "float"}
        if self.has("attributes"):
            targets |= {"s.count": "python", "s.level": "float"}
        return self.choose(*targets.items())

    def assign_scalar(self):
        if self.random.random() < 0.1:
            return [f"flag = {self.scalar('int', 1)} > {self.scalar('float', 0)}"]
        name, kind = self.scalar_target()
        value, operator = self.scalar(kind, self.choose(1, 1, 2)), self.operator(kind)
        if operator == "*=":  # Or an integer that was squared in a loop would fill the memory.
            value = f"{value} % 3"
        elif kind == "float" and not self.has("mixed"):
            value = f"float({value})"
        return [f"{name} {operator} {value}"]

    def grow(self):
        step = self.scalar("python", 0)
        return [
            self.choose(
                f"h = h * 1000003 + {step}",
                f"h = (h << 29) - {step}",
                f"h += 2**62 + {step}",
                f"h = (h * 6364136223846793005 + {step}) % 2**{self.choose(31, 61, 64)}",
                f"q = (h * 3**39 + {step}) % 7",
            )
        ]

    def target(self, shape=None):
        """A view that may be written, with its shape and kind."""
        name, array = self.choose(*self.arrays.items())
        shape = self.shape(array) if shape is None else shape
        view = self.view(name, array, shape)
        return f"{name}[{self.choose(':', '...')}]" if view == name else view, shape, array.kind

    def write_element(self):
        target, _, kind = self.target(())
        if kind == "int" and self.random.random() < 0.15:
            return [f"{target} = {self.scalar('float', 1)} % 50"]
        return [f"{target} {self.operator(kind)} {self.scalar(kind, self.choose(0, 1, 2))}"]

    def write_view(self):
        target, shape, kind = self.target()
        if not target.endswith("]"):
            target += "[...]"
        name = re.match(r"s\.grid|\w+", target)[0]
        array = self.arrays[name]
        operator = self.operator(kind)
        value = self.draw(
            (5, lambda: self.array(shape, kind, self.choose(0, 1, 2))),
            (2, lambda: self.view(name, array, shape)),
            (1, lambda: self.operand(shape, kind, broadcasts=True)),
            (1, lambda: self.scalar(kind, 1)),
        )
        if operator != "=" and target in (f"{name}[:]", f"{name}[...]"):
            target = name
        return [f"{target} {operator} {value}"]

    def write_masked(self):
        name, (shape, kind) = self.choose(*self.arrays.items())
        selected = f"{self.array(shape, kind, self.choose(0, 1))}[mask]"
        value = self.choose(self.scalar(kind, 0), selected, f"{name}[mask] * 2 + {selected}")
        return [f"mask = {self.mask(shape)}", f"{name}[mask] {self.operator(kind)} {value}"]

    def write_indexed(self):
        name = self.choose(*(k for k, array in self.arrays.items() if array.shape[0] == N))
        shape, kind = self.arrays[name]
        value = self.choose(self.scalar(kind, 0), self.array(shape, kind, 1))
        return [
            self.choose(
                *[f"{name}[ix] {self.operator(kind)} {value}"] * 3,
                f"{name}[[0, -1]] = {name}[[-1, 0]]",
                f"np.add.at({name}, ix, 1)",
            )
        ]

    def make_array(self):
        shape, kind = self.shape(), self.choose("int", "float")
        shape = tuple(
            Axis(size) if cut in self.counters else Axis(size, cut) for size, cut in shape
        )
        whole, dtype = tuple(Axis(size) for size, _ in shape), f"np.{kind}{self.choose(32, 64, 64)}"
        sizes, order = ", ".join(dict(shape)), self.choose("", "", ", order='F'")
        sizes = f"({sizes})" if len(shape) > 1 else sizes
        viewed, array = self.choose(*self.arrays.items())

        def view():
            cut = tuple(x for x in self.shape(array) if x.cut not in self.counters) or array.shape
            return self.view(viewed, array, cut), cut, array.kind

        value, shape, kind = self.draw(
            (4, lambda: (f"{self.array(shape, kind, self.choose(0, 1))} + 1", shape, kind)),
            (3, view),
            (
                2,
                lambda: (
                    f"np.{self.choose('zeros', 'ones')}({sizes}, {dtype}{order})",
                    whole,
                    kind,
                ),
            ),
            (1, lambda: (f"np.full({sizes}, {self.small()}, {dtype})", whole, kind)),
            (1, lambda: (f"np.zeros_like({self.operand(shape, kind)})", shape, kind)),
            (1, lambda: (f"np.arange({whole[0].size}, dtype={dtype})", whole[:1], kind)),
        )
        self.made += 1
        self.arrays[name := f"t{self.made}"] = Array(shape, kind)
        return [f"{name} = {value}"]

    def rebind(self):
        """To an array that may be written, of the same shape and kind."""
        name, array = self.choose(*self.arrays.items())
        twins = [other for other in self.arrays if other != name and self.arrays[other] == array]
        twin = self.choose(*twins or [name])
        return [
            self.draw(
                (3, lambda: f"{name} = {twin} + {self.array(*array, self.choose(0, 1))}"),
                (2 * bool(twins), lambda: f"{name}, {twin} = {twin}, {name}"),
                (1 * bool(twins), lambda: f"{name} = {twin}"),
                (1, lambda: f"{name} = {twin}{self.choose('[::-1]', '[:]', '.copy()')}"),
            )
        ]

    def assign_several(self):
        (first, _, kind), (name, of) = self.target(()), self.scalar_target()
        second = self.target(())
        least = "python" if of == "python" else "int"
        return [
            self.choose(
                f"{first}, {name} = {self.scalar(kind, 1)}, {self.scalar(of, 1)}",
                f"{name} = {first} = {self.scalar(least, 1)}",
                f"q, a[q % n] = {self.scalar('python', 1)}, q % 5",
                self.choose("p, q = q, p + q", "x, y = y, x", "p, q = divmod(p + q, 3)"),
                *[f"{first}, {second[0]} = {second[0]}, {first}"] * 2 * (second[2] == kind),
            )
        ]

    def append(self):
        kind = self.choose("int", "float")
        is_array = self.choose(0, 0, 1) and len(self.counters) < 2
        value = self.array(self.shape(), kind, self.choose(0, 1)) if is_array else None
        return [f"out.append({value or self.scalar(kind, 1)})"]

    def leave(self):
        result = f"return 'early', {self.scalar('float', 1)}, {self.choose(*self.arrays)}"
        exit = self.choose("break", "break", "continue", "continue", result)
        return [f"if {self.condition(1)}:", f"    {exit}"]

    def branch(self, depth):
        lines = [f"if {self.condition(1)}:", *self.block(depth + 1, 2)]
        if self.random.random() < 0.3:
            lines += [f"elif {self.condition(0)}:", *self.block(depth + 1, 1)]
        if self.random.random() < 0.5:
            lines += ["else:", *self.block(depth + 1, 2)]
        return lines

    def loop(self, depth=0, planted=None):
        name = "ijk"[len(self.counters)]
        is_short = self.is_large or "n" in self.counters.values()
        size = self.choose("m", "d", *["n"] * 3 * (not is_short))
        line = self.operand((Axis(size),), "float")
        ranges = [size, size, f"1, {size}", f"{size} - 1, -1, -1", f"0, {size}, 2"]
        limit = self.choose("3", "p % 4", *(f"{outer} % 4" for outer in self.counters))
        counting = [f"{name} = -1", f"while {name} < {size} - 1:", f"    {name} += 1"]
        endless = [f"{name} = 0", "while True:", f"    {name} += 1", f"    if {name} > {limit}:"]
        head, size = self.draw(
            (7, lambda: ([f"for {name} in range({self.choose(*ranges)}):"], size)),
            (2, lambda: ([f"for {name} in range({limit}):"], None)),
            (1, lambda: ([f"for {name}, y in enumerate({line}):"], size)),
            (0.5, lambda: ([f"for {name}, y in zip(range(5), {line}):"], size)),
            (2, lambda: (counting, size)),
            (1, lambda: ([*endless, "        break"], None)),
        )
        self.counters[name] = size
        lines = [*head, *self.block(depth + 1, 3, planted)]
        del self.counters[name]
        if self.random.random() < 0.15:
            lines += ["else:", *self.block(depth + 1, 1)]
        return lines

    def failing_loop(self, depth=0):
        if depth == 0 and self.random.random() < 0.25:
            return self.loop(0, lambda: self.failing_loop(1))
        return self.loop(depth, self.failure)

    def failure(self):
        """A statement that is likely to raise, after a few turns of the enclosing loop."""
        name, turn = [*self.counters][-1], self.choose(1, 2, 2)
        zero, beyond = f"({name} - {turn})", f"n - {turn} + {name}"
        return self.choose(
            [f"y = a[{beyond}]"],
            [f"a[{beyond}]"],
            [f"u[0, -m + {turn} - 1 - {name}] = 1"],
            [f"b[0], a[{beyond}], q = 3, 4, q + 1"],
            [f"b[1] = tick() % 5 + a[{beyond}]"],
            [f"a[ix + ({name} >= {turn}) * n] = 2"],
            [f"b[:] = a[ix - {name} * n]"],
            [f"q = p {self.choose('//', '%')} {zero}"],
            [f"y = 1.5 / {zero}"],
            [f"y = math.sqrt({turn} - 0.5 - {name})"],
            [f"a[{name}:] += b[:n - {name} % 2]"],
            [f"u[:, :2 + {name} // {turn}] = v[:, :2]"],
            [f"r = ix[{name}:{turn}].max()"],
            [f"a[0] = 2**62 * {name} * {name}"],
            [f"q = fill(b, 5 - {name} * 2)"],
            [f"assert {name} < {turn}"],
            [f"assert {name} != {turn}, f'turn {{{name}}} with {{q}}'"],
            [f"if {name} >= {turn}:", f"    raise ValueError({self.choose(name, repr('no'), '')})"],
        )

    def caught(self, depth=0):
        errors = self.choose("Exception", "Exception", "(IndexError, ArithmeticError, ValueError)")
        lines = ["try:", *indented(self.failing_loop(depth + 1)), f"except {errors} as error:"]
        lines.append("    out.append((str(error), p, q, r, x, y, h, i, j, k))")
        if self.random.random() < 0.3:
            lines += [self.choose("else:", "finally:"), *self.block(3, 1)]
        return lines


def indented(lines):
    return [f"    {line}" for line in lines]


if __name__ == "__main__":
    chosen = Program(int(sys.argv[1]))
    print(chosen.source)
    for each in range(len(chosen.arguments.sizes)):
        print(*(f"# {line}" for line in chosen.arguments.describe(each)), sep="\n")
