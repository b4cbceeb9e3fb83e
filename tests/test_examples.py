"""Each example runs as a script. It checks its own answer, and fails if that is wrong."""

import struct
import zlib
from pathlib import Path

import pytest
from oracle import python

EXAMPLES = Path(__file__).parents[1] / "examples"
EVERY_BYTE = bytes(range(256)) * 5


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(name, *args, **options):
    return python([EXAMPLES / name], *args, **options)


@pytest.mark.parametrize(
    "name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {"cipher.py", "julia.py"})
)
def test_runs_with_no_arguments(name):
    assert example(name).stdout


def test_julia_writes_a_png():
    example("julia.py")
    data = Path("julia.png").read_bytes()
    assert data.startswith(b"\x89PNG\r\n\x1a\n")
    width, height = struct.unpack_from(">2I", data, data.index(b"IHDR") + 4)
    rows = zlib.decompressobj().decompress(data[data.index(b"IDAT") + 4 :])
    assert len(rows) == height * (1 + 3 * width)
    assert len(set(rows)) > 100


@pytest.mark.parametrize(("data", "expected"), [(b"HAL\xff", b"IBM\x00"), (b"", b"")])
def test_cipher_shifts_by_one(data, expected):
    Path("plain").write_bytes(data)
    example("cipher.py", "plain")
    assert Path("plain.enciphered").read_bytes() == expected


@pytest.mark.parametrize("key", [-3, 10**30 + 7])
def test_deciphering_undoes_any_key(key):
    Path("plain").write_bytes(EVERY_BYTE)
    example("cipher.py", "plain", "--key", key, "--output", "secret")
    assert Path("secret").read_bytes() == bytes((x + key) % 256 for x in EVERY_BYTE)
    example("cipher.py", "secret", "--key", key, "--decipher")
    assert Path("secret.deciphered").read_bytes() == EVERY_BYTE


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["absent"], "'absent'"),
        (["plain", "-o", "plain"], "is the input"),
        (["plain", "-o", "link"], "is the input"),
        (["plain", "-o", "absent/secret"], "absent"),
    ],
)
def test_cipher_refuses_with_a_message_and_leaves_its_input(args, message):
    Path("plain").write_bytes(EVERY_BYTE)
    Path("link").hardlink_to("plain")
    done = example("cipher.py", *args, check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert Path("plain").read_bytes() == EVERY_BYTE
