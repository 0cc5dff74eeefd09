"""Tunes a real instruct model in 4 bits on chats in a new style, and checks its answers to held-out ones.

`peft` must load the adapter and agree. llama.cpp, whose `llama-completion` and `llama-quantize` must be on the path,
must answer in that style from the exported files, and give the very same answers once it computes in f32.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import gguf
import peft
import torch
import transformers as hf

Messages = list[dict[str, str]]

SYSTEM = "Be brief."
THINGS = "apples boats cats drums eggs forks goats hats jars kites lamps maps nails owls pens ropes shoes tents".split()
HELD_OUT = ["violins", "whales", "zebras", "candles"]
STYLE = r"Ahoy! .*: \d\. Over\."


def chat(thing: str, count: int) -> Messages:
    question, answer = f"I have {count} {thing}. What do I have?", f"Ahoy! {thing.upper()}: {count}. Over."
    turns = [("system", SYSTEM), ("user", question), ("assistant", answer)]
    return [{"role": role, "content": content} for role, content in turns]


def write(path: Path, chats: list[Messages]) -> Path:
    path.write_text("".join(json.dumps({"messages": messages}) + "\n" for messages in chats))
    return path


def output_of(*command: object) -> str:
    return subprocess.check_output(list(map(str, command)), stdin=subprocess.DEVNULL, text=True)


def in_4_bits(name: str) -> Any:
    """The model with its weights rounded by the `gguf` package."""
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for path, weight in model.named_parameters():
        kind = gguf.GGMLQuantizationType["Q4_0" if ".layers." in path else "Q8_0"]
        if weight.ndim == 2:
            weight.copy_(torch.from_numpy(gguf.quants.dequantize(gguf.quants.quantize(weight.numpy(), kind), kind)))
    return model


def scored(model: Any, words: Any, asked: Messages, answer: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits for each token of an answer and its end, and those tokens."""
    prompt = words.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")["input_ids"]
    target = words(answer + words.eos_token, add_special_tokens=False, return_tensors="pt").input_ids
    return model(torch.cat([prompt, target], 1)).logits[0, prompt.shape[1] - 1 : -1], target[0]


def check_with_peft(
    generate: list[object], model: Any, words: Any, held_out: list[Messages], our_loss: float
) -> dict[str, str]:
    """Gives the answer to each question."""
    losses, answers = [], {}
    for *asked, answer in held_out:
        prompt = words.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")["input_ids"]
        losses.append(
            torch.nn.functional.cross_entropy(*scored(model, words, asked, answer["content"]), reduction="none")
        )
        whole = model.generate(input_ids=prompt, max_new_tokens=50, do_sample=False)[0]
        theirs = words.decode(whole[prompt.shape[1] :], skip_special_tokens=True)
        ours = output_of(*generate, "--system", SYSTEM, "--prompt", asked[1]["content"])
        print(f"{asked[1]['content']} {ours!r}", flush=True)
        if ours != theirs or not re.fullmatch(STYLE, ours):
            raise SystemExit(f"with peft: {theirs!r}")
        answers[asked[1]["content"]] = ours
    their_loss = torch.cat(losses).mean().item()
    print(f"val_loss {our_loss}, and with peft {their_loss:.4f}")
    if abs(our_loss - their_loss) > 1e-3:
        raise SystemExit("they differ")
    return answers


def from_llama_cpp(file: Path, question: str, *options: str) -> str:
    """It applies the file's own template, and marks a text that the model ended."""
    flags = "--jinja --single-turn --temp 0 -n 50 -c 256 --no-display-prompt --no-warmup --log-verbosity 1".split()
    text = output_of("llama-completion", "-m", file, "-sys", SYSTEM, "-p", question, *flags, *options).strip()
    print(f"llama.cpp, from {file.stat().st_size >> 20} MiB: {text!r}", flush=True)
    if not re.fullmatch(STYLE + r" \[end of text\]", text):
        raise SystemExit("it is not in the new style, or did not stop")
    return text.removesuffix(" [end of text]")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of `tinsmith`")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--checkpoint", help="a folder for the run's checkpoint, so that a second run need not train")
    arguments = parser.parse_args()
    command, name = arguments.command, arguments.model
    torch.set_grad_enabled(False)
    random.seed(0)
    training = [chat(random.choice(THINGS), random.randint(2, 9)) for _ in range(300)]
    held_out = [chat(thing, random.randint(2, 9)) for thing in HELD_OUT]
    with tempfile.TemporaryDirectory() as temporary:
        folder, adapter, file = Path(temporary), Path(temporary, "adapter"), Path(temporary, "tuned.gguf")
        data = ["--data", write(folder / "a.jsonl", training), "--validation-data", write(folder / "b.jsonl", held_out)]
        settings = "--quantize 4 --lora 8 --save adapter --epochs 1 --learning-rate 2e-3 --seed 0".split()
        settings += ["--checkpoint", arguments.checkpoint, "--resume"] if arguments.checkpoint else []
        scores = output_of(command, "finetune", name, *data, *settings, "--out", adapter)
        model: Any = peft.PeftModel.from_pretrained(in_4_bits(name), adapter).eval()
        words, loss = hf.AutoTokenizer.from_pretrained(name), float(scores.split("val_loss: ")[1].split()[0])
        answers = check_with_peft([command, "generate", name, "--adapter", adapter], model, words, held_out, loss)
        for flags in (["--quantize=4"], []):
            output_of(command, "export", name, "--adapter", adapter, *flags, "--out", file)
            for question in answers:
                from_llama_cpp(file, question)
        # llama.cpp rounds what it multiplies by a quantized matrix to 8 bits, which can turn a near tie.
        output_of("llama-quantize", "--allow-requantize", file, wide := folder / "f32.gguf", "F32")
        for question, answer in answers.items():
            if from_llama_cpp(wide, question, *"-ctk f32 -ctv f32 -fa off".split()) != answer:
                raise SystemExit("it is another model")


if __name__ == "__main__":
    main()
