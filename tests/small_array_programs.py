"""Random functions of a row, which bind, alias and write to small arrays in loops and branches."""

import random

import numpy as np

NAMES = "a", "b", "c"


class SmallArrayProgram:
    """Its arrays are of integers, so that the order of a sum cannot matter."""

    def __init__(self, seed):
        self.random, numbers = random.Random(seed), np.random.default_rng(seed)
        self.length = self.random.choice([2, 3, 3, 5, 67])
        self.rows = numbers.integers(-9, 10, (11, self.length))
        self.captured = {"np": np, "m": numbers.integers(-2, 3, (self.length, self.length))}
        start = ["a, b, c = row.copy(), row * 2, np.ones(len(row), int)"]
        lines = [*start, *self.block(0, False, 5), "return a, b, c"]
        self.source = "\n    ".join(["def program(row):", *lines]) + "\n"

    def name(self):
        return self.random.choice(NAMES)

    def number(self):
        a, k = self.name(), self.random.randrange(-self.length, self.length)
        return self.random.choice([f"{a}[{k}]", f"row[{k}]", f"{a}.sum()", f"{a}.argmax()", "3"])

    def view(self):
        return self.name() + self.random.choice(["", "", "[::-1]", "[:]", ".reshape(-1)"])

    def array(self):
        a, b = self.view(), self.random.choice([self.view(), "row"])
        return self.random.choice(
            [
                *(f"{a} + {b}", f"{a} * {self.number()} - {b}", f"{b}.copy()", f"m @ {a}"),
                *(f"np.cumsum({a})", f"np.roll({a}, 1)", f"np.where({a} > {b}, {a}, 1)"),
                *(f"np.zeros_like({a})", f"{a}[{b} % len(row)]", f"({a} - 1)[::-1]"),
            ]
        )

    def block(self, depth, in_loop, most=3):
        count = self.random.randint(2, most)
        return [line for _ in range(count) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        a, b = self.random.sample(NAMES, 2)
        kind, test = self.random.random(), f"{self.number()} % 3 == 0"

        def inner(in_loop):
            return ["    " + line for line in self.block(depth + 1, in_loop)]

        if depth < 2 and kind < 0.3:
            return [f"for _ in range({self.number()} % 4):", *inner(True)]
        if depth < 2 and kind < 0.4:
            return [f"if {test}:", *inner(in_loop)]
        if in_loop and kind < 0.46:
            return [f"if {test}:", "    " + self.random.choice(["break", "continue"])]
        simple = [
            *[f"{a} = {self.array()}"] * 4,
            *(f"{a} = {self.view()}", f"{a}, {b} = {b}, {a}", f"{a}, {b} = {self.array()}, {a}"),
            *(f"{a} += {self.view()}", f"{a} -= {self.array()}", f"{a}[1:] = {b}[:-1]"),
            *(f"{a}[{self.number()} % len(row)] = {self.number()}", f"{a}[{b} < 0] = 4"),
        ]
        return [self.random.choice(simple)]
