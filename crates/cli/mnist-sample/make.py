"""Cuts the bundled sample from the whole of MNIST: python make.py FOLDER_WITH_THE_FOUR_GZ_FILES."""

import gzip
import math
import struct
import sys
from pathlib import Path

# Evenly spaced, since the two halves of the test set come from different writers.
EVERY = {"train": 12, "t10k": 10}


def thin(idx: bytes, every: int) -> bytes:
    """Keeps one sample in `every` of an idx file of bytes."""
    rank = idx[3]
    count, *shape = struct.unpack_from(f">{rank}I", idx, 4)
    start, width = 4 + 4 * rank, math.prod(shape)
    rows = [idx[start + row * width : start + (row + 1) * width] for row in range(0, count, every)]
    return idx[:4] + struct.pack(f">{rank}I", len(rows), *shape) + b"".join(rows)


def main() -> None:
    for part, every in EVERY.items():
        for name in (f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"):
            whole = gzip.decompress((Path(sys.argv[1]) / name).read_bytes())
            Path(__file__).with_name(name).write_bytes(gzip.compress(thin(whole, every), mtime=0))


if __name__ == "__main__":
    main()
