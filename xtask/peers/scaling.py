"""Looks for cliffs: times each kind of work at one size and at ten times that, as lines of JSON."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

if os.environ.get("KERAS_BACKEND") == "tinsmith":
    import keras_tinsmith  # noqa: F401

import keras
from keras import layers, ops
from keras_models import floats, ids
from timing import report

# A sort does a little more for each element as it grows, and timings vary.
MOST_RATIO = 14
# The first calls compile and record.
WARM_CALLS, TIMED_CALLS = 3, 3

Work = Callable[[], object]


def training(x: Any, *stack: Any) -> Work:
    model = keras.Sequential([keras.Input(x.shape[1:], dtype=str(x.dtype)), *stack, layers.Dense(1)])
    model.compile("adam", "mse")
    return partial(model.train_on_batch, ops.array(x), ops.array(floats(len(x), 1)))


def embedding(rows: int, batch: int) -> Work:
    return training(ids(rows, batch, 26), layers.Embedding(rows, 32), layers.Flatten())


def convolution(batch: int) -> Work:
    stack = [layers.SeparableConv2D(64, 3), layers.BatchNormalization(), layers.ReLU(), layers.Conv2D(64, 3)]
    return training(floats(batch, 32, 32, 16), *stack, layers.GlobalAveragePooling2D())


def operation(function: Callable[..., Any], *arrays: Any) -> Work:
    """It reads one number that depends on the whole result."""
    tensors = [ops.array(array) for array in arrays]
    return lambda: float(ops.max(function(*tensors)))


def scatter_add(count: int, rows: int) -> Work:
    return operation(partial(ops.segment_sum, num_segments=rows), floats(count, 16), ids(rows, count))


def top_50(x: Any) -> Any:
    return ops.top_k(x, 50)[1]


# Each with the smaller of its two sizes.
CASES: dict[str, tuple[int, Callable[[int], Work]]] = {
    "embedding_rows": (200_000, lambda size: embedding(size, 4096)),
    "embedding_batch": (4096, lambda size: embedding(200_000, size)),
    "convolution_batch": (64, convolution),
    "gather": (100_000, lambda size: operation(partial(ops.take, axis=0), floats(size, 16), ids(size, size))),
    "scatter_add": (100_000, lambda size: scatter_add(size, size)),
    "scatter_add_to_few": (100_000, lambda size: scatter_add(size, 3)),
    "sort": (100_000, lambda size: operation(ops.sort, floats(size))),
    "argsort_short_rows": (100_000, lambda size: operation(ops.argsort, floats(size, 10))),
    "top_k": (150_000, lambda size: operation(top_50, floats(1, size))),
    "top_k_rows": (8, lambda size: operation(top_50, floats(size, 150_000))),
    "small_cell_steps": (2000, lambda size: training(floats(16, size, 8), layers.LSTM(32))),
    "large_cell_steps": (2000, lambda size: training(floats(16, size, 8), layers.GRU(256))),
}


def milliseconds(work: Work) -> float:
    seconds = []
    for _ in range(WARM_CALLS + TIMED_CALLS):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[WARM_CALLS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"without this, all of: {', '.join(CASES)}")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    cliffs = []
    for name in names:
        size, make = CASES[name]
        small, large = (milliseconds(make(each)) for each in (size, 10 * size))
        report(case=name, size=size, ms=small, ms_at_ten_times=large, ratio=large / small)
        if large > MOST_RATIO * small:
            cliffs.append(name)
    if cliffs:
        sys.exit(f"ten times the size took over {MOST_RATIO} times as long: {', '.join(cliffs)}")


if __name__ == "__main__":
    main()
