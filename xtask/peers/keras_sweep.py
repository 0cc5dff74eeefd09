"""Times ordinary Keras models through `model.fit`, on the back end that KERAS_BACKEND names, as lines of JSON."""

import argparse
import os
import statistics
import time
from collections.abc import Callable

if os.environ.get("KERAS_BACKEND") == "tinsmith":
    import keras_tinsmith

import keras
import numpy as np
from keras_models import MODELS, Job
from timing import report, require_progress

TIMED_EPOCHS = 3


def epoch_seconds(job: Job, after_first: Callable[[], object]) -> list[float]:
    seconds: list[float] = []
    before, start = np.array(job.model.trainable_weights[-1]), time.perf_counter()

    def note_epoch(epoch: int, logs: dict[str, float]) -> None:
        nonlocal start
        loss = float(logs["loss"])
        seconds.append(time.perf_counter() - start)
        require_progress(
            loss, epoch < TIMED_EPOCHS or bool((np.array(job.model.trainable_weights[-1]) != before).any())
        )
        if epoch == 0:
            after_first()
        start = time.perf_counter()

    clock = keras.callbacks.LambdaCallback(on_epoch_end=note_epoch)
    job.model.fit(job.x, job.y, job.batch, epochs=1 + TIMED_EPOCHS, verbose=0, callbacks=[clock])
    return seconds


def main(after_first_epoch: Callable[[], object] = lambda: None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"without this, all of: {', '.join(MODELS)}")
    parser.add_argument("--precision", choices=["f32", "mixed"], default="f32")
    parser.add_argument("--kernels", action="store_true", help="also print Tinsmith's profile of one more epoch")
    args = parser.parse_args()
    if unknown := set(args.models) - set(MODELS):
        parser.error(f"there is no model {min(unknown)}")
    if args.kernels and keras.backend.backend() != "tinsmith":
        parser.error("--kernels needs KERAS_BACKEND=tinsmith")
    keras.mixed_precision.set_global_policy("mixed_float16" if args.precision == "mixed" else "float32")
    for name in args.models or MODELS:
        job = MODELS[name]()
        job.model.compile("adam", job.loss, metrics=list(job.metrics))
        first, *later = epoch_seconds(job, after_first_epoch)
        step = 1000 * statistics.median(later) * job.batch / len(job.y)
        report(model=name, backend=keras.backend.backend(), precision=args.precision, ms_per_step=step, first_s=first)
        if args.kernels:
            with keras_tinsmith.profile():
                job.model.fit(job.x, job.y, job.batch, verbose=0)


if __name__ == "__main__":
    main()
