"""Connectionist temporal classification: its loss and its two decoders."""

import math
from typing import Any, NamedTuple

from keras_tinsmith.src.convert import convert_to_tensor
from keras_tinsmith.src.ops.nn.losses import one_hot
from tinsmith import Tensor
from tinsmith import _native as native

_NO_LABEL = -1


def ctc_loss(target: Any, output: Any, target_length: Any, output_length: Any, mask_index: int = 0) -> Tensor:
    output = convert_to_tensor(output)
    labels, label_lengths, lengths = (convert_to_tensor(x, "int32") for x in (target, target_length, output_length))
    # As in JAX, a length past the end stands for all that there is.
    label_lengths, lengths = native.minimum(label_lengths, labels.shape[-1]), native.minimum(lengths, output.shape[1])
    return native.ctc_loss(output, labels, label_lengths, lengths, _blank(mask_index, output))


def ctc_decode(
    inputs: Any,
    sequence_lengths: Any,
    strategy: str = "greedy",
    beam_width: int = 100,
    top_paths: int = 1,
    merge_repeated: bool = True,
    mask_index: int | None = 0,
) -> tuple[Tensor, Tensor]:
    logits, lengths = convert_to_tensor(inputs, "float32"), convert_to_tensor(sequence_lengths, "int32")
    is_live = native.arange(logits.shape[1]) < lengths[:, None]
    if strategy == "greedy":
        return _greedy(logits, is_live, merge_repeated, _blank(mask_index, logits))
    if strategy == "beam_search":
        return _beam_search(logits, is_live, max(beam_width, top_paths), top_paths, _blank(mask_index, logits))
    raise ValueError(f"Invalid strategy {strategy}. Supported values are 'greedy' and 'beam_search'.")


def _blank(mask_index: int | None, logits: Tensor) -> int:
    index = -1 if mask_index is None else mask_index
    return index + logits.shape[-1] if index < 0 else index


def _greedy(logits: Tensor, is_live: Tensor, merge_repeated: bool, blank: int) -> tuple[Tensor, Tensor]:
    labels = native.argmax(logits, 2)
    is_kept = is_live & (labels != blank)
    if merge_repeated:
        is_kept &= labels != native.pad(labels, [(0, 0), (1, 0)], blank)[:, :-1]
    # The sort is stable, so what is kept moves to the front in its order.
    order = native.argsort(native.select(is_kept, 0, 1), 1)
    labels = native.take_along_axis(native.select(is_kept, labels, _NO_LABEL), order, 1)
    return labels[None], -native.sum(native.select(is_live, native.max(logits, [2], False), 0.0), [1], True)


class _Beams(NamedTuple):
    """The best prefixes so far, each `[batch, beams]`, with the log-probabilities of the two ways that they can end."""

    labels: Tensor  # With a last axis of steps.
    length: Tensor
    last: Tensor
    ends_in_blank: Tensor
    ends_in_label: Tensor

    @property
    def score(self) -> Tensor:
        return native.logaddexp(self.ends_in_blank, self.ends_in_label)


def _beam_search(logits: Tensor, is_live: Tensor, width: int, top_paths: int, blank: int) -> tuple[Tensor, Tensor]:
    batch, steps, classes = logits.shape
    # Past its end a sequence is certainly blank, which changes no prefix's score.
    certain = native.select(native.arange(classes) == blank, 0.0, -math.inf)
    logs = native.select(is_live[:, :, None], native.log_softmax(logits, 2), certain)
    shape = batch, width
    beams = _Beams(
        labels=native.full((*shape, 1), _NO_LABEL, "int32"),
        length=native.full(shape, 0, "int32"),
        last=native.full(shape, blank, "int32"),
        ends_in_blank=native.broadcast_to(native.select(native.arange(width) == 0, 0.0, -math.inf), shape),
        ends_in_label=native.full(shape, -math.inf, "float32"),
    )
    for step in native.unstack(logs, 1):
        beams = _advance(beams, step, blank)
    scores = beams.score[:, :top_paths]
    labels = native.select((scores > -math.inf)[:, :, None], beams.labels[:, :top_paths, :steps], _NO_LABEL)
    return native.swap_axes(labels, 0, 1), scores


def _advance(beams: _Beams, logs: Tensor, blank: int) -> _Beams:
    """Each prefix stays as it is, or grows by one label. The best of all those are kept, the best first."""
    (batch, width, room), classes, score = beams.labels.shape, logs.shape[1], beams.score
    last_marks = one_hot(beams.last, classes, dtype="bool")
    # A label can follow itself only after a blank.
    grown = native.select(last_marks, beams.ends_in_blank[:, :, None], score[:, :, None]) + logs[:, None]
    grown = native.reshape(native.select(native.arange(classes) == blank, -math.inf, grown), (batch, width * classes))

    # A prefix that grows into another beam adds to that beam, and is no candidate of its own.
    stems = native.select(native.arange(room) == (beams.length - 1)[:, :, None], _NO_LABEL, beams.labels)
    is_alive = score > -math.inf
    is_parent = native.all(stems[:, :, None] == beams.labels[:, None], [3], False)
    is_parent &= is_alive[:, None] & (is_alive & (beams.length > 0))[:, :, None]
    joining = native.take_along_axis(grown, native.argmax(is_parent.astype("int32"), 2) * classes + beams.last, 1)
    joining = native.select(native.any(is_parent, [2], False), joining, -math.inf)
    joined = native.einsum("bvw,bvc->bwc", [is_parent.astype("float32"), last_marks.astype("float32")])
    grown = native.select(native.reshape(joined, grown.shape) > 0, -math.inf, grown)

    repeated = beams.ends_in_label + native.take_along_axis(logs, beams.last, 1)
    in_blank = native.pad(score + logs[:, blank, None], [(0, 0), (0, width * classes)], -math.inf)
    in_label = native.concat([native.logaddexp(repeated, joining), grown], 1)
    best = native.top_k(native.logaddexp(in_blank, in_label), width)[1]

    grows = best >= width
    source = native.select(grows, (best - width) // classes, best)
    length = native.take_along_axis(beams.length, source, 1)
    last = native.select(grows, (best - width) % classes, native.take_along_axis(beams.last, source, 1))
    labels = native.take_along_axis(beams.labels, native.broadcast_to(source[:, :, None], beams.labels.shape), 1)
    labels = native.select(grows[:, :, None] & (native.arange(room) == length[:, :, None]), last[:, :, None], labels)
    return _Beams(
        native.pad(labels, [(0, 0), (0, 0), (0, 1)], _NO_LABEL),
        length + grows.astype("int32"),
        last,
        native.take_along_axis(in_blank, best, 1),
        native.take_along_axis(in_label, best, 1),
    )
