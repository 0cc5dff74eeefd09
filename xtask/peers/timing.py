"""The timing method and the output that both peers share with `cargo xtask bench`."""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable, Iterable

BLOCKS = 5
BLOCK_SECONDS = 0.25
WARM_UP_STEPS = 3


def arguments(description: str | None, workloads: Iterable[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("workloads", nargs="+", choices=list(workloads))
    parser.add_argument("--device", choices=["cpu", "gpu"], default="gpu")
    return parser


def milliseconds_a_step(step: Callable[[], object], wait: Callable[[], object]) -> float:
    """The median over blocks of steps, each of which ends by waiting for the device."""

    def block(steps: int) -> float:
        start = time.perf_counter()
        for _ in range(steps):
            step()
        wait()
        return (time.perf_counter() - start) / steps

    block(WARM_UP_STEPS)
    steps = max(WARM_UP_STEPS, math.ceil(BLOCK_SECONDS / block(WARM_UP_STEPS)))
    block(steps)
    return 1000 * statistics.median(block(steps) for _ in range(BLOCKS))


def require_progress(loss: float, moved: bool) -> None:
    if not math.isfinite(loss) or not moved:
        raise RuntimeError(f"the run does not count: loss {loss}, weights moved: {moved}")


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)
