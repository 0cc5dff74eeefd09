"""Reads the handwritten digits that the examples share, and draws them in a terminal."""

import gzip
from pathlib import Path

import numpy as np

SAMPLE = Path(__file__).resolve().parents[2] / "crates/cli/mnist-sample"

Digits = tuple[np.ndarray, np.ndarray]


def load(folder: Path = SAMPLE) -> tuple[Digits, Digits]:
    """Images from 0 to 1 and their labels, for training and for testing, from a folder with MNIST's four files."""

    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / f"{name}-ubyte.gz").read_bytes()), "uint8", offset=header)

    def part(name: str) -> Digits:
        images = read(f"{name}-images-idx3", 16).reshape(-1, 28, 28)
        return images.astype("float32") / 255, read(f"{name}-labels-idx1", 8)

    return part("train"), part("t10k")


def draw(images: np.ndarray) -> None:
    """Prints images side by side. A character is twice as tall as it is wide, so it stands for two rows."""
    strip = np.hstack(list(images.reshape(-1, 14, 2, 28).mean(axis=2)))
    for row in strip:
        print("".join(" .:+#"[round(4 * value)] for value in row).rstrip())
