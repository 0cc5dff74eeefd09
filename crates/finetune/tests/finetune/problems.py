"""Writes problems.json: ten steps of a regression and of several labels, with the losses of `transformers` itself."""

import json
import random
from typing import Any

import torch
import transformers as hf
from steps import FIXTURES, HERE, STEPS, Case, train

WORDS = ["the", "cat", "dog", "sat", "ran", "on", "mat", "and"]
SIZE = 5


def steps(name: str, problem_type: str, texts: list[str], targets: list[list[float]]) -> Case:
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(FIXTURES / name)
    model = hf.AutoModelForSequenceClassification.from_pretrained(FIXTURES / name, problem_type=problem_type)
    batches = []
    for start in range(0, len(texts), SIZE):
        inputs = tokenizer(texts[start : start + SIZE], padding=True, return_tensors="pt")
        batches.append((dict(inputs), torch.tensor(targets[start : start + SIZE])))
    case: Case = {"batch_size": SIZE, "learning_rate": 0.02, "weight_decay": 0.5, "problem_type": problem_type}
    return train(model, batches, case | {"texts": texts, "targets": targets})


if __name__ == "__main__":
    random.seed(0)
    texts = [" ".join(random.choices(WORDS, k=random.randint(1, 12))) for _ in range(SIZE * STEPS)]
    numbers = [[len(text) / 8, -text.count("a"), 0.5] for text in texts]
    flags = [[float(word in text) for word in WORDS[:3]] for text in texts]
    cases = {
        # MPNet's steps also show that its relative positions learn.
        "tasks/mpnet-classifier": steps("tasks/mpnet-classifier", "regression", texts, numbers),
        "bert": steps("bert", "multi_label_classification", texts, flags),
    }
    (HERE / "problems.json").write_text(json.dumps(cases, separators=(",", ":")) + "\n")
