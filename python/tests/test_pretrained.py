"""`tinsmith.generate`, `embed` and `finetune`, against what `transformers` makes of the tiny checkpoints."""

import _thread
import copy
import json
import pickle
import threading
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tinsmith

FIXTURES = Path(__file__).parents[2] / "crates/models/tests/models/fixtures"
INSTRUCT = FIXTURES / "chat/model"
FAR = [{"prompt": "far?", "completion": "No.", "id": object()}]

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:answers that were cut")


def expected(name: str) -> Any:
    return json.loads((FIXTURES / name).read_text())


def test_generate_answers_through_the_template_or_continues() -> None:
    case = expected("chat/expected.json")
    answers = tinsmith.generate(INSTRUCT, case["questions"][:1] * 2, system=case["system"], max_new_tokens=16)
    assert answers == case["answers"][:1] * 2
    generator = tinsmith.TextGenerator(str(INSTRUCT))
    assert generator(case["questions"][:1], repetition_penalty=1.5, max_new_tokens=16) == [case["penalized"]]
    assert generator([]) == []
    with pytest.warns(UserWarning, match="cut at max_new_tokens=1: 1") as caught:
        generator(case["questions"][:1], max_new_tokens=1)
    assert caught[0].filename == __file__

    plain = expected("expected.json")["llama"]
    assert tinsmith.generate(FIXTURES / "llama", np.array([plain["prompt"]])) == [plain["continuation"]]


def test_generate_runs_t5() -> None:
    case = expected("t5/expected.json")["flan"]
    assert tinsmith.generate(FIXTURES / "t5/flan", case["prompts"], max_new_tokens=30) == case["texts"]


def test_generate_on_the_gpu(gpu: tinsmith.Device) -> None:
    case = expected("chat/expected.json")
    answers = tinsmith.generate(INSTRUCT, case["questions"][:1], system=case["system"], device="gpu")
    assert answers == case["answers"][:1]


def test_a_seed_fixes_the_draws_of_each_prompt() -> None:
    generator = tinsmith.TextGenerator(FIXTURES / "gpt2")
    first, second = generator(["a", "a"], top_p=0.9, seed=1)
    assert first != second and generator(["a"], top_p=0.9, seed=2) == [second]
    assert generator(["a"], top_p=0.9) != generator(["a"], top_p=0.9)


def test_embed_gives_a_row_for_each_text() -> None:
    case = expected("expected.json")["bert-base"]
    texts, rows = [text for (text,) in case["texts"]], np.reshape(case["output"], (3, -1))
    with pytest.warns(UserWarning, match="cut to the model's 14 tokens: 1"):
        found = tinsmith.embed(FIXTURES / "bert-base", texts)
    assert found.dtype == np.float32 and found.flags.writeable
    np.testing.assert_allclose(found, rows, atol=1e-5)
    embedder = tinsmith.TextEmbedder(FIXTURES / "bert-base")
    np.testing.assert_allclose(embedder(iter(texts[:2] * 600)), np.tile(rows[:2], (600, 1)), atol=1e-5)
    assert embedder([]).shape == (0, rows.shape[1])


