"""Fine-tuning on lists."""

import json
import math
import numbers
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeAlias

from tinsmith import _native
from tinsmith._texts import Bits, Folder, listed, require_at_least, strings

Samples: TypeAlias = Iterable[str | Mapping[str, Any]]
Label: TypeAlias = str | int | float


def finetune(
    model: Folder,
    data: Samples,
    labels: Iterable[Label] | None = None,
    *,
    out: Folder,
    validation_data: Samples | None = None,
    validation_labels: Iterable[Label] | None = None,
    lora: int | None = None,
    quantize: Bits | None = None,
    adapter: Folder | None = None,
    save: Literal["merged", "adapter"] | None = None,
    epochs: int = 3,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    max_length: int | None = None,
    raw: bool = False,
    precision: Literal["f32", "mixed", "mixed-bf16"] = "f32",
    seed: int | None = None,
    device: str | None = None,
    verbose: bool = True,
) -> dict[str, list[float]]:
    """Trains a pretrained model further, saves it in the folder `out`, and gives each score after each epoch.

    A language model takes texts, or dictionaries with `messages` or with `prompt` and `completion`. An encoder such as
    BERT takes texts and their `labels`. The keywords are the flags of `tinsmith finetune`.
    """
    require_at_least(1, lora=lora, epochs=epochs, batch_size=batch_size, max_length=max_length)
    require_at_least(0, seed=seed)
    if save not in (None, "merged", "adapter"):
        raise ValueError(f"save must be 'merged' or 'adapter', not {save!r}")
    if save == "adapter" and lora is None and adapter is None:
        raise ValueError("save='adapter' needs a rank, such as lora=8")
    if adapter is not None and lora is not None:
        raise ValueError("an adapter goes on training at its own rank, so leave out lora")
    if adapter is not None and Path(adapter).resolve() == Path(out).resolve():
        raise ValueError("out must not be the adapter's own folder, which would be lost")
    if (validation_labels is not None) != (labels is not None and validation_data is not None):
        raise ValueError("validation_labels are needed with labels and validation_data, and only then")
    if raw and labels is not None:
        raise ValueError("raw is for a language model, which takes no labels")

    classes = None if labels is None else _classes("labels", labels)
    validation = None
    if validation_data is not None:
        held_out = None if validation_labels is None else _classes("validation_labels", validation_labels)
        validation = _samples("validation_data", validation_data, held_out)
    settings = {
        "out": out,
        "lora": lora,
        "quantize": quantize,
        "adapter": adapter,
        "saves_adapter": None if save is None else save == "adapter",
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "max_length": max_length,
        "raw": raw,
        "precision": precision,
        "seed": seed,
        "device": device,
        "verbose": verbose,
    }
    return _native.finetune(model, _samples("data", data, classes), validation, settings)


def _classes(name: str, labels: Iterable[Any]) -> list[str]:
    """Each label as a table's cell, since the command's rules then apply to it."""
    cells = []
    for at, label in enumerate(listed(name, labels)):
        # NumPy's scalars become Python's.
        value = label.item() if getattr(label, "shape", None) == () else label
        is_whole = isinstance(value, numbers.Integral) or (isinstance(value, float) and value.is_integer())
        if not (isinstance(value, str) or is_whole or _is_missing(value)):
            raise TypeError(f"{name}[{at}] must be a string or a whole number, not {value!r}")
        cells.append("" if value is None else str(value))
    return cells


def _is_missing(value: object) -> bool:
    """In pandas, NaN stands for any missing value."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _samples(name: str, data: Samples, classes: list[str] | None) -> tuple[list[str], list[str] | None]:
    """Texts with their labels' names, or else the lines of a file of conversations."""
    samples = listed(name, data)
    if not samples:
        raise ValueError(f"{name} is empty")
    if classes is None:
        return [_line(f"{name}[{at}]", sample) for at, sample in enumerate(samples)], None
    if len(classes) != len(samples):
        raise ValueError(f"{name} has {len(samples)} texts, but {len(classes)} labels")
    return strings(name, samples), classes


def _line(name: str, sample: object) -> str:
    if isinstance(sample, str):
        return json.dumps({"text": sample})
    if not isinstance(sample, Mapping):
        raise TypeError(f"{name} must be a string or a dictionary, not {sample!r}")

    def plain(value: Any) -> object:
        # From Parquet, pandas gives each list as an array.
        if not hasattr(value, "tolist"):
            raise TypeError(f"{name} must hold strings, lists and dictionaries, not {value!r}")
        return value.tolist()

    # Its other keys may hold anything.
    keys = ("messages", "tools", "prompt", "completion", "text")
    return json.dumps({key: sample[key] for key in keys if not _is_missing(sample.get(key))}, default=plain)
