"""One pass over the data, in any mode."""

import functools
from typing import Any

from keras_tinsmith.src.distributed import world
from keras_tinsmith.src.job import Job
from keras_tinsmith.src.trainer.feed import Feed
from keras_tinsmith.src.trainer.hooks import BatchHooks
from keras_tinsmith.src.trainer.outputs import Predictions, concatenate
from keras_tinsmith.src.trainer.step import Step, UsersStep

_STOP_FLAGS = {"train": "stop_training", "test": "stop_evaluating", "predict": "stop_predicting"}


def run_epoch(
    model: Any, mode: str, feed: Feed, job: Job, callbacks: Any, predictions: Predictions | None = None
) -> Any:
    """Gives the last step's logs, and leaves the device at work on them.

    Steps run in Rust, many at a time, unless a callback or the job must see each.
    """
    hooks, group = BatchHooks(callbacks, mode), model.steps_per_execution
    feed.begin_epoch()
    job.begin_pass(feed.steps or 2)
    taken = 0
    results: list[Any] = []
    while (batches := feed.peek()) is not None:
        most = batches.steps
        if hooks.want_each_batch:
            most = min(most, group - taken % group)
            if taken % group == 0:
                hooks.begin(taken)
                results = []
        if predictions is not None:
            most = min(most, predictions.room)
        if job.is_timing:
            most = 1
        # A callback may have compiled the model again.
        step = step_of(model, mode)
        steps, latest = job.run(step, functools.partial(step.run, batches, most), feed.is_last(most))
        taken += steps
        feed.advance(steps)
        results = results + latest if hooks.want_each_batch else latest
        if predictions is not None:
            predictions.add(latest)
        if taken % group == 0 or feed.is_over or not hooks.want_each_batch:
            # As in Keras, a last group that is short is numbered as if it were whole.
            last = -(-taken // group) * group - 1 if hooks.want_each_batch else taken - 1
            hooks.end(last, functools.partial(_logs, mode, results), feed.is_over)
            stops = getattr(model, _STOP_FLAGS[mode])
            if world.any_rank(stops) if mode == "train" else stops:
                break
    return results[-1] if results else {}


def step_of(model: Any, mode: str) -> Step | UsersStep:
    if getattr(model, f"{mode}_function") is None:
        getattr(model, f"make_{mode}_function")()
    function = getattr(model, f"{mode}_function")
    return (function.among_ranks or function) if isinstance(function, Step) else UsersStep(function)


def _logs(mode: str, results: list[Any]) -> Any:
    return {"outputs": concatenate(results)} if mode == "predict" else results[-1]
