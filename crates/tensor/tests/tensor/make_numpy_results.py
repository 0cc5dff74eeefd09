"""Writes numpy_results.txt, which numpy.rs reads. Each line is `name | type | shape | elements`."""

import math
from pathlib import Path
from typing import Any

import numpy as np


def softmax(x: Any, axis: int) -> Any:
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def results() -> dict[str, Any]:
    generator = np.random.default_rng(0)
    x = generator.integers(-150, 150, (2, 3, 4)) / 64
    w = generator.integers(-150, 150, (4, 2)) / 64
    v = np.array([0.5, -1.5, 2.5, -0.75])
    n = np.array([[7, -7, 0], [2, 7, -3]])
    at = np.array([[2, 0], [2, 1]])
    holes = np.array([1.0, np.nan, -np.inf, 3.0, np.nan])
    empty = np.zeros((0, 3))
    erf = np.vectorize(math.erf)
    scattered = x.copy()
    np.add.at(scattered, (slice(None), at), np.take(x, at, 1) * 2)  # type: ignore[arg-type]
    labels = np.array([[3, 0, 1], [1, 1, 2]])
    return {
        "x": x,
        "w": w,
        "v": v,
        "n": n,
        "at": at,
        "labels": labels,
        "holes": holes,
        "arithmetic": (x + v) * x - 2 / v,
        "remainder": x % v,
        "floor_divide": x // v,
        "integer divide": n / 2,
        "integer floor_divide": n // -2,
        "integer remainder": n % -2,
        "integers and floats": n * 0.5 + (n > 0),
        "pow": np.abs(x) ** v,
        "round": np.round(v),
        "floor and ceil": np.floor(x) * 10 + np.ceil(x),
        "sign": np.sign(n),
        "exp and log": np.exp(x) + np.expm1(v) + np.log(np.abs(v)) + np.log1p(x * x),
        "roots": np.sqrt(np.abs(x)) + 1 / np.sqrt(np.abs(v)),
        "angles": np.sin(x) + 2 * np.cos(x) + np.tan(v),
        "tanh": np.tanh(x),
        "sigmoid": 1 / (1 + np.exp(-x)),
        "erf": erf(x),
        "relu": np.maximum(x, 0),
        "gelu": x * (1 + erf(x / math.sqrt(2))) / 2,
        "gelu_tanh": x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
        "silu": x / (1 + np.exp(-x)),
        "softplus": np.logaddexp(0, x * 50),
        "clip": np.clip(x, v, 1.0),
        "clip of NaN": np.clip(holes, 0, 2),
        "maximum of NaN": np.maximum(holes, 2),
        "minimum": np.minimum(x, v),
        "comparisons": np.stack([n == 2, n != 2, n < 2, n <= 2, n > 2, n >= 2]),
        "logic": (n > 0) & ~(n > 5) | (n == -3),
        "classes": np.stack([np.isnan(holes), np.isfinite(holes)]),
        "where": np.where(x > 0, v, -1),
        "cast to integers": x.astype(np.int32),
        "cast to bools": n.astype(bool),
        "sum": x.sum(),
        "sum apart": x.sum((0, 2), keepdims=True),
        "sum of no axes": v.sum(()),
        "sum of bools": (x > 0).sum(1),
        "prod": x.prod(-1),
        "max": x.max((1, 2)),
        "min": n.min(0),
        "mean": x.mean(1),
        "mean of integers": n.mean(),
        "var": x.var((0, 2)),
        "std": x.std(-1, keepdims=True),
        "norm": np.linalg.norm(x, axis=(0, 2)),
        "any": (x > 1.5).any(1),
        "all": n.all(-1),
        "argmax": x.argmax(1),
        "argmin": x.argmin(-1),
        "argmax of ties": np.abs(n).argmax(1),
        "argmax of NaN": holes.argmax(),
        "argmin of NaN": holes.argmin(),
        "cumsum": x.cumsum(1),
        "cumsum of bools": (n > 0).cumsum(-1),
        "empty sum": empty.sum(0),
        "empty prod": empty.prod(0),
        "empty all": empty.all(0),
        "empty matmul": empty.T @ empty,
        "softmax": softmax(x, 1),
        "log_softmax": np.log(softmax(x, -1)),
        "logsumexp": np.log(np.exp(x).sum((0, 2))),
        "cross-entropy": -np.log(np.take_along_axis(softmax(x, -1), labels[..., None], -1))[..., 0],
        "reshape": x.T.reshape(-1, 6),
        "permute": x.transpose(1, 2, 0),
        "swap_axes": x.swapaxes(0, -2),
        "expand_dims": np.expand_dims(n, -2),
        "broadcast_to": np.broadcast_to(n[:, None], (2, 2, 3)),
        "slice": x[:, -2:, 1:3],
        "slice_step": x[..., 1::2],
        "index": x[:, -1],
        "flip": np.flip(x, 1)[:, ::2],
        "concat": np.concatenate([x[..., 0], n], -1),
        "stack": np.stack([n, -n], 1),
        "split": np.split(x, 2, -1)[1],
        "split_sizes": np.split(x, [1], 1)[1],
        "unstack": x[:, 2],
        "pad": np.pad(n, ((1, 0), (2, 1)), constant_values=9),
        "gather": np.take(x, at, 1),
        "take_along_axis": np.take_along_axis(n, at, 1),
        "scatter_add": scattered,
        "one_hot": np.eye(4)[at],
        "matmul": x @ w,
        "matmul of batches": x[:, None] @ x.swapaxes(1, 2),
        "matrix by vector": x @ v,
        "vector by matrices": v @ x.swapaxes(1, 2),
        "vector by vector": v @ v,
        "arange": np.arange(5),
        "linspace": np.linspace(-1, 2, 7),
        "linspace of one": np.linspace(-1, 2, 1),
        "eye": np.eye(3),
    }


def line(name: str, result: Any) -> str:
    array = np.asarray(result)
    dtype = {"f": "f32", "i": "i32", "b": "bool"}[array.dtype.kind]
    elements = " ".join(f"{float(element):.8g}" for element in array.ravel())
    return f"{name} | {dtype} | {' '.join(map(str, array.shape))} | {elements}\n"


if __name__ == "__main__":
    Path(__file__).with_name("numpy_results.txt").write_text("".join(line(*item) for item in results().items()))
