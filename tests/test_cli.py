"""The `abreast` command, as a user runs it."""

import functools
import json
import re

import pytest
from click.testing import CliRunner
from oracle import python

import abreast as ab
from abreast.backends.device import Missing
from abreast.cli import main, showcase
from abreast.runtime import registry

COLOURFUL = {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm", "NO_COLOR": None}


def abreast(*args, **options):
    return python(["-m", "abreast", *args], **options)


def invoke(*args, charset="utf-8", **environment):
    """Run the command in this process, so that a test can change what it finds."""
    return CliRunner(charset).invoke(main, args, env=environment, catch_exceptions=False)


def test_version():
    assert abreast("--version").stdout == f"abreast {ab.__version__}\n"


@pytest.mark.parametrize(
    ("args", "environment", "message"),
    [
        (["demo"], {"ABREAST_DEVICE": "[/gpu]"}, "there is no device '[/gpu]'"),
        (["devices"], {"ABREAST_DEVICE": "gpu"}, "Choose one of: auto, cpu"),
        (["demo"], {"ABREAST_THREADS": "many"}, "ABREAST_THREADS cannot be 'many'"),
        (["cache", "purge"], {}, "'purge' is not 'clear'"),
        (["dance"], {}, "No such command"),
    ],
)
def test_a_mistake_gets_a_message_and_no_traceback(args, environment, message):
    done = abreast(*args, check=False, **environment)
    assert done.returncode != 0
    assert message in done.stderr
    assert "Traceback" not in done.stderr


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
    return json.loads(abreast("cache", "--json", *args, ABREAST_CACHE_DIR=folder).stdout)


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


@pytest.mark.parametrize("tolerance", [0, 0.1])
def test_demo_fails_if_a_result_differs(monkeypatch, tolerance):
    liar = showcase.Workload("liar", "Python", lambda: [1.0], lambda: [2.0], tolerance)
    monkeypatch.setattr(showcase, "WORKLOADS", [lambda: liar])
    result = invoke("demo")
    assert result.exit_code == 1
    assert "liar on cpu" in result.output
    assert "All results agree" not in result.output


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
