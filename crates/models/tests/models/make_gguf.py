"""Writes `fixtures/gguf`: files made with the `gguf` package, by the conventions of llama.cpp's converter.

The logits in expected.json are those of `transformers`, and the tokens are those of `llama-tokenize`, which must be on
the path. Run `make_decoders.py` and `make_chat.py` first.
"""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
import transformers as hf
from cases import Case, numbers
from make_decoders import COLUMNS, PROMPT, Options, load
from make_fixtures import FIXTURES, save, write
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

Type = gguf.GGMLQuantizationType
FOLDER = FIXTURES / "gguf"

NO_WINDOW: Options = {"sliding_window": None, "use_sliding_window": False, "layer_types": None}
# Each family's architecture, the type of its matrices, and the changes to `fixtures/decoders` that GGUF can state.
FAMILIES: dict[str, tuple[str, Any, Options]] = {
    "llama": ("llama", Type.BF16, {}),
    "mistral": ("llama", Type.F16, {"sliding_window": None}),
    "qwen2": ("qwen2", Type.F32, NO_WINDOW),
    "qwen3": ("qwen3", Type.BF16, NO_WINDOW),
    "gemma3_text": ("gemma3", Type.BF16, {"query_pre_attn_scalar": 8}),
    "phi3": ("phi3", Type.BF16, {"sliding_window": None}),
    "smollm3": ("smollm3", Type.BF16, NO_WINDOW | {"no_rope_layer_interval": 4, "no_rope_layers": None}),
}
# The first block's values have another type than its queries and keys, as in a Q4_K_M file.
MIXED = {"token_embd": Type.Q6_K, "output": Type.Q8_0, "blk.0.attn_v": Type.Q6_K, "attn_output": Type.Q5_0}
MIXED |= {"ffn_gate": Type.Q5_K, "ffn_up": Type.Q4_0, "ffn_down": Type.Q5_1}
# Where each type's block has its halves, and a size for them that gives weights of about 0.1.
HALVES = {Type.Q4_0: ([0], 2e-2), Type.Q5_0: ([0], 1e-2), Type.Q5_1: ([0, 2], 5e-3), Type.Q8_0: ([0], 1e-3)}
HALVES |= {Type.Q4_K: ([0, 2], 3e-4), Type.Q5_K: ([0, 2], 2e-4), Type.Q6_K: ([208], 1e-4)}

PRE_TOKENIZERS = "gpt-2 smollm llama-bpe smaug-bpe qwen2 tekken gpt-4o".split()
TEXTS = [
    "It's 12345 km to  the sea,\n\n\tor     so (I'VE heard).\n/McDonald's the sea",
    " ship\n⛵ď🦀 sails ",
    "<s>the<|turn|> sea<think>so<|im_end|>\n",
    "",
]
ADDED = {"<unk>": "UNKNOWN", "<s>": "CONTROL", "</s>": "CONTROL", "<|turn|>": "CONTROL", "<|im_end|>": "CONTROL"}
ADDED["<think>"] = "USER_DEFINED"


def start(path: Path, architecture: str, model: Any) -> Any:
    """A file with a model's settings."""
    config, file = model.config, gguf.GGUFWriter(path, architecture)
    depth = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    rope = config.rope_parameters.get("full_attention", config.rope_parameters)
    file.add_block_count(config.num_hidden_layers)
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_key_length(depth)
    file.add_value_length(depth)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_dimension_count(int(depth * rope.get("partial_rotary_factor", 1)))
    file.add_rope_freq_base(rope["rope_theta"])
    if architecture == "gemma3":
        file.add_sliding_window(config.sliding_window)
        file.add_sliding_window_pattern(config.layer_types.index("full_attention") + 1)
        file.add_rope_freq_base_swa(config.rope_parameters["sliding_attention"]["rope_theta"])
    if rope["rope_type"] == "linear":
        file.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
        file.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "llama3":
        plain = rope["rope_theta"] ** -(np.arange(0, depth, 2) / depth)
        file.add_tensor("rope_freqs.weight", (plain / model.model.rotary_emb.inv_freq.numpy()).astype(np.float32))
    if rope["rope_type"] == "longrope":
        file.add_rope_scaling_orig_ctx_len(config.original_max_position_embeddings)
        file.add_rope_scaling_attn_factors(model.model.rotary_emb.attention_scaling)
        for kind in ("short", "long"):
            file.add_tensor(f"rope_factors_{kind}.weight", np.array(rope[f"{kind}_factor"], np.float32))
    return file


