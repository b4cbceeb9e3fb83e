"""The benchmark at a tiny scale. What it reports is tested, and how long anything takes is not."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from click.testing import CliRunner
from oracle import python

import abreast as ab

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))

from benchmarks import ceilings, publish, scaling, vectors  # noqa: E402
from benchmarks.__main__ import _PEER_SETTINGS, main  # noqa: E402
from benchmarks.floors import Floor, Work, floor  # noqa: E402
from benchmarks.offloaded import OffloadSuite  # noqa: E402
from benchmarks.options import Options  # noqa: E402
from benchmarks.results import Section  # noqa: E402

TINY = ["--scale", "0.001", "--rounds", "1", "--pause", "0"]
PEER = """
import numpy as np
from benchmarks.contestants import Contestant

def cpu():
    return Contestant({"dot": {"wrong": lambda a, b: np.float32(0), "broken": lambda a, b: 1 / 0}})
"""
CEILINGS = """
from benchmarks.ceilings import Ceilings
Ceilings._measure = lambda self, where: self.found[where].update(read=1e9, copy=2e9, float32=4e9)
"""


def benchmark(out, *options, prelude="", floors=False, charts=False):
    prelude += "" if charts else "\nsys.modules['matplotlib'] = None"
    options += () if floors else ("--no-floors",)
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


def published(out, *options):
    """Given the same run twice, so that each row must replace its double."""
    arguments = [out / "results.json", out / "results.json", *options]
    done = CliRunner().invoke(publish.main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def test_every_cpu_workload_is_checked_timed_and_reported(tmp_path):
    peers = ["--peer", "numpy", "--peer", "written-in", "--peer", "pocl"]
    chosen = ["--suite", "cpu", "--suite", "arrays"]
    done = benchmark(tmp_path, *chosen, *peers, prelude=CEILINGS, floors=True)
    assert "failed" not in done.stdout
    assert done.returncode == 0
    races = {race["workload"]: race for race in suites(tmp_path)["cpu"]["races"]}
    assert list(races) == [
        *("sum_arrays", "dot", "nearest", "black_scholes", "mandelbrot", "julia"),
        *("filter", "cumsum", "sort", "histogram", "lambda_kernel", "tiled_matmul"),
    ]
    assert len(suites(tmp_path)["arrays"]["races"]) == 6
    assert races["lambda_kernel"]["ratio"] > 0
    ours, theirs = races["dot"]["timings"]
    assert (ours["contestant"], theirs["contestant"]) == ("abreast", "NumPy")
    assert races["dot"]["ratio"] == pytest.approx(theirs["seconds"][0] / ours["seconds"][0])
    assert races["julia"]["ratio"] is None
    if any(device.uses_host_cores for device in ab.devices()):
        assert races["tiled_matmul"]["timings"][1]["seconds"]
    assert races["dot"]["floor"] == {"seconds": pytest.approx(8 * 20_000 / 1e9), "bound": "memory"}
    assert races["dot"]["share"] == pytest.approx(8 * 20_000 / 1e9 / ours["seconds"][0])
    assert races["julia"]["floor"]["bound"] == "arithmetic"
    assert all(race["share"] for race in races.values())
    table = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert table in done.stdout
    assert all(text in table for text in [*races, "numpy 2.", "20,000", "no peer", "0.16 (memory)"])
    (row,) = [line for line in published(tmp_path).splitlines() if line.startswith("| dot |")]
    assert "| 20,000 |" in row and " NumPy |" in row and "| 0.16 |" in row


def test_floors_of_jobs_that_cross_the_bus():
    host = {"read": 10, "copy": 20, "float32": 1}
    gpu = {"read": 100, "copy": 100, "float32": 100, "upload": 2, "download": 1}
    rates, work = {"host": host, "gpu": gpu}.get, Work(read=8, written=2, operations=12)
    assert floor(work, "host", rates) == Floor(12, "arithmetic")
    assert floor(work, "gpu", rates) == Floor(0.12, "arithmetic")
    assert floor(work, "bus", rates) == Floor(4, "bus")
    assert floor(work, "both", rates) == Floor(pytest.approx(3), "bus")
    del gpu["upload"]
    assert floor(work, "bus", rates) is None


def test_the_hosts_ceilings_are_measured(monkeypatch):
    monkeypatch.setattr(ceilings, "_HOST_ELEMENTS", 2**12)
    monkeypatch.setattr(ceilings, "_STEPS", 16)
    assert [name for name, rate in ceilings.host() if rate] == [
        "read",
        "copy",
        "float32",
        "float64",
    ]


def test_a_ceiling_that_cannot_be_measured_is_noted():
    failing = ceilings.Ceilings()
    assert failing.rates("moon") == {}
    assert "KeyError" in failing.problems["moon"]


def test_small_calls_are_checked(tmp_path):
    benchmark(tmp_path, "--suite", "calls")
    checks = suites(tmp_path)["calls"]["checks"]
    assert len(checks) == 5 and all(check["holds"] for check in checks)


def test_fresh_processes(tmp_path):
    assert benchmark(tmp_path, "--suite", "startup", "--peer", "numpy").returncode == 0
    startup = suites(tmp_path)["startup"]
    assert [race["workload"] for race in startup["races"]] == ["first_call", "import"]
    assert [check["holds"] for check in startup["checks"]] == [True, True]


@pytest.mark.parametrize(("name", "status"), [("NumPy", 0), ("abreast", 1)])
def test_a_failure_or_an_absence_is_reported_and_not_timed(tmp_path, name, status):
    options = ["--suite", "cpu", "--workload", "dot", "--peer", "numpy", "--peer", "numexpr"]
    prelude = "sys.modules['numexpr'] = None\n" + replacing(f"with_{name.lower()}", PEER)
    narrows = name == "abreast" and "+avx2" in vectors.processor()[1]
    options += ["--vectors", "avx2" if narrows else "native"]  # A run of its own would cost more.
    done = benchmark(tmp_path, *options, prelude=prelude)
    assert not narrows or "haswell, 256-bit vectors" in done.stdout
    assert done.returncode == status
    assert "Skipped numexpr" in done.stdout
    assert f"{name} (wrong) failed on dot: wrong result" in done.stdout
    assert f"{name} (broken) failed on dot: ZeroDivisionError" in done.stdout
    (race,) = suites(tmp_path)["cpu"]["races"]
    assert {each["contestant"] for each in race["timings"] if each["seconds"]} == (
        {"abreast", "NumPy"} - {name}
    )


def test_choosing_nothing_is_a_mistake(tmp_path):
    options = ["--suite", "gpu", "--workload", "import", "--out", str(tmp_path)]
    done = CliRunner().invoke(main, options, env=dict.fromkeys(_PEER_SETTINGS))
    assert done.exit_code == 2
    assert "none of those workloads" in done.output


@pytest.mark.skipif(len(ab.devices()) == 1, reason="needs CUDA or OpenCL")
def test_the_managed_suite_and_its_chart(tmp_path):
    done = benchmark(tmp_path, "--suite", "managed", "--peer", "numpy", charts=True)
    assert done.returncode == 0 and "failed" not in done.stdout
    races = suites(tmp_path)["managed"]["races"]
    assert len(races) == 20
    assert all(race["ratio"] for race in races[:-3])
    if find_spec("matplotlib"):
        from benchmarks import size_chart  # noqa: PLC0415

        (tmp_path / "sizes.png").unlink()
        CliRunner().invoke(size_chart.main, [str(tmp_path / "results.json")])
        published(tmp_path, "--chart", tmp_path / "ratios.png")
        for name in ("results.png", "sizes.png", "ratios.png"):
            assert (tmp_path / name).read_bytes().startswith(b"\x89PNG")


def test_the_plain_python_everyday_and_scaling_suites(tmp_path):
    options = [f"--suite={name}" for name in ("offload", "sizes", "everyday", "scaling")]
    options += [f"--workload={name}" for name in (*OffloadSuite.workloads, "softmax", "checksums")]
    done = benchmark(tmp_path, *options)
    assert "failed" not in done.stdout
    assert [len(suite["races"]) for suite in suites(tmp_path).values()] == [11, 12, 7, 0]
    assert done.returncode == 0 and done.stdout.count("the geometric mean is") == 2
    assert "1,000 to 10,000 elements" in done.stdout or suites(tmp_path)["scaling"]["skipped"]
    tables = published(tmp_path)
    assert "| under `fuse` | 64 | 200 | 1,000 | 5,000 |" in tables
    assert tables.count("the geometric mean is") == 2


def test_compiling_is_timed_at_four_sizes(monkeypatch):
    monkeypatch.setattr(scaling, "_COMPILED", {"sums": (2, "x += y", False)})
    suite, options = scaling.ScalingSuite(), Options(("compiling",), rounds=1)
    (check,) = suite.run(options, Section("", "", ""))
    assert check.found.startswith("2, 4, 8, 16 steps")
