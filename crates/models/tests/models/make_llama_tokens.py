"""Writes fixtures/llama_tokens.json: a tokenizer as Llama 2 saved it, and the tokens of `transformers`.

Run it in this folder.
"""

import json
import shutil
import tempfile
from pathlib import Path

from tokenizers import Tokenizer, models, normalizers
from transformers import AutoTokenizer

TEXT = " a b</s>a\nb"

vocabulary = {token: at for at, token in enumerate(["<unk>", "<s>", "</s>", "▁", "a", "b", "\n", "▁a"])}
old = Tokenizer(models.BPE(vocabulary, [("▁", "a")], unk_token="<unk>"))
old.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
old.add_special_tokens(["<unk>", "<s>", "</s>"])
cases = []
for options in [{}, {"legacy": True}, {"add_prefix_space": False}]:
    with tempfile.TemporaryDirectory() as folder:
        settings = {"tokenizer_class": "LlamaTokenizer", **options}
        shutil.copy("fixtures/llama/config.json", folder)
        old.save(f"{folder}/tokenizer.json")
        Path(folder, "tokenizer_config.json").write_text(json.dumps(settings))
        cases.append([settings, AutoTokenizer.from_pretrained(folder).encode(TEXT, add_special_tokens=False)])
fixture = {"tokenizer": json.loads(old.to_str()), "text": TEXT, "cases": cases}
Path("fixtures/llama_tokens.json").write_text(json.dumps(fixture) + "\n")
