"""The socket, its protocol and `abreast ctl`."""

import json
import os
import signal
import socket
import stat
import sys
import threading
from pathlib import Path

import pytest
from oracle import python

import abreast as ab
from abreast import config
from abreast.switching.remote import server

EXAMPLE = Path(__file__).parents[2] / "examples" / "service.py"
SERVICE = """
import os, sys
from concurrent.futures import ThreadPoolExecutor
import abreast as ab

@ab.switchable
def combine(a, b): return a + b

def power(a, b): return a**b

combine.add("mul", "operator:mul")
worker = ThreadPoolExecutor(1, "worker")
worker.submit(int)
print(ab.control.serve(), flush=True)
for line in sys.stdin:
    print(combine(5, 3), worker.submit(combine, 5, 3).result(), flush=True)
"""
FORKING = """
import os, sys
import abreast as ab

ab.control.serve()
if not os.fork():
    sys.exit()  # Which must leave the parent's socket alone.
os.wait()
if os.fork():
    os.wait()
print(os.getpid(), flush=True)
input()
print(ab.control.serve().name, flush=True)
input()
"""


@pytest.fixture
def service(start, tmp_path):
    (tmp_path / "pricing.py").write_text(SERVICE)
    return start(sys.executable, tmp_path / "pricing.py")


@pytest.fixture
def negate():
    made = ab.switchable(name="negate")(lambda x: -x)
    made.add("abs", abs)
    return made


def connect(path=None):
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(30)
    connection.connect(str(path or ab.control.serve()))
    return connection


def replies(data):
    with connect() as connection:
        connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)
        return [json.loads(line) for line in connection.makefile("rb")]


def test_steering_a_service(service, ctl, cc, monkeypatch, sockets):
    (listed,) = ctl()["processes"]
    assert (listed["pid"], listed["kind"]) == (service.pid, "python")
    assert "pricing.py" in ctl.text()
    assert service.ask() == "8 8"
    assert "operator:mul" in service.ctl.text() and "not loaded" in service.ctl.text("list")

    service.ctl("select", "combine", "mul", "--thread", "worker_0")
    assert service.ask() == "8 15"
    assert "thread worker_0" in service.ctl.text("list")
    service.ctl("add", "combine", "power", "pricing:power")
    service.ctl("select", "__main__:combine", "power")
    assert service.ask() == "125 15"
    worker = service.ctl("list")["threads"][1]["id"]
    service.ctl("select", "combine", "--thread", worker)
    assert service.ask() == "125 125"

    assert "the switchable itself" in service.ctl.refusal("add", "combine", "x", "pricing:combine")

    source = "int sub(int a, int b) { return a - b; } int both(int a, int b) { return a & b; }"
    monkeypatch.chdir(cc("libops.so", source).parent)
    assert "C types" in service.ctl.refusal("add", "combine", "sub", "libops.so:sub")
    service.ctl("add", "combine", "sub", "libops.so:sub", "--restype=int", "--argtypes=int, int")
    service.ctl("add", "combine", "both", "./libops.so:both")
    service.ctl("select", "combine", "sub")
    service.ctl("select", "combine", "both", "--thread", worker)
    assert service.ask() == "2 1"
    service.ctl("remove", "combine", "sub")
    assert service.ask() == "8 1"

    assert service.ctl("stats")["stats"]["compiles"] == 0
    assert "bytes_to_host" in service.ctl.text("stats")
    service.stdin.close()
    assert (service.wait(), list(sockets.iterdir())) == (0, [])


def test_it_is_off_until_it_is_asked_for(negate, ctl, sockets):
    assert list(sockets.iterdir()) == []
    assert "has no control socket" in ctl.refusal(os.getpid(), "list")
    assert ab.control.serve() == ab.control.serve() == sockets / f"{os.getpid()}.sock"
    assert ctl(os.getpid(), "select", "negate", "abs")["ok"]
    ab.control.stop()
    assert json.loads(ctl.refusal(os.getpid(), "--json", "list"))["ok"] is False
    assert negate(-1) == negate(1)


def test_refusals_leave_the_selection(here, negate, module):
    module("quitting", "raise SystemExit('no')")
    here("select", "negate", "abs")
    for words, message in [
        ("select nothing abs", "no switchable is named 'nothing'"),
        ("select negate [/fast]", "no implementation '[/fast]'"),
        ("select negate default --thread nobody", "no running thread 'nobody'"),
        ("add negate x operator:add", "does not fit"),
        ("add negate x quitting:f", "cannot be imported: SystemExit"),
        ("add negate x libabsent.so:f --restype int --argtypes int", "cannot be loaded"),
        ("remove negate default", "cannot be removed"),
        ("restore cos", "cos is not relinked"),
    ]:
        assert message in here.refusal(*words.split())
    assert (negate.implementations, negate(2)) == (("default", "abs"), 2)


def test_a_selection_for_no_thread_loads_nothing(here, negate):
    here("add", "negate", "positive", "operator:pos")
    assert "no running thread" in here.refusal("select", "negate", "positive", "--thread", "nobody")
    assert "operator:pos" in (row := here.text("select", "negate", "abs").splitlines()[-1])
    assert "not loaded" in row


