"""Writes `fixtures`: tiny checkpoints made by `transformers`, and in expected.json what it computes with them."""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from cases import image_case, sentence_case, text_case
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors
from torch import Tensor

FIXTURES = Path(__file__).with_name("fixtures")
WORDS = ["the", "cat", "dog", "sat", "ran", "on", "mat", "and", "a", "e"]
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, "##s", ".", ",", "日"]
SIZES: dict[str, Any] = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2, "num_hidden_layers": 2}
LABELS: dict[str, Any] = {"id2label": dict(enumerate(["bad", "fair", "good"]))}


def write(path: Path, value: object) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, separators=(",", ":"), ensure_ascii=False) + "\n")


def save(name: str, model: Any, dtype: torch.dtype = torch.float32, **options: Any) -> Path:
    """Fresh norms and biases are ones and zeros, which would hide a mix-up, so every weight is drawn."""
    for key, values in model.state_dict().items():
        if values.is_floating_point():
            is_scale = values.ndim == 1 and not key.endswith(("bias", "running_mean"))
            values.copy_(torch.rand_like(values) + 0.5 if is_scale else torch.randn_like(values) * 0.4)
    model.to(dtype).save_pretrained(FIXTURES / name, **options)
    return FIXTURES / name


def rename(folder: Path, change: Callable[[str], str], buffers: dict[str, Tensor]) -> None:
    """Makes the weights look as older versions of `transformers` wrote them."""
    path = folder / "model.safetensors"
    weights = {change(name): values.clone() for name, values in load_file(path).items()}
    save_file(weights | buffers, path, {"format": "pt"})


def save_tokenizer(folder: Path, tokenizer: Tokenizer, **settings: object) -> None:
    (folder / "tokenizer.json").write_text(tokenizer.to_str() + "\n")
    write(folder / "tokenizer_config.json", settings)


def word_pieces(folder: Path) -> None:
    bert: Any = hf.BertTokenizer(vocab={piece: number for number, piece in enumerate(PIECES)})
    # As in the files of sentence-transformers. `transformers` pays these no heed.
    bert.backend_tokenizer.enable_padding(length=5)
    bert.backend_tokenizer.enable_truncation(5)
    save_tokenizer(folder, bert.backend_tokenizer, do_lower_case=True)


def encoders() -> None:
    bert: Any = hf.BertConfig(vocab_size=len(PIECES), max_position_embeddings=40, **SIZES)
    folder = save("bert-base", hf.BertForPreTraining(bert))
    old = {"bert.embeddings.position_ids": torch.arange(40)[None]}
    rename(folder, lambda name: name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"), old)
    word_pieces(folder)
    steps = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": path} for kind, path in steps.items()]
    modes = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens"]
    write(folder / "modules.json", modules)
    write(folder / "1_Pooling/config.json", {f"pooling_mode_{mode}": True for mode in modes})
    write(folder / "sentence_bert_config.json", {"max_seq_length": 14, "do_lower_case": False})

    bert = hf.BertConfig(vocab_size=len(PIECES), max_position_embeddings=40, **SIZES, **LABELS)
    word_pieces(save("bert", hf.BertForSequenceClassification(bert)))

    distilled = hf.DistilBertConfig(vocab_size=len(PIECES), max_position_embeddings=40, hidden_dim=12, **LABELS)
    distilled.update({"dim": 8, "n_heads": 2, "n_layers": 2})
    folder = save("distilbert", hf.DistilBertForSequenceClassification(distilled), torch.float16)
    (folder / "vocab.txt").write_text("\n".join(PIECES) + "\n")

    pieces = ["<s>", "<pad>", "</s>", "<unk>", "▁", *(f"▁{word}" for word in WORDS), *"Thedog.,"]
    roberta = hf.XLMRobertaConfig(vocab_size=len(pieces), max_position_embeddings=42, type_vocab_size=1, **SIZES)
    folder = save("xlm-roberta", hf.XLMRobertaForSequenceClassification(roberta), max_shard_size="3KB")
    unigram = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], 3, False))
    unigram.pre_tokenizer = pre_tokenizers.Metaspace()
    unigram.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    save_tokenizer(folder, unigram, tokenizer_class="PreTrainedTokenizerFast")


