"""Writes `fixtures/tasks/answers.json`, for the checkpoints of `make_tasks.py`. It needs `transformers` 4.57."""

import json
from pathlib import Path

import spans

TASKS = Path(__file__).with_name("fixtures") / "tasks"
LONG = "the dogs ran on a mat, and a cat sat. e 日 ran and sat on the cats, and 🦀 mats sat on The Dog. "
PAIRS = [
    ("the cat?", "The cats sat on the mats."),
    ("a dog", "É 日本, a dog 🦀 ran and 'the' \"cat\" sat"),
    ("e", "=cats"),
    ("a mat sat", (LONG * 2).strip()),
]

if __name__ == "__main__":
    names = ["bert-answers", "roberta-answers"]
    cases = {f"tasks/{name}": {"pairs": PAIRS, "rows": spans.answers(str(TASKS / name), PAIRS)} for name in names}
    (TASKS / "answers.json").write_text(json.dumps(cases, separators=(",", ":"), ensure_ascii=False) + "\n")
