"""Which device a job runs on. Unless one has been named, the engine chooses, by estimate and by timing real steps."""

import math
import sys
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, Protocol, TypeVar

from keras.src import tree
from keras.src.backend.common import global_state

from keras_tinsmith.src import watchers
from keras_tinsmith.src.distributed import world
from tinsmith import Device
from tinsmith import _native as native

Result = TypeVar("Result")

# What stands for a size that a layer was built without knowing.
_UNKNOWN_SIZE = 64
_OPERATIONS_PER_LAYER, _OPERATIONS_PER_TIME_STEP = 3, 10
# Steps that are recorded are not timed, unless so many come in a row that they are the rule.
_MOST_UNTIMED = 8


class Steps(Protocol):
    @property
    def is_steady(self) -> bool: ...


def forward_cost(layers: Iterable[Any], batch_size: int) -> list[float]:
    """A forward pass's operations, flops, elements and weights, from the shapes that its layers were built for."""
    operations = flops = elements = weights = 0.0
    for layer in layers:
        shapes = tree.flatten(tree.map_shape_structure(_Shape, layer._build_shapes_dict or {}))
        sizes: list[int] = next((shape.sizes for shape in shapes if shape is not None), [])
        own = sum(math.prod(v.shape) for v in layer._trainable_variables + layer._non_trainable_variables)
        # Each weight meets each position of a sample, except in a table.
        positions: float = 0 if hasattr(layer, "embeddings") else math.prod(sizes[1:-1])
        if isinstance(strides := getattr(layer, "strides", None), tuple):
            positions /= math.prod(strides)
        operations, weights = operations + _OPERATIONS_PER_LAYER, weights + own
        if hasattr(layer, "cell") and len(sizes) > 2:
            own = sum(math.prod(v.shape) for v in layer.weights)
            operations += sizes[1] * (0.5 if _is_one_kernel(layer) else _OPERATIONS_PER_TIME_STEP)
        flops += 2 * batch_size * own * positions
        elements += batch_size * math.prod(sizes[1:]) / 2
    return [operations, flops, elements, weights]


def _is_one_kernel(layer: Any) -> bool:
    """Whether a recurrent layer is of the kind and the size that the engine fuses, roughly."""
    return type(layer.cell).__name__ in ("LSTMCell", "GRUCell") and layer.cell.units <= 180


class _Shape:
    def __init__(self, shape: Any) -> None:
        self.sizes = [size or _UNKNOWN_SIZE for size in shape or ()]


def _cells(layers: Iterable[Any]) -> list[native.Cell]:
    return [v._cell for layer in layers for v in layer._trainable_variables + layer._non_trainable_variables if v._cell]


