//! `finetune` on files of conversations, and the adapters that it saves.

use std::fs;

use serde_json::{Value, json};

use crate::chat::run;
use crate::finetune::{desk_with, score};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/models/fixtures");

#[test]
fn only_the_answers_count_whatever_the_file_is_called() {
    let desk = desk_with("chat/model");
    let case: Value =
        serde_json::from_slice(&fs::read(format!("{FIXTURES}/adapters/conversations.json")).unwrap()).unwrap();
    let lines = Vec::from_iter(case["lines"].as_array().unwrap().iter().map(Value::to_string));
    fs::write(desk.path("chats.jsonl"), format!("\u{feff}\r\n{}\r\n\r\n", lines.join("\r\n"))).unwrap();
    fs::write(desk.path("chats.txt"), lines.join("\n")).unwrap();
    let line =
        "finetune base --data chats.jsonl --validation-data chats.txt --out tuned --device cpu --learning-rate 0";
    let (scores, remarks) = desk.run(&format!("{line} --epochs 1 --batch-size 2"));
    assert!(remarks.contains("chats.jsonl: 3 samples, with 59 tokens of answers"), "{remarks}");
    for name in ["loss", "val_loss"] {
        assert!((score(&scores, name) - case["loss"].as_f64().unwrap()).abs() < 1e-3, "{scores}");
    }
}

