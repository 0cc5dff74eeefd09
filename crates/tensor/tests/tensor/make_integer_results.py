"""Writes integer_results.txt: what NumPy makes of the edges of each integer type. Run it in this folder."""

from pathlib import Path

import numpy as np

TYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32"]
BINARY = (
    "add subtract multiply floor_divide remainder maximum less "
    "bitwise_and bitwise_or bitwise_xor left_shift right_shift"
)

lines = []
with np.errstate(all="ignore"):
    for name in TYPES:
        info = np.iinfo(name)
        x = np.array([info.min, info.max // 2 + 1, info.max, -7 if info.min else 33, 0, 3, 8], name)
        results = {"x": x, "negative": -x, "abs": abs(x), "invert": ~x, "argsort": np.argsort(x, kind="stable")}
        results["mean_of_two"] = (x + x[::-1]) // 2
        results |= {function: getattr(np, function)(x[:, None], x) for function in BINARY.split()}
        results |= {to: x.astype(to) for to in TYPES}
        if info.bits < 32:
            results["sum"] = x.sum()
        lines += [f"{name} {what} " + " ".join(str(int(n)) for n in np.ravel(y)) for what, y in results.items()]
Path("integer_results.txt").write_text("\n".join(lines) + "\n")
