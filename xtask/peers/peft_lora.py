"""Times a LoRA step of `peft` on a random Llama in bf16, as `cargo xtask finetune` does on a quantized one.

Both adapt every product of the blocks, count every token, clip the gradient and step AdamW.
"""

import argparse
from typing import Any

import peft
import torch
import transformers
from timing import milliseconds_a_step, report, require_progress

SIZES = "vocab_size hidden_size intermediate_size num_attention_heads num_key_value_heads num_hidden_layers".split()
# Their sizes, and whether the head is the table of tokens.
MODELS = {
    "llama-1.7b": ([49_152, 2048, 8192, 32, 32, 24], True),
    "llama-3b": ([128_256, 3072, 8192, 24, 8, 28], True),
    "llama-7b": ([32_000, 4096, 11_008, 32, 32, 32], False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=list(MODELS))
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--lora", type=int, default=8, metavar="RANK")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="gpu")
    args = parser.parse_args()
    is_gpu, (sizes, tied) = args.device == "gpu", MODELS[args.model]
    options: dict[str, Any] = dict(zip(SIZES, sizes, strict=True))
    config = transformers.LlamaConfig(**options, tie_word_embeddings=tied, max_position_embeddings=args.length)
    torch.manual_seed(0)
    with torch.device("cuda" if is_gpu else "cpu"):
        base = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        lora = peft.LoraConfig(r=args.lora, lora_alpha=2 * args.lora, target_modules="all-linear")
        model: Any = peft.get_peft_model(base, lora).train()
        tokens = torch.randint(config.vocab_size, (args.batch_size, args.length))
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer, first = torch.optim.AdamW(weights, lr=5e-4, fused=is_gpu), weights[-1].detach().clone()
    loss = torch.zeros(())

    def step() -> None:
        nonlocal loss
        loss = model(input_ids=tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    milliseconds = milliseconds_a_step(step, torch.cuda.synchronize if is_gpu else lambda: None)
    require_progress(loss.item(), not torch.equal(weights[-1], first))
    peak = torch.cuda.max_memory_allocated() >> 20 if is_gpu else None
    report(peer=f"peft {peft.__version__}", workload=args.model, length=args.length, ms_per_step=milliseconds, mib=peak)


if __name__ == "__main__":
    main()
