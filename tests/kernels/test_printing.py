"""`print` in a kernel, against Python's own."""

import numpy as np
import pytest

import abreast as ab
from abreast import simt
from abreast.kernels import printing


def report(i, xs, us):
    print("thread", i, xs[i], max(xs[i], 0), us[i], xs[i] > 0, 0.1 * i + 1j, None)
    for k in range(i % 3):
        print((k, xs[k]), [k], 2.5, sep=" | ", end=";\n")


def test_a_kernel_prints_what_python_would_a_thread_at_a_time(device, capsys):
    xs, us = np.linspace(-1, 1, 10, dtype="f4"), -np.arange(10).astype("u8")
    for i in range(10):
        report(i, xs, us)
    expected, kernel = capsys.readouterr().out, ab.kernel(lambda: report(simt.grid(1), xs, us))
    for _ in range(4):
        kernel[2, 5]()
        assert capsys.readouterr().out == expected


def test_what_was_printed_before_an_error_is_shown(device, capsys):
    @ab.kernel
    def overrun(xs):
        print("about to write", len(xs))
        xs[len(xs)] = 1

    with pytest.raises(IndexError):
        overrun[1, 1](np.zeros(3))
    assert capsys.readouterr().out == "about to write 3\n"


def test_lines_that_find_no_room_are_owned_up_to(device, capsys, monkeypatch):
    monkeypatch.setattr(printing, "_WORDS", 51)
    ab.kernel(lambda: print(simt.grid(1), simt.grid(1)))[3, 64]()
    *lines, last = capsys.readouterr().out.splitlines()
    assert len(lines) == 10 and "Only 10 of its calls" in last
    assert all(len({*line.split()}) == 1 for line in lines)


@pytest.mark.parametrize(
    ("function", "advice"),
    [(lambda xs: print(xs), "in a loop"), (lambda xs: print(1, file=None), "sys.stdout")],
)
def test_what_cannot_be_printed_is_refused(function, advice):
    with pytest.raises(ab.UnsupportedError, match=advice):
        ab.kernel(function)[1, 1](np.zeros(2))
