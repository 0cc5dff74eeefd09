"""Writes `fixtures/t5`: a tiny T5 and a tiny Flan-T5, and what `transformers` computes and generates with them."""

from pathlib import Path
from typing import Any

import torch
import transformers as hf
from cases import Case, numbers
from make_fixtures import FIXTURES, WORDS, rename, save, save_tokenizer, write
from safetensors.torch import load_file
from tokenizers import pre_tokenizers

PIECES = ["<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS), *"sdg.,é日"]
# Both the longer prompt and the answer pass the distance at which the last bucket starts.
SHAPE: dict[str, Any] = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
SHAPE |= {"d_model": 8, "d_kv": 6, "d_ff": 12, "num_heads": 2, "num_layers": 3, "num_decoder_layers": 2}
PROMPTS = ["the cats sat on a mat, and the dog ran. é 日 and a cat ran on the dogs ", "a  dog"]
NEW_TOKENS = 30


def checkpoint(name: str, seed: int) -> Path:
    torch.manual_seed(seed)
    is_flan = name == "flan"
    options: dict[str, Any] = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False} if is_flan else {}
    config = hf.T5Config(vocab_size=len(PIECES), **SHAPE, **options)
    config.update({"decoder_start_token_id": 0})
    folder = save(f"t5/{name}", hf.T5ForConditionalGeneration(config))
    shared = load_file(folder / "model.safetensors")["shared.weight"]
    # What the published checkpoints have as well.
    flan = {"lm_head.weight": torch.randn_like(shared), "encoder.embed_tokens.weight": shared.clone()}
    first = {"decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight": torch.randn(8, 2)}
    rename(folder, str, flan if is_flan else first)
    tokenizer: Any = hf.T5Tokenizer(vocab=[(piece, -1.0) for piece in PIECES], extra_ids=0)
    # As in Flan-T5's file. `transformers` pays it no heed, and splits at spaces first.
    tokenizer.backend_tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    save_tokenizer(folder, tokenizer.backend_tokenizer, tokenizer_class="T5Tokenizer", extra_ids=0, model_max_length=32)
    return folder


def case(folder: Path) -> Case:
    model: Any = hf.T5ForConditionalGeneration.from_pretrained(folder).eval()
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(folder)
    inputs = [tokenizer(prompt, return_tensors="pt") for prompt in PROMPTS]
    greedy = [model.generate(**each, max_new_tokens=NEW_TOKENS, do_sample=False)[0, 1:].tolist() for each in inputs]
    answers = torch.randint(len(PIECES), (len(PROMPTS), 16))
    # Each prompt runs alone, so that padding is checked too.
    logits = [model(**each, decoder_input_ids=ids[None]).logits for each, ids in zip(inputs, answers, strict=True)]
    (gradient,) = torch.autograd.grad(torch.cat(logits).square().mean(), model.shared.weight)
    return {
        "prompts": PROMPTS,
        "ids": [each["input_ids"][0].tolist() for each in inputs],
        "greedy": greedy,
        "texts": tokenizer.batch_decode(greedy, skip_special_tokens=True),
        "answers": answers.tolist(),
        "output": numbers(torch.cat(logits)),
        "gradient": numbers(gradient),
    }


def varied_case(name: str) -> Case:
    """Most draws repeat one token whatever the prompt, which would hide a mistake. The search takes minutes."""
    for seed in range(1000):
        found = case(checkpoint(name, seed))
        long, short = found["greedy"]
        if len(long) == NEW_TOKENS and len(set(long[12:])) >= 3 and len(set(long)) >= 4 and long != short:
            return found
    raise SystemExit(f"no draw of {name} generates varied tokens")


if __name__ == "__main__":
    hf.logging.disable_progress_bar()
    hf.logging.set_verbosity_error()
    write(FIXTURES / "t5/expected.json", {name: varied_case(name) for name in ["first", "flan"]})