#[test]
fn the_same_examples_give_the_same_loss_in_every_format() {
    let desk = desk_with("chat/model");
    let loss = |name: &str, text: &str, flags: &str| {
        fs::write(desk.path(name), text).unwrap();
        let line = format!("finetune base --data {name} --out tuned --device cpu --learning-rate 0 --epochs 1{flags}");
        score(&desk.run(&line).0, "loss")
    };
    let plain = loss("a.jsonl", r#"{"prompt": "far? ", "completion": " No.\n"}"#, "");
    let line = r#"{"text": " other ", "prompt": "far? ", "completion": " No.\n"}"#;
    let parts = json!([{ "type": "text", "text": " No" }, { "type": "text", "text": ".\n" }]);
    let turns = json!([{ "role": "user", "content": "far? " }, { "role": "assistant", "content": parts }]);
    let chat = json!({ "messages": turns, "text": "other" });
    for (name, text) in [
        ("a.jsonl", line.into()),
        ("a.json", format!("[{line}]")),
        ("a.csv", "text,prompt,completion\r\nother,far? ,\" No.\r\n\"\r\n".into()),
        ("a.jsonl", chat.to_string()),
        ("a.json", format!("{:#}", json!([chat]))),
    ] {
        assert_eq!(loss(name, &text, ""), plain, "{text}");
    }
    let text = loss("a.jsonl", r#"{"text": " other "}"#, "");
    assert!(text == loss("a.jsonl", line, " --text text") && text != loss("a.jsonl", r#"{"text": "other"}"#, ""));
    assert_eq!(loss("a.csv", "conversation,text\n7, other \n", ""), text);
}

#[test]
fn a_tuned_model_answers_and_stops_merged_or_with_its_adapter() {
    let desk = desk_with("chat/model");
    fs::write(desk.path("far.jsonl"), json!({ "prompt": "far?", "completion": "No.", "id": 7 }).to_string()).unwrap();
    fs::write(desk.path("far.csv"), "prompt,completion\nfar?,No.\n").unwrap();
    let tune = "finetune base --device cpu --seed 1 --lora 8 --learning-rate 0.03 --epochs 40";
    let answer = |model: &str| desk.run(&format!("generate {model} --prompt far? --device cpu")).0;

    desk.run(&format!("{tune} --data far.csv --out merged --raw"));
    assert_eq!(answer("merged --raw"), "No.");

    let line = format!("{tune} --data far.jsonl --out adapter --save adapter --precision mixed-bf16 --checkpoint kept");
    desk.run(&line);
    assert_eq!(fs::read_dir(desk.path("adapter")).unwrap().count(), 2);
    assert!(answer("base --adapter adapter") == "No." && answer("base") != "No.");
    assert_eq!(run(&desk, "chat base --adapter adapter --precision bf16", &[], "far?\n").0, "No.\n");
    let saved = desk.read("adapter/adapter_model.safetensors");
    desk.run(&format!("{line} --resume"));
    assert!(desk.read("adapter/adapter_model.safetensors") == saved);

    desk.refuses(&format!("{} --resume", line.replace("mixed-bf16", "f32")), "precision was mixed-bf16");
    desk.refuses("generate base --prompt a --adapter merged", "adapter_config.json");
    desk.refuses("finetune base --data far.jsonl --out merged --lora 2 --save adapter", "would be lost");
    desk.refuses("finetune base --data far.jsonl --out new --save adapter", "required");
    desk_with("bert")
        .refuses("finetune base --data pets.tsv --out new --lora 2 --save adapter", "only a language model");
}

#[test]
fn a_bad_line_is_named_and_nothing_is_learned_as_raw_text() {
    let desk = desk_with("chat/model");
    let (question, answer) =
        (json!({ "role": "user", "content": "a" }), json!({ "role": "assistant", "content": "b" }));
    let good = json!({ "messages": [question, answer] }).to_string();
    let cases = [
        (json!({ "messages": [question] }), "examples: a conversation needs a turn of the assistant's"),
        (json!({ "messages": [{ "role": "human", "content": "a" }] }), "message 1: `role`"),
        (json!({ "messages": [question, { "role": "assistant" }] }), "message 2: `content`: it is missing"),
        (json!({ "messages": [{ "role": "assistant", "tool_calls": [1] }] }), "message 1: `tool_calls`"),
        (json!({ "messages": [question, answer], "tools": [1] }), "`tools`"),
        (json!({ "messages": "a" }), "`messages`: it must be a list"),
        (json!({ "prompt": "a", "completion": 3 }), "`completion`: it must be a string"),
        (json!({ "messages": [{ "role": "user", "content": [{ "type": "image" }] }] }), "message 1: `content`: each"),
        (json!([1]), "its keys"),
    ];
    let cases = cases.map(|(line, words)| (line.to_string(), words));
    for (line, words) in cases.into_iter().chain([(good[..20].into(), "not JSON")]) {
        fs::write(desk.path("odd.jsonl"), format!("\n{line}\n{good}\n")).unwrap();
        desk.refuses("finetune base --data odd.jsonl --out new", &format!("odd.jsonl: line 2: {words}"));
    }
    fs::write(desk.path("other.jsonl"), r#"{"conversations": [{"from": "human", "value": "a b"}]}"#).unwrap();
    desk.refuses("finetune base --data other.jsonl --out new", "it has a column `conversations`");
    for (name, text, words) in [
        ("nan.jsonl", good.replacen('{', r#"{"score": NaN, "#, 1), "line 1: not JSON"),
        ("gap.csv", "prompt,completion\na,b\nc,\n".into(), "sample 2: `completion`: it is missing"),
    ] {
        fs::write(desk.path(name), text).unwrap();
        desk.refuses(&format!("finetune base --data {name} --out new"), words);
    }
    fs::write(desk.path("list.jsonl"), r#"{"text": ["a", "b"]}"#).unwrap();
    let remarks = run(&desk, "finetune base --data list.jsonl --out new", &[], "").1;
    assert!(remarks.contains("a field of its own") && !remarks.contains("--ignore"), "{remarks}");
    assert!(!desk.path("new").exists());
}

#[test]
#[cfg(unix)]
fn conversations_from_a_pipe_are_not_learned_as_raw_text() {
    use std::io::Write;

    let (desk, (reader, mut writer)) = (desk_with("chat/model"), std::io::pipe().unwrap());
    writeln!(writer, "{}", json!({ "prompt": "far?", "completion": "No." })).unwrap();
    drop(writer);
    let output = desk.command("finetune base --data /dev/stdin --out new").stdin(reader).output().unwrap();
    assert!(!output.status.success() && String::from_utf8(output.stderr).unwrap().contains("not a pipe"));
}
