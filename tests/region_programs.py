"""Random functions for `fuse`: loops, slices, aliases, unknown calls and planted errors.

`python tests/region_programs.py SEED` prints one, with its arguments.

The plain function is an exact oracle for them. Floats are summed only as small whole numbers,
nothing is transcendental, and no float is cast to an integer that cannot hold it. A program is run
as it is written, and most statements that fail by accident are drawn again, so a seed's program
may differ between versions of NumPy.
"""

import re
import sys

from region_expressions import Array, Axis, Expressions, N
from region_oracle import no_warnings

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