def finish(file: Any) -> None:
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def convert(name: str, architecture: str, model: Any, encode: Callable[[str, Any], tuple[Any, Any]]) -> None:
    """`encode` gives a matrix's bytes and their type, and may change the model's own."""
    config, file = model.config, start(FOLDER / f"{name}.gguf", architecture, model)
    names = gguf.get_tensor_name_map(getattr(gguf.MODEL_ARCH, architecture.upper()), config.num_hidden_layers)
    for theirs, weight in model.named_parameters():
        ours = names.get_name(theirs, (".weight", ".bias"))
        data, kind = encode(ours, weight) if weight.ndim == 2 else (weight.numpy(), Type.F32)
        if architecture == "gemma3" and weight.ndim == 1:
            data = data + 1
        heads = {"attn_q": config.num_attention_heads, "attn_k": config.num_key_value_heads}.get(ours.split(".")[-2])
        if heads and architecture in ("llama", "smollm3"):
            data = data.reshape(heads, 2, -1, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        file.add_tensor(ours, data, raw_dtype=kind)
    finish(file)


def logits(model: Any) -> list[float]:
    return numbers(model(torch.tensor([PROMPT])).logits[0, :, :COLUMNS])


def family(name: str) -> Case:
    (architecture, kind, changes), folder = FAMILIES[name], FIXTURES / "decoders" / name
    model = load(folder, json.loads((folder / "old.json").read_text()) | changes)
    convert(name, architecture, model, lambda _, weight: (gguf.quants.quantize(weight.numpy(), kind), kind))
    return {"changes": changes, "logits": logits(model)}


def rounded(matrix: Any, kind: Any) -> Any:
    return torch.from_numpy(gguf.quants.dequantize(gguf.quants.quantize(matrix.contiguous().numpy(), kind), kind))


def mixed_types() -> list[float]:
    """Random blocks, since the package cannot make most of these types."""
    sizes: Options = {"hidden_size": 256, "intermediate_size": 32, "num_attention_heads": 2, "num_key_value_heads": 1}
    config: Any = hf.LlamaConfig(vocab_size=40, num_hidden_layers=2, head_dim=16, **sizes)
    model, random = hf.AutoModelForCausalLM.from_config(config).eval(), np.random.default_rng(0)

    def encode(name: str, weight: Any) -> tuple[Any, Any]:
        layer = name.removesuffix(".weight")
        kind = MIXED.get(layer, MIXED.get(layer.split(".")[-1], Type.Q4_K))
        (length, size), (places, scale) = gguf.GGML_QUANT_SIZES[kind], HALVES[kind]
        blocks = random.integers(256, size=(weight.numel() // length, size), dtype=np.uint8)
        for place in places:
            blocks[:, place : place + 2] = random.normal(0, scale, (len(blocks), 1)).astype(np.float16).view(np.uint8)
        blocks = blocks.reshape(len(weight), -1)
        weight.copy_(torch.from_numpy(gguf.quants.dequantize(blocks, kind)))
        if layer in ("blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v"):
            weight.copy_(rounded(weight, Type.Q8_0))
        return blocks, kind

    convert("mixed", "llama", model, encode)
    return logits(model)


def quantize(model: Any, bits: int) -> Any:
    """Gives a model the weights that `--quantize` does."""
    for name, weight in model.named_parameters():
        matrix = weight.T if ".c_" in name and weight.ndim == 2 else weight
        if weight.ndim == 2 and "wpe" not in name and matrix.shape[1] % 32 == 0:
            is_in_a_block = ".layers." in name or ".h." in name
            matrix.copy_(rounded(matrix, Type.Q4_0 if bits == 4 and is_in_a_block else Type.Q8_0))
    return model


def quantizable(name: str, config: Any) -> Case:
    folder = save(f"gguf/{name}", hf.AutoModelForCausalLM.from_config(config), torch.bfloat16)
    (folder / "generation_config.json").unlink()
    fresh = [hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval() for _ in range(2)]
    return {str(bits): logits(quantize(model, bits)) for bits, model in zip((4, 8), fresh, strict=True)}


def with_tokenizer(path: Path, pre: str | None) -> None:
    """Its merges cross the bounds of words, so that each way to cut a text gives other tokens."""
    tokenizer = Tokenizer(models.BPE())
    if pre:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    else:
        tokenizer.normalizer = normalizers.Replace(" ", "▁")
    alphabet = pre_tokenizers.ByteLevel.alphabet() if pre else []
    words = [TEXTS[0][at:][:length] for at in range(len(TEXTS[0])) for length in (2, 3, 5)]
    tokenizer.train_from_iterator(words, trainers.BpeTrainer(initial_alphabet=alphabet, show_progress=False))
    model = json.loads(tokenizer.to_str())["model"]
    kinds = ADDED | ({} if pre else {f"<0x{byte:02X}>": "BYTE" for byte in range(256)})
    # No merge makes the last, so only a tokenizer that takes whole words finds it.
    kinds |= dict.fromkeys([*model["vocab"], "Ġsails"], "NORMAL")
    sizes: Options = {"hidden_size": 2, "intermediate_size": 2, "num_attention_heads": 1, "num_hidden_layers": 1}
    file = start(path, "llama", hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(kinds), **sizes)))
    file.add_tokenizer_model("gpt2" if pre else "llama")
    file.add_tokenizer_pre(pre or "default")
    file.add_token_list(list(kinds))
    file.add_token_types([gguf.TokenType[kind] for kind in kinds.values()])
    if pre:
        file.add_token_merges([" ".join(merge) for merge in model["merges"]])
    else:
        # As in Llama 2, runs of spaces come last, and score alike.
        file.add_token_scores([-1e9 if set(piece) == {"▁"} else -float(at) for at, piece in enumerate(kinds)])
    file.add_bos_token_id(1)
    file.add_eos_token_id(2)
    file.add_tensor("token_embd.weight", np.zeros((len(kinds), 2), np.float16))
    finish(file)


def tokens(pre: str | None) -> list[list[int]]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.gguf")
        with_tokenizer(path, pre)
        if pre in (None, PRE_TOKENIZERS[0]):
            shutil.copy(path, FOLDER / ("byte-level.gguf" if pre else "sentence-piece.gguf"))
        command = ["llama-tokenize", "--model", str(path), "--stdin", "--ids", "--no-escape", "--log-disable"]
        return [json.loads(subprocess.check_output(command, input=text.encode())) for text in TEXTS]


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    chat: Any = hf.AutoConfig.from_pretrained(FIXTURES / "chat/model")
    # The rows of its last product are too short to be quantized.
    chat.update({"hidden_size": 32, "intermediate_size": 48, "head_dim": 16})
    gpt2: Any = hf.GPT2Config(vocab_size=40, n_positions=64, n_embd=32, n_inner=64, n_layer=1, n_head=2)
    gpt2.update({"bos_token_id": 1, "eos_token_id": 2})
    expected: Case = {
        "prompt": PROMPT,
        "families": {name: family(name) for name in FAMILIES},
        "mixed": mixed_types(),
        "quantized": {"chat": quantizable("chat", chat), "gpt2": quantizable("gpt2", gpt2)},
        "texts": TEXTS,
        "byte-level": {pre: tokens(pre) for pre in PRE_TOKENIZERS},
        "sentence-piece": tokens(None),
    }
    assert len({str(each) for each in expected["byte-level"].values()}) == len(PRE_TOKENIZERS)
    for file in (FIXTURES / "chat/model").iterdir():
        if file.name not in ("config.json", "model.safetensors"):
            shutil.copy(file, FOLDER / "chat")
    write(FOLDER / "expected.json", expected)


if __name__ == "__main__":
    main()
