"""Writes `fixtures/tasks`: tiny checkpoints for the encoders' other jobs, and what `transformers` computes with them."""

from pathlib import Path
from typing import Any

import torch
import transformers as hf
from cases import Case, sentence_case, text_case
from make_fixtures import FIXTURES, LABELS, PIECES, SIZES, save, save_tokenizer, write

TASKS = FIXTURES / "tasks"


def saved(name: str, model: Any) -> Path:
    """Each has a seed of its own, so that a new checkpoint changes no other."""
    torch.manual_seed(sum(name.encode()))
    return save(f"tasks/{name}", model)


def mpnet() -> dict[str, Case]:
    """The sentences are long enough to use every bucket of relative positions."""
    pieces = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *PIECES[5:]]
    tokenizer: Any = hf.MPNetTokenizer(vocab={piece: number for number, piece in enumerate(pieces)})
    short = hf.MPNetConfig(vocab_size=len(pieces), max_position_embeddings=42, **SIZES, **LABELS)
    long = hf.MPNetConfig(vocab_size=len(pieces), max_position_embeddings=152, **SIZES)
    encoder = saved("mpnet", hf.MPNetModel(long))
    classifier = saved("mpnet-classifier", hf.MPNetForSequenceClassification(short))
    masked = saved("mpnet-masked", hf.MPNetForMaskedLM(short))
    for folder in [encoder, classifier, masked]:
        save_tokenizer(folder, tokenizer.backend_tokenizer, tokenizer_class="MPNetTokenizer")
    steps = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in steps.items()]
    write(encoder / "modules.json", modules)
    write(encoder / "1_Pooling/config.json", {"pooling_mode_mean_tokens": True})
    return {
        "tasks/mpnet": sentence_case(str(encoder), 150, every_pooling=False),
        "tasks/mpnet-classifier": text_case(str(classifier), "classifier", gradient=True),
        "tasks/mpnet-masked": text_case(str(masked), "masked"),
    }


if __name__ == "__main__":
    write(TASKS / "expected.json", mpnet())
