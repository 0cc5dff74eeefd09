"""Finds the Python state that a step could depend on: all that its model, closures and globals lead to."""

import functools
import random
import sys
import types
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from keras.src.backend.common.keras_tensor import KerasTensor
from keras.src.layers.layer import Layer
from keras.src.ops.node import Node
from keras.src.ops.operation import Operation
from keras.src.trainers.trainer import BaseTrainer
from keras.src.utils.tracking import Tracker

from keras_tinsmith.src.notes import Line, is_users_file
from keras_tinsmith.src.replay.names import attributes_of_self, references
from tinsmith import Tensor

# The limits that docs/python.md states.
MOST_ITEMS = 5_000
MOST_ARRAY_BYTES = 1 << 18
MOST_OBJECTS = 500_000

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_LEAVES = {type(None), bool, int, float, complex, str, bytes, Tensor, KerasTensor, Node, Tracker}
# Nothing in these changes what a step does, and they lead everywhere.
_CLOSED_PACKAGES = sys.stdlib_module_names - {"argparse", "types"} | {
    *("IPython", "ipykernel", "jax", "jaxlib", "keras_tinsmith", "matplotlib", "numpy", "pandas", "scipy"),
    *("tensorflow", "tinsmith", "torch", "tqdm"),
}
# What gives another answer at each call.
_VOLATILE = ("datetime", "numpy.random", "os", "random", "secrets", "time", "uuid")
# Keras's bookkeeping, which no step reads.
_SKIPPED_IN_OTHERS = frozenset(["_tinsmith_functions"])
_SKIPPED_IN_LAYERS = _SKIPPED_IN_OTHERS | frozenset(
    "_called _inbound_nodes _loss_ids _losses _nodes_by_depth _operations_by_depth _outbound_nodes _parent_path".split()
)
_SKIPPED_IN_MODELS = _SKIPPED_IN_LAYERS | frozenset(
    "_compile_config _compiled_trainable_state _eval_epoch_iterator _initial_epoch _placed_for history "
    "predict_function stop_evaluating stop_predicting stop_training test_function train_function".split()
)


class Namespace(NamedTuple):
    """Names that lead to values: an object's attributes, a dictionary's keys, some globals, or a closure's cell."""

    owner: Any
    values: Any
    # The names that matter, if only some do. Otherwise a new name matters too.
    only: tuple[Any, ...] | None = None
    skipped: frozenset[str] = frozenset()

    def is_whole(self) -> bool:
        """Whether it is a dictionary that seldom changes unless a watched name does. A model's own often changes."""
        # By its type, since a proxy for a dictionary passes `isinstance`.
        is_ordinary = getattr(type(self.values), "get", None) is dict.get
        return is_ordinary and self.only is None and self.skipped is not _SKIPPED_IN_MODELS

    def names(self) -> list[Any]:
        if self.only is not None:
            return list(self.only)
        # From a copy, since another thread may add one.
        return [name for name in list(self.values) if name not in self.skipped]


class _Attributes:
    """What is read and written with `getattr` and `setattr`, as a dictionary: a class, a cell, or slots."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner

    def get(self, name: str, default: Any) -> Any:
        try:
            return vars(self._owner)[name] if isinstance(self._owner, type) else getattr(self._owner, name)
        except (AttributeError, KeyError, ValueError):
            return default

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self._owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self._owner, name)


def place_of(values: Any, name: Any) -> tuple[int, Any]:
    """Stands for a name among a namespace's values, and is the same in each `Reach`."""
    return id(values._owner if type(values) is _Attributes else values), name


def _package(module: str | None) -> str:
    return (module or "builtins").partition(".")[0]


def _is_plain(value: Any) -> bool:
    """Whether it is an object of the user's whose attributes are found in the ordinary way."""
    kinds = type(value).__mro__[:-1]
    return bool(kinds) and all(
        _package(kind.__module__) not in _CLOSED_PACKAGES
        and _package(kind.__module__) != "keras"
        and not vars(kind).keys() & {"__getattr__", "__getattribute__", "__setattr__", "__slots__"}
        for kind in kinds
    )