def test_a_connection_outlives_malformed_requests(negate):
    requests = {
        b"select negate abs": "not a JSON object",
        b"\xff\xfe\xfd": "not a JSON object",
        b"[" * 20_000: "not a JSON object",
        b"[1]": "not a JSON object",
        b"{}": "no command None",
        b'{"command": "__init__"}': "no command '__init__'",
        b'{"command": "select"}': "missing a required argument: 'name'",
        b'{"command": "stats", "all": true}': "unexpected keyword argument 'all'",
        b'{"command": "select", "name": ["negate"]}': "name cannot be ['negate']",
        b'{"command": "device", "devices": "cpu"}': "devices cannot be 'cpu'",
    }
    good = b'{"command": "select", "name": "negate", "implementation": "abs"}'
    *refused, last = replies(b"\n".join([*requests, good]))
    for reply, message in zip(refused, requests.values(), strict=True):
        assert reply["ok"] is False and message in reply["error"]
    assert (last["ok"], negate(2)) == (True, 2)


def test_a_deeply_nested_request_does_not_overflow_a_small_stack(start):
    small = "import sys, threading; sys.setrecursionlimit(10**5); threading.stack_size(2**19)"
    service = start(sys.executable, "-c", small + SERVICE)
    with connect(service.greeting) as connection:
        connection.sendall(b"[" * 60_000 + b"\n")
        assert b"not a JSON object" in connection.makefile("rb").readline()
    assert service.ask() == "8 8"


def test_an_oversized_request(here):
    (reply,) = replies(b" " * 5_000_000 + b'{"command": "stats"}\n')
    assert "longer than 65,536 bytes" in reply["error"]
    assert here("stats")["ok"]


def test_a_stalled_request_is_refused_and_holds_up_no_other(here, monkeypatch):
    with connect() as patient:
        patient.sendall(b'{"command": ')
        assert here("stats")["ok"]
        patient.sendall(b'"stats"}\n')
        assert json.loads(patient.makefile("rb").readline())["ok"]
    monkeypatch.setattr(server, "STALL_SECONDS", 0.2)
    with connect() as stalled:
        stalled.sendall(b'{"command": ')
        assert "no whole request" in json.loads(stalled.makefile("rb").read())["error"]


def test_too_many_connections(ctl):
    held = [connect() for _ in range(32)]
    assert "too many connections" in ctl.refusal(os.getpid(), "stats")
    for connection in held:
        connection.close()


def test_a_peer_of_another_user_is_refused(negate, monkeypatch):
    ab.control.serve()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with connect() as connection:
        assert "another user" in json.loads(connection.makefile("rb").readline())["error"]


@pytest.mark.parametrize("variable", ["XDG_RUNTIME_DIR", "TMPDIR"])
def test_the_usual_folder_is_private_to_the_user(variable, sockets):
    script = "import abreast as ab; path = ab.control.serve(); print(path, path.stat().st_mode)"
    environment = {"ABREAST_CONTROL_DIR": None, "XDG_RUNTIME_DIR": None, variable: sockets}
    path, mode = python(script, **environment).stdout.split()
    assert Path(path).parent == sockets / f"abreast-{os.geteuid()}"
    assert (stat.S_IMODE(Path(path).parent.stat().st_mode), int(mode) & 0o777) == (0o700, 0o600)


@pytest.mark.parametrize("name", ["open", "link", "long" * 30], ids=lambda name: name[:4])
def test_an_unfit_folder_is_refused(name, sockets):
    (sockets / "open").mkdir()
    (sockets / "open").chmod(0o755)
    (sockets / "link").symlink_to(sockets)
    config.CONTROL_DIR.set(sockets / name)
    with pytest.raises(ab.ConfigError, match="ABREAST_CONTROL_DIR"):
        ab.control.serve()


def test_stale_sockets_are_cleaned_up(service, ctl, sockets):
    service.kill()
    service.wait()
    assert Path(service.greeting).exists()
    assert ctl() == {"processes": []}
    assert list(sockets.iterdir()) == []
    with socket.socket(socket.AF_UNIX) as earlier:
        earlier.bind(str(sockets / f"{os.getpid()}.sock"))
    ab.control.serve()
    assert [each["pid"] for each in ctl()["processes"]] == [os.getpid()]


def test_a_forked_child_does_not_answer_for_its_parent(start, ctl):
    parent = start(sys.executable, "-c", FORKING)
    child = int(parent.greeting)
    assert [each["pid"] for each in ctl()["processes"]] == [parent.pid]
    assert "has no control socket" in ctl.refusal(child, "list")
    os.kill(parent.pid, signal.SIGKILL)
    parent.wait()
    assert "has no control socket" in parent.ctl.refusal("list")
    assert parent.ask() == f"{child}.sock"
    assert [each["pid"] for each in ctl()["processes"]] == [child]
    parent.ask()


def test_stopping_ends_its_threads():
    with connect() as connection:
        connection.sendall(b'{"command": "info"}\n')
        assert json.loads(connection.makefile("rb").readline())["protocol"] == 1
        ours = [x for x in threading.enumerate() if x.name == server.THREAD_NAME]
        ab.control.stop()
        for thread in ours:
            thread.join(30)
    assert ours and not any(thread.is_alive() for thread in ours)


def test_a_connection_that_stopping_missed_carries_out_nothing(negate):
    (closed := server.Server()).close()
    closed._listener.close()
    ours, theirs = socket.socketpair()
    with ours:
        ours.sendall(b'{"command": "select", "name": "negate", "implementation": "abs"}\n')
        closed._converse(theirs, ab.control._commands)
        assert (ours.recv(100), negate.selected) == (b"", "default")


def test_the_example_can_be_steered(start):
    """tests/test_examples.py runs its tour of every device."""
    example = start(sys.executable, EXAMPLE, "--serve")
    example.ctl(*example.greeting.split()[4:])
    while not example.ctl("stats")["stats"]["launches"].get("cpu"):
        pass
    example.send_signal(signal.SIGINT)
    assert "answers were right" in example.stdout.read()
    assert example.wait() == 0
