"""Writes quantized.txt: what the `gguf` package makes of random blocks, and of floats. Run it in this folder.

Each line is `name | what went in | what came out`, as hexadecimal bytes.
"""

from pathlib import Path

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, dequantize, quantize

# Where a block has its halves, which random bytes could make infinite.
HALVES = {"q4_0": [0], "q5_0": [0], "q5_1": [0, 2], "q8_0": [0], "q4_k": [0, 2], "q5_k": [0, 2], "q6_k": [208]}
HALVES["q4_1"] = [0, 2]

rng = np.random.default_rng(0)
lines = []
for name, places in HALVES.items():
    kind = GGMLQuantizationType[name.upper()]
    length, size = GGML_QUANT_SIZES[kind]
    # Two rows. Short blocks end within the second 256 elements.
    blocks = rng.integers(0, 256, (10 if length == 32 else 2, size), np.uint8)
    for place in places:
        halves = rng.normal(0, 0.1 if length == 32 else 0.001, (len(blocks), 1)).astype("<f2")
        # A denormal half is an ordinary f32.
        halves[-1] = 3e-6
        blocks[:, place : place + 2] = halves.view(np.uint8)
    lines.append((name, blocks, dequantize(blocks, kind).astype("<f4")))

floats = rng.normal(0, 1, (6, 32)).astype("<f4")
floats[1] = 0
# Halves to round, and two numbers of the greatest magnitude.
floats[2] = np.arange(32) - 15.5
floats[2, 0], floats[2, 9] = 127, -127
floats[3] = np.arange(32) / 2 - 8
floats[4] *= 1e-6
for name in ["q4_0", "q8_0"]:
    lines.append((f"to {name}", floats, quantize(floats, GGMLQuantizationType[name.upper()])))
Path("quantized.txt").write_text("".join(f"{n} | {a.tobytes().hex()} | {b.tobytes().hex()}\n" for n, a, b in lines))
