"""Random device functions in which Python's numbers meet NumPy's, and variables change type."""

import random

import numpy as np

DTYPES = [np.uint8, np.int16, np.int64, np.float32, np.float64, np.bool_]
LITERALS = ["0", "1", "3", "200", "-7", "0.0", "0.1", "2.5", "True", "K", "RATE"]


class MixedProgram:
    """`program(a, b, c)` takes an array's element, another, and an item of a list."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.lines = ["import math", "import numpy as np", "K, RATE, MIXED = 5, 0.3, [1, 0.5, 4]"]
        self.lines += ["def program(a, b, c):", f"    d = {self.random.choice(LITERALS)}"]
        self.block(1, length=4)
        self.lines.append("    return a, b, c, d\n")
        self.source = "\n".join(self.lines)
        values = np.random.default_rng(seed).integers(-30, 260, (3, 40)) / [[1], [4], [1]]
        arrays = [x.astype(int).astype(self.random.choice(DTYPES)) for x in values[:2]]
        kinds = self.random.choice([[int], [float], [int, float], [bool, int, np.float32]])
        self.inputs = [*arrays, [self.random.choice(kinds)(x) for x in values[2]]]

    def value(self, depth):
        choose = self.random.choice
        if depth == 0:
            return choose([*"abcd" * 4, *LITERALS])
        a, b = self.value(depth - 1), self.value(choose(range(depth)))
        return choose(
            [
                *[f"({a} {choose('+ + * / // %'.split())} {b})"] * 5,
                f"({a} + 0 - {b})",
                *[f"({a} if {self.condition(depth - 1)} else {b})"] * 2,
                f"{choose(['min', 'max'])}({a}, {b})",
                f"({a} {choose(['and', 'or'])} {b})",
                f"{choose(['abs', 'int', 'float', 'math.floor', 'math.fabs', 'np.float32'])}({a})",
                f"math.sqrt(abs({a}))",
                f"np.{choose(['add', 'maximum'])}({a}, {b})",
                f"MIXED[int({a}) % 3]",
                f"sum(({a}, {b}))",
                f"isinstance({a}, {choose(['int', 'float', 'np.generic'])})",
                f"({self.condition(depth - 1)})",
            ]
        )

    def condition(self, depth):
        return f"{self.value(depth)} {self.random.choice(['<', '>=', '=='])} {self.value(0)}"

    def block(self, depth, length):
        for _ in range(self.random.randint(1, length)):
            self.statement(depth)

    def statement(self, depth):
        choose, indent = self.random.choice, "    " * depth
        match choose(["assign", "assign", "update", *["if", "for"] * (depth < 3)]):
            case "assign":
                self.lines.append(f"{indent}{choose('abcd')} = {self.value(choose([0, 1, 2]))}")
            case "update":
                self.lines.append(f"{indent}{choose('abcd')} += {self.value(choose([0, 1]))}")
            case "if":
                self.lines.append(f"{indent}if {self.condition(1)}:")
                self.block(depth + 1, 2)
            case "for":
                self.lines.append(f"{indent}for _ in range(int({choose('abc')}) % 4):")
                self.block(depth + 1, 2)
