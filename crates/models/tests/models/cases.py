"""What `transformers` makes of a checkpoint, in the form that the Rust tests compare with."""

from typing import Any

import numpy as np
import torch
import transformers as hf
from PIL import Image
from torch import Tensor

Case = dict[str, Any]

TEXTS = [["The cat sat on the mat."], [""], ["a Dog ran, é 日本"], ["the dog sat", "and the cat ran on"]]
PROMPT = "The cat sat on"
NEW_TOKENS = 50


def numbers(values: Tensor) -> list[float]:
    return [float(f"{value:.7g}") for value in values.flatten().tolist()]


def finish(case: Case, outputs: list[Tensor], first_weight: Tensor | None) -> Case:
    """The first weight is the furthest from the loss, so its gradient has passed through everything."""
    output = torch.cat([output.flatten() for output in outputs])
    if first_weight is not None:
        (gradient,) = torch.autograd.grad(output.square().mean(), first_weight)
        case["gradient"] = numbers(gradient.permute(2, 3, 1, 0) if gradient.ndim == 4 else gradient)
    return case | {"output": numbers(output)}


def text_case(source: str, kind: str, gradient: bool = False) -> Case:
    """Each text runs alone, so that padding is checked too."""
    classes: dict[str, Any] = {"classifier": hf.AutoModelForSequenceClassification, "language": hf.AutoModelForCausalLM}
    classes |= {"masked": hf.AutoModelForMaskedLM, "tokens": hf.AutoModelForTokenClassification}
    classes["answers"] = hf.AutoModelForQuestionAnswering
    model = classes.get(kind, hf.AutoModel).from_pretrained(source, dtype=torch.float32).eval()
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(source)
    texts = [["The cat sat."], ["é 日"]] if kind == "language" else TEXTS
    inputs = [tokenizer(*text, return_tensors="pt") for text in texts]
    case: Case = {"kind": kind, "texts": texts, "ids": [each["input_ids"][0].tolist() for each in inputs]}
    if kind == "language":
        prompt = tokenizer(PROMPT, return_tensors="pt")
        whole = model.generate(**prompt, max_new_tokens=NEW_TOKENS, do_sample=False)[0]
        start, text = (tokenizer.decode(ids, skip_special_tokens=True) for ids in (prompt["input_ids"][0], whole))
        new = whole[prompt["input_ids"].shape[1] :].tolist()
        case |= {"prompt": PROMPT, "greedy": new, "continuation": text.removeprefix(start)}
    results = [model(**each) for each in inputs]
    outputs = [torch.stack(result[:2], -1) if kind == "answers" else result[0] for result in results]
    return finish(case, outputs, model.get_input_embeddings().weight if gradient else None)


def sentence_case(source: str, max_length: int, every_pooling: bool) -> Case:
    model = hf.AutoModel.from_pretrained(source, dtype=torch.float32).eval()
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(source)
    texts = [TEXTS[0], TEXTS[1], ["the dog sat on a cat " * 60]]
    inputs = [tokenizer(*text, return_tensors="pt", truncation=True, max_length=max_length) for text in texts]
    outputs = []
    for x in (model(**each)[0][0] for each in inputs):
        pooled = torch.cat([x[0], x.amax(0), x.mean(0), x.sum(0) / len(x) ** 0.5]) if every_pooling else x.mean(0)
        outputs.append(pooled / pooled.norm())
    case = {"kind": "sentence", "texts": texts, "ids": [each["input_ids"][0].tolist() for each in inputs]}
    return finish(case, outputs, None)


def image_case(source: str, sizes: list[tuple[int, int]], gradient: bool = False) -> Case:
    model: Any = hf.AutoModelForImageClassification.from_pretrained(source, dtype=torch.float32).eval()
    is_vit = model.config.model_type == "vit"
    processor: Any = (hf.ViTImageProcessorPil if is_vit else hf.ConvNextImageProcessorPil).from_pretrained(source)
    images = []
    for height, width in sizes:
        row, column, colour = np.indices((height, width, 3))
        images.append(Image.fromarray(((column**2 // 8 + row * (colour + 2) * 5) % 256).astype(np.uint8)))
    logits = model(**processor(images, return_tensors="pt")).logits
    first_kernel = next(weight for weight in model.parameters() if weight.ndim == 4)
    return finish({"kind": "vit" if is_vit else "image", "sizes": sizes}, [logits], first_kernel if gradient else None)
