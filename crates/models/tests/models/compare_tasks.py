"""Runs real checkpoints through the `tinsmith` command, and compares what it writes with `transformers`.

The jobs that are the default take 1.8 GB of downloads. The job `answers` needs `transformers` 4.57, and the others 5.
"""

import argparse
import csv
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import spans
import torch
import transformers as hf
from PIL import Image

TOLERANCE = 1e-4
SENTENCES = [
    "My name is Wolfgang and I live in Berlin.",
    "Zoë Åkesson left São Paulo 🦀 for the European Space Agency in Noordwijk.",
    "",
    "Nothing of note happened that day.",
    'The "Orient Express" ran from Paris to Istanbul, and Agatha Christie wrote about it in 1934.',
]
# It needs more than one window.
LONG = " ".join(SENTENCES * 12) + " The ferry to Tallinn costs 35 euros."
QUESTIONS = [
    ("Where do I live?", SENTENCES[0]),
    ("Which city did Zoë leave?", SENTENCES[1]),
    ("When did she write about the train?", SENTENCES[4]),
    ("How much does the ferry cost?", LONG),
]


@dataclass
class Command:
    program: Path
    device: str
    folder: Path

    def run(self, *arguments: str) -> str:
        line = [str(self.program), *arguments, "--device", self.device]
        return subprocess.run(line, cwd=self.folder, check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout

    def write_lines(self, lines: list[str]) -> str:
        (self.folder / "in.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
        return "in.txt"

    def classify(self, model: str, data: str) -> list[list[str]]:
        self.run("classify", model, "--data", data, "--out", "out.csv")
        with open(self.folder / "out.csv", encoding="utf-8-sig", newline="") as file:
            return list(csv.reader(file))[1:]


def require_same(ours: object, theirs: object) -> None:
    if ours != theirs:
        raise SystemExit(f"Tinsmith gives {ours!r}\nand transformers {theirs!r}")


def difference(ours: Any, theirs: Any) -> str:
    require_same(np.shape(ours), np.shape(theirs))
    most = np.abs(np.asarray(ours, dtype=float) - np.asarray(theirs)).max()
    if not most <= TOLERANCE:
        raise SystemExit(f"the numbers differ by {most}")
    return f"numbers differ by at most {most:.1e}"


def same_spans(ours: list[list[str]], theirs: list[spans.Row]) -> str:
    require_same([row[:-1] for row in ours], [[str(cell) for cell in row[:-1]] for row in theirs])
    return f"{len(ours)} spans are the same; " + difference([row[-1] for row in ours], [row[-1] for row in theirs])


def embeddings(command: Command, model: str) -> str:
    from sentence_transformers import SentenceTransformer

    texts = [*SENTENCES, LONG]
    command.run("embed", model, "--data", command.write_lines(texts), "--out", "out.npy")
    return difference(np.load(command.folder / "out.npy"), SentenceTransformer(model, device="cpu").encode(texts))


def entities(command: Command, model: str) -> str:
    texts = [*SENTENCES, LONG]
    return same_spans(command.classify(model, command.write_lines(texts)), spans.entities(model, texts))


def answers(command: Command, model: str) -> str:
    theirs = spans.answers(model, QUESTIONS)
    with open(command.folder / "in.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("question", "context"), *QUESTIONS])
    return same_spans(command.classify(model, "in.csv"), theirs)


def images(command: Command, model: str) -> str:
    (command.folder / "images").mkdir()
    pictures = []
    for number, size in enumerate([(300, 400), (180, 120), (224, 224)]):
        row, column, colour = np.indices((*size, 3))
        pictures.append(Image.fromarray(((column**2 // 8 + row * (colour + number) * 5) % 256).astype(np.uint8)))
        pictures[-1].save(command.folder / f"images/{number}.png")
    classifier: Any = hf.AutoModelForImageClassification.from_pretrained(model)
    processor: Any = hf.ViTImageProcessorPil.from_pretrained(model)
    theirs = classifier(**processor(pictures, return_tensors="pt")).logits.softmax(-1)
    rows = command.classify(model, "images")
    require_same([row[-1] for row in rows], [classifier.config.id2label[best] for best in theirs.argmax(-1).tolist()])
    # Most probabilities are tiny, and only their logarithms would show a mistake.
    return difference(np.log(np.array([row[1:-1] for row in rows], dtype=float)), theirs.log())


def text_to_text(command: Command, model: str) -> str:
    t5: Any = hf.AutoModelForSeq2SeqLM.from_pretrained(model)
    tokenizer: Any = hf.AutoTokenizer.from_pretrained(model)
    prompts = [f"translate English to German: {SENTENCES[4]} ", f"summarize: {LONG}", f"Who wrote it?\n{SENTENCES[4]}"]
    count = 0
    for prompt in prompts:
        tokens = t5.generate(**tokenizer(prompt, return_tensors="pt"), max_new_tokens=50, do_sample=False)[0, 1:]
        theirs = tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        require_same(command.run("generate", model, "--prompt", prompt), theirs)
        count += len(tokens)
    return f"the text of {count} greedy tokens is the same"


JOBS = {
    "embeddings": (embeddings, ["sentence-transformers/all-mpnet-base-v2"]),
    "entities": (entities, ["dslim/bert-base-NER"]),
    "images": (images, ["google/vit-base-patch16-224"]),
    "text-to-text": (text_to_text, ["google/flan-t5-small", "google-t5/t5-small"]),
    "answers": (answers, ["distilbert/distilbert-base-cased-distilled-squad"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the tinsmith command")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=[job for job in JOBS if job != "answers"])
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    hf.logging.disable_progress_bar()
    for job, models in (JOBS[name] for name in arguments.jobs):
        for model in models:
            with tempfile.TemporaryDirectory() as folder:
                command = Command(arguments.program.resolve(), arguments.device, Path(folder))
                print(f"{model}: {job(command, model)}", flush=True)


if __name__ == "__main__":
    main()
