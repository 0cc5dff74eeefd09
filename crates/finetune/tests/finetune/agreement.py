"""Checks that `transformers` loads a fine-tuned classifier, and predicts what `tinsmith classify` did with it."""

import argparse
import csv
from pathlib import Path
from typing import Any

import torch
import transformers as hf

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder")
parser.add_argument("table", type=Path, help="a TSV table of texts and labels")
parser.add_argument("predictions", type=Path, help="the CSV that `tinsmith classify` wrote for it")
arguments = parser.parse_args()

loader: Any = hf.AutoModelForSequenceClassification
model, report = loader.from_pretrained(arguments.folder, output_loading_info=True)
if any(report.values()):
    raise SystemExit(f"the weights do not fit: {report}")
tokenizer: Any = hf.AutoTokenizer.from_pretrained(arguments.folder)
rows = [line.split("\t") for line in arguments.table.read_text().splitlines()[1:]]
ours = list(csv.reader(arguments.predictions.read_text().splitlines()[1:]))
pairs = sorted(zip(rows, ours, strict=True), key=lambda pair: len(pair[0][0]))

same, right, difference = 0, 0, 0.0
torch.set_grad_enabled(False)
for start in range(0, len(pairs), 32):
    batch = pairs[start : start + 32]
    inputs = tokenizer([text for (text, _), _ in batch], padding=True, truncation=True, return_tensors="pt")
    for ((_, label), (*scores, predicted)), theirs in zip(batch, model(**inputs).logits.softmax(-1), strict=True):
        answer = model.config.id2label[int(theirs.argmax())]
        same, right = same + (answer == predicted), right + (answer == label)
        difference = max(difference, *(abs(float(a) - float(b)) for a, b in zip(scores, theirs, strict=True)))
print(f"accuracy {right / len(rows):.4f}; {same} of {len(rows)} the same; scores within {difference:.1e}")
raise SystemExit(same != len(rows))
