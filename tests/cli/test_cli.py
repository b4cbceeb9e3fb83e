"""The `abreast` command, as a user runs it."""

import functools
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner
from oracle import python

import abreast as ab
from abreast import config
from abreast.backends.device import Missing
from abreast.cli import main, showcase
from abreast.runtime import registry

COLOURFUL = {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm", "NO_COLOR": None}


def abreast(*args, **options):
    return python(["-m", "abreast", *args], **options)


def invoke(*args, charset="utf-8", **environment):
    """Run the command in this process, so that a test can change what it finds."""
    return CliRunner(charset).invoke(main, args, env=environment, catch_exceptions=False)


@pytest.mark.parametrize(("name", "text"), [("prog.py", "print(1)"), ("tool", "\nimport os")])
def test_a_profile_does_not_overwrite_a_program(tmp_path, name, text):
    (script := tmp_path / name).write_text(text)
    result = invoke("run", "--profile", str(script), "100")
    assert result.exit_code == 1 and "is Python source" in result.output
    assert script.read_text() == text


def test_a_profile_replaces_an_earlier_one_whatever_its_name(tmp_path):
    for _ in range(2):
        with ab.profile(tmp_path / "odd.py"):
            pass
    assert "traceEvents" in json.loads((tmp_path / "odd.py").read_text())


def test_version():
    assert abreast("--version").stdout == f"abreast {ab.__version__}\n"


@pytest.mark.parametrize(
    ("args", "environment", "message"),
    [
        (["demo"], {"ABREAST_DEVICE": "[/gpu]"}, "there is no device '[/gpu]'"),
        (["devices"], {"ABREAST_DEVICE": "gpu"}, "Choose one of: auto, cpu"),
        (["run", "-m", "this"], {"ABREAST_THREADS": 0}, "ABREAST_THREADS cannot be '0'"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(args, environment, message):
    done = abreast(*args, check=False, **environment)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("args", "environment", "status", "message"),
    [
        (["demo"], {"ABREAST_THREADS": "many"}, 1, "ABREAST_THREADS cannot be 'many'"),
        (["calibrate"], {"ABREAST_MEMORY_LIMIT": "x"}, 1, "ABREAST_MEMORY_LIMIT cannot be 'x'"),
        (["cache", "purge"], {}, 2, "'purge' is not 'clear'"),
        (["dance"], {}, 2, "No such command"),
    ],
)
def test_failure_and_misuse_have_their_own_statuses(args, environment, status, message):
    result = invoke(*args, **environment)
    assert result.exit_code == status
    assert message in result.stderr


def test_a_program_that_is_run_can_still_change_the_settings(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os; os.environ['ABREAST_THREADS'] = '3'\n"
        "from abreast import config; print(config.THREADS.get())"
    )
    assert abreast("run", script, ABREAST_THREADS=2).stdout == "3\n"


def cache_into(output):
    """The status and the errors of a command whose output is buffered, as it is by default."""
    done = subprocess.run(
        [sys.executable, "-m", "abreast", "cache"],
        stdout=output,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONUNBUFFERED": ""},
        text=True,
    )
    return done.returncode, done.stderr


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_gets_a_message():
    with open("/dev/full", "w") as full:
        assert cache_into(full) == (1, "Error: No space left on device\n")


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        assert cache_into(pipe) == (1, "")


def test_help_cuts_no_summary_short():
    assert "...\n" not in invoke("--help", COLUMNS="80").output.partition("Commands:")[2]


def test_ctl_asks_for_a_missing_pid_except_to_give_help():
    refused = invoke("ctl", "--json", "stats")
    assert refused.exit_code == 2
    assert "Give a PID before 'stats'" in refused.output
    helped = invoke("ctl", "select", "--help")
    assert helped.exit_code == 0
    assert "--thread" in helped.output and "--json" in helped.output


@pytest.mark.parametrize("element", ["x" + " + x" * 2000, "-" * 20_000 + "x"], ids=["sum", "signs"])
def test_explain_refuses_an_expression_that_is_too_deep(tmp_path, element):
    script = tmp_path / "deep.py"
    script.write_text(f"[{element} for x in xs]")
    result = invoke("explain", str(script))
    assert result.exit_code == 1
    assert "nested too deeply" in result.output


def test_devices_lists_every_device():
    listed = json.loads(invoke("devices", "--json").output)["devices"]
    assert [each["name"] for each in listed] == [device.name for device in ab.devices()]
    output = invoke("devices").output
    assert all(device.description in output for device in ab.devices())


def test_devices_says_why_one_is_missing_and_what_to_run(monkeypatch):
    remedy = f'In {"a long folder " * 9}run: pip install ".[cuda]"'
    missing = Missing("cuda", "the packages are absent", remedy)
    monkeypatch.setitem(registry._discovered, "cuda", missing)
    output = invoke("devices").output
    assert missing.reason in output
    assert remedy in output
    assert missing._asdict() in json.loads(invoke("devices", "--json").output)["missing"]


def cache(folder, *args):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(config.CACHE_DIR, "_value", [])
        return json.loads(invoke("cache", "--json", *args, ABREAST_CACHE_DIR=str(folder)).stdout)


@pytest.mark.parametrize("clear", ["clear", "--clear"])
def test_clearing_the_cache_deletes_only_its_own_files(tmp_path, clear):
    python("import abreast as ab; ab.map(abs, [1, -2]).numpy()", ABREAST_CACHE_DIR=tmp_path)
    (entry,) = (tmp_path / "kernels").iterdir()
    entry.with_name(f"{entry.name}.0123456789abcdef").write_bytes(b"abr")
    kept = {tmp_path / "notes.txt", entry.with_name("my.kernel"), entry.with_name("a.kernel.txt")}
    for path in kept:
        path.write_text("mine")
    size = entry.stat().st_size + 3
    assert cache(tmp_path) == {"folder": str(entry.parent), "entries": 2, "bytes": size}
    after = cache(tmp_path, clear)
    assert (after["removed"], after["entries"], after["bytes"]) == (2, 0, 0)
    assert {path for path in tmp_path.rglob("*") if path.is_file()} == kept


def test_a_cache_that_does_not_exist_is_empty_and_is_not_made(tmp_path):
    assert cache(tmp_path / "absent", "clear")["entries"] == 0
    assert not (tmp_path / "absent").exists()


def test_a_path_is_printed_as_it_is(tmp_path):
    folder = tmp_path / "[bold]" / "[" / "red]:smile:"
    assert str(folder) in abreast("cache", ABREAST_CACHE_DIR=folder).stdout
    done = abreast("cache", ABREAST_CACHE_DIR=tmp_path / "café", PYTHONIOENCODING="ascii")
    assert r"caf\xe9" in done.stdout


def test_demo(tmp_path):
    output = abreast("demo", ABREAST_CACHE_DIR=tmp_path, COLUMNS=100).stdout
    assert "All results agree." in output
    for device in ab.devices():
        rows = re.findall(rf"{device.name} +[\d,.]+ +[\d,.]+x.* compiled", output)
        assert len(rows) == len(showcase.WORKLOADS)


@pytest.fixture
def small_demo(monkeypatch):
    monkeypatch.setattr(showcase, "WORKLOADS", [functools.partial(showcase.julia, 8, 8)])


def test_demo_prints_json_apart_from_its_progress(small_demo):
    result = invoke("demo", "--json")
    assert result.stderr == "Running 1 of 1: Julia set, 8 x 8...\n"
    (workload,) = json.loads(result.stdout)
    assert workload["title"] == "Julia set, 8 x 8"
    agreements = {run["device"]: run["agrees"] for run in workload["runs"]}
    assert agreements == {device.name: True for device in ab.devices()}


@pytest.mark.parametrize(("tolerance", "options"), [(0, []), (0.1, []), (0.1, ["--json"])])
def test_demo_fails_if_a_result_differs(monkeypatch, tolerance, options):
    liar = showcase.Workload("liar", "Python", lambda: [1.0], lambda: [2.0], tolerance)
    monkeypatch.setattr(showcase, "WORKLOADS", [lambda: liar])
    result = invoke("demo", *options)
    assert result.exit_code == 1
    assert "liar on cpu" in result.output
    assert "All results agree" not in result.output


@pytest.mark.parametrize("columns", ["0", "²", "40"])
def test_demo_loses_nothing_to_the_terminals_width(small_demo, columns):
    output = invoke("demo", COLUMNS=columns).output
    assert "All results agree." in output and "…" not in output


def test_ctrl_c_has_the_usual_status(monkeypatch):
    monkeypatch.setattr(showcase, "WORKLOADS", [lambda: signal.default_int_handler(0, None)])
    assert invoke("demo").exit_code == 130


def test_demo_draws_in_colour(small_demo):
    assert "▀" in invoke("demo", **COLOURFUL).output


@pytest.mark.parametrize(
    ("charset", "environment"),
    [("utf-8", {"FORCE_COLOR": None}), ("utf-8", {"NO_COLOR": "1"}), ("latin-1", {})],
)
def test_demo_draws_in_ascii_without_colour_or_unicode(small_demo, charset, environment):
    output = invoke("demo", charset=charset, **COLOURFUL | environment).output
    assert "@@" in output
    assert "▀" not in output
    assert "\\u" not in output
