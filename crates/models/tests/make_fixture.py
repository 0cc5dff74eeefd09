"""Writes fixture.json: tiny models from `transformers`, with their weights in Tinsmith's order and layout."""

import json
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn

Case = dict[str, Any]


def scrambled(model: Any) -> Any:
    """Fresh norms and biases are ones and zeros, which would hide a mix-up."""
    for name, values in model.state_dict().items():
        if values.is_floating_point():
            drawn = torch.rand_like(values) + 0.5 if "running_var" in name else torch.randn_like(values) * 0.5
            values.copy_(drawn.mul(64).round() / 64)
    return model.eval()


def dense(*layers: nn.Linear) -> list[Tensor]:
    return [torch.cat([layer.weight for layer in layers]).T, torch.cat([layer.bias for layer in layers])]


def pairs(*layers: Any) -> list[Tensor]:
    return [values for layer in layers for values in (layer.weight, layer.bias)]


def case(x: Tensor, logits: Tensor, weights: list[Tensor]) -> Case:
    """The first weight is the furthest from the loss, so its gradient has passed through everything."""
    (gradient,) = torch.autograd.grad(logits.square().mean(), weights[0])
    if gradient.ndim == 4:
        gradient = gradient.permute(2, 3, 1, 0)
    weights = [weight.permute(2, 3, 1, 0) if weight.ndim == 4 else weight for weight in weights]
    flat = [values.flatten().tolist() for values in (x, logits, gradient, *weights)]
    return {"shape": list(x.shape), "x": flat[0], "logits": flat[1], "gradient": flat[2], "weights": flat[3:]}


def bert() -> Case:
    sizes = {"hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = hf.BertConfig(vocab_size=11, max_position_embeddings=7, num_labels=3, pad_token_id=None, **sizes)
    model = scrambled(hf.BertForSequenceClassification(config))
    tables = model.bert.embeddings
    weights = [tables.word_embeddings.weight, tables.position_embeddings.weight, tables.token_type_embeddings.weight]
    weights += pairs(tables.LayerNorm)
    for block in model.bert.encoder.layer:
        heads, mix = block.attention.self, block.attention.output
        weights += dense(heads.query, heads.key, heads.value) + dense(mix.dense) + pairs(mix.LayerNorm)
        weights += dense(block.intermediate.dense) + dense(block.output.dense) + pairs(block.output.LayerNorm)
    weights += dense(model.bert.pooler.dense) + dense(model.classifier)
    tokens = torch.tensor([[3, 9, 1, 7, 10], [5, 8, 2, 0, 0]])
    logits = model(tokens, attention_mask=tokens != 0, token_type_ids=(tokens > 6).long()).logits
    return case(tokens, logits, weights)


def gpt2() -> Case:
    config = hf.GPT2Config(vocab_size=11, n_positions=7, n_embd=8, n_inner=12, n_head=2, n_layer=2)
    model = scrambled(hf.GPT2LMHeadModel(config))
    weights = [model.transformer.wte.weight, model.transformer.wpe.weight]
    for block in model.transformer.h:
        weights += pairs(block.attn.c_attn, block.attn.c_proj, block.ln_1, block.mlp.c_fc, block.mlp.c_proj, block.ln_2)
    tokens = torch.randint(11, (2, 5))
    return case(tokens, model(tokens).logits, weights + pairs(model.transformer.ln_f))


def resnet() -> Case:
    config = hf.ResNetConfig(num_channels=2, embedding_size=4, hidden_sizes=[8, 12], depths=[2, 1], num_labels=3)
    model = scrambled(hf.ResNetForImageClassification(config))
    units = [model.resnet.embedder.embedder]
    for block in (block for stage in model.resnet.encoder.stages for block in stage.layers):
        units += [*block.layer, *([] if isinstance(block.shortcut, nn.Identity) else [block.shortcut])]
    weights = []
    for unit in units:
        norm = unit.normalization
        weights += [unit.convolution.weight, *pairs(norm), norm.running_mean, norm.running_var]
    images = torch.randn(2, 16, 14, 2).mul(64).round() / 64
    return case(images, model(images.permute(0, 3, 1, 2)).logits, weights + dense(model.classifier[1]))


if __name__ == "__main__":
    torch.manual_seed(0)
    cases = {build.__name__: build() for build in (bert, gpt2, resnet)}
    Path(__file__).with_name("fixture.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
