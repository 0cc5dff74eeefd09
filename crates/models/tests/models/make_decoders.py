"""Writes `fixtures/decoders`: a tiny checkpoint of each family of Llama's kind, and what `transformers` makes of it.

Each folder also has `old.json`, its `config.json` as `transformers` 4 spelled it.
"""

import itertools
import json
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from cases import Case, numbers
from make_fixtures import FIXTURES, save, write

Options = dict[str, Any]

SIZES: Options = {"vocab_size": 40, "hidden_size": 16, "intermediate_size": 24, "max_position_embeddings": 128}
SIZES |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
SIZES |= {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": None}
WINDOW: Options = {"sliding_window": 12}
QWEN: Options = WINDOW | {"use_sliding_window": True, "max_window_layers": 1, "rope_theta": 300.0}
LLAMA3: Options = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE: Options = {"type": "longrope", "short_factor": [1.0, 1.2, 1.5], "long_factor": [1.5, 4.0, 9.0]}
# In the old spelling, which `transformers` turns into the new one when it saves.
FAMILIES: dict[str, Options] = {
    "llama": {"rope_theta": 200.0, "rope_scaling": LLAMA3 | {"original_max_position_embeddings": 32}},
    "mistral": WINDOW | {"rope_theta": 300.0, "rope_scaling": None, "head_dim": None},
    "qwen2": QWEN,
    "qwen3": QWEN | {"head_dim": 12, "num_attention_heads": 4, "num_key_value_heads": 2},
    "gemma3_text": WINDOW
    | {"num_hidden_layers": 3, "sliding_window_pattern": 2, "head_dim": 8, "query_pre_attn_scalar": 20}
    | {"rope_theta": 900.0, "rope_local_base_freq": 30.0, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "phi3": WINDOW | {"partial_rotary_factor": 0.75, "original_max_position_embeddings": 32, "rope_scaling": LONGROPE},
    "smollm3": WINDOW | {"num_hidden_layers": 3, "no_rope_layer_interval": 2, "use_sliding_window": True},
}
PROMPT = [(7 * at * at + 3 * at + 1) % 37 for at in range(60)]
# The prompt's length, the new tokens and the repetition penalty. The short ones pass 12 and 32 as they generate.
RUNS = [(60, 12, 1.0), (4, 36, 1.0), (4, 12, 1.5)]
# So many of each position's logits are kept.
COLUMNS = 4


def load(folder: Path, options: Options) -> Any:
    config = hf.AutoConfig.for_model(**json.loads(json.dumps(options)))
    return hf.AutoModelForCausalLM.from_pretrained(folder, config=config, dtype=torch.float32).eval()


def case_of(model: Any) -> Case | None:
    """`None` if the greedy tokens vary too little to show a mistake, or if rounding could change one."""
    runs = []
    for length, count, penalty in RUNS:
        settings: Options = {"max_new_tokens": count, "repetition_penalty": penalty, "do_sample": False}
        made = model.generate(
            torch.tensor([PROMPT[:length]]), output_scores=True, return_dict_in_generate=True, **settings
        )
        tokens, best = made.sequences[0, length:].tolist(), torch.cat(made.scores).topk(2).values
        if len(set(tokens)) < 5 or (best[:, 0] - best[:, 1]).min() < 2e-3:
            return None
        runs.append({"prompt": PROMPT[:length], "penalty": penalty, "greedy": tokens})
    if runs[2]["greedy"] == runs[1]["greedy"][:12]:
        return None
    return {"prompt": PROMPT, "logits": numbers(model(torch.tensor([PROMPT])).logits[0, :, :COLUMNS]), "runs": runs}


def family(model_type: str) -> Case:
    old = {"model_type": model_type, "torch_dtype": "bfloat16"} | SIZES | FAMILIES[model_type]
    for seed in itertools.count():
        torch.manual_seed(seed)
        config = hf.AutoConfig.for_model(**json.loads(json.dumps(old)))
        folder = save(f"decoders/{model_type}", hf.AutoModelForCausalLM.from_config(config), torch.bfloat16)
        if case := case_of(load(folder, old)):
            break
    (folder / "generation_config.json").unlink()
    write(folder / "old.json", old)
    assert case and case == case_of(hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval())
    return case


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    shutil.rmtree(FIXTURES / "decoders", ignore_errors=True)
    write(FIXTURES / "decoders/expected.json", {model_type: family(model_type) for model_type in FAMILIES})
