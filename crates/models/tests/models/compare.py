"""Compares real checkpoints with `transformers`: tokens, outputs within 1e-4, 50 greedy tokens, and saved folders.

The six that are the default take 3 GB of downloads. An encoder with no head that Tinsmith has is compared by its last
hidden states, and then as a classifier with a new head, which Tinsmith saves and `transformers` loads.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from cases import Case, image_case, text_case

MODELS = [
    "openai-community/gpt2",
    "google-bert/bert-base-uncased",
    "FacebookAI/xlm-roberta-base",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "microsoft/resnet-50",
]
KINDS = {
    "LMHeadModel": "language",
    "CausalLM": "language",
    "MaskedLM": "masked",
    "SequenceClassification": "classifier",
}


def case_of(source: str) -> Case:
    config: Any = hf.AutoConfig.from_pretrained(source)
    saved_as = config.architectures[0]
    if saved_as.endswith("ImageClassification"):
        return image_case(source, [(300, 400), (180, 120)])
    return text_case(source, next((kind for end, kind in KINDS.items() if saved_as.endswith(end)), "encoder"))


def compare(cases: dict[str, Case], folder: Path, save: bool) -> None:
    (folder / "cases.json").write_text(json.dumps(cases))
    variables = {"TINSMITH_CASES": str(folder / "cases.json")} | ({"TINSMITH_SAVE": str(folder)} if save else {})
    test = [os.environ.get("CARGO", "cargo"), "test", "-q", "--workspace", "--test", "models"]
    subprocess.run([*test, "--", "--ignored", "--nocapture"], env=os.environ | variables, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    torch.set_grad_enabled(False)
    for source in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as temporary:
            compare({source: case_of(source)}, Path(temporary), save=True)
            saved = f"{temporary}/saved"
            config: Any = hf.AutoConfig.from_pretrained(saved)
            _, report = getattr(hf, config.architectures[0]).from_pretrained(saved, output_loading_info=True)
            if any(report.values()):
                raise SystemExit(f"{source}, as saved: {report}")
            compare({saved: case_of(saved)}, Path(temporary), save=False)


if __name__ == "__main__":
    main()