class Job:
    """Within its `with` block, its device is the named one."""

    _last_reported: ClassVar[Device | None] = None

    def __init__(
        self, layers: list[Any], batch_size: int, steps: int, trains: bool, verbose: bool, may_time: bool = True
    ) -> None:
        self._batch_size, self._all_steps, self._trains, self._verbose = batch_size, steps, trains, verbose
        # Timings differ from run to run, and a seeded run must take the same device each time. So must all ranks.
        is_seeded = global_state.get_global_attribute("global_random_seed") is not None
        self._may_time = may_time and not is_seeded and world.communicator is None
        self._steps, self._untimed = steps, 0
        self._outer: list[Device | None] = []
        self._tuning: native.TuningKept | None = None
        self._placement: native.Placement | None = None
        self._unbuilt: list[Any] = []
        self.cost: list[float] = []
        if (named := native.named_device()) is not None:
            self.device = named
        else:
            self._choose(layers)
            self._unbuilt = [] if all(layer.built for layer in layers) else layers

    def _choose(self, layers: list[Any]) -> None:
        self.cost = forward_cost(layers, self._batch_size)
        self._placement = native.Placement(_cells(layers), self.cost, self._all_steps, self._trains, self._may_time)
        self.device = self._placement.device

    def __enter__(self) -> "Job":
        self._outer.append(native.swap_scoped_device(self.device))
        self._tuning = self.device.keep_tuning()
        if not self._unbuilt:
            self.report()
        return self

    def __exit__(self, *exception: object) -> None:
        native.swap_scoped_device(self._outer.pop())
        if not self._outer:
            self._tuning = None

    @property
    def is_timing(self) -> bool:
        """Whether it must see each step."""
        return self._placement is not None and not self._placement.is_settled

    def begin_pass(self, steps: int) -> None:
        self._steps = steps
        if self._placement is not None:
            self._placement.start_clock(steps)

    def run(self, steps: Steps, work: Callable[[], Result], ends_pass: bool) -> Result:
        """Does `work`, which is one step while the job is timing, and then moves if the other device is the faster."""
        if self._placement is None:
            return work()
        try:
            result = work()
        except (MemoryError, RuntimeError) as error:
            if not self._placement.gives_up(str(error)):
                raise
            self._move(self._placement.device)
            return work()
        if self._unbuilt:
            # The first step has built them, so their cost is known now.
            layers, self._unbuilt = self._unbuilt, []
            self._choose(layers)
            self._move(self.device)
        self._untimed = 0 if steps.is_steady else self._untimed + 1
        if 0 < self._untimed <= _MOST_UNTIMED and not self._placement.is_settled:
            self._placement.start_clock(self._steps)
        elif self._placement.after_step(ends_pass):
            self._move(self._placement.device)
        return result

    def _move(self, device: Device) -> None:
        self.device, self._untimed, self._tuning = device, 0, device.keep_tuning()
        native.swap_scoped_device(device)

    def report(self, is_over: bool = False) -> None:
        """Says which device it is and why, once that is known, unless the last job to say so took the same."""
        if self._placement is None:
            return
        line = self._placement.finish() if is_over else self._placement.take_report()
        if line and self._verbose and self.device != Job._last_reported:
            Job._last_reported = self.device
            print(line, file=sys.stderr)


class Loop:
    """A step that the user calls in a loop of their own.

    All such steps share one job, or two that share weights, as a GAN's do, could pull them back and forth.
    """

    # Nobody knows how long such a loop will be.
    _STEPS = 5_000
    _job: ClassVar[Job | None] = None

    def __init__(self) -> None:
        self._is_known = self._has_run = False

    def run(self, describe: Callable[[], tuple[list[Any], int]], steps: Steps, work: Callable[[], Result]) -> Result:
        """`describe` gives the step's layers and its batch size."""
        if native.named_device() is not None:
            return work()
        if not self._is_known or Loop._job is None:
            layers, batch_size = describe()
            # Its first call may build layers, whose cost is not known until then.
            self._is_known = self._has_run or all(layer.built for layer in layers)
            self._has_run = True
            if Loop._job is None or self._outgrows(Loop._job, layers, batch_size):
                Loop._job = Job(layers, batch_size, self._STEPS, trains=True, verbose=True)
        with Loop._job as job:
            job.begin_pass(1)
            return job.run(steps, work, ends_pass=True)

    @staticmethod
    def _outgrows(job: Job, layers: list[Any], batch_size: int) -> bool:
        if job.device.is_gpu:
            return False
        is_larger = any(new > 2 * old for new, old in zip(forward_cost(layers, batch_size), job.cost, strict=True))
        return is_larger or any(cell.device.is_gpu for cell in _cells(layers))


def place_for_calls(model: Any, batch_size: int) -> None:
    """Moves a model that is called outside any job to the GPU, if a modest number of such calls would repay that."""
    layers, trains = model._flatten_layers(), bool(watchers.thread.tapes)
    if any(cell.device.is_gpu for cell in _cells(layers)):
        return
    job = Job(layers, batch_size, 1000 if trains else 50, trains, verbose=True, may_time=False)
    if job.device.is_gpu:
        with job:
            for variable in model.variables:
                variable._cell.read()
