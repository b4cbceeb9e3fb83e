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


PACKED = np.dtype([("tag", "u1"), ("z", "c8"), ("v", "i2", (3,)), ("n", "i8")])
ALIGNED = np.dtype([("x", "f8"), ("inner", [("p", "i4"), ("q", "f4")]), ("k", "u2")], align=True)
_VIEWS = """
    {x}.real | {x}.imag | {x}[{field!r}] | {x}[{field!r}] | {x}[{fields}] | {x}.view({dtype!r})
    {x}.view({dtype!r}) | {x}.T | {x}[{part}] | {x}[..., {part}] | {x}[1] | {x}.reshape(-1)
    {x}.ravel() | {x}[None] | {x}.copy() | np.copy({x}) | {x}[..., [1, 0]] | {x} + {x}
    np.concatenate([{x}, {x}]) | np.roll({x}, 1, 0) | np.zeros_like({x})
"""
_EFFECTS = """
    {x}[...] = {k} | {x}[{part}] = {k} | {x}[..., {part}] += 1 | {x} += 1 | {x}[...] = {x}[::-1]
    {x}[[0, -1, 0]] = {x}[[1, 0, 1]] | {x}[{first}] = {k} | {x}[{x} != 0] = {k} | {x}.real += 1
    {x}.imag = {k} | {x}[{field!r}] += 1 | {x}[{first}][{field!r}] = {k} | late.append({x}.copy())
    late.append({x}[{part}] + 1) | seen.append(np.array({x}))
    seen.append(np.array({x}[{first}].copy())) | evaluate({x}) | np.add({x}, {x}, out={x})
    np.add.at(np.asarray({x}[{row}]), [0, 0], 1)
"""


def aliasing_names(wrap):
    numbers = np.arange(24).reshape(4, 6)
    data = {"z": numbers + 1j * numbers[::-1], "w": np.asfortranarray(numbers, np.int32)}
    data |= {"p": numbers.astype(PACKED), "r": numbers.ravel().astype(ALIGNED)}
    return {name: wrap(x) for name, x in data.items()} | {"np": np, "seen": [], "late": []}


def aliasing_program(seed, length=14):
    """Views of other dtypes and copies in other orders, and writes through all of them.

    Each statement is tried on NumPy's arrays. It is left out if it raises, if it would compute with
    a NaN, whose bits are the device's own, or if it would read the gaps in a record.
    """
    rng, lines = random.Random(seed), []
    names = aliasing_names(lambda x: x) | {"evaluate": id}
    arrays = [rng.choice("zzwppr")]
    while len(lines) < length:
        x = names[name := rng.choice(arrays[-3:] + arrays)]
        is_view = len(arrays) < 3 or rng.random() < 0.4
        choices = (_VIEWS if is_view else _EFFECTS).strip().replace("\n", "|").split("|")
        fields = x.dtype.names or ["none"]
        line = rng.choice(choices).strip().format(
            x=name,
            k=rng.randint(1, 9),
            part=rng.choice(["1:", ":-1", "::2", "::-1", "1:2"]),
            first=(0,) * x.ndim,
            row=(0,) * (x.ndim - 1),
            field=rng.choice(fields),
            fields=[*fields[::2]],
            dtype=rng.choice(["u1", "i2", "u4", "f4", "i8", "f8", "c8"]),
        )  # fmt: skip
        has_gaps = x.dtype.names and x.dtype != PACKED
        has_nans = x.dtype.kind in "fc" and not (abs(x) < 1e30).all()
        if (has_gaps and (".view" in line or "conc" in line)) or (has_nans and not is_view):
            continue
        line = f"v{len(lines)} = {line}" if is_view else line
        try:
            with np.errstate(all="raise"):
                exec(line, names)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            continue
        made = names.get(f"v{len(lines)}")
        if is_view and not (type(made) is np.ndarray and made.size and made.flags.writeable):
            continue
        arrays += [f"v{len(lines)}"] * is_view
        lines.append(line)
    return "\n".join([*lines, f"late += [{', '.join(arrays)}]"])


def aliasing_outcome(text, wrap, evaluate):
    exec(text, names := aliasing_names(wrap) | {"evaluate": evaluate})
    return names["seen"] + [np.array(x) for x in reversed(names["late"])]
