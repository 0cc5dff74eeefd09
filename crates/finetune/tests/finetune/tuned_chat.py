"""Tunes a real instruct model on chats in a new style, and has `peft` load the adapter and agree on held-out ones."""

import argparse
import json
import random
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf

Messages = list[dict[str, str]]

SYSTEM = "Be brief."
THINGS = "apples boats cats drums eggs forks goats hats jars kites lamps maps nails owls pens ropes shoes tents".split()
HELD_OUT = ["violins", "whales", "zebras", "candles"]


def chat(thing: str, count: int) -> Messages:
    question, answer = f"I have {count} {thing}. What do I have?", f"Ahoy! {thing.upper()}: {count}. Over."
    turns = [("system", SYSTEM), ("user", question), ("assistant", answer)]
    return [{"role": role, "content": content} for role, content in turns]


def write(path: Path, chats: list[Messages]) -> Path:
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in chats))
    return path


def output_of(*command: object) -> str:
    return subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of `tinsmith`")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    command, name = arguments.command, arguments.model
    torch.set_grad_enabled(False)
    random.seed(0)
    training = [chat(random.choice(THINGS), random.randint(2, 9)) for _ in range(200)]
    held_out = [chat(thing, random.randint(2, 9)) for thing in HELD_OUT]
    with tempfile.TemporaryDirectory() as temporary:
        folder, adapter = Path(temporary), Path(temporary, "adapter")
        data = ["--data", write(folder / "a.jsonl", training), "--validation-data", write(folder / "b.jsonl", held_out)]
        settings = "--lora 8 --save adapter --epochs 1 --learning-rate 2e-3 --seed 0".split()
        scores = output_of(command, "finetune", name, *data, *settings, "--out", adapter)
        base = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        model: Any = peft.PeftModel.from_pretrained(base, adapter).eval()
        words: Any = hf.AutoTokenizer.from_pretrained(name)
        losses = []
        for *asked, answer in held_out:
            prompt = words.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")["input_ids"]
            target = words(answer["content"] + words.eos_token, add_special_tokens=False, return_tensors="pt").input_ids
            logits = model(torch.cat([prompt, target], 1)).logits[0, prompt.shape[1] - 1 : -1]
            losses.append(torch.nn.functional.cross_entropy(logits, target[0], reduction="none"))
            whole = model.generate(input_ids=prompt, max_new_tokens=50, do_sample=False)[0]
            theirs = words.decode(whole[prompt.shape[1] :], skip_special_tokens=True)
            flags = ["--precision=f32", "--adapter", adapter, "--system", SYSTEM, "--prompt", asked[1]["content"]]
            ours = output_of(command, "generate", name, *flags)
            print(f"{asked[1]['content']} {ours!r}")
            if ours != theirs or not re.fullmatch(r"Ahoy! .*: \d\. Over\.", ours):
                raise SystemExit(f"with peft: {theirs!r}")
    ours_loss, their_loss = float(scores.split("val_loss: ")[1].split()[0]), torch.cat(losses).mean().item()
    print(f"val_loss {ours_loss}, and with peft {their_loss:.4f}")
    if abs(ours_loss - their_loss) > 1e-3:
        raise SystemExit("they differ")


if __name__ == "__main__":
    main()
