"""The benchmark at a tiny scale. What it reports is tested, and how long anything takes is not."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from oracle import python

import abreast as ab

ROOT = Path(__file__).parents[1]
TINY = ["--scale", "0.001", "--rounds", "1", "--pause", "0"]
PEER = """
import numpy as np
from benchmarks.contestants import Contestant

def cpu():
    return Contestant({"dot": {"wrong": lambda a, b: np.float32(0), "broken": lambda a, b: 1 / 0}})
"""


def benchmark(out, *options, prelude=""):
    source = f"{prelude}\nfrom benchmarks.__main__ import main\nmain()"
    script = f"import sys\nsys.path.insert(0, {str(ROOT)!r})\n{source}"
    done = python(["-X", "utf8", "-c", script], *TINY, "--out", out, *options, check=False)
    assert "Traceback" not in done.stderr
    return done


def replacing(module, source):
    return f"from benchmarks.contestants import {module}\nexec({source!r}, vars({module}))"


def suites(out):
    found = json.loads((out / "results.json").read_text())["suites"]
    return {suite["name"]: suite for suite in found}


def test_every_cpu_workload_is_checked_timed_and_reported(tmp_path):
    done = benchmark(tmp_path, "--suite", "cpu", "--peer", "numpy", "--peer", "written-in")
    assert "failed" not in done.stdout
    assert done.returncode == 0
    races = {race["workload"]: race for race in suites(tmp_path)["cpu"]["races"]}
    assert list(races) == [
        *("sum_arrays", "dot", "nearest", "black_scholes", "mandelbrot", "julia"),
        *("filter", "cumsum", "sort", "histogram", "lambda_kernel", "tiled_matmul"),
    ]
    assert races["lambda_kernel"]["ratio"] > 0
    ours, theirs = races["dot"]["timings"]
    assert (ours["contestant"], theirs["contestant"]) == ("abreast", "NumPy")
    assert races["dot"]["ratio"] == pytest.approx(theirs["seconds"][0] / ours["seconds"][0])
    assert races["julia"]["ratio"] is None
    table = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert table in done.stdout
    assert all(text in table for text in [*races, "numpy 2.", "20,000", "no peer"])


def test_the_array_code_is_right(tmp_path):
    done = benchmark(tmp_path, "--suite", "arrays", "--peer", "numpy")
    assert done.returncode == 0 and "failed" not in done.stdout
    assert len(suites(tmp_path)["arrays"]["races"]) == 6


@pytest.mark.skipif(not any(d.uses_host_cores for d in ab.devices()), reason="needs PoCL")
def test_the_matmul_in_opencl_c_is_right(tmp_path):
    benchmark(tmp_path, "--suite", "cpu", "--workload", "tiled_matmul", "--peer", "pocl")
    (race,) = suites(tmp_path)["cpu"]["races"]
    assert [each["contestant"] for each in race["timings"] if each["seconds"]] == [
        "abreast",
        "PoCL",
    ]


def test_fresh_processes(tmp_path):
    assert benchmark(tmp_path, "--suite", "startup", "--peer", "numpy").returncode == 0
    startup = suites(tmp_path)["startup"]
    assert [race["workload"] for race in startup["races"]] == ["first_call", "import"]
    assert [check["holds"] for check in startup["checks"]] == [True, True]


def test_an_absent_peer_is_skipped_by_name(tmp_path):
    options = ["--suite", "cpu", "--workload", "dot", "--peer", "numexpr"]
    done = benchmark(tmp_path, *options, prelude="sys.modules['numexpr'] = None")
    assert done.returncode == 0
    assert "Skipped numexpr" in done.stdout


@pytest.mark.parametrize(("name", "status"), [("NumPy", 0), ("abreast", 1)])
def test_a_failure_is_reported_and_not_timed(tmp_path, name, status):
    options = ["--suite", "cpu", "--workload", "dot", "--peer", "numpy"]
    done = benchmark(tmp_path, *options, prelude=replacing(f"with_{name.lower()}", PEER))
    assert done.returncode == status
    assert f"{name} (wrong) failed on dot: wrong result" in done.stdout
    assert f"{name} (broken) failed on dot: ZeroDivisionError" in done.stdout
    (race,) = suites(tmp_path)["cpu"]["races"]
    assert {each["contestant"] for each in race["timings"] if each["seconds"]} == (
        {"abreast", "NumPy"} - {name}
    )


def test_choosing_nothing_is_a_mistake(tmp_path):
    done = benchmark(tmp_path, "--suite", "gpu", "--workload", "import")
    assert done.returncode == 2
    assert "none of those workloads" in done.stderr


def test_the_plain_python_suites(tmp_path):
    done = benchmark(tmp_path, "--suite", "offload", "--suite", "sizes")
    assert done.returncode == 0 and "failed" not in done.stdout
    assert [len(suite["races"]) for suite in suites(tmp_path).values()] == [11, 12]


@pytest.mark.skipif(len(ab.devices()) == 1, reason="needs CUDA or OpenCL")
def test_the_managed_suite_and_its_chart(tmp_path):
    done = benchmark(tmp_path, "--suite", "managed", "--peer", "numpy")
    assert done.returncode == 0 and "failed" not in done.stdout
    races = suites(tmp_path)["managed"]["races"]
    assert len(races) == 19
    assert all(race["ratio"] for race in races[:-3])
    if find_spec("matplotlib"):
        (tmp_path / "sizes.png").unlink()
        python(["-m", "benchmarks.size_chart", tmp_path / "results.json"], PYTHONPATH=ROOT)
        assert (tmp_path / "sizes.png").read_bytes().startswith(b"\x89PNG")


def test_the_everyday_suite(tmp_path):
    options = ["--workload", "softmax", "--workload", "checksums"]
    done = benchmark(tmp_path, "--suite", "everyday", *options)
    assert done.returncode == 0 and done.stdout.count("the geometric mean is") == 2
