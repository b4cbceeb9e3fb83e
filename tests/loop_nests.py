"""Random loop nests that are independent, or only nearly so, by overlaps and repeated indices."""

import math
import random

import numpy as np

PARAMETERS = "a, b, m, w, z, picks, n, d"
KINDS = "extrema", "divergent", "columns", "rows", "table", "scattered"
"""Odd seeds take these in turn. Even ones mix statements of every sort."""
_ROWS = ["i"] * 12 + [
    "i + 1",
    "i - 1",
    "i + d",
    "i - d",
    "-i - 1",
    "n - 1 - i",
    "2 * i",
    "2 * i + 1",
]
_ROWS += ["picks[i]", "d", "-1", "i // 2", "(i + 1) % n", "min(i, d)"]
_COLUMNS = ["j"] * 6 + ["j + 1", "j - 1", "i", "0", "-1", "d", "i + j"]
_OUTER = ["n"] * 4 + ["1, n - 1", "d, n", "n - 1, -1, -1", "0, n, 2", "n // 2", "-3, n - 3"]
_INNER = [
    "n",
    "n",
    "i",
    "i + 1, n",
    "3",
    "picks[i]",
    "i, min(i + 2, n)",
    "n - 1, i, -1",
    "1, n - 1",
]


class Nest:
    """The source of a function called `nest`, and arguments for it."""

    def __init__(self, seed):
        self._seed, self._random = seed, random.Random(seed)
        self._places = self._random.choices(_ROWS, k=self._random.choice([1, 1, 2, 3]))
        self._carries = self._random.choice(["", "", "count", "total", "best", "any"])
        lines = ["count, total, best, at = 0, 0.0, -1.0, -1", "spare = np.zeros(n)"]
        kind = KINDS[seed // 2 % len(KINDS)] if seed % 2 else "mixed"
        loop = getattr(self, f"_{kind}")()
        lines += ["for t in range(2 + d % 2):", *_indented(loop)] if self._odds(0.2) else loop
        lines.append("return count, total, best, at, spare, math.copysign(1, best)")
        head = ["import math", "import numpy as np", f"def nest({PARAMETERS}):"]
        self.source = "\n".join([*head, *_indented(lines), ""])

    def arguments(self, call):
        """The arguments of one of several calls, and the memory that they lie in."""
        rng = np.random.default_rng([self._seed, call])
        n = int(rng.choice([9, 23, 40]))
        size = n + int(rng.choice([0, 0, 1, n + 3]))
        line, grid = rng.integers(1, 99, 2 * size + 9) / 8, rng.integers(1, 99, (2, size, size)) / 8
        start = int(rng.choice([size, size, size + 1, 0, 1])) if call else size
        other = grid[1] if not call or rng.random() < 0.8 else grid[0].T
        picks = rng.permutation(n) if rng.random() < 0.5 else rng.integers(-1, n, n)
        d = int(rng.choice([0, 0, 1, 2, -1, n // 2, n, n + 1]))
        odd = [math.nan, math.inf, -math.inf][: rng.choice([0, 0, 1, 3])]
        ties = [0.0, -0.0, *rng.choice([-2.0, 1.0, 3.0], rng.integers(3))]
        z = rng.choice(ties * 40 + odd, (size, size))
        lines = line[:size], line[start : start + size]
        return (*lines, grid[0], other, z, picks, n, d), [line, grid]

    def _mixed(self):
        return self._block(f"for i in range({self._pick(*_OUTER)}):", "x = 1.5 + i", False, 0)

    def _nest(self, *body, inner=_INNER, before=(), after=()):
        """Two loops around some lines. Those that are empty are left out."""
        loop = [f"for j in range({self._pick(*inner)}):", *_indented(filter(None, body))]
        lines = filter(None, [*before, *loop, *after])
        return [f"for i in range({self._pick(*_OUTER[:6])}):", *_indented(lines)]

    def _rarely(self, *options):
        return self._pick(*options) if self._odds(0.25) else ""

    def _extrema(self):
        """Extrema and flags, and steps that only look like them."""
        pick, order = self._pick, self._pick("<", "<=", ">", ">=")
        extreme, test = pick("min", "max"), f"x {order} best"
        steps = [
            [f"best = {extreme}({pick('best, x', 'x, best', 'best, x, z[j, i]')})"],
            [f"best = np.{extreme}imum({pick('best, x', 'x, best')})"],
            [
                f"if {test}:",
                f"    best, at = x, {pick('i', 'i * n + j', 'picks[j]', '9 // (j - d)')}",
            ],
            [f"if not {test}:", "    best, at, count = x, i, j"],
            [f"if {pick('i != j', 'w[i, j] > 4')} and z[i, j] {order} best:", "    best = z[i, j]"],
            [f"if {test} {pick('and', 'or')} j % 3:", "    best, at = x, j"],
            [f"if {test}:", "    best = x", "else:", f"    {pick('at = j', 'x = 1 // (j - 7)')}"],
            [f"if {test}:", f"    total, best = {pick('best', 'x + j', 'total + 1')}, x"],
            [f"if x {order} total:", "    best, at = x, j"],
            ["if x > 2:", f"    flag{pick(' = True', ', at = True, i', ' = not flag')}"],
            [f"flag = flag {pick('and', 'or')} {pick('x > 2', 'x < 3', 'z[j, i] == 1')}"],
            ["if not flag and x > 0:", "    flag, at = True, i * n + j"],
            [f"if flag {pick('and', 'or')} {test}:", "    best, flag = x, j > 2"],
        ]
        first = pick("0.0", "-0.0", "math.inf", "-math.inf", "z[0, 1]", "1.0", "0", "2")
        value = pick(
            "z[i, j]",
            "z[i, j]",
            "z[j, i] * (j % 2)",
            "m[i, j]",
            "float(z[i, j])",
            "np.float32(z[i, j])",
        )
        nest = self._nest(
            f"x = {value}",
            self._rarely("m[i, j] += 1", "m[i, j] = x", "count += 1"),
            *pick(*steps, *steps[:5] * 2),
            *(pick(*steps, ["if x == 3:", "    break"]) if self._odds(0.3) else ()),
            after=[self._rarely("a[i] = i", "a[i] = best", "best = max(best, a[i])")],
        )
        return [f"best, flag = {first}, {pick(True, False)}", *nest, "spare[0] = flag"]

    def _divergent(self):
        """Loops of integers that end at different times."""
        pick = self._pick
        step = pick(
            ["k = k // 2 if k % 2 == 0 else 3 * k + 1"],
            ["if k % (laps + 2) == 0:", f"    {pick('break', 'k //= 2', 'continue')}", "k -= 1"],
            ["k, other = other, k % other"],
            [f"k = k * {pick(3, 1000, -7)} % (other + {pick('1', 'd', '2**55')})"],
            [f"k = k * {pick(2, 3)} - other // (laps - d)"],
        )
        heading = pick("while k > 1 and laps < 90:", "for _ in range(other):")
        ending = ["if k < 2:", "    break"] if "range" in heading else []
        body = [
            f"k, other, laps = {pick('i * 7 + 1', 'int(picks[i]) + 9', 'picks[i] * 31')}, i + 5, 0",
            self._rarely("a[i] += 1", "x = a[i]"),
            heading,
            *_indented(["laps += 1", *step, *ending]),
            pick("a[i] += laps", "count += laps", "b[i] = k", "best = max(best, float(laps))"),
        ]
        body = ["if i % 3:", *_indented(filter(None, body))] if self._odds(0.3) else body
        return [f"for i in range({pick(*_OUTER)}):", *_indented(filter(None, body))]

    def _columns(self):
        """Nests that go across the rows of their arrays."""
        pick = self._pick
        body = pick(
            [f"m[j, i] {pick('=', '+=')} w[{pick('j, i', 'i, j', 'j - 1, i', 'j, i + d')}] * x"],
            [f"m[j, i] = m[j - {pick(1, 'd')}, i] * 0.5 + b[{pick('i', 'j')}]"],
            ["m[i, j] = w[j, i] + x", self._rarely("a[i] += math.sqrt(w[j, i] - 0.2)")],
            [
                self._rarely("m[i, j] = 0", "y = w[i, j]"),
                f"for k in range({pick('n', 'n', 'i', 'j', 'd')}):",
                f"    m[i, j] += w[i, k] * {pick('w[k, j]', 'z[k, j]', 'z[k, j + 1]')}",
                self._rarely("m[i, j] *= x"),
            ],
        )
        before = [f"x = {pick('i + 0.5', 'b[i]', 'a[i]', 'm[0, i]')}", self._rarely("a[i] = 2")]
        after = [self._rarely("a[i] = x + m[1, i]", "count += 1")]
        return self._nest(*body, inner=["n", "n", "1, n", "i", "d, n"], before=before, after=after)

    def _rows(self):
        """Recurrences along a row that an iteration makes, or reads many times."""
        pick = self._pick
        made = pick("np.zeros(n)", "np.full(n, b[i])", "w[i, :n] * 2", "np.zeros(n + d)")
        step = pick(
            ["row[k] = row[k - 1] * 0.5 + w[i, k] - b[j]"],
            [f"x += w[{pick('i', 'i + d', 'picks[i]')}, {pick('k', 'k + 1', 'j')}] - m[j, k]"],
            ["if k + d < n:", "    x = x * 0.5 + w[i, k + d]"],
            ["x = x * 0.5 + row[picks[k]] + w[i, d]", "row[j % n] = x"],
        )
        inner = [f"for k in range({pick('n', 'n', '1, n', 'j', '3')}):", *_indented(step)]
        after = [pick("a[i] = x + row[-1]", "total += x + row[1]", "w[i, 0] = x")]
        return self._nest(
            *inner, inner=["n", "3", "i"], before=[f"x, row = 0.0, {made}"], after=after
        )

    def _table(self):
        """Cells that need their neighbours."""
        pick, table = self._pick, self._pick("m", "m", "own")
        near = ["i - 1, j"] * 3 + ["i - 1, j - 1", "i + 1, j", "i, j + 1", "i - 2, j", "i, j"]
        near += ["i - 1, j + 1", "i, 0", "i - d, j", "j, i"] * self._odds(0.3)
        left, up = f"{table}[i, j - {pick(1, 1, 2)}]", f"{table}[{pick(*near)}]"
        cell = f"{table}[i, j]"
        body = pick(
            [f"{cell} = min({left}, {up}) + (w[i, j] > b[j])"],
            [
                "if a[i] > b[j]:",
                f"    {cell} = {up} + 1",
                pick("else:", "if j % 2:"),
                f"    {cell} = {left}",
            ],
            [
                f"x = ({left} + {up}) // 2",
                f"best = max(best, abs(x - {cell}) * 1.0)",
                f"{cell} = x",
            ],
            [f"{cell} = {left} - {up} + int(math.sqrt(w[i, j] - 0.125 * d))"],
        )
        rows, columns = (
            pick("1, n - 1", "1, n - 1", "2, n", "n", "n - 2, 1, -1") for _ in range(2)
        )
        more = self._rarely("count += 1", "total += 0.1", "z[i, j] = i", "a[j] = i", "a[i] += j")
        loop = [f"for j in range({columns}):", *_indented(filter(None, [*body, more]))]
        before = self._rarely("y = b[i]", f"y = {table}[i, 3]", f"{table}[i, 0] = i")
        nest = [f"for i in range({rows}):", *_indented(filter(None, [before, *loop]))]
        return ["own = np.ones((n, n), np.int64)", *nest, "spare += own.sum(0)"]

    def _scattered(self):
        """Writes through an index array."""
        pick, places = self._pick, ["picks[i]"] * 9 + ["picks[i - 1]", "picks[n - 1 - i]", "i"]
        place, other = (pick(*places, "picks[i] - d") for _ in range(2))
        value = pick("w[i, j]", f"m[{other}, j - 1]", "math.sqrt(w[i, j] - 0.125 * d)", "x")
        body = pick(
            [f"m[{place}, j] {pick('=', '+=')} {value}"],
            ["if w[i, j] > 5:", f"    m[j, {place}] += {value}"],
            [f"a[{place}] = a[{other}] * 0.5 + {value}"],
        )
        before = [
            f"x = {pick('1.5', f'a[{other}]')}",
            self._rarely(f"m[{other}, :n] = w[i, :n] * 2"),
        ]
        after = [self._rarely("picks[i] = 0", "count += 1", f"b[{other}] = x", "total += x")]
        return self._nest(*body, before=before, after=after)

    def _pick(self, *options):
        return self._random.choice(options)

    def _odds(self, chance):
        return self._random.random() < chance

    def _element(self, has_j, arrays):
        row, column = (
            self._pick(*self._places),
            self._pick(*(_COLUMNS if has_j else ["0", "d", "i"])),
        )
        if (name := self._pick(*arrays)) in "ab" and has_j and self._odds(0.2):
            return f"{name}[({row}) * {self._pick('d', 'n // 9')} + j % {self._pick(1, 2, 4)}]"
        if name in "ab":
            return f"{name}[{f'{row} * 2 + j % 2' if has_j and self._odds(0.1) else row}]"
        return f"{name}[{column}, {row}]" if self._odds(0.1) else f"{name}[{row}, {column}]"

    def _value(self, has_j):
        first, second = (self._element(has_j, "abbbmwww") for _ in range(2))
        safe = [f"{first} * 0.5 + x", f"{first} - {second}", "x * 0.25 + i", f"max({first}, x)"]
        risky = [f"math.sqrt({first} - 0.2)", "float(7 // (i - d - 5))", "float(3 ** (2 * i) % 7)"]
        return self._pick(*(risky if self._odds(0.12) else safe))

    def _block(self, heading, first, has_j, depth):
        count = self._random.randint(1, 3)
        body = [line for _ in range(count) for line in self._statement(has_j, depth + 1)]
        return [heading, *_indented([*filter(None, [first]), *body])]

    def _statement(self, has_j, depth):
        kind = self._pick(*"wwwwxxlllissssccvpptg")
        row = self._pick(*self._places)
        if kind == "l" and not has_j and depth < 3:
            return self._block(f"for j in range({self._pick(*_INNER)}):", "", True, depth)
        if kind == "i" and depth < 3:
            test = self._pick("x > 9", "i > 0", "i < n - 1", "i % 3", f"{self._value(has_j)} > 6")
            ending = self._pick("", "", "continue", "break" if has_j else "")
            return [
                *self._block(f"if {test}:", "", has_j, depth),
                *_indented(filter(None, [ending])),
            ]
        if kind == "g":
            return [f"if {self._pick('i % 3 == 1', 'x > 12', 'i >= d')}:", "    continue"]
        if kind == "s":
            steps = [
                f"for j in range({self._pick(*_INNER)}):",
                f"    x = x * 0.5 + {self._value(True)} / x",
            ]
            return ["while x > 3:", "    x *= 0.75"] if has_j or self._odds(0.4) else steps
        if kind == "v":
            return [
                self._pick(
                    f"m[{row}] = w[{row}] * x",
                    f"m[{row}, :n] += w[d, :n]",
                    f"m[{row}, 1:] = m[{row}, :-1] + 1",
                    f"m[:, {row}] *= 0.5",
                    f"m[{row}, : i + 1] -= m[0, : i + 1]",
                    f"x += np.cumsum(w[{row}]).max()",
                )
            ]
        if kind == "p":
            fill = self._pick(["spare[:] = x"], ["spare[1:] = x"], ["spare[:] = w[i, :n]"], [])
            by_loop = [f"for k in range({self._pick('n', 'n', 'n - 1')}):", "    spare[k] = x + k"]
            use = ["spare[d % n] += 1", "x += spare[0] + spare[-1]"]
            return [*(by_loop if self._odds(0.5) else fill), *use]
        if kind in "ct" and self._carries:
            return self._carried()
        if kind == "x":
            return [f"x = {self._value(has_j)}"]
        target = self._element(has_j, "mmma" if has_j else "aaam")
        return [f"{target} {self._pick('=', '=', '+=')} {self._value(has_j)}"]

    def _carried(self):
        options = {
            "count": [["count += 1"], ["count += i * 2**57"], ["if x > 4:", "    count -= 2"]],
            "total": [["total += x / 3"], ["count += 1"], ["total += x", "assert total < 400"]],
            "best": [["if x > best:", "    best, at = float(x), i"]],
            "any": [["if x > 30:", "    at = i", "    break"], ["if x > 33:", "    return i"]],
        }
        return self._pick(
            *options[self._carries], ["count += count % 2 + 1"] * self._odds(0.3) or ["pass"]
        )


def _indented(lines):
    return [f"    {line}" for line in lines]
