"""Random loop nests that are independent, or only nearly so, by overlaps and repeated indices."""

import random

import numpy as np

PARAMETERS = "a, b, m, w, picks, n, d"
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
        self._rows = self._random.choices(_ROWS, k=self._random.choice([1, 1, 2, 3]))
        self._carries = self._random.choice(["", "", "count", "total", "best", "any"])
        lines = ["count, total, best, at = 0, 0.0, -1.0, -1", "spare = np.zeros(n)"]
        loop = self._block(f"for i in range({self._pick(*_OUTER)}):", "x = 1.5 + i", False, 0)
        lines += ["for t in range(2 + d % 2):", *_indented(loop)] if self._odds(0.2) else loop
        lines.append("return count, total, best, at, spare")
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
        return (line[:size], line[start : start + size], grid[0], other, picks, n, d), [line, grid]

    def _pick(self, *options):
        return self._random.choice(options)

    def _odds(self, chance):
        return self._random.random() < chance

    def _element(self, has_j, arrays):
        row, column = self._pick(*self._rows), self._pick(*(_COLUMNS if has_j else ["0", "d", "i"]))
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
        row = self._pick(*self._rows)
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
