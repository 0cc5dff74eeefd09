"""Compares `tinsmith chat` with `transformers` on a real instruct model: three turns, greedy and with a penalty."""

import argparse
import subprocess

import torch
from make_chat import talk

QUESTIONS = ["What is gravity?", "Who first described it?", "Name three planets."]
NEW_TOKENS = 60


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the path of `tinsmith`")
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    for system, penalty in [(None, 1.0), ("Answer in one sentence.", 1.2)]:
        answers = talk(arguments.model, system, QUESTIONS, NEW_TOKENS, repetition_penalty=penalty)
        flags = ["--precision=f32", f"--max-new-tokens={NEW_TOKENS}", f"--repetition-penalty={penalty}"]
        command = [arguments.command, "chat", arguments.model, *flags, *([f"--system={system}"] if system else [])]
        ours = subprocess.run(command, input="\n".join(QUESTIONS), stdout=subprocess.PIPE, text=True, check=True).stdout
        if ours != "".join(f"{answer}\n" for answer in answers):
            raise SystemExit(f"ours: {ours!r}\ntheirs: {answers!r}")
        print(f"The same, with a penalty of {penalty}: {answers}")


if __name__ == "__main__":
    main()