class Reach:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.namespaces: list[Namespace] = []
        self.collections: list[Any] = []
        self.arrays: list[np.ndarray] = []
        self.generators: list[Any] = []
        self.layers: list[Layer] = []
        # Whether any code is not Keras's own, which is known to depend on nothing else.
        self.has_other_code = False
        # Where the user's code calls a clock or a random number generator.
        self.volatile_line: Line | None = None
        self._waiting = deque(roots)
        self._named: set[tuple[int, str]] = set()
        # It holds each object, so that no other takes its id.
        seen: dict[int, Any] = {}
        while self._waiting and len(seen) < MOST_OBJECTS:
            value = self._waiting.popleft()
            if type(value) not in _LEAVES and id(value) not in seen:
                seen[id(value)] = value
                self._visit(value)

    def _add(self, namespace: Namespace) -> None:
        self.namespaces.append(namespace)
        self._waiting.extend([namespace.values.get(name, None) for name in namespace.names()])

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, dict | list | tuple | set | frozenset | deque):
            self._visit_collection(value)
            if _package(kind.__module__) not in _CLOSED_PACKAGES and _package(kind.__module__) != "keras":
                self._visit_object(value)
        elif kind is types.FunctionType:
            self._visit_function(value)
        elif kind is types.MethodType:
            self._visit_method(value.__func__, value.__self__)
        elif isinstance(value, type):
            self._visit_class(value)
        elif isinstance(value, np.ndarray):
            if value.nbytes <= MOST_ARRAY_BYTES:
                self.arrays.append(value)
        elif isinstance(value, GENERATORS):
            if not isinstance(value, random.SystemRandom):
                self.generators.append(value)
        elif isinstance(value, functools.partial):
            self._waiting += (value.func, value.args, value.keywords)
        elif isinstance(value, property):
            self._waiting.append(value.fget)
        elif kind is types.ModuleType:
            self._visit_module(value)
        elif _package(kind.__module__) in _CLOSED_PACKAGES:
            # `np.random.rand` is a method of a generator, and `staticmethod` and `function` wrap a function.
            self._waiting += (getattr(value, "__self__", None), getattr(value, "__wrapped__", None))
            if _package(kind.__module__) == "scipy":
                # A distribution holds the generator that it draws from.
                self._waiting.append(getattr(value, "random_state", None))
            self.has_other_code |= callable(value) and _package(getattr(value, "__module__", None)) != "keras_tinsmith"
        else:
            self._visit_object(value)

    def _visit_collection(self, value: Any) -> None:
        if isinstance(value, dict) and len(value) <= MOST_ITEMS:
            self._add(Namespace(value, value))
            return
        if not isinstance(value, tuple | frozenset):
            self.collections.append(value)
        if len(value) <= MOST_ITEMS:
            self._waiting.extend(value)

    def _visit_object(self, value: Any) -> None:
        self._waiting.append(type(value))
        if isinstance(value, Layer):
            self.layers.append(value)
        skipped = _SKIPPED_IN_MODELS if isinstance(value, BaseTrainer) else _SKIPPED_IN_LAYERS
        if hasattr(type(value), "__slots__"):
            members = [item for kind in type(value).__mro__ for item in vars(kind).items()]
            slots = tuple(name for name, member in members if isinstance(member, types.MemberDescriptorType))
            self._add(Namespace(value, _Attributes(value), slots))
        if isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._add(
                Namespace(value, attributes, None, skipped if isinstance(value, Operation) else _SKIPPED_IN_OTHERS)
            )

    def _visit_method(self, function: Any, owner: Any) -> None:
        self._waiting.append(function)
        names = attributes_of_self(function.__code__) if type(function) is types.FunctionType else None
        if names is None or not _is_plain(owner):
            self._waiting.append(owner)
            return
        for name in names:
            self._visit_attribute(owner, name)

    def _visit_attribute(self, owner: Any, name: str) -> None:
        """Only this one of a plain object. Others, such as the memory of an agent, may change with no effect."""
        if (id(owner), name) in self._named:
            return
        self._named.add((id(owner), name))
        kinds = type(owner).__mro__
        member = next((vars(kind)[name] for kind in kinds if name in vars(kind)), None)
        if type(member) is types.FunctionType:
            self._visit_method(member, owner)
        elif hasattr(type(member), "__get__"):
            self._waiting.append(owner)
        self._add(Namespace(owner, vars(owner), (name,)))
        for kind in kinds[:-1]:
            self._add(Namespace(kind, _Attributes(kind), (name,)))

    def _visit_class(self, kind: type) -> None:
        package = _package(kind.__module__)
        if package != "keras" and package not in _CLOSED_PACKAGES:
            self.has_other_code = True
            self._waiting.extend(kind.__bases__)
            # These two have run by the time of any step.
            names = tuple(
                name for name in vars(kind) if name not in ("__init__", "build", "__annotations__", "_abc_impl")
            )
            self._add(Namespace(kind, _Attributes(kind), names))

    def _visit_module(self, module: types.ModuleType) -> None:
        """One that is held as a value. One that code names is followed only as far as that code goes."""
        if is_users_file(getattr(module, "__file__", None) or "<frozen"):
            self._add(
                Namespace(module, vars(module), tuple(name for name in vars(module) if not name.startswith("__")))
            )

    def _visit_function(self, function: types.FunctionType) -> None:
        code, package = function.__code__, _package(function.__globals__.get("__name__"))
        if package in _CLOSED_PACKAGES and package != "keras_tinsmith":
            self.has_other_code = True
            self._waiting.append(getattr(function, "__wrapped__", None))
            return
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        for name, cell in cells.items():
            self._add(Namespace(name, _Attributes(cell), ("cell_contents",)))
        if package in ("keras", "keras_tinsmith"):
            return
        self.has_other_code = True
        self._waiting += (function.__defaults__, function.__kwdefaults__, vars(function))
        if not is_users_file(code.co_filename):
            return
        for kind, number, chain in references(code):
            line = Line(code.co_filename, number)
            if kind == "import":
                self._waiting.append({"numpy": np.random.rand, "random": random.random}.get(_package(chain[0])))
            elif kind == "global":
                self._follow(function.__globals__, chain, line)
            elif kind == "free" and chain[0] in cells:
                value = _Attributes(cells[chain[0]]).get("cell_contents", None)
                if isinstance(value, types.ModuleType) and chain[1:]:
                    self._follow(vars(value), chain[1:], line)

    def _follow(self, names: dict[str, Any], chain: list[str], line: Line) -> None:
        """Follows `a.b.c` through modules and into a plain object, from the names of a module."""
        for place, name in enumerate(chain, 1):
            module, value = names.get("__name__", ""), names.get(name)
            self.namespaces.append(Namespace(module, names, (name,)))
            if self.volatile_line is None and (module in _VOLATILE or getattr(value, "__module__", None) in _VOLATILE):
                self.volatile_line = line
            if place < len(chain) and _is_plain(value):
                self._visit_attribute(value, chain[place])
                return
            if not isinstance(value, types.ModuleType) or place == len(chain):
                self._waiting.append(value)
                return
            names = vars(value)
