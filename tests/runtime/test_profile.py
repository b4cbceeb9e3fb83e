"""The timeline."""

import json

import numpy as np
import pytest
from oracle import python

import abreast as ab


def events_in(path):
    events = json.loads(path.read_text())["traceEvents"]
    devices = {x["pid"]: x["args"]["name"] for x in events if x["ph"] == "M"}
    timed = [x for x in events if x["ph"] == "X"]
    assert all(x["dur"] >= 0 and devices[x["pid"]] == x["args"]["device"] for x in timed)
    return [(x["cat"], x["args"]["device"], x["args"]["line"]) for x in timed]


def test_work_is_shown_by_device_and_line(remote, tmp_path):
    first = test_work_is_shown_by_device_and_line.__code__.co_firstlineno
    with pytest.raises(KeyError), ab.profile(tmp_path / "trace.json"):
        x = ab.map(lambda v: v * 31 - 17, np.ones(9))
        x.numpy()
        raise KeyError
    written = [(kind, remote, first + 3) for kind in ("compile", "upload", "kernel")]
    assert events_in(tmp_path / "trace.json") == [*written, ("download", remote, first + 4)]


def test_a_file_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    with pytest.raises(ab.ConfigError, match="absent"):
        ab.profile(tmp_path / "absent" / "trace.json")


def test_run_writes_one(tmp_path):
    (script := tmp_path / "job.py").write_text("\nprint(sum(x * x for x in range(100)))")
    trace = tmp_path / "trace.json"
    python(["-m", "abreast", "run", "--profile", trace, script], ABREAST_DEVICE="cpu")
    assert ("kernel", "cpu", 2) in events_in(trace)
