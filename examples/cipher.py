"""Shift every byte of a file by a key, or shift it back.

python examples/cipher.py notes.txt                   # writes notes.txt.enciphered
python examples/cipher.py notes.txt.enciphered -d -o copy.txt
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import abreast as ab


def shift(data: bytes, key: int) -> bytes:
    return ab.fromiter(((x + key) % 256 for x in data), np.uint8).numpy().tobytes()


def parse_arguments():
    parser = argparse.ArgumentParser(description="Shift every byte of a file by a key.")
    parser.add_argument("file", type=Path)
    parser.add_argument("-k", "--key", type=int, default=1, help="the shift (default: 1)")
    parser.add_argument("-d", "--decipher", action="store_true", help="shift the other way")
    parser.add_argument(
        "-o", "--output", type=Path, help="default: FILE.enciphered, or FILE.deciphered"
    )
    return parser.parse_args()


def main():
    args = parse_arguments()
    key = (-args.key if args.decipher else args.key) % 256
    output = args.output or Path(f"{args.file}.{'de' if args.decipher else 'en'}ciphered")
    data = args.file.read_bytes()
    if output.exists() and output.samefile(args.file):
        sys.exit(f"{output} is the input: choose another --output")

    shifted = shift(data, key)
    assert shifted == data.translate(bytes((x + key) % 256 for x in range(256)))

    output.write_bytes(shifted)
    print(f"Wrote {len(shifted):,} bytes to {output}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
