"""Ten fine-tuning steps in `transformers`, with dropout off.

With no arguments it writes steps.json, for the tiny checkpoints. Given a checkpoint of BERT's kind and a TSV table of
texts and labels 0 or 1, such as SST-2's, it has Tinsmith take the same steps, whose losses must agree within 1e-3.
"""

import argparse
import json
import math
import os
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from torch import Tensor

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parents[2] / "models/tests/models/fixtures"
STEPS = 10
Case = dict[str, Any]
Batch = tuple[dict[str, Tensor], Tensor]


def train(model: Any, batches: list[Batch], case: Case) -> Case:
    """What `Trainer` does by default, except for where epsilon is added."""
    model.eval()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": case["weight_decay"]},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=case["learning_rate"])
    schedule = hf.get_linear_schedule_with_warmup(optimizer, 0, len(batches))
    losses = []
    for step, (inputs, labels) in enumerate(batches, 1):
        if "problem_type" in case:
            loss = model(**inputs, labels=labels).loss
        else:
            loss = torch.nn.functional.cross_entropy(model(**inputs).logits.flatten(0, -2), labels.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        # Keras adds epsilon before it corrects the bias, which comes to this.
        for group in optimizer.param_groups:
            group["eps"] = 1e-8 / math.sqrt(1 - 0.999**step)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    assert len(losses) == STEPS
    return case | {"losses": losses}


def classifier(folder: Path, case: Case) -> Case:
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(folder)
    batches, size = [], case["batch_size"]
    for start in range(0, len(case["texts"]), size):
        inputs = tokenizer(case["texts"][start : start + size], padding=True, return_tensors="pt")
        batches.append((dict(inputs), torch.tensor(case["labels"][start : start + size])))
    return train(hf.AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32), batches, case)


def language_model(folder: Path, case: Case) -> Case:
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(folder)
    tokens, length, size = torch.tensor(tokenizer(case["text"]).input_ids), case["max_length"], case["batch_size"]
    pad: Any = torch.nn.utils.rnn.pad_sequence
    inputs = pad(tokens[:-1].split(length), batch_first=True)
    labels = pad(tokens[1:].split(length), batch_first=True, padding_value=-100)
    assert labels[-1, -1] == -100
    batches = [({"input_ids": x}, y) for x, y in zip(inputs.split(size), labels.split(size), strict=True)]
    return train(hf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32), batches, case)


def write_fixture() -> None:
    """The rate and the decay are large, so that a mistake in either shows."""
    random.seed(0)
    words = ["the", "cat", "dog", "sat", "ran", "on", "mat", "and"]
    texts = [" ".join(random.choices(words, k=random.randint(1, 12))) for _ in range(5 * STEPS)]
    settings: Case = {"batch_size": 5, "learning_rate": 0.02, "weight_decay": 0.5}
    labelled = settings | {"texts": texts, "labels": [len(text) % 3 for text in texts]}
    cases = {"bert": classifier(FIXTURES / "bert", labelled)}
    for name in ["gpt2", "llama"]:
        cases[name] = language_model(FIXTURES / name, settings | {"text": ". ".join(texts)[:396], "max_length": 8})
    (HERE / "steps.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")


def compare(source: str, table: Path) -> None:
    rows = [line.split("\t") for line in table.read_text().splitlines()[1 : 1 + 8 * STEPS]]
    case: Case = {"batch_size": 8, "learning_rate": 5e-5, "weight_decay": 0.01}
    case |= {"texts": [text for text, _ in rows], "labels": [int(label) for _, label in rows]}
    with tempfile.TemporaryDirectory() as temporary:
        # Both sides start from one new head.
        folder = Path(temporary, "model")
        torch.manual_seed(0)
        hf.AutoModelForSequenceClassification.from_pretrained(source, num_labels=2).save_pretrained(folder)
        tokenizer: Any = hf.AutoTokenizer.from_pretrained(source)
        tokenizer.save_pretrained(folder)
        Path(temporary, "cases.json").write_text(json.dumps({str(folder): classifier(folder, case)}))
        test = [os.environ.get("CARGO", "cargo"), "test", "-q", "--workspace"]
        variables = os.environ | {"TINSMITH_CASES": f"{temporary}/cases.json"}
        subprocess.run([*test, "--test", "finetune", "--", "--ignored", "--nocapture"], env=variables, check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("table", nargs="?", type=Path)
    arguments = parser.parse_args()
    if arguments.table:
        compare(arguments.model, arguments.table)
    elif arguments.model:
        parser.error("a model needs a table")
    else:
        write_fixture()
