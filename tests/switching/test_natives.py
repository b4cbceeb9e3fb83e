"""Implementations in shared libraries, and when those are loaded."""

import ctypes
import os
import threading
from pathlib import Path

import numpy as np
import pytest
from oracle import python

import abreast as ab

SOURCE = """
#include <unistd.h>
long combine(long a, long b) { return a * b; }
void scale(float *xs, size_t n, float by) { while (n--) xs[n] *= by; }
long slowly(long entered, long release) {
    char byte = 0;
    return write(entered, &byte, 1) + read(release, &byte, 1) + 40;
}
"""
STRESS = """
import itertools, sys, threading, time
import abreast as ab

@ab.switchable
def combine(a, b): return a + b

def call():
    while not done:
        seen.add(combine(7, 3))
        with combine.using("default"):
            assert combine(7, 3) == 10
        time.sleep(0.001 * (combine(7, 3) == 10))

done, seen, unloads = False, set(), 0
threads = [threading.Thread(target=call) for _ in range(20)]
for thread in threads: thread.start()
sys.setswitchinterval(1e-4)
for turn, library in zip(range(1000), itertools.cycle(sys.argv[1:])):
    combine.add("native", ab.native(library, "combine", "long", ["long", "long"]))
    combine.add("python", "operator:floordiv")
    combine.select("native")
    combine.select(("python", "native")[turn % 2], thread=threads[turn % 20])
    seen.add(combine(7, 3))
    combine.remove("native")
    combine.remove("python")
done = True
for thread in threads: thread.join()
assert not any(library in open("/proc/self/maps").read() for library in sys.argv[1:])
print(*seen)
"""


@pytest.fixture(scope="module")
def library(cc):
    return cc("libnatives.so", SOURCE)


@pytest.fixture
def combine():
    return ab.switchable(lambda a, b=10: a + b)


def is_loaded(path):
    return str(path) in Path("/proc/self/maps").read_text()


def two_longs(library, symbol="combine"):
    return ab.native(library, symbol, ctypes.c_long, [np.int64, "long"])


def test_a_library_loads_on_first_use_and_unloads_with_its_last_user(library, combine):
    function = two_longs(library)
    for _ in range(2):
        combine.add("first", function)
        combine.add("second", function)
        assert not is_loaded(library)
        combine.select("first")
        with combine.using("second"):
            combine.remove("first")
            assert (combine(5, 3), is_loaded(library)) == (15, True)
            combine.remove("second")
            assert (combine(5, 3), is_loaded(library)) == (8, False)


def test_a_call_inside_keeps_a_library_loaded(library, combine):
    combine.add("slowly", two_longs(library, "slowly"))
    combine.select("slowly")
    (entered, enter), (released, release), results = os.pipe(), os.pipe(), []
    thread = threading.Thread(target=lambda: results.append(combine(enter, released)))
    thread.start()
    os.read(entered, 1)
    combine.remove("slowly")
    meanwhile = combine(5, 3), is_loaded(library)
    os.write(release, b"!")
    thread.join()
    for descriptor in (entered, enter, released, release):
        os.close(descriptor)
    assert (meanwhile, results, is_loaded(library)) == ((8, True), [42], False)


def test_keywords_and_defaults_are_those_of_the_default(library, combine):
    combine.add("native", two_longs(library))
    combine.select("native")
    assert (combine(5), combine(b=2, a=4)) == (50, 8)
    with pytest.raises(TypeError, match="too many"):
        combine(1, 2, 3)
    combine.remove("native")


def test_arrays_and_a_library_in_the_working_folder(library, monkeypatch):
    monkeypatch.chdir(library.parent)
    scale = ab.native(library.name, "scale", None, ["float*", "size_t", "float32"])
    monkeypatch.chdir("/")
    scale(xs := np.arange(3, dtype=np.float32), 3, 2.5)
    assert xs.tolist() == [0, 2.5, 5]
    with pytest.raises(ctypes.ArgumentError, match="float32"):
        scale(np.arange(3.0), 3, 2.5)


def test_a_dtype_is_a_result_type():
    assert ab.native("libm.so.6", "cos", np.dtype(float), ["double"])(0) == 1


def test_device_code_refuses_a_native_function(library, combine):
    combine.add("native", two_longs(library))
    with combine.using("native"), pytest.raises(ab.UnsupportedError, match="native function"):
        ab.map(combine, [1], [2])
    combine.remove("native")


@pytest.mark.parametrize("name", ["char**", "void**", "int * *", "int" + "*" * 3000], ids=len)
def test_a_pointer_to_a_pointer_takes_an_array_of_addresses(library, name):
    (argtype,) = ab.native(library, "combine", "long", [name]).argtypes
    assert argtype._dtype_ == np.uintp


def test_mistakes(library, combine, cc):
    broken = cc("libbroken.so", "long absent(void); long combine(void) { return absent(); }")
    for number, (make, message) in enumerate(
        [
            (lambda: two_longs(library.with_name("libabsent.so")), "cannot be loaded"),
            (lambda: two_longs(__file__), "cannot be loaded"),
            (lambda: two_longs(broken), "undefined symbol: absent"),
            (lambda: two_longs(library, "absent"), "exports no function 'absent'"),
            (lambda: ab.native(library, "combine", "long", ["long"]), "does not fit"),
            (lambda: ab.native(library, "combine", "quad", []), "'quad' is not a C type"),
            (lambda: ab.native(library, "combine", float, []), "is not a C type"),
            (lambda: ab.native(library, "combine", "long", ["wchar*"]), "is not a C type"),
            (lambda: ab.native(library, "combine", "long", ["quad**"]), "is not a C type"),
            (lambda: ab.native(library, "combine", "long", ["long"] * 2000), "at most 1,024"),
            (lambda: ab.native(library, "combine", "long", "long"), "argtypes cannot be"),
        ]
    ):
        with pytest.raises(ab.AbreastError, match=message):
            combine.add(str(number), make())
            combine.select(str(number))
        assert combine(5, 3) == 8
    assert not is_loaded(library)


def test_twenty_threads_call_through_two_thousand_removals(library, cc):
    other = cc("libminus.so", "long combine(long a, long b) { return a - b; }")
    done = python(STRESS, library, other)
    assert {10, 21, 4} <= set(map(int, done.stdout.split())) <= {10, 21, 4, 2}
    assert done.stderr == ""


def test_unloading_leaves_openmps_workers_their_code(cc):
    source = """int team(void) { int n = 0;
        _Pragma("omp parallel num_threads(2) reduction(+:n)") n++;
        return n; }"""
    script = """
        import sys, abreast as ab
        team = ab.switchable(lambda: 0)
        for _ in range(20):
            team.add("omp", ab.native(sys.argv[1], "team", "int", []))
            team.select("omp")
            print(team())
            team.remove("omp")
        """
    done = python(script, cc("libteam.so", source, "-fopenmp", optional=True))
    assert done.stdout.split() == ["2"] * 20
