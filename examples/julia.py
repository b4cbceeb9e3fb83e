"""Draw a Julia set: `python examples/julia.py [OUTPUT]` writes julia.png, or OUTPUT."""

import argparse
import math
import struct
import sys
import zlib
from pathlib import Path

import numpy as np

import abreast as ab

WIDTH, HEIGHT = 1600, 1000
ITERATIONS = 300
C = -0.8 + 0.156j


def escape_time(row, column):
    z = complex(column - WIDTH / 2, HEIGHT / 2 - row) * (3.2 / WIDTH)
    count = 0
    while count < ITERATIONS and z.real * z.real + z.imag * z.imag <= 4:
        z = z * z + C
        count += 1
    return count


def colour(count):
    """Red, green and blue, from dark blue through to pale gold."""
    t = count / ITERATIONS
    return np.uint8(255 * t), np.uint8(235 * t**0.7), np.uint8(190 * math.sin(2.4 * math.sqrt(t)))


def png(pixels):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    height, width, _ = pixels.shape
    header = chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, 2, 0, 0, 0))  # 8-bit RGB
    rows = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")


def main():
    parser = argparse.ArgumentParser(description="Draw a Julia set as a PNG file.")
    parser.add_argument("output", nargs="?", type=Path, default="julia.png")
    output = parser.parse_args().output

    counts = ab.tabulate(escape_time, (HEIGHT, WIDTH))
    middle = HEIGHT // 2
    expected = [escape_time(middle, column) for column in range(WIDTH)]
    # Orbits are chaotic, and some builds of Python round a complex product differently.
    assert np.mean(counts[middle].numpy() == expected) > 0.99

    output.write_bytes(png(np.dstack(ab.map(colour, counts))))
    print(f"Wrote {output}")


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
