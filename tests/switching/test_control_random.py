"""Clients that send good and bad requests in pieces, by turns. PROGRAM_SEEDS=a:b picks others."""

import contextlib
import json
import os
import random
import socket
import threading

import pytest

import abreast as ab
from abreast import config
from abreast.runtime import registry
from abreast.switching import switchables
from abreast.switching.remote import server
from abreast.switching.remote.protocol import MAX_REQUEST_BYTES

SEEDS = range(*map(int, os.environ.get("PROGRAM_SEEDS", "0:12").split(":")))
NAMES = ["alpha", "bravo", "charlie", "delta"]
STEERED = """
def double(x): return 2 * x
def triple(x): return 3 * x
def pair(x, y): return x, y
number = 1
"""
# No text here, and no small change to one, names a module or a library that is not the test's own.
TEXTS = [
    *["", " ", ":", "::", "a:", ":a", ".:.", "é:ü", "\ud800", "\udcff:f", "\n", "%s{}", "9" * 5000],
    *["x" * 20_000, "x" * 300 + ":f", "default", "steered", "steered:", "steered:absent"],
    *["steered:number", "steered:pair", "steered.absent:f", "steered:double.__code__", "*"],
    *["/:f", "./absent.so:f", "./\ud800.so:f", "./steered.py:f"],
]
TYPES = ["int", "void", "void*", "char**", "wchar*", "buffer", "*", "* *", "int" + "*" * 3000]
NOT_TEXTS = [True, 1.5, float("nan"), "a\0b", {}, {"command": "info"}, [[]], [None], [1]]
NOT_OBJECTS = [
    *[b"", b"\r", b"null", b"[]", b'"info"', b"{", b"{}{}", b"\xff\xfe{", b"\0" * 9, b"1" * 9000],
    *[b"[" * 250 + b"]" * 250, b'{"a":' * 9000, b"{'command': 'info'}", b'{"command": "info",}'],
]


def well_formed(rng, name):
    implementation = rng.choice(["default", "two", "three"])
    function = rng.choice(["steered:double", "steered:triple"])
    subject = {"name": name, "implementation": implementation}
    types = {"restype": rng.choice(TYPES[:3]), "argtypes": rng.sample(TYPES, rng.randrange(3))}
    return rng.choice(
        [
            {"command": rng.choice(["info", "list", "stats", "restore"])},
            {"command": "select", **subject},
            {"command": "select", **subject, "thread": threading.current_thread().name},
            {"command": "add", **subject, "source": function},
            {"command": "add", **subject, "source": "./absent.so:f", **types},
            {"command": "remove", **subject},
            {"command": "device", "devices": ["auto"]},
            {"command": "redirect", "name": "steered:double", "target": function},
            {"command": "relink", "name": "absent", "target": "./absent.so:f"},
            {"command": "restore", "name": "steered:double"},
        ]
    )


def request(rng, name):
    """A line, and whether it must be refused."""
    fields = well_formed(rng, name)
    field, line = rng.choice([*fields]), json.dumps(fields).encode()
    at = rng.randrange(len(line))
    match rng.randrange(10):
        case 0:
            return rng.choice(NOT_OBJECTS), True
        case 1:
            return line[:at], True
        case 2:
            noise = rng.randbytes(rng.randrange(3)).replace(b"\n", b"")
            return line[:at] + noise + line[at + rng.randrange(2) :], False
        case 3:
            return json.dumps(fields | {field: rng.choice(NOT_TEXTS)}).encode(), True
        case 4:
            return json.dumps(fields | {rng.choice(["self", *TEXTS]): "x"}).encode(), True
        case 5 | 6:
            text = rng.choice(TEXTS)
            listed = [text] * rng.randrange(3) if isinstance(fields[field], list) else text
            return json.dumps(fields | {field: listed}).encode(), False
        case 7:
            return json.dumps(fields | {field: rng.choice([None, -1, 10**30, []])}).encode(), False
        case 8 if rng.random() < 0.4:
            excess = rng.choice([-1, 0, 1, 2, 100_000])
            return line.ljust(MAX_REQUEST_BYTES + excess), excess > 0
    return line, False


def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(60)
    connection.connect(str(ab.control.serve()))
    return connection


def checked(reply):
    """A refusal is one that was foreseen, with a remedy."""
    assert reply["ok"] is True or (reply["ok"] is False and reply["remedy"]), reply
    return reply


def converse(rng, switchable):
    """One client, which alone steers that switchable. It yields when another may have a turn."""
    requests = [request(rng, switchable.name) for _ in range(rng.randrange(20))]
    unsent = b"".join(line + b"\n" for line, _ in requests)
    with connect() as connection, connection.makefile("rb") as replies:
        while unsent:
            size = rng.choice([1, 7, 60, 60, 300]) if b"\n" in unsent[:300] else 30_000
            piece, unsent = unsent[:size], unsent[size:]
            before = switchables.describe(switchable)
            connection.sendall(piece)
            if rng.random() < 0.02:
                return  # With a request half sent, or replies unread.
            is_refused = True
            for _ in range(piece.count(b"\n")):
                line, must_be_refused = requests.pop(0)
                reply = checked(json.loads(replies.readline()))
                assert not (must_be_refused and reply["ok"]), line
                assert ("is longer than" in reply.get("error", "")) == is_oversized(line)
                if is_oversized(line):
                    assert replies.read() == b""
                    return
                if reply["ok"] and "switchables" in reply and "threads" not in reply:
                    assert [each["name"] for each in reply["switchables"]] == [switchable.name]
                is_refused &= not reply["ok"]
            assert not is_refused or switchables.describe(switchable) == before
            yield True
        connection.sendall(last := rng.choice([b"", b'{"command": "in', b'{"command": "info"}']))
        connection.shutdown(socket.SHUT_WR)
        outcomes = [checked(json.loads(line))["ok"] for line in replies]
        assert outcomes == ([last.endswith(b"}")] if last else [])


def is_oversized(line):
    return len(line) > MAX_REQUEST_BYTES


@contextlib.contextmanager
def nothing_leaks(steer):
    threads, descriptors = set(threading.enumerate()), len(os.listdir("/proc/self/fd"))
    yield
    assert steer("stats")["ok"]  # By now, each earlier connection has been given its thread.
    for thread in set(threading.enumerate()) - threads:
        thread.join(30)
        assert not thread.is_alive()
    assert len(os.listdir("/proc/self/fd")) <= descriptors


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("seed", SEEDS)
def test_each_request_is_answered_and_nothing_leaks(seed, here, module, monkeypatch, tmp_path):
    monkeypatch.setattr(server, "STALL_SECONDS", 120.0)
    monkeypatch.setattr(config.DEVICE, "_value", [])
    monkeypatch.setattr(registry, "_named", {})
    monkeypatch.chdir(tmp_path)
    module("steered", STEERED)
    __import__("steered")
    rng = random.Random(seed)
    steered = [ab.switchable(lambda x: x, name=name) for name in NAMES]
    with nothing_leaks(here):
        clients = [converse(rng, switchable) for switchable in steered]
        while clients:
            if not next(client := rng.choice(clients), False):
                clients.remove(client)
    assert all(switchable(1) in (1, 2, 3) for switchable in steered)
