"""The methods that Keras's `Model` gets from its back end. Keras documents them."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from keras.src import callbacks as callbacks_module
from keras.src import optimizers, tree
from keras.src.backend import config
from keras.src.backend.common.stateless_scope import in_stateless_scope
from keras.src.trainers.data_adapters import array_slicing, data_adapter_utils
from keras.src.trainers.trainer import BaseTrainer
from keras.src.utils import traceback_utils

from keras_tinsmith.src import loss_scaling, watchers
from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.distributed import step as distributed
from keras_tinsmith.src.distributed import world
from keras_tinsmith.src.job import Job, place_for_calls
from keras_tinsmith.src.onnx import with_onnx
from keras_tinsmith.src.tape import TapeOfWeights
from keras_tinsmith.src.text import for_layers
from keras_tinsmith.src.trainer.epoch import run_epoch, step_of
from keras_tinsmith.src.trainer.feed import Feed, batch_size, make_feed, upload
from keras_tinsmith.src.trainer.hooks import read_logs, wait_for_logs
from keras_tinsmith.src.trainer.outputs import Predictions, to_numpy
from keras_tinsmith.src.trainer.step import Step
from tinsmith import Tensor
from tinsmith import _native as native

# What stands for the length of an epoch that is not known.
_UNKNOWN_STEPS = 200


class Trainer(BaseTrainer):
    _placed_for: bool | None = None
    _eval_epoch_iterator: Feed | None = None

    def __init__(self) -> None:
        super().__init__()
        self.train_function: Any = None
        self.test_function: Any = None
        self.predict_function: Any = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if (cls.__module__, cls.__name__) == ("keras.src.models.model", "Model"):
            cls.export = with_onnx(cls.export)
            optimizers.LossScaleOptimizer.check_finite = loss_scaling.check_finite

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Once for calls that are differentiated, and once for others.
        if native.named_device() is None and self.built and self._placed_for != (trains := bool(watchers.thread.tapes)):
            inputs = [x for x in tree.flatten(args) if type(x) is Tensor or isinstance(x, np.ndarray)]
            if inputs and not self._placed_for and not in_stateless_scope():
                self._placed_for = trains
                place_for_calls(self, batch_size(inputs))
        return super().__call__(*args, **kwargs)

    def _has_own_step(self, mode: str) -> bool:
        """As on TensorFlow, such a step is left to build what it needs. Its model may not even have a `call`."""
        return getattr(getattr(self, f"{mode}_step"), "__func__", None) is not getattr(Trainer, f"{mode}_step")

    def _forward(self, x: Any, training: bool) -> Any:
        return self(x, training=training) if self._call_has_training_arg else self(x)

    def _tracked_loss(self, x: Any, y: Any, y_pred: Any, sample_weight: Any, training: bool) -> Any:
        loss = self._compute_loss(x=x, y=y, y_pred=y_pred, sample_weight=sample_weight, training=training)
        self._loss_tracker.update_state(native.stop_gradient(convert_to_tensor(loss)), sample_weight=batch_size(x))
        return loss

    def _gradients(self, data: Any) -> tuple[list[Any], Callable[[], dict[str, Any]]]:
        """Those of the trainable weights, and a function that updates the metrics and gives the logs."""
        x, y, sample_weight = data_adapter_utils.unpack_x_y_sample_weight(data)
        with TapeOfWeights() as tape:
            y_pred = self._forward(x, training=True)
            loss = self._tracked_loss(x, y, y_pred, sample_weight, training=True)
            if self.optimizer is not None:
                loss = self.optimizer.scale_loss(loss)
        if isinstance(self.optimizer, optimizers.LossScaleOptimizer):
            native.loss_is_scaled(loss)
        gradients = tape.gradient(convert_to_tensor(loss), list(self.trainable_weights))
        return gradients, functools.partial(self.compute_metrics, x, y, y_pred, sample_weight=sample_weight)

    def train_step(self, data: Any) -> dict[str, Any]:
        gradients, update_metrics = self._gradients(data)
        if gradients:
            self.optimizer.apply(gradients, self.trainable_weights)
        else:
            warnings.warn("The model does not have any trainable weights.", stacklevel=2)
        return update_metrics()

    def test_step(self, data: Any) -> dict[str, Any]:
        x, y, sample_weight = data_adapter_utils.unpack_x_y_sample_weight(data)
        y_pred = self._forward(x, training=False)
        self._tracked_loss(x, y, y_pred, sample_weight, training=False)
        return self.compute_metrics(x, y, y_pred, sample_weight=sample_weight)

    def predict_step(self, data: Any) -> Any:
        x, _, _ = data_adapter_utils.unpack_x_y_sample_weight(data)
        return self._forward(x, training=False)

    def make_train_function(self, force: bool = False) -> Any:
        if self.train_function is None or force:
            is_stock = not self._has_own_step("train")
            step = Step(self, "train")
            step.among_ranks = None if world.communicator is None else distributed.DistributedStep(self, is_stock)
            self.train_function = step
        return self.train_function

    def make_test_function(self, force: bool = False) -> Any:
        if self.test_function is None or force:
            self.test_function = Step(self, "test")
        return self.test_function

    def make_predict_function(self, force: bool = False) -> Any:
        if self.predict_function is None or force:
            self.predict_function = Step(self, "predict")
        return self.predict_function

    def _feed(self, **arguments: Any) -> Feed:
        return make_feed(steps_per_execution=self.steps_per_execution, **arguments)

    def _job(self, feed: Feed, epochs: int, trains: bool, verbose: Any) -> Job:
        steps = (feed.steps or _UNKNOWN_STEPS) * max(epochs, 0)
        return Job(self._flatten_layers(), feed.batch_size, steps, trains, verbose != 0 and world.is_first())

    def _callback_list(self, callbacks: Any, verbose: Any, epochs: int, feed: Feed, add_history: bool = False) -> Any:
        if isinstance(callbacks, callbacks_module.CallbackList):
            return callbacks
        return callbacks_module.CallbackList(
            callbacks,
            add_history=add_history,
            add_progbar=verbose != 0,
            verbose=verbose,
            epochs=epochs,
            steps=feed.steps,
            model=self,
        )

    @traceback_utils.filter_traceback
    def fit(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        epochs: int = 1,
        verbose: int | str = "auto",
        callbacks: Any = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool | str = True,
        class_weight: dict[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | list[int] = 1,
    ) -> Any:
        self._assert_compile_called("fit")
        if (most := config.max_epochs()) and most < epochs:
            warnings.warn(f"Limiting epochs to {most}", stacklevel=2)
            epochs = most
        if validation_split and validation_data is None:
            (x, y, sample_weight), validation_data = array_slicing.train_validation_split(
                tree.map_structure(for_layers, (x, y, sample_weight)), validation_split=validation_split
            )
        validation = None
        if validation_data is not None:
            names, parts = ("x", "y", "sample_weight"), data_adapter_utils.unpack_x_y_sample_weight(validation_data)
            validation = dict(zip(names, parts, strict=True), batch_size=validation_batch_size or batch_size)
        feed = self._feed(
            x=x,
            y=y,
            sample_weight=sample_weight,
            batch_size=batch_size,
            steps_per_epoch=steps_per_epoch,
            shuffle=shuffle,
            class_weight=class_weight,
        )
        feed.start(None if self._has_own_step("train") else self)
        callbacks = self._callback_list(callbacks, verbose, epochs, feed, add_history=True)
        self.stop_training, self._eval_epoch_iterator = False, None
        self.make_train_function()
        logs: dict[str, Any] = {}
        with self._job(feed, epochs - initial_epoch, True, verbose) as job:
            try:
                callbacks.on_train_begin()
                if world.communicator is not None:
                    distributed.start_alike(self)
                first = self._initial_epoch or initial_epoch
                for epoch in range(first, epochs):
                    self.reset_metrics()
                    callbacks.on_epoch_begin(epoch)
                    step_of(self, "train").begin_epoch(is_first=epoch == first)
                    logs = run_epoch(self, "train", feed, job, callbacks)
                    if epoch + 1 < epochs:
                        feed.prepare_epoch()
                    if world.communicator is not None:
                        job.device.wait()
                        distributed.sum_metrics(self)
                    logs = self._final_logs(logs, job)
                    if validation is not None and self._should_eval(epoch, validation_freq):
                        logs.update(self._validate(validation, validation_steps, callbacks))
                    callbacks.on_epoch_end(epoch, logs)
                    job.report()
                    if world.any_rank(self.stop_training):
                        break
            finally:
                # It holds the validation data on the device.
                self._eval_epoch_iterator = None
            if isinstance(self.optimizer, optimizers.Optimizer) and epochs > 0:
                self.optimizer.finalize_variable_values(self.trainable_weights)
            job.report(is_over=True)
            callbacks.on_train_end(logs=logs)
        return self.history

    def _final_logs(self, logs: Any, job: Job) -> dict[str, Any]:
        # A step of the user's own may never update the compiled metrics, which then have no result.
        is_unused = self._compile_metrics is not None and not self._compile_metrics.built
        return wait_for_logs(logs if is_unused else self._get_metrics_result_or_logs(logs), job.device)

    def _validate(self, data: dict[str, Any], steps: int | None, callbacks: Any) -> dict[str, Any]:
        if self._eval_epoch_iterator is None:
            self._eval_epoch_iterator = self._feed(**data, steps_per_epoch=steps, shuffle=False)
        logs = self.evaluate(**data, steps=steps, callbacks=callbacks, return_dict=True, _use_cached_eval_dataset=True)
        return {f"val_{name}": value for name, value in logs.items()}

    @traceback_utils.filter_traceback
    def evaluate(
        self,
        x: Any = None,
        y: Any = None,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Any = None,
        return_dict: bool = False,
        **kwargs: Any,
    ) -> Any:
        self._assert_compile_called("evaluate")
        feed = self._eval_epoch_iterator if kwargs.pop("_use_cached_eval_dataset", False) else None
        if kwargs:
            raise ValueError(f"Arguments not recognized: {kwargs}")
        if feed is None:
            feed = self._feed(x=x, y=y, sample_weight=sample_weight, batch_size=batch_size, steps_per_epoch=steps)
        feed.start(None if self._has_own_step("test") else self)
        callbacks = self._callback_list(callbacks, verbose, 1, feed)
        self.stop_evaluating = False
        self.make_test_function()
        with self._job(feed, 1, False, verbose) as job:
            callbacks.on_test_begin()
            self.reset_metrics()
            step_of(self, "test").begin_epoch(is_first=False)
            logs = self._final_logs(run_epoch(self, "test", feed, job, callbacks), job)
            callbacks.on_test_end(logs)
            job.report(is_over=True)
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    @traceback_utils.filter_traceback
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: int | str = "auto",
        steps: int | None = None,
        callbacks: Any = None,
    ) -> Any:
        feed = self._feed(x=x, batch_size=batch_size, steps_per_epoch=steps)
        callbacks = self._callback_list(callbacks, verbose, 1, feed)
        self.stop_predicting, predictions = False, Predictions()
        self.make_predict_function()
        with self._job(feed, 1, False, verbose) as job:
            callbacks.on_predict_begin()
            step_of(self, "predict").begin_epoch(is_first=False)
            run_epoch(self, "predict", feed, job, callbacks, predictions)
            # A bad index is found here at the latest.
            job.device.wait()
            callbacks.on_predict_end()
            job.report(is_over=True)
            return predictions.finish()

    def _on_batch(self, mode: str, data: Any, return_dict: bool) -> Any:
        self._assert_compile_called(f"{mode}_on_batch")
        if not self._has_own_step(mode) and any(self._get_unbuilt_components()):
            self._symbolic_build(data_batch=upload(data))
        getattr(self, f"make_{mode}_function")()
        self.reset_metrics()
        logs = read_logs(getattr(self, f"{mode}_function")([data]))
        return logs if return_dict else self._flatten_metrics_in_order(logs)

    @traceback_utils.filter_traceback
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: dict[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        if class_weight is not None:
            if sample_weight is not None:
                raise ValueError("Arguments `sample_weight` and `class_weight` cannot be specified at the same time.")
            sample_weight = data_adapter_utils.class_weight_to_sample_weights(y, class_weight)
        return self._on_batch("train", (x, y, sample_weight), return_dict)

    @traceback_utils.filter_traceback
    def test_on_batch(self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False) -> Any:
        return self._on_batch("test", (x, y, sample_weight), return_dict)

    @traceback_utils.filter_traceback
    def predict_on_batch(self, x: Any) -> Any:
        self.make_predict_function()
        return to_numpy(self.predict_function([(x,)]))
