"""Encipher a file with ChaCha20 (RFC 8439), a thread for each 64 bytes. Doing it again undoes it.

python examples/chacha20.py notes.txt        # writes notes.txt.chacha20, and prints the key
python examples/chacha20.py notes.txt.chacha20 --key KEY -o copy.txt

This shows a kernel, and is not a tool for secrets: it does not authenticate, and a key must never
be used with the same nonce for two files.
"""

import argparse
import secrets
import sys
from pathlib import Path

import numpy as np

import abreast as ab
from abreast import simt

KEY_BYTES, NONCE_BYTES, BLOCK_BYTES = 32, 12, 64
KNOWN_ANSWER = bytes.fromhex("76b8e0ada0f13d90405d6ae55386bd28")
"""How the stream begins if the key, nonce and counter are zero."""


def rotate(x, bits):
    return x << bits | x >> (32 - bits)


def quarter_round(a, b, c, d):
    for first, second in ((16, 12), (8, 7)):
        a += b
        d = rotate(d ^ a, first)
        c += d
        b = rotate(b ^ c, second)
    return a, b, c, d


def mix(x, a, b, c, d):
    x[a], x[b], x[c], x[d] = quarter_round(x[a], x[b], x[c], x[d])


@ab.kernel
def add_stream(blocks, start):
    block = simt.grid(1)
    if block >= len(blocks):
        return

    def initial(i):
        return np.uint32(block) if i == 12 else start[i]

    x = simt.local.array(16, np.uint32)
    for i in range(16):
        x[i] = initial(i)
    for _ in range(10):
        for i in (0, 1, 2, 3):
            mix(x, i, 4 + i, 8 + i, 12 + i)
        for i in (0, 1, 2, 3):
            mix(x, i, 4 + (i + 1) % 4, 8 + (i + 2) % 4, 12 + (i + 3) % 4)
    for i in range(16):
        blocks[block, i] ^= x[i] + initial(i)


def chacha20(data: bytes, key: bytes, nonce: bytes) -> bytes:
    start = np.frombuffer(b"expand 32-byte k" + key + bytes(4) + nonce, "<u4")
    padded = bytearray(data + bytes(-len(data) % BLOCK_BYTES))
    blocks = np.frombuffer(padded, "<u4").reshape(-1, 16)
    add_stream.forall(len(blocks))(blocks, start)
    return bytes(padded[: len(data)])


def hexadecimal(length):
    def parse(text):
        try:
            if len(value := bytes.fromhex(text)) == length:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"give {2 * length} hexadecimal digits")

    return parse


def parse_arguments():
    parser = argparse.ArgumentParser(description="Encipher or decipher a file with ChaCha20.")
    parser.add_argument("file", type=Path)
    parser.add_argument("-k", "--key", type=hexadecimal(KEY_BYTES), help="default: a random one")
    parser.add_argument(
        "-n",
        "--nonce",
        type=hexadecimal(NONCE_BYTES),
        default=bytes(NONCE_BYTES),
        help="default: 0",
    )
    parser.add_argument("-o", "--output", type=Path, help="default: FILE.chacha20")
    return parser.parse_args()


def main():
    args = parse_arguments()
    key = args.key or secrets.token_bytes(KEY_BYTES)
    output = args.output or Path(f"{args.file}.chacha20")
    data = args.file.read_bytes()
    if output.exists() and output.samefile(args.file):
        sys.exit(f"{output} is the input: choose another --output")

    assert chacha20(bytes(16), bytes(KEY_BYTES), bytes(NONCE_BYTES)) == KNOWN_ANSWER
    output.write_bytes(chacha20(data, key, args.nonce))
    print(f"Wrote {len(data):,} bytes to {output}")
    if not args.key:
        print(f"The key is {key.hex()}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
