"""Times a language model beside llama.cpp, on the same GGUF files, as lines of JSON.

The model has SmolLM2-1.7B's shape and random weights. It needs the `gguf` package, and these on the PATH:
`llama-bench`, `llama-quantize`, and release builds of `tinsmith` and `xtask`.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

import gguf
import numpy as np
from timing import report

BLOCKS, WIDTH, HEADS, INNER, VOCABULARY = 24, 2048, 32, 8192, 49_152


def write_halves(path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_block_count(BLOCKS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)

    # Byte-level BPE: a character for each byte, and then pairs of those. The end token's weights are zeros.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    pairs = [(first, second) for first in letters for second in letters][: VOCABULARY - 257]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(["<|endoftext|>", *letters, *(first + second for first, second in pairs)])
    writer.add_token_types([gguf.TokenType.CONTROL, *[gguf.TokenType.NORMAL] * (VOCABULARY - 1)])
    writer.add_token_merges([" ".join(pair) for pair in pairs])
    writer.add_bos_token_id(0)
    writer.add_eos_token_id(0)

    # Each matrix is another window on the same draws, which are slow to make.
    generator = np.random.default_rng(0)
    draws = (0.02 * generator.standard_normal(VOCABULARY * WIDTH, np.float32)).astype(np.float16)
    draws[:WIDTH] = 0
    writer.add_tensor("token_embd.weight", draws.reshape(VOCABULARY, WIDTH))
    writer.add_tensor("output_norm.weight", np.ones(WIDTH, np.float32))
    shapes = {f"attn_{name}": (WIDTH, WIDTH) for name in ["q", "k", "v", "output"]}
    shapes |= {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
    for block in range(BLOCKS):
        for name in ["attn_norm", "ffn_norm"]:
            writer.add_tensor(f"blk.{block}.{name}.weight", np.ones(WIDTH, np.float32))
        for name, (outputs, inputs) in shapes.items():
            window = draws[generator.integers(WIDTH, len(draws) // 2) :][: outputs * inputs]
            writer.add_tensor(f"blk.{block}.{name}.weight", window.reshape(outputs, inputs))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def output_of(*words: object) -> str:
    return subprocess.run([str(word) for word in words], check=True, stdout=subprocess.PIPE, text=True).stdout


def make(folder: Path, kind: str) -> Path:
    path = folder / f"{kind}.gguf"
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    if kind == "F16":
        write_halves(partial)
    else:
        output_of("llama-quantize", make(folder, "F16"), partial, kind)
    return partial.rename(path)


def time_peer(path: Path) -> None:
    for run in json.loads(output_of("llama-bench", "-m", path, *"-fa 1 -p 2048 -n 256 -r 3 -o json".split())):
        job = "prompt" if run["n_prompt"] else "greedy"
        report(file=path.name, runner="llama.cpp", job=job, tokens_per_s=run["avg_ts"], adapter=run["gpu_info"])


def time_ours(path: Path) -> None:
    for line in output_of("xtask", "generate", path).splitlines():
        report(file=path.name, runner="tinsmith", **json.loads(line))
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        output_of("tinsmith", "generate", path, "--prompt", "Once upon a time", "--max-new-tokens", 1)
        seconds.append(time.perf_counter() - start)
    report(file=path.name, runner="tinsmith", job="first_token", seconds=statistics.median(seconds), each=seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the files are made, once: 3.4 GB for F16")
    parser.add_argument("--types", nargs="+", default=["F16", "Q4_0"], help="as llama-quantize names them")
    parser.add_argument("--only", choices=["files", "peer", "ours"])
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for path in [make(args.folder, kind) for kind in args.types]:
        if args.only in (None, "peer"):
            time_peer(path)
        if args.only in (None, "ours"):
            time_ours(path)


if __name__ == "__main__":
    main()
