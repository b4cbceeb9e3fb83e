"""Entering a region: its guards, its versions, the disk, and what `explain` says of it."""

import gc
import os
import subprocess
import sys
import warnings
import weakref

import numpy as np
import pytest
from region_oracle import agree

import abreast as ab
from abreast import config, transforms
from abreast.regions.versions import MAX_VERSIONS

X = np.arange(8.0)


def python_calls(function, *args, **kwargs):
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        function(*args, **kwargs)
    finally:
        sys.setprofile(None)
    return names


def affine(x, scale=2.0, *, shift=1):
    return x * scale + shift


@pytest.mark.parametrize("kwargs", [{}, {"shift": 3}, {"shift": 3, "scale": 0.5}])
def test_a_warm_call_runs_no_python(kwargs):
    fused = ab.fuse(affine)
    for _ in range(2):
        np.testing.assert_array_equal(fused(X, **kwargs), affine(X, **kwargs))
    assert python_calls(fused, X, **kwargs) == []


def test_a_function_with_nothing_to_gain_is_called_as_it_is(counted):
    fused = ab.fuse(affine)
    assert fused(2) == fused(2) == 5 and not counted.launches
    assert python_calls(fused, 3) == ["affine"]


def test_sizes_and_numbers_compile_nothing(counted):
    fused = ab.fuse(lambda x, n, a: x[:n] * a)
    fused(X, 3, 1.5)
    counted.reset()
    for n in (0, 1, 2, 100, -3):
        np.testing.assert_array_equal(fused(np.ones(40 + n), n, n / 2), np.ones(40 + n)[:n] * n / 2)
    assert (counted.compiles, counted.launches) == (0, {"cpu": 5})


def test_a_site_has_a_bounded_number_of_versions():
    def size(kind):
        return kind.size * 2

    fused = ab.fuse(size)
    for n in range(MAX_VERSIONS + 5):
        assert fused(type("Kind", (), {"size": n})()) == 2 * n
    assert f"more than {MAX_VERSIONS} kinds" in ab.explain(fused)


def test_a_bug_of_ours_leaves_the_work_to_python(monkeypatch):
    def fails(x):
        x += 1
        x[::2] *= 3

    monkeypatch.setattr(config.VERIFY, "_value", [False])
    monkeypatch.setattr(transforms, "optimise", lambda program: 1 / 0)
    with pytest.warns(UserWarning, match="bug in abreast"):
        agree(fails, lambda: (X.copy(),))


def test_a_first_call_keeps_no_argument_alive():
    def twice(x):
        y = x * 2 + 1
        repr(x)
        return y - x

    gc.disable()
    try:
        alive = weakref.ref(x := X.copy())
        ab.fuse(twice)(x)
        del x
        assert alive() is None
    finally:
        gc.enable()


def test_a_result_owns_its_memory():
    for size in (3, 50_000):
        result = ab.fuse(lambda x: x + 1)(np.zeros(size))
        assert result.flags.owndata and result.base is None
        result.resize(2 * size, refcheck=False)
        assert result.sum() == size


def test_memory_that_is_not_there_is_numpys_error():
    def vast(x, n):
        x += 1
        return np.zeros((n, n))

    agree(vast, lambda: (X.copy(), 2**28), raises=MemoryError, launches=True)


class Base:
    def name(self):
        return "base"


class Derived(Base):
    def count(self, x):
        for i in range(len(x)):
            x[i] += 1
            if x[i] > 4:
                raise ValueError(super().name())


def test_the_rest_of_a_method_can_call_super():
    agree(Derived.count, lambda: (Derived(), X.copy()), raises=ValueError, launches=True)


SCRIPT = """
import sys
import numpy as np
import abreast as ab

def helper(x):
    return np.sqrt(x) * {gain}

@ab.fuse
def whole(x):
    return helper(x).sum()

@ab.fuse
def parts(x):
    for i in range(len(x)):
        x[i] += i
    sys.stdout.flush()
    return (x + 1).max()

print(whole(np.full(4, 4.0)), parts(np.ones(4)), ab.stats().compiles, ab.stats().launches["cpu"])
print("abreast.regions.tracing.tracer" in sys.modules)
"""


def words_printed_by(source, folder):
    (script := folder / "script.py").write_text(source)
    environment = {**os.environ, "ABREAST_CACHE_DIR": str(folder / "cache")}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout.split()


def test_a_second_process_neither_traces_nor_compiles(tmp_path):
    def run(gain):
        return words_printed_by(SCRIPT.format(gain=gain), tmp_path)

    assert run(1) == ["8.0", "5.0", "3", "3", "True"]
    assert run(1) == ["8.0", "5.0", "0", "3", "False"]
    assert run(2) == ["16.0", "5.0", "1", "3", "True"]


ON_A_DEVICE = """
import sys, numpy as np, abreast as ab

@ab.fuse
def decay(u, m):
    for _ in range(5):
        u[1:] = np.exp(-u[:-1])
    for i in range(len(u)):
        u[i] = u[i] // m[i, i]
    return np.sort(u * 3).sum()

with ab.on("{device}"):
    print(*(float(decay(wrap(np.ones(4)), wrap(np.eye(4) / 8))) for wrap in (np.array, ab.asarray)))
print("abreast.regions.tracing.tracer" in sys.modules)
"""


def test_nor_does_it_trace_for_a_device_or_for_lazy_arrays(device, tmp_path):
    first, second = (words_printed_by(ON_A_DEVICE.format(device=device), tmp_path) for _ in "12")
    assert (first, second) == (["57.0", "57.0", "True"], ["57.0", "57.0", "False"])


def laplacian(u):
    return u[2:] - 2 * u[1:-1] + u[:-2]


def smooth(u, names):
    for _ in range(3):
        u[1:-1] += 0.1 * laplacian(u)
    for name in names:
        u *= len(name)
    return u


def test_explain_says_what_became_of_each_line():
    fused = ab.fuse(smooth)
    assert "not been called" in ab.explain(fused)
    fused(X.copy(), {"ab"})
    lines = [line.strip() for line in ab.explain(fused).splitlines()]

    def note(text):
        return next(lines[i + 1] for i, line in enumerate(lines) if line.endswith(text))

    assert note("range(3):") == "^ compiled: in order, since it is short"
    assert f"fused with line {laplacian.__code__.co_firstlineno + 1}, in vectors" in note(
        "laplacian(u)"
    )
    assert "fused with line" in note("u[:-2]")
    assert note("in names:") == "^ Python: it loops over a set. Loop over a range or a NumPy array."
    with warnings.catch_warnings(action="error"):
        fused(X.copy(), {"ab"})
        assert "floating-point errors" in ab.explain(fused)
