"""The switching suite at a tiny scale. What it checks is tested, and not how long it takes."""

import json
from pathlib import Path

from oracle import python


def test_every_workload_is_checked_and_timed(cc, tmp_path, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])
    options = ["--suite", "switching", "--scale", "0.001", "--rounds", "1", "--out", tmp_path]
    python(["-X", "utf8", "-m", "benchmarks"], *options)
    (suite,) = json.loads((tmp_path / "results.json").read_text())["suites"]
    timed = [race["workload"] for race in suite["races"] if race["ratio"]]
    assert timed == ["switchable_call"] * 4 + ["relinked_call"]
    assert [check["holds"] for check in suite["checks"]] == [True] * 3
