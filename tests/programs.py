"""Random device functions: every real dtype, with branches, loops, early exits and lookups.

Each variable keeps one dtype, so Python on NumPy scalars is an exact oracle for them.
"""

import random

import numpy as np
from oracle import FLOATS, INTEGERS, edges


class Program:
    def __init__(self, seed):
        self.random = random.Random(seed)
        choose = self.random.choice
        kinds = [choose(INTEGERS), choose(FLOATS), choose([*INTEGERS, *FLOATS]), np.int64]
        self.variables = {name: np.dtype(kind) for name, kind in zip("abcd", kinds)}
        self.counters = []
        self.lines = ["import numpy as np", "", "TABLE = np.arange(7) * 3 - 5", "", ""]
        self.lines.append("def program(i, a, b, c):")
        self.lines.append("    d = np.int64(3)")
        self.block(1, in_loop=False, length=5)
        self.lines.append("    return a, b, c, d\n")
        self.source = "\n".join(self.lines)
        generator = np.random.default_rng(seed)
        self.inputs = [self.data(self.variables[name], generator) for name in "abc"]

    @staticmethod
    def data(dtype, generator, length=150):
        ordinary = generator.normal(0, 20, length)
        ordinary = (ordinary if dtype.kind == "f" else ordinary.astype(int)).astype(dtype)
        unusual = generator.choice(edges(dtype), length)
        return np.where(generator.random(length) < 0.3, unusual, ordinary)

    def named(self, kinds):
        return self.random.choice([n for n, dtype in self.variables.items() if dtype.kind in kinds])

    def index(self):
        """A small Python int, which may be uniform, linear or varying."""
        choose = self.random.choice
        base = choose(["i", "i", *self.counters, *self.counters])
        return choose([base, f"({base} + {choose(range(4))})", f"({base} // 5)", f"(9 - {base})"])

    def value(self, dtype, depth):
        choose, cast = self.random.choice, f"np.{dtype}"
        if depth == 0:
            source = self.named("iuf" if dtype.kind == "f" else "iu")
            return choose(
                [
                    *[f"{cast}({source})"] * 4,
                    f"{cast}({choose([0, 1, 2, 3, 8, 100])})",
                    f"{cast}({self.index()} % 100)",
                    f"{cast}(TABLE[{self.index()} % 14 - 7])",
                ]
            )
        a, b = self.value(dtype, depth - 1), self.value(dtype, choose(range(depth)))
        operators = "+ - * / + - *" if dtype.kind == "f" else "+ - * // % & | ^ << >>"
        return choose(
            [
                *[f"({a} {choose(operators.split())} {b})"] * 5,
                f"({a} {choose(operators.split())} {choose([1, 2, 4, 7])})",
                f"({a} if {self.condition(depth - 1)} else {b})",
                f"{choose(['min', 'max'])}({a}, {b})",
                f"{choose(['-', 'abs', 'np.floor' if dtype.kind == 'f' else '~'])}({a})",
            ]
        )

    def condition(self, depth):
        choose = self.random.choice
        compare = choose(["<", "<=", ">", ">=", "==", "!="])
        a, b = (self.value(choose([*self.variables.values()]), depth) for _ in range(2))
        simple = choose([f"{a} {compare} {b}", f"{self.index()} {compare} {choose([1, 2, 40])}"])
        if depth and self.random.random() < 0.4:
            return f"({simple} {choose(['and', 'or', 'and not'])} {self.condition(depth - 1)})"
        return simple

    def block(self, depth, in_loop, length):
        for _ in range(self.random.randint(1, length)):
            self.statement(depth, in_loop)

    def statement(self, depth, in_loop):
        choose, indent = self.random.choice, "    " * depth
        kind = choose(["assign", "assign", "exit", *["if", "for", "while"] * (depth < 4)])
        if kind == "assign":
            name = self.named("iuf")
            self.lines.append(f"{indent}{name} = {self.value(self.variables[name], 2)}")
        elif kind == "exit":
            exit = choose(["return a, b, c, d", *["break", "continue"] * 2 * in_loop])
            self.lines += [f"{indent}if {self.condition(1)}:", f"{indent}    {exit}"]
        elif kind == "if":
            self.lines.append(f"{indent}if {self.condition(1)}:")
            self.block(depth + 1, in_loop, 2)
            if choose([True, False]):
                self.lines.append(f"{indent}else:")
                self.block(depth + 1, in_loop, 2)
        else:
            counter = f"k{len(self.lines)}"
            limit = choose(["3", f"{self.index()} % 4", f"int({self.named('iu')} % 4)"])
            if kind == "for":
                self.lines.append(f"{indent}for {counter} in range({limit}):")
            else:
                self.lines += [f"{indent}{counter} = 0", f"{indent}while {counter} < {limit}:"]
                self.lines.append(f"{indent}    {counter} += 1")
            self.counters.append(counter)
            self.block(depth + 1, True, 3)
            self.counters.pop()
