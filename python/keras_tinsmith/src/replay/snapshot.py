"""The Python state that a step could depend on, as it was at one moment."""

import operator
import random
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from keras_tinsmith.src.replay.reach import MOST_ITEMS, Namespace, Reach, place_of
from tinsmith import _native as native

_ABSENT = object()


class Change(NamedTuple):
    what: str
    undo: Callable[[], None]
    # If a name has a new value: the namespace's values, the name, and that value.
    values: Any = None
    name: Any = None
    new: Any = None


class Snapshot:
    def __init__(self, roots: Iterable[Any]) -> None:
        self.reach = reach = Reach(roots)
        self._ignored: set[tuple[int, Any]] = set()
        self._arrays = [(array, array.tobytes()) for array in reach.arrays]
        self._generators = [(generator, _state(generator)) for generator in reach.generators]
        self._take()

    def _take(self) -> None:
        """Keeps it in flat lists, so that the usual check, which finds nothing, runs no Python for each value."""
        namespaces, collections = self.reach.namespaces, self.reach.collections
        self._names = [(each, name) for each in namespaces for name in self._watched(each)]
        self._values = [namespace.values.get(name, _ABSENT) for namespace, name in self._names]
        self._lengths = list(map(len, collections))
        self._short = [collection for collection in collections if len(collection) <= MOST_ITEMS]
        self._items = [list(collection) for collection in self._short]

        # The engine compares dictionaries, as objects' attributes are, and lists. The rest is for Python.
        in_engine = {id(each.values): each.values for each in namespaces if each.is_whole()}
        in_engine |= {id(each): each for each in self._short if issubclass(type(each), list)}
        for owner, _ in self._ignored:
            in_engine.pop(owner, None)
        self._containers = list(in_engine.values())
        self._contents = native.contents(self._containers)

        others = [at for at, (each, _) in enumerate(self._names) if id(each.values) not in in_engine]
        self._getters = [self._names[at][0].values.get for at in others]
        self._keys = [self._names[at][1] for at in others]
        self._iterated = [collection for collection in self._short if id(collection) not in in_engine]
        self._held = [*(self._values[at] for at in others), *chain.from_iterable(self._iterated)]
        sized = [each.values for each in namespaces if each.only is None] + collections
        self._sized = [each for each in sized if id(each) not in in_engine]
        self._sizes = list(map(len, self._sized))

    def _watched(self, namespace: Namespace) -> list[Any]:
        names = namespace.names()
        return (
            [name for name in names if place_of(namespace.values, name) not in self._ignored]
            if self._ignored
            else names
        )

    def _is_untouched(self) -> bool:
        values = map(operator.call, self._getters, self._keys, repeat(_ABSENT))
        return (
            native.have_contents(self._containers, self._contents)
            and list(map(len, self._sized)) == self._sizes
            and all(map(operator.is_, chain(values, chain.from_iterable(self._iterated)), self._held))
        )

    def ignore(self, places: Iterable[tuple[int, Any]]) -> None:
        """Stops watching some names, each given by `place_of`."""
        self._ignored.update(places)
        if self._ignored:
            self._take()

    def changes(self) -> list[Change]:
        """What is no longer as it was, apart from random number generators."""
        changes = [
            Change("a NumPy array", partial(_refill, array, saved))
            for array, saved in self._arrays
            if array.tobytes() != saved
        ]
        if self._is_untouched():
            return changes
        changes += self._changed_names() + self._changed_collections()
        if not changes:
            # Only equal values have taken others' places.
            self._take()
        return changes

    def draws(self) -> list[Change]:
        """The random number generators that have moved on."""
        return [
            Change("a random number generator", partial(_set_state, generator, saved))
            for generator, saved in self._generators
            if not _are_equal(_state(generator), saved)
        ]

    def _changed_names(self) -> list[Change]:
        before = [(namespace, name, old) for (namespace, name), old in zip(self._names, self._values, strict=True)]
        known = {place_of(namespace.values, name) for namespace, name in self._names} | self._ignored
        for namespace in self.reach.namespaces:
            if namespace.only is None:
                before += [
                    (namespace, name, _ABSENT)
                    for name in namespace.names()
                    if place_of(namespace.values, name) not in known
                ]
        return [
            Change(_describe(namespace, name), partial(_put, namespace.values, name, old), namespace.values, name, new)
            for namespace, name, old in before
            if (new := namespace.values.get(name, _ABSENT)) is not old and not _is_same_value(old, new)
        ]

    def _changed_collections(self) -> list[Change]:
        items = {id(collection): saved for collection, saved in zip(self._short, self._items, strict=True)}
        changes = []
        for collection, length in zip(self.reach.collections, self._lengths, strict=True):
            saved = items.get(id(collection))
            if len(collection) != length or (saved is not None and not all(map(_is_same_value, saved, collection))):
                changes.append(Change(self._name_of(collection), partial(_restock, collection, saved, length)))
        return changes

    def _name_of(self, collection: Any) -> str:
        holders = (
            _describe(*name) for name, value in zip(self._names, self._values, strict=True) if value is collection
        )
        return next(holders, f"a {type(collection).__name__}")


def _describe(namespace: Namespace, name: Any) -> str:
    owner = namespace.owner
    if isinstance(owner, str):
        return f"`{owner if name == 'cell_contents' else name}`"
    if isinstance(owner, dict):
        return f"the item {name!r} of a dictionary"
    return f"`{getattr(owner, '__name__', type(owner).__name__)}.{name}`"


def _is_same_value(old: Any, new: Any) -> bool:
    if old is new or type(old) is not type(new):
        return old is new
    if type(old) is tuple:
        return len(old) == len(new) and all(map(_is_same_value, old, new))
    return isinstance(old, int | float | str | np.generic) and repr(old) == repr(new)


def _put(values: Any, name: Any, old: Any) -> None:
    if old is not _ABSENT:
        values[name] = old
    elif values.get(name, _ABSENT) is not _ABSENT:
        del values[name]


def _restock(collection: Any, saved: list[Any] | None, length: int) -> None:
    if isinstance(collection, list):
        list.__setitem__(collection, slice(None), collection[:length] if saved is None else saved)
    elif saved is not None:
        collection.clear()
        (collection.update if isinstance(collection, set) else collection.extend)(saved)


def _refill(array: np.ndarray, saved: bytes) -> None:
    if array.flags.writeable and not array.dtype.hasobject:
        array[...] = np.frombuffer(saved, array.dtype).reshape(array.shape)


def _state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    return (
        generator.bit_generator.state
        if isinstance(generator, np.random.Generator)
        else generator.get_state(legacy=False)
    )


def _set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def _are_equal(a: Any, b: Any) -> bool:
    if isinstance(a, dict):
        return all(_are_equal(a[key], b[key]) for key in a)
    return np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b
