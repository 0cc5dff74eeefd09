"""Passes on what a function does to the lists and dictionaries that it is given, since it only sees copies of them."""

import operator
from collections.abc import Callable
from typing import Any

# The new contents of those that have changed, each by its place among them all.
Edits = dict[int, Any]


def containers(value: Any) -> list[Any]:
    """The lists and dictionaries within a value, in an order that a copy of it shares."""
    if isinstance(value, dict):
        items = [value[key] for key in sorted(value, key=repr)]
    elif isinstance(value, list | tuple):
        items = list(value)
    else:
        return []
    inner = [each for item in items for each in containers(item)]
    return inner if isinstance(value, tuple) else [value, *inner]


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def with_edits(step: Callable[..., Any]) -> Callable[..., tuple[Any, Edits]]:
    """Makes a step return its edits after its result, so that they are replayed with it."""

    def call(*args: Any, **kwargs: Any) -> tuple[Any, Edits]:
        given = [(each, _contents(each)) for each in containers((args, kwargs))]
        result, edits = step(*args, **kwargs), {}
        for place, (each, before) in enumerate(given):
            after = _contents(each)
            if len(after) != len(before) or not all(map(operator.is_, after, before)):
                edits[place] = dict(each) if isinstance(each, dict) else after
        return result, edits

    return call


def apply_edits(edits: Edits, args: Any, kwargs: Any) -> None:
    given = containers((args, kwargs)) if edits else []
    for place, contents in edits.items():
        container = given[place]
        container.clear()
        (container.update if isinstance(container, dict) else container.extend)(contents)
