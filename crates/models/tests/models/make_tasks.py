"""Writes `fixtures/tasks`: tiny checkpoints for more kinds of job, and what `transformers` computes with them."""

from pathlib import Path
from typing import Any

import spans
import torch
import transformers as hf
from cases import Case, image_case, sentence_case, text_case
from make_fixtures import FIXTURES, LABELS, PIECES, SIZES, save, save_tokenizer, word_pieces, write
from tokenizers import Tokenizer, models, pre_tokenizers, processors

TASKS = FIXTURES / "tasks"
TAGS: dict[str, Any] = {"id2label": dict(enumerate(["O", "B-PET", "I-PET", "B-RUG", "I-RUG"]))}
# With characters of several bytes and of several tokens, what a spreadsheet would run, and more than one window.
LINES = [
    "The cats sat on the mat.",
    "",
    "  É 日本, a dog 🦀 ran and 'the' \"cat\" sat",
    "=cat + dogs, @mat -e",
    "the dogs ran on a mat, and a cat sat. e 日 ran and sat on the cats " * 4,
]


def saved(name: str, model: Any, seed: int = 0) -> Path:
    """Each has a seed of its own, so that a new checkpoint changes no other."""
    torch.manual_seed(sum(name.encode()) + seed)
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


def byte_tokens(folder: Path) -> None:
    """As RoBERTa's: a space belongs to the token after it, but not to its offsets."""
    pieces = ["<s>", "<pad>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġc", "Ġd", "at"]
    merges = [("Ġ", "c"), ("Ġ", "d"), ("a", "t")]
    tokenizer = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    settings = {"pad_token": "<pad>", "cls_token": "<s>", "model_input_names": ["input_ids", "attention_mask"]}
    save_tokenizer(folder, tokenizer, tokenizer_class="PreTrainedTokenizerFast", model_max_length=48, **settings)


def token_labels() -> dict[str, Case]:
    bert = hf.BertConfig(vocab_size=len(PIECES), max_position_embeddings=40, **SIZES, **TAGS)
    roberta = hf.RobertaConfig(vocab_size=262, max_position_embeddings=50, type_vocab_size=1, **SIZES, **TAGS)
    roberta.num_hidden_layers = 1
    kinds: dict[str, Any] = {
        "bert-tokens": (hf.BertForTokenClassification(bert), word_pieces),
        "roberta-tokens": (hf.RobertaForTokenClassification(roberta), byte_tokens),
    }
    cases = {}
    for name, (model, add_tokenizer) in kinds.items():
        # Most draws give nearly every token the same label, which would leave the grouping untested.
        for seed in range(1000):
            folder = saved(name, model, seed)
            labels = model.eval()(torch.arange(5, len(PIECES))[None]).logits.argmax(-1)
            if len(labels.unique()) >= 4 and 0 in labels:
                break
        add_tokenizer(folder)
        rows = spans.entities(str(folder), LINES)
        assert {row[4] for row in rows} == {"PET", "RUG"}
        cases[f"tasks/{name}"] = text_case(str(folder), "tokens") | {"lines": LINES, "rows": rows}
    return cases


def vit() -> dict[str, Case]:
    config = hf.ViTConfig(image_size=16, patch_size=4, **SIZES, **LABELS)
    folder = saved("vit", hf.ViTForImageClassification(config))
    settings: dict[str, Any] = {"size": {"height": 16, "width": 16}, "image_mean": [0.4, 0.5, 0.6]}
    hf.ViTImageProcessorPil(**settings).save_pretrained(folder)
    return {"tasks/vit": image_case(str(folder), [(37, 53), (61, 41), (9, 11)], gradient=True)}


def answer_spans() -> dict[str, Case]:
    """`make_answers.py` adds their answers."""
    bert = hf.BertConfig(vocab_size=len(PIECES), max_position_embeddings=40, **SIZES)
    word_pieces(saved("bert-answers", hf.BertForQuestionAnswering(bert)))
    roberta = hf.RobertaConfig(vocab_size=262, max_position_embeddings=50, type_vocab_size=1, **SIZES)
    roberta.num_hidden_layers = 1
    byte_tokens(saved("roberta-answers", hf.RobertaForQuestionAnswering(roberta)))
    return {
        name: text_case(str(FIXTURES / name), "answers") for name in ["tasks/bert-answers", "tasks/roberta-answers"]
    }


if __name__ == "__main__":
    hf.logging.disable_progress_bar()
    write(TASKS / "expected.json", mpnet() | token_labels() | vit() | answer_spans())