def test_a_loaded_model_is_pickled_and_copied_by_its_arguments(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    monkeypatch.chdir(FIXTURES)
    loaded = [tinsmith.TextEmbedder("bert-base", precision="bf16"), tinsmith.TextGenerator("chat/model", raw=True)]
    monkeypatch.chdir(tmp_path)
    for copies in (pickle.loads(pickle.dumps(loaded)), copy.deepcopy(loaded)):
        for first, second in zip(loaded, copies, strict=True):
            np.testing.assert_array_equal(second(["a cat"]), first(["a cat"]))


def test_only_answers_count_in_the_loss(tmp_path: Path) -> None:
    case = expected("adapters/conversations.json")
    lines = case["lines"]
    # As the records of a data frame from Parquet.
    rows = [
        {"messages": np.nan, "text": "unused"} | {k: np.array(v) if k == "messages" else v for k, v in line.items()}
        for line in lines
    ]
    scores = tinsmith.finetune(INSTRUCT, lines, validation_data=rows, out=tmp_path, epochs=1, learning_rate=0)
    assert scores == {name: [pytest.approx(case["loss"], abs=1e-4)] for name in ["loss", "val_loss"]}


def test_a_tuned_model_answers_and_stops(tmp_path: Path) -> None:
    settings: dict[str, Any] = {"epochs": 40, "learning_rate": 0.03, "seed": 1, "verbose": False}
    tinsmith.finetune(INSTRUCT, FAR, out=tmp_path / "adapter", lora=8, save="adapter", **settings)
    assert tinsmith.generate(INSTRUCT, ["far?"], adapter=tmp_path / "adapter") == ["No."]
    tinsmith.finetune(INSTRUCT, ["Is it far? No."] * 4, out=tmp_path / "whole", **settings)
    assert tinsmith.generate(tmp_path / "whole", ["Is it far?"], raw=True) == [" No."]


def test_a_model_is_tuned_in_4_bits_and_then_further(tmp_path: Path) -> None:
    base, first, second = FIXTURES / "gguf/chat", tmp_path / "first", tmp_path / "second"
    settings: dict[str, Any] = {"quantize": 4, "epochs": 40, "learning_rate": 0.03, "seed": 1, "verbose": False}
    tinsmith.finetune(base, FAR, out=first, lora=8, save="adapter", **settings)
    with pytest.warns(UserWarning, match="not quantized"):
        assert tinsmith.generate(base, ["far?"], adapter=first, quantize=4) == ["No."]
    tinsmith.finetune(base, [{"prompt": "far?", "completion": "it"}], out=second, adapter=first, **settings)
    assert tinsmith.generate(second, ["far?"]) == ["it"]


def test_a_classifier_learns_its_labels(tmp_path: Path) -> None:
    texts, labels = ["the cat sat", "a dog ran", "a cat", "the dog sat on"], np.array([10, 2, 10, 2])
    settings: dict[str, Any] = {"validation_data": texts, "validation_labels": labels, "seed": 1, "verbose": False}
    scores = tinsmith.finetune(
        FIXTURES / "bert", texts, labels, out=tmp_path, epochs=80, learning_rate=0.03, **settings
    )
    assert scores["val_accuracy"][-1] == 1
    assert json.loads((tmp_path / "config.json").read_text())["id2label"] == {"0": "2", "1": "10"}


def test_labels_are_read_as_the_command_reads_them(tmp_path: Path) -> None:
    def classes(labels: Any) -> list[str]:
        tinsmith.finetune(FIXTURES / "bert", ["a cat"] * 3, labels, out=tmp_path, epochs=1, verbose=False)
        return list(json.loads((tmp_path / "config.json").read_text())["id2label"].values())

    with pytest.warns(UserWarning, match='"good" is read as "Good"'):
        assert classes(["Good", "good", "poor "]) == ["Good", "poor"]
    assert classes(np.array([10.0, 2.0, 2.0])) == classes(["10", 2, 2.0]) == ["2", "10"]


def test_ctrl_c_ends_a_run_and_other_threads_run_meanwhile(tmp_path: Path) -> None:
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        tinsmith.finetune(INSTRUCT, FAR, out=tmp_path / "out", epochs=20_000, verbose=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("function", "model", "data", "options", "error", "words"),
    [
        ("generate", "llama", "a text", {}, TypeError, "must be a list"),
        ("generate", "llama", ["a", None], {}, TypeError, r"prompts\[1\]"),
        ("generate", "llama", ["a", "a" * 400], {}, ValueError, r"prompts\[1\].*no room"),
        ("generate", "llama", ["a"], {"system": "b"}, ValueError, "chat template"),
        ("generate", "llama", ["a"], {"max_new_tokens": -1}, ValueError, "max_new_tokens"),
        ("generate", "llama", ["a"], {"top_p": 2}, ValueError, "top-p"),
        ("generate", "llama", ["a"], {"precision": "int4"}, ValueError, "precision"),
        ("generate", "llama", ["a"], {"quantize": 5}, ValueError, "4 or 8"),
        ("generate", "gguf/llama.gguf", ["a"], {}, ValueError, "tokenizer.ggml.model"),
        ("generate", "bert", ["a"], {}, ValueError, "needs a language model"),
        ("embed", "absent", ["a"], {}, OSError, "no such folder"),
        ("embed", "bert-base", ["a", float("nan")], {}, TypeError, r"texts\[1\]"),
        ("finetune", "llama", [], {}, ValueError, "empty"),
        ("finetune", "llama", ["a", {"prompt": "a"}], {}, ValueError, r"data\[1\]: `completion`"),
        ("finetune", "llama", ["a", "b"], {"labels": [0, 1]}, ValueError, "takes none"),
        ("finetune", "llama", ["a"], {"save": "adapter"}, ValueError, "lora=8"),
        ("finetune", "llama", ["a"], {"out": FIXTURES / "llama"}, ValueError, "would be lost"),
        ("finetune", "bert", ["a", "b"], {}, ValueError, "labels"),
        ("finetune", "bert", ["a"], {"labels": [0, 1]}, ValueError, "1 texts, but 2 labels"),
        ("finetune", "bert", ["a", "b"], {"labels": [0.5, 1]}, TypeError, "whole number"),
        ("finetune", "bert", ["a", "b", "c"], {"labels": ["x", "", "y"]}, ValueError, r"labels\[1\].*missing label"),
        ("finetune", "bert", ["a", "b", "c"], {"labels": ["x", "y", "nan"]}, ValueError, r"labels\[2\].*missing"),
        ("finetune", "bert", ["a", "b", "c"], {"labels": [np.nan, 0, 1]}, ValueError, r"labels\[0\].*missing"),
        ("finetune", "bert", ["a", "b"], {"labels": [1, 1.0]}, ValueError, "at least two"),
        ("finetune", "llama", ["a"], {"epochs": None}, TypeError, "^epochs: .*integer"),
        ("generate", "llama", ["a"], {"max_new_tokens": None}, TypeError, "^max_new_tokens: .*integer"),
        ("finetune", "resnet", ["a"], {}, ValueError, "must be a language model"),
    ],
)
def test_bad_input_is_refused(
    function: str, model: str, data: Any, options: dict[str, Any], error: type[Exception], words: str, tmp_path: Path
) -> None:
    out = {"out": tmp_path / "out"} if function == "finetune" else {}
    with pytest.raises(error, match=words):
        getattr(tinsmith, function)(FIXTURES / model, data, **(out | options))
    assert not list(tmp_path.iterdir())
