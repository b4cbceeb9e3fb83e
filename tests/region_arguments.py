"""Arguments for the random functions of `region_programs`: dtypes, layouts, sizes and aliases."""

import copy
import random

import numpy as np
from region_oracle import Plain

LARGE = 30_011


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
