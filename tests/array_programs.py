"""Random array programs, with views, writes, loops and reads in any order.

A program is source text, so that its loops are real ones. It runs on NumPy's arrays and then on
lazy ones. Elements are integers, so the bits must agree.
"""

import random

import numpy as np

SHAPE = (6, 8)
ARRAYS = ["a", "b", "c"]


class _Writer:
    def __init__(self, seed):
        self.rng, self.lines, self.counters, self.kept = random.Random(seed), [], [], []

    def pick(self, *options):
        return self.rng.choice(options)

    def slices(self, shape):
        def one(length, whole):
            step = self.pick(1, 1, 1, -1, *[2] * (2 * length <= whole))
            start = self.rng.randint(0, whole - abs(step) * (length - 1) - 1)
            stop = start + abs(step) * (length - 1) + 1
            return (
                f"{start}:{stop}:{step}"
                if step > 0
                else f"{stop - 1}:{start - 1 if start else ''}:-1"
            )

        return ", ".join(map(one, shape, SHAPE))

    def view(self, shape):
        name = self.pick(*ARRAYS)
        if shape == SHAPE and self.rng.random() < 0.7:
            return name
        if max(shape) <= min(SHAPE) and self.rng.random() < 0.2:
            return f"{name}[{self.slices(shape[::-1])}].T"
        return f"{name}[{self.slices(shape)}]"

    def index(self, length):
        counters = [f"{name} % {length}" for name in self.counters]
        return self.pick(str(self.rng.randrange(-length, length)), *counters)

    def leaf(self, shape):
        name, (rows, columns) = self.pick(*ARRAYS), shape
        kept = [name for name, each in self.kept if each == shape]
        return self.pick(
            *[self.view(shape)] * 6,
            *kept,
            f"{name}[{self.index(SHAPE[0])}, :{columns}]",
            f"{name}[:{rows}, {self.index(SHAPE[1])}, None]",
            f"{name}[{self.index(SHAPE[0])}, {self.index(SHAPE[1])}]",
            f"{name}[rows[:{rows}], :{columns}]",
            f"{name}.reshape(-1)[1:{columns + 1}]",
            f"total({name})",
        )

    def expression(self, shape, depth=2):
        if depth == 0:
            return self.leaf(shape)
        left = self.expression(shape, depth - 1)
        right = self.pick(self.expression(shape, depth - 1), "3", *self.counters)
        return self.pick(
            f"({left} + {right})",
            f"({right} - {left})",
            f"({left} * {right})",
            f"np.maximum({left}, {right})",
            f"({left} + {right} + {self.view(shape)})[::-1]",
        )

    def whole(self, shape):
        return f"({self.view(shape)} + {self.expression(shape, self.pick(0, 1, 2))}) % 17"

    def statement(self, indent, plain):
        x, y, z = self.rng.sample(ARRAYS, 3)
        number = self.pick("2", *self.counters)
        elementwise = [
            f"{x} = ({x} + {y}) % 19",
            f"{x} = ({x} * {number} + {z}) % 23",
            f"{x}, {y} = {y}, ({x} + {y}) % 13",
            f"{x} += {number}",
            f"{x} = {x} - {y}[{self.index(SHAPE[0])}]",
            f"{x} = {y} + 1",
        ]
        shape = (self.rng.randint(1, SHAPE[0]), self.rng.randint(1, SHAPE[1]))
        shape = self.pick(shape, (5, 7), (4, 6), SHAPE)
        others = [
            f"{x} = {self.whole(SHAPE)}",
            f"{self.view(shape)}[...] = {self.expression(shape)} % 11",
            f"{x}[{self.slices(shape)}] = {self.pick(self.whole(shape), self.view(shape), number)}",
            f"{x}[{self.slices(shape)}] += {self.pick(self.view(shape), number)}",
            f"{x}[{self.index(SHAPE[0])}, {self.index(SHAPE[1])}] = {y}[1, 2]",
            f"{x}[rows] = {y} + 1",
            f"{x}[{y} > 5] = {number}",
            f"{x}[{y} % 2 == 0] += 1",
            f"{x} = {y}.copy()",
            f"{x} = {y}[::-1]",
            f"np.subtract({y}, {z}, out={x})",
            f"seen.append(np.array({self.pick(x, self.view(shape), self.expression(shape))}))",
            f"late.append({self.expression(shape)})",
            f"evaluate({x}, {y})",
        ]
        line = self.pick(*elementwise, *([] if plain else others * 2))
        if not (indent or plain) and self.rng.random() < 0.2:
            name = f"kept{len(self.kept)}"
            line = f"{name} = {self.pick(self.view(shape), self.whole(shape))}"
            self.kept.append((name, shape))
        self.lines.append("    " * indent + line)

    def block(self, indent, count, plain=False):
        for _ in range(count):
            if indent < 2 and self.rng.random() < 0.2:
                trips = self.pick("2", "3", "5", "11", *self.counters)
                self.counters.append(name := "ij"[indent])
                self.lines.append("    " * indent + f"for {name} in range({trips}):")
                self.block(indent + 1, self.rng.randint(1, 3), plain or self.rng.random() < 0.7)
                self.counters.pop()
            else:
                self.statement(indent, plain)


def program(seed):
    """Its last result needs a kernel, even if all the others are copies."""
    writer = _Writer(seed)
    writer.block(0, 7)
    results = ARRAYS + [name for name, _ in writer.kept]
    writer.rng.shuffle(results)
    return "\n".join([*writer.lines, f"late += [a + 1, {', '.join(results)}]"])


def outcome(text, wrap, total, evaluate):
    """All that the program read, and then all that it kept."""
    rng = np.random.default_rng(0)
    names = {name: wrap(rng.integers(0, 9, SHAPE)) for name in ARRAYS}
    names |= {"rows": np.array([4, 0, -1, 4, 2, 0]), "seen": [], "late": []}
    exec(text, names := names | {"np": np, "total": total, "evaluate": evaluate})
    return names["seen"] + [np.array(x) for x in reversed(names["late"])]