def language_models() -> None:
    gpt2 = hf.GPT2Config(vocab_size=257, n_positions=300, n_embd=8, n_head=2, n_layer=2)
    gpt2.update({"bos_token_id": 256, "eos_token_id": 256})
    folder = save("gpt2", hf.GPT2LMHeadModel(gpt2))
    rename(folder, lambda name: name.removeprefix("transformer."), {"h.0.attn.bias": torch.ones(1, 1, 4, 4)})
    single = Tokenizer(models.BPE({c: n for n, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    single.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    single.decoder = decoders.ByteLevel()
    single.add_special_tokens(["<|endoftext|>"])
    save_tokenizer(folder, single)

    pieces = ["<unk>", "<s>", "</s>", "▁", *"abcdefghijklmnopqrstuvwxyzTD.,", "<0xC3>", "<0xA9>"]
    shape: dict[str, Any] = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
    llama = hf.LlamaConfig(vocab_size=len(pieces), max_position_embeddings=300, **shape)
    llama.update({"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}})
    folder = save("llama", hf.LlamaForCausalLM(llama), torch.bfloat16)
    spaced = Tokenizer(models.BPE({c: n for n, c in enumerate(pieces)}, [], unk_token="<unk>", byte_fallback=True))
    spaced.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    spaced.decoder = decoders.Sequence(steps)
    spaced.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    spaced.add_special_tokens(pieces[:3])
    save_tokenizer(folder, spaced, tokenizer_class="PreTrainedTokenizerFast")


def resnets() -> None:
    for name, kind, widths, resample in [("resnet", "bottleneck", [8, 12], 3), ("resnet-basic", "basic", [4, 5], 2)]:
        config = hf.ResNetConfig(embedding_size=4, hidden_sizes=widths, depths=[2, 1], layer_type=kind, **LABELS)
        folder = save(name, hf.ResNetForImageClassification(config))
        settings: dict[str, Any] = {"size": 16, "resample": resample, "image_mean": [0.4, 0.5, 0.6]}
        hf.ConvNextImageProcessorPil(**settings).save_pretrained(folder)


def masked_word_models() -> None:
    """With an activation that DistilBERT's head follows, and RoBERTa's does not."""
    distilled = hf.DistilBertConfig(vocab_size=len(PIECES), max_position_embeddings=40, hidden_dim=12)
    distilled.update({"dim": 8, "n_heads": 2, "n_layers": 1, "activation": "relu"})
    folder = save("distilbert-base", hf.DistilBertForMaskedLM(distilled))
    shutil.copy(FIXTURES / "distilbert/vocab.txt", folder)

    roberta: Any = hf.AutoConfig.from_pretrained(FIXTURES / "xlm-roberta", num_hidden_layers=1, hidden_act="relu")
    folder = save("xlm-roberta-base", hf.XLMRobertaForMaskedLM(roberta))
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(FIXTURES / "xlm-roberta" / name, folder)


if __name__ == "__main__":
    torch.manual_seed(0)
    encoders()
    language_models()
    resnets()
    masked_word_models()
    kinds = dict.fromkeys(["bert", "distilbert", "xlm-roberta"], "classifier") | {
        "gpt2": "language",
        "llama": "language",
    }
    cases = {name: text_case(str(FIXTURES / name), kind, gradient=True) for name, kind in kinds.items()}
    for name in ["resnet", "resnet-basic"]:
        cases[name] = image_case(str(FIXTURES / name), [(37, 53), (61, 41), (9, 11)], gradient=True)
    cases["bert-base"] = sentence_case(str(FIXTURES / "bert-base"), 14, every_pooling=True)
    write(FIXTURES / "expected.json", cases)
    masked = ["bert-base", "distilbert-base", "xlm-roberta-base"]
    write(FIXTURES / "masked.json", {name: text_case(str(FIXTURES / name), "masked", gradient=True) for name in masked})
    real = "sentence-transformers/all-MiniLM-L6-v2"
    write(FIXTURES / "real.json", {real: sentence_case(real, 256, every_pooling=False)})
