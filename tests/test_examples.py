"""Each example runs as a script. It checks its own answer, and fails if that is wrong."""

import struct
import zlib
from pathlib import Path

import pytest
from oracle import python

import abreast as ab

EXAMPLES = Path(__file__).parents[1] / "examples"
EVERY_BYTE = bytes(range(256)) * 5
TAKE_A_FILE = ["chacha20.py", "cipher.py"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def example(name, *args, **options):
    return python([EXAMPLES / name], *args, **options)


@pytest.mark.parametrize(
    "name", sorted({path.name for path in EXAMPLES.glob("*.py")} - {*TAKE_A_FILE, "julia.py"})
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


@pytest.mark.parametrize("device", [device.name for device in ab.devices()])
def test_chacha20_gives_a_known_block(device):
    """With the key, nonce and counter of RFC 8439, section 2.3.2. OpenSSL gives the same."""
    Path("zeros").write_bytes(bytes(128))
    key, nonce = bytes(range(32)).hex(), "000000090000004a00000000"
    example("chacha20.py", "zeros", "--key", key, "--nonce", nonce, ABREAST_DEVICE=device)
    assert Path("zeros.chacha20").read_bytes()[64:].hex() == (
        "10f1e7e4d13b5915500fdd1fa32071c4c7d1f4c733c068030422aa9ac3d46c4e"
        "d2826446079faa0914c2d705d98b02a2b5129cd1de164eb9cbd083e8a2503c4e"
    )


@pytest.mark.parametrize("data", [b"", EVERY_BYTE[:1001]], ids=len)
def test_chacha20_is_undone_by_the_key_that_it_prints(data):
    Path("plain").write_bytes(data)
    key = example("chacha20.py", "plain").stdout.split()[-1]
    assert (Path("plain.chacha20").read_bytes() == data) == (not data)
    example("chacha20.py", "plain.chacha20", "--key", key, "--output", "copy")
    assert Path("copy").read_bytes() == Path("plain").read_bytes() == data


@pytest.mark.parametrize("key", ["abcd", "z" * 64])
def test_chacha20_refuses_a_bad_key(key):
    assert "64 hexadecimal" in example("chacha20.py", "plain", "--key", key, check=False).stderr


@pytest.mark.parametrize("name", TAKE_A_FILE)
@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["absent"], "'absent'"),
        (["plain", "-o", "plain"], "is the input"),
        (["plain", "-o", "link"], "is the input"),
        (["plain", "-o", "absent/secret"], "absent"),
    ],
)
def test_a_cipher_refuses_with_a_message_and_leaves_its_input(name, args, message):
    Path("plain").write_bytes(EVERY_BYTE)
    Path("link").hardlink_to("plain")
    done = example(name, *args, check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert Path("plain").read_bytes() == EVERY_BYTE
