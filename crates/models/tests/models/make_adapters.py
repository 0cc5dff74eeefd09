"""Writes `fixtures/adapters`: `peft`'s adapters with its logits, and conversations with `transformers`' loss."""

import shutil
from typing import Any

import peft
import torch
import transformers as hf
from cases import Case, numbers
from make_chat import CHAT, TEMPLATES, Messages
from make_fixtures import FIXTURES, write

ADAPTERS = FIXTURES / "adapters"
TOKENS = [(5 * at * at + 3) % 37 for at in range(16)]
BASES: dict[str, dict[str, Any]] = {
    "decoders/qwen2": {"target_modules": ["q_proj", "v_proj", "down_proj"], "use_rslora": True},
    "decoders/qwen3": {"target_modules": "all-linear"},
    "decoders/phi3": {"target_modules": "all-linear"},
    "gpt2": {"target_modules": "all-linear", "fan_in_fan_out": True},
}
# Their answers have 28, 28 and 3 tokens, with those that end them.
TALKS = [
    [("user", "Is it far?"), ("assistant", "No, it is not far from here")],
    [
        ("system", "Be brief."),
        ("user", "How?"),
        ("assistant", "By ⛵, I say."),
        ("user", "So?"),
        ("assistant", "Yes, just so"),
    ],
    [("user", "Is it far, or is it not so very far?"), ("assistant", "No")],
]


def adapter(base: str) -> list[float]:
    model = hf.AutoModelForCausalLM.from_pretrained(FIXTURES / base, dtype=torch.float32)
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, lora_alpha=3, init_lora_weights=False, **BASES[base])
    adapted: Any = peft.get_peft_model(model, config).eval()
    config.base_model_name_or_path = base
    folder = ADAPTERS / base.removeprefix("decoders/")
    adapted.save_pretrained(folder, save_embedding_layers=False)
    (folder / "README.md").unlink()
    return numbers(adapted(torch.tensor([TOKENS])).logits[0, :, :4])


def conversations() -> Case:
    """`transformers` finds the answers by marks in the template, which the checkpoint's own does not have."""
    turn = "{{ '<|turn|>' + message['role'] + '\\n' + message['content'] }}<|end|>\n"
    marked = "<|turn|>assistant\n{% generation %}{{ message.content }}<|end|>{% endgeneration %}{{ '\\n' }}"
    template = TEMPLATES["plain"].replace(
        turn, f"{{% if message.role == 'assistant' %}}{marked}{{% else %}}{turn}{{% endif %}}"
    )
    words: Any = hf.AutoTokenizer.from_pretrained(CHAT / "model")
    talks: list[Messages] = [[{"role": role, "content": content} for role, content in talk] for talk in TALKS]
    options = {"chat_template": template, "return_assistant_tokens_mask": True, "padding": True, "return_tensors": "pt"}
    batch = words.apply_chat_template(talks, **options)
    assert batch["assistant_masks"].sum(1).tolist() == [28, 28, 3]
    labels = batch["input_ids"].where(batch["assistant_masks"] == 1, -100)
    model = hf.AutoModelForCausalLM.from_pretrained(CHAT / "model", dtype=torch.float32)
    loss = model(batch["input_ids"], labels=labels).loss.item()
    tokens = words.apply_chat_template(talks)["input_ids"]
    return {"lines": [{"messages": talk} for talk in talks], "tokens": tokens, "labels": labels.tolist(), "loss": loss}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    shutil.rmtree(ADAPTERS, ignore_errors=True)
    write(ADAPTERS / "expected.json", {"tokens": TOKENS, "logits": {base: adapter(base) for base in BASES}})
    write(ADAPTERS / "conversations.json", conversations())
