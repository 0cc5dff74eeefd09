"""Compares tokens and perplexities with llama.cpp's, whose programs must be on the path, on files that we export."""

import argparse
import json
import random
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from make_decoders import Options, load
from make_fixtures import FIXTURES
from make_gguf import FAMILIES, TEXTS

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# A page as a release had it, so that the figures do not change with the manual.
PAGE = "696ffb1:docs/architecture.md"
PROSE = subprocess.check_output(["git", "show", PAGE], cwd=Path(__file__).parent, encoding="utf-8")


def output_of(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", check=False)
    if done.returncode:
        raise SystemExit(f"{command}: {done.stderr}")
    return done.stderr + done.stdout


class Comparison:
    def __init__(self, programs: Path, folder: Path) -> None:
        self.programs, self.folder, self.text, self.agrees = programs, folder, folder / "text.txt", True

    def export(self, model: object) -> Path:
        output_of(self.programs / "tinsmith", "export", model, "--out", self.folder / "model.gguf")
        return self.folder / "model.gguf"

    def ours(self, file: Path, *flags: object) -> Any:
        return json.loads(output_of(self.programs / "xtask", "perplexity", file, self.text, "--device=cpu", *flags))

    def report(self, line: str, agrees: bool) -> None:
        print(line if agrees else f"{line}: they differ", flush=True)
        self.agrees &= agrees

    def perplexity(self, name: str, file: Path, context: int, tolerance: float, *flags: str) -> None:
        chunks, longer = len(self.ours(file, "--tokens-only")["tokens"]) // context, self.folder / "longer.txt"
        # It often exits before it prints its last lines, so it gets one more chunk, and its running figure is read.
        longer.write_text(" ".join([self.text.read_text()] * 2))
        sizes = ["-c", context, "-b", context, "--chunks", chunks + 1, "--no-warmup", "--no-escape"]
        logs = (output_of("llama-perplexity", "-m", file, "-f", longer, *sizes, *flags) for _ in range(5))
        theirs = float(next(filter(None, (re.search(rf"\[{chunks}\]([\d.]+),", log) for log in logs)))[1])
        ours = self.ours(file, "--context", context)["perplexity"]
        excess = ours / theirs - 1
        self.report(f"{name}: ours {ours:.4f}, llama.cpp's {theirs:.4f}, {excess:+.3%}", abs(excess) < tolerance)

    def families(self) -> None:
        """Tiny models in f32, whose perplexities a mistake would change severalfold."""
        random.seed(0)
        self.text.write_text(" ".join(random.choice(["the", "cat", "sat", "on", "dog", "ran"]) for _ in range(90)))
        for name, (_, _, changes) in FAMILIES.items():
            source, copy = FIXTURES / "decoders" / name, self.folder / name
            model = load(source, json.loads((source / "old.json").read_text()) | changes)
            if name == "smollm3":
                # Only from the fourth on has a block no positions.
                model = self.deeper(model)
            model.save_pretrained(copy)
            shutil.copy(FIXTURES / "llama/tokenizer.json", copy)
            self.perplexity(name, self.export(copy), 64, 1e-3, "-fa", "off", "-ctk", "f32", "-ctv", "f32")

    @staticmethod
    def deeper(model: Any) -> Any:
        options = model.config.to_dict() | {"num_hidden_layers": 5, "no_rope_layers": None, "layer_types": None}
        torch.manual_seed(0)
        return hf.AutoModelForCausalLM.from_config(hf.AutoConfig.for_model(**options | {"initializer_range": 0.4}))

    def tokens(self, name: str) -> None:
        """A real tokenizer, on a model of no size."""
        words: Any = hf.AutoTokenizer.from_pretrained(name)
        sizes: Options = {"hidden_size": 2, "intermediate_size": 2, "num_attention_heads": 1, "num_hidden_layers": 1}
        copy = Path(tempfile.mkdtemp(dir=self.folder))
        hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(words) + 3, **sizes)).save_pretrained(copy)
        words.save_pretrained(copy)
        file, text = self.export(copy), "".join([PROSE, Path(__file__).read_text(), *TEXTS[:2], "end"])
        self.text.write_text(text)
        listed = output_of("llama-tokenize", "-m", file, "-f", self.text, "--ids", "--no-escape", "--log-disable")
        ours, theirs = self.ours(file, "--tokens-only")["tokens"], json.loads(listed.splitlines()[-1])
        self.report(f"{name}: {len(ours)} tokens, beside llama.cpp", ours == theirs)
        self.report(f"{name}: {len(ours)} tokens, beside transformers", ours == words(text).input_ids)

    def quantized(self) -> None:
        self.text.write_text(PROSE[:2600])
        whole, file = self.export(REAL), self.folder / "quantized.gguf"
        for kind in ("Q4_K_M", "Q5_K_M", "Q4_0", "Q8_0"):
            output_of("llama-quantize", whole, file, kind)
            self.perplexity(kind, file, 128, 0.01)


def main() -> None:
    jobs = ["families", "tokens", "quantized"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with `tinsmith` and `xtask`")
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--tokenizers", nargs="+", default=[REAL, "HuggingFaceTB/SmolLM3-3B"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(arguments.programs, Path(folder))
        if "quantized" in arguments.jobs:
            comparison.quantized()
        if "families" in arguments.jobs:
            comparison.families()
        for name in arguments.tokenizers if "tokens" in arguments.jobs else []:
            comparison.tokens(name)
    raise SystemExit(0 if comparison.agrees else 1)


if __name__ == "__main__":
    main()
