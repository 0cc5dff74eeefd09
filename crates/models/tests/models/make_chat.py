"""Writes `fixtures/chat`: a tiny instruct model, templates of usual kinds, and what `transformers` makes of them.

It takes a few minutes, to find a seed whose answers are lines of text.
"""

import itertools
import shutil
from typing import Any

import torch
import transformers as hf
from make_fixtures import FIXTURES, save, save_tokenizer, write
from tokenizers import Tokenizer, decoders, models, normalizers, processors

Messages = list[dict[str, str]]

CHAT = FIXTURES / "chat"
SPECIAL = ["<unk>", "<s>", "</s>", "<|turn|>", "<|end|>"]
BYTES = [f"<0x{byte:02X}>" for byte in sorted(set("\n⛵ď🦀".encode()))]
PIECES = [*SPECIAL, "▁", *"abcdefghijklmnopqrstuvwxyzBHINY.,?:/<>", *BYTES]
# The tokenizer adds a start token, and each of these writes one too.
TEMPLATES = {
    "plain": "{{ bos_token }}{% for message in messages %}"
    "{{ '<|turn|>' + message['role'] + '\\n' + message['content'] }}<|end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}",
    # Only the last answer keeps its thoughts.
    "rewriting": """{{- bos_token }}
{%- set state = namespace(last=-1) %}
{%- for message in messages[::-1] %}
    {%- if message.role == 'user' %}{% set state.last = messages|length - loop.index %}{% break %}{% endif %}
{%- endfor %}
{% for message in messages %}
    {% if message.role == 'assistant' %}
<|turn|>assistant
        {% generation %}
{{ (message.content if loop.index0 > state.last else message.content.split('</think>')[-1]).lstrip(' \\n') }}<|end|>
        {%- endgeneration %}
    {% elif message.content is string and not message.content.startswith('/') and not tools %}
<|turn|>{{ message.get('role').title() | lower }}
{{ message.content | trim }}<|end|>
    {% endif %}
{% endfor %}
{% if add_generation_prompt %}
<|turn|>assistant
{% endif %}
""",
    # The system's words join the user's last turn, and an answer follows it with no marker.
    "strict": "{{ bos_token }}{% set system = messages[0].content if messages[0].role == 'system' %}"
    "{% for message in messages | rejectattr('role', 'equalto', 'system') %}"
    "{% if (message.role == 'user') != (loop.index0 % 2 == 0) %}"
    "{{ raise_exception('Roles must alternate') }}{% endif %}"
    "{% if message.role == 'user' %}<|turn|>{{ system ~ ': ' if system and loop.last }}{{ message.content }}:"
    "{% else %} {{ message.content.strip() + eos_token }}{% endif %}{% endfor %}",
}
SYSTEM = "Be brief."
QUESTIONS = ["Is it far?", "How far, by ⛵?", "Is that so?"]
CONVERSATION = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": " Is it far? "},
    {"role": "assistant", "content": "<think>hm</think>\nNo."},
    {"role": "user", "content": "How far, by ⛵?"},
]
NEW_TOKENS = 16


def tokenizer() -> Tokenizer:
    vocabulary = {piece: number for number, piece in enumerate(PIECES)}
    made = Tokenizer(models.BPE(vocabulary, [], unk_token="<unk>", byte_fallback=True))
    made.normalizer = normalizers.Replace(" ", "▁")
    made.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()])
    made.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    made.add_special_tokens(SPECIAL)
    return made


def talk(source: str, system: str | None, questions: list[str], count: int, **settings: object) -> list[str]:
    """The greedy answers, each from the whole conversation and no earlier cache."""
    model: Any = hf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()
    words: Any = hf.AutoTokenizer.from_pretrained(source)
    messages: Messages = [] if system is None else [{"role": "system", "content": system}]
    for question in questions:
        messages.append({"role": "user", "content": question})
        prompt = words.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        whole = model.generate(**prompt, max_new_tokens=count, do_sample=False, **settings)[0]
        answer = words.decode(whole[prompt["input_ids"].shape[1] :], skip_special_tokens=True)
        messages.append({"role": "assistant", "content": answer})
    return [message["content"] for message in messages if message["role"] == "assistant"]


def instruct_model(seed: int) -> str:
    torch.manual_seed(seed)
    sizes: dict[str, Any] = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 400}
    model: Any = hf.LlamaForCausalLM(hf.LlamaConfig(vocab_size=len(PIECES), **sizes))
    model.generation_config.eos_token_id = [2, 4]
    folder = save("chat/model", model, torch.bfloat16)
    # The padding token is the one that ends an answer.
    tokens = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<|end|>"}
    save_tokenizer(folder, tokenizer(), tokenizer_class="PreTrainedTokenizerFast", **tokens)
    (folder / "chat_template.jinja").write_text(TEMPLATES["plain"])
    return str(folder)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    shutil.rmtree(CHAT, ignore_errors=True)
    for seed in itertools.count():
        source = instruct_model(seed)
        answers = talk(source, SYSTEM, QUESTIONS, NEW_TOKENS)
        alone = talk(source, None, QUESTIONS[:1], NEW_TOKENS, repetition_penalty=1.5)
        # Each is a line of valid text, and one ends by itself.
        is_usable = all(len(set(text)) > 3 and not {"\ufffd", "\n"} & set(text) for text in answers + alone)
        if is_usable and min(map(len, answers)) < NEW_TOKENS // 2:
            break
    words: Any = hf.AutoTokenizer.from_pretrained(source)
    templates = {}
    for name, template in TEMPLATES.items():
        prompt = words.apply_chat_template(CONVERSATION, chat_template=template, add_generation_prompt=True)
        templates[name] = {"template": template, "tokens": prompt["input_ids"]}
    expected = {"system": SYSTEM, "questions": QUESTIONS, "answers": answers, "penalized": alone[0]}
    write(CHAT / "expected.json", expected | {"conversation": CONVERSATION, "templates": templates})
