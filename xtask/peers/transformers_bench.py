"""Times the `decode` workload with `transformers.generate`, and prints one JSON object. A step is a token."""

from typing import Any

import torch
import transformers
from timing import arguments, milliseconds_a_step, report

PROMPT_TOKENS = 16
NEW_TOKENS = 128


def main() -> None:
    parser = arguments(__doc__, ["decode"])
    parser.add_argument("--compiled", action="store_true", help="with a static cache, which `generate` compiles for")
    args = parser.parse_args()
    device = "cuda" if args.device == "gpu" else "cpu"
    torch.manual_seed(0)
    with torch.device(device):
        model: Any = transformers.GPT2LMHeadModel(transformers.GPT2Config())
        prompt = torch.randint(model.config.vocab_size, (1, PROMPT_TOKENS))
    model = model.half().eval()
    model.generation_config.eos_token_id = None
    if args.compiled:
        model.generation_config.cache_implementation = "static"

    def generate() -> None:
        tokens = model.generate(
            prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=NEW_TOKENS, do_sample=False
        )
        if len(tokens[0].tolist()) != PROMPT_TOKENS + NEW_TOKENS:
            raise RuntimeError("the run does not count: it stopped early")

    with torch.inference_mode():
        milliseconds = milliseconds_a_step(generate, lambda: None) / NEW_TOKENS
    peer = f"transformers {transformers.__version__}" + ", compiled" * args.compiled
    report(peer=peer, workload="decode", device=args.device, precision="f16", ms_per_step=milliseconds)


if __name__ == "__main__":
    main()
