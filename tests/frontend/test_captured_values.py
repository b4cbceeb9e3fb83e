"""What a function captures is read at every call, and passed as an argument."""

import array
import types

import numpy as np
import pytest
from oracle import agrees, assert_same_bits, python

import abreast as ab

XS = np.array([1, 2])
gain = 2


def scale(v):
    return v * gain


def test_a_global_is_read_at_every_call_and_a_new_type_specialises_again(device, monkeypatch):
    assert_same_bits(ab.map(scale, XS), np.array([2, 4]))
    monkeypatch.setitem(globals(), "gain", 0.5)
    assert_same_bits(ab.map(scale, XS), np.array([0.5, 1.0]))


def test_a_value_is_the_one_at_the_line_of_the_call(device):
    k, table = 1, [10, 20, 30]
    lazy = ab.map(lambda v: table[v] + k, XS)
    k, table[1] = 100, 0
    assert lazy.tolist() == [21, 31]


def test_new_closures_scalars_and_lengths_compile_nothing(device, counted):
    def step(k, table):
        return ab.map(lambda v: v * k + table[-1], np.arange(k)).tolist()

    step(1, [0])
    counted.reset()
    for k in (2, 3, 70, 5000):
        assert step(k, [*range(k)]) == [v * k + k - 1 for v in range(k)]
    assert counted.compiles == 0


def test_the_same_code_written_twice_compiles_once(device, counted):
    ab.map(lambda v: v * 41 - 3, XS).numpy()
    counted.reset()
    assert ab.map(lambda other: other * 41 - 3, XS).tolist() == [38, 79]
    assert counted.compiles == 0


def test_a_redefined_helper_is_noticed(device):
    def rate(v):
        return v * 2

    def price(v):
        return rate(v)

    assert ab.map(price, [5, 6]).tolist() == [10, 12]

    def rate(v):  # noqa: F811
        return v * 3

    assert ab.map(price, [5, 6]).tolist() == [15, 18]


@pytest.mark.parametrize(
    "table",
    [
        b"\x07\xff\x09",
        bytearray(b"\x07\xff\x09"),
        array.array("f", [0.1, 2, 3]),
        [7, 8, 2**40],
        [0.5, 1.5, 2.5],
        [True, False, True],
        [1j, 2j, 3 + 1j],
        (7, 8, 9),
        tuple(range(100)),
        range(5, 50, 7),
        [np.float32(0.1), np.float32(2), np.float32(3)],
        np.array([7, 8, 9], ">i2"),
        np.arange(12.0)[::-3],
    ],
    ids=repr,
)
def test_tables_hold_what_python_would_read(device, table):
    agrees(lambda i: (table[i] * 3, len(table)), np.array([0, 2, -1, 1]))


def test_tables_of_rows_and_of_functions(device):
    rows, mixed, functions = [(1, 2), (3, 4)], [(1, 0.5), (2, 0.25)], [abs, lambda v: v * v]

    def use(i):
        (a, b), (c, d) = rows[i], mixed[i]
        return a - b, c << 1, d, sum(f(-i) for f in functions)

    agrees(use, np.array([0, 1, -1]))


def test_an_array_of_our_own_can_be_captured(device):
    squares, total = ab.tabulate(lambda i: i * i, 5), ab.reduce(max, [3, 9], 0)
    assert ab.map(lambda i: squares[i] + total, [4, 1]).tolist() == [25, 10]


def test_attributes_and_methods(device):
    class Model:
        offset = 1

        def __init__(self):
            self.settings = types.SimpleNamespace(rate=2.5)

        def shifted(self, v):
            return v + self.offset

        def __call__(self, v):
            return self.shifted(v) * self.settings.rate

    model = Model()
    for rate in (2.5, 4.0):
        model.settings.rate = rate
        agrees(model, XS)
        agrees(model.shifted, XS)
        agrees(lambda v: v * model.settings.rate - Model.offset, XS)


def test_a_class_attribute_is_never_baked_in(device):
    class Settings:
        rate = 2

    def rate_of(settings):
        return settings.rate

    with pytest.raises(ab.UnsupportedError, match="was not captured"):
        ab.map(lambda v: v * rate_of(Settings), XS)


def test_options_choose_code(device):
    def payoff(v, kind, cap=None):
        value = v - 1 if kind == "call" else 1 - v
        return value if cap is None else min(value, cap)

    for kind in ("call", "put"):
        agrees(lambda v: payoff(v, kind) + payoff(v, kind, cap=0), XS)


def test_a_shadowed_builtin_is_respected(device):
    def abs(v):
        return v + 100

    agrees(lambda v: abs(v), XS)


def test_functions_without_source_run(device):
    up, down = eval("(lambda v: v + 1), (lambda v: v * v - 1 if v > 1 else -v)")
    assert (ab.map(up, [2, 3]).tolist(), ab.map(down, [1, 3]).tolist()) == ([3, 4], [-1, 8])
    assert ab.fromiter(eval("(i * j for i in range(3) for j in (1, 2))")).tolist() == [
        0,
        0,
        1,
        2,
        2,
        4,
    ]


def test_functions_from_a_pipe_a_command_line_and_a_doctest_run(tmp_path):
    single = "import abreast as ab\ndef f(v):\n    return v * 2\nprint(ab.map(f, [1, 2]))\n"
    looping = single.replace("    return", "    for _ in range(2): v += 1\n    return")
    assert python(["-"], stdin=single).stdout == "[2 4]\n"
    assert python(looping).stdout == "[6 8]\n"
    assert "SourceError" in python(["-"], stdin=looping, check=False).stderr
    lines = [("... " if line[0] == " " else ">>> ") + line for line in looping.splitlines()]
    (tmp_path / "session.txt").write_text("\n".join([*lines, "[6 8]", ""]))
    assert "3 passed" in python(["-m", "doctest", "-v", tmp_path / "session.txt"]).stdout
