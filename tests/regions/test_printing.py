"""`print` inside a region."""

import contextlib
import types

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab


def report(u, name, width):
    for step in range(4):
        u *= 0.5
        peak = u.max() if step else 0
        if step % 2 == 0:
            print(f"{name!r} {step:3d}: {peak:{width}.2f} {u[0]=}", step, None, sep="|")
        print(u[1], step > 1, end=" ", flush=True)
        print("%3d %.1e" % (step, u[2]), "%s" % name, "{:>4}".format(peak))  # noqa: UP031, UP032


def test_a_loop_that_prints_compiles_whole(device, capsys):
    report(np.arange(8.0), "heat", 7)
    expected = capsys.readouterr().out
    (fused := ab.fuse(report))(np.arange(8.0), "heat", 7)
    assert capsys.readouterr().out == expected
    assert "Python" not in ab.explain(fused)


def test_printing_leaves_the_arrays_on_their_device(remote, counted, capsys):
    ab.fuse(report)(u := np.ones(4000), "heat", 7)
    assert capsys.readouterr().out
    assert counted.bytes_to_device == u.nbytes and counted.bytes_to_host < u.nbytes + 200


def test_a_wrong_format_is_pythons_error(capsys):
    def plain(u):
        for step in range(3):
            u += 1
            print(step, end="")
            print(f"{u[0]:d}")

    agree(plain, lambda: (np.ones(3),), raises=ValueError, launches=True)
    assert capsys.readouterr().out == "0" * 4


@pytest.mark.parametrize("fuse", [ab.fuse, lambda function: function])
def test_the_users_own_stream_sees_the_programs_state(fuse):
    state, seen = types.SimpleNamespace(step=0), []

    class Spy:
        def write(self, text):
            seen.append((text, state.step))

    def count(state, u):
        for _ in range(2):
            u += 1
            state.step += 1
            print(u[0])

    with contextlib.redirect_stdout(Spy()):
        fuse(count)(state, np.zeros(2))
    assert seen == [("1.0", 1), ("\n", 1), ("2.0", 2), ("\n", 2)]
