//! GGUF files and `--quantize`, with each command that takes them.

use std::fs;

use serde_json::json;

use crate::chat::run;
use crate::finetune::desk_with;

#[test]
fn a_model_is_tuned_in_4_bits_exported_and_tuned_further() {
    let desk = desk_with("gguf/chat");
    let answer = |model: &str| desk.run(&format!("generate {model} --prompt far? --device cpu")).0;
    desk.run("export base --quantize 4 --out base.gguf");
    assert!(answer("base.gguf") == answer("base --quantize 4") && answer("base.gguf") != answer("base"));

    let tune = |model: &str, completion: &str| {
        fs::write(desk.path("far.jsonl"), json!({ "prompt": "far?", "completion": completion }).to_string()).unwrap();
        desk.run(&format!("finetune {model} --data far.jsonl --device cpu --seed 1 --learning-rate 0.03 --epochs 40"));
    };
    tune("base --quantize 4 --lora 8 --save adapter --out adapter", "No.");
    let (text, remarks) = desk.run("generate base --adapter adapter --prompt far? --device cpu");
    assert!(text == "No." && remarks.contains("quantized to q4_0, as it was"), "{remarks}");
    desk.run("export base --adapter adapter --out tuned.gguf");
    assert_eq!(run(&desk, "chat tuned.gguf", &[], "far?\n").0, "No.\n");

    tune("base --adapter adapter --precision mixed --out merged", "far");
    assert_eq!(answer("merged"), "far");
    tune("base.gguf --lora 8 --out adapter", "it");
    assert_eq!(answer("base.gguf --adapter adapter"), "it");

    for (line, words) in [
        ("finetune base --quantize 4 --data far.jsonl --out new", "only with LoRA"),
        ("finetune base.gguf --lora 8 --save merged --data far.jsonl --out new", "--save adapter"),
        ("finetune base --adapter adapter --save adapter --data far.jsonl --out adapter", "would be lost"),
        ("finetune base --lora 8 --data far.jsonl --out new.gguf", "`tinsmith export`"),
        ("generate base --prompt a --adapter adapter/adapter_model.safetensors", "name the adapter's folder"),
        ("export base.gguf --out new.onnx", "cannot be exported to ONNX"),
        ("export base --quantize 4 --out new.onnx", "only for a GGUF file"),
        ("export base --batch-size 1 --out new.gguf", "only for an ONNX file"),
        ("export base.gguf --out base.gguf", "would replace"),
        ("generate base --quantize 5 --prompt a", "invalid value"),
        ("embed base.gguf --data far.jsonl --text prompt --out new.npy", "needs an encoder"),
    ] {
        desk.refuses(line, words);
    }
    fs::write(desk.path("part.gguf"), &desk.read("base.gguf")[..10_000]).unwrap();
    desk.refuses("generate part.gguf --prompt a", "cut short");
}

#[test]
fn an_adapters_own_template_is_used_and_handed_on() {
    let desk = desk_with("gguf/chat");
    fs::write(desk.path("far.jsonl"), json!({ "prompt": "far?", "completion": "No." }).to_string()).unwrap();
    let tune = "finetune base --data far.jsonl --device cpu --epochs 1 --learning-rate 0";
    desk.run(&format!("{tune} --lora 2 --save adapter --out adapter"));
    desk.run("export base --out base.gguf");
    // It shows itself, and its own end token and the base's start token, by refusing a system turn.
    let template = "{% if messages[0].role == 'system' %}{{ raise_exception('ours ' + eos_token + bos_token) }}{% endif %}\
        {% for it in messages %}{{ it.content }}<|end|>{% endfor %}";
    for in_settings in [true, false] {
        let settings = json!({ "eos_token": "<|end|>", "chat_template": in_settings.then_some(template) });
        fs::write(desk.path("adapter/tokenizer_config.json"), settings.to_string()).unwrap();
        if !in_settings {
            fs::write(desk.path("adapter/chat_template.jinja"), template).unwrap();
        }
        desk.run("export base --adapter adapter --out a.gguf");
        desk.run("export base.gguf --adapter adapter --out b.gguf");
        desk.run(&format!("{tune} --adapter adapter --out merged"));
        desk.run(&format!("{tune} --adapter adapter --save adapter --out next"));
        for model in ["base --adapter adapter", "base.gguf --adapter next", "a.gguf", "b.gguf", "merged"] {
            desk.refuses(&format!("generate {model} --system a --prompt b --device cpu"), "ours <|end|><s>");
        }
    }
    assert!(run(&desk, "chat base --adapter adapter --system a", &[], "b\n").1.contains("ours <|end|>"));
}
