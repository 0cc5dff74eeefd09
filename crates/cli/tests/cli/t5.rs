//! `generate` with T5, against what `make_t5.py` had `transformers` generate.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::Desk;
use crate::pretrained::{FIXTURES, copy};
use crate::tasks::overflow;

const GENERATE: &str = "generate model --max-new-tokens 30 --device cpu";

fn desk_with(name: &str) -> (Desk, Value) {
    let (desk, fixtures) = (Desk::new(), Path::new(FIXTURES).join("t5"));
    copy(&fixtures.join(name), &desk.path("model"));
    (desk, serde_json::from_slice::<Value>(&fs::read(fixtures.join("expected.json")).unwrap()).unwrap()[name].take())
}

/// The stdout and stderr for a prompt.
fn answer(desk: &Desk, flags: &str, prompt: &Value) -> [String; 2] {
    let output = desk.command(&format!("{GENERATE}{flags} --prompt")).arg(prompt.as_str().unwrap()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap())
}

#[test]
fn the_answer_is_printed_without_the_prompt() {
    for name in ["first", "flan"] {
        let (desk, case) = desk_with(name);
        let [long, short] = [0, 1].map(|at| answer(&desk, "", &case["prompts"][at]));
        assert_eq!(json!([long[0], short[0]]), case["texts"]);
        assert!(long[1].contains("cut at --max-new-tokens") && !long[1].contains("trained on"), "{}", long[1]);
        let drawn = |seed| answer(&desk, &format!(" --temperature 2 --seed {seed}"), &case["prompts"][1])[0].clone();
        assert!(drawn(1) == drawn(1) && drawn(1) != drawn(2));
    }
}

#[test]
fn any_end_token_of_the_generation_settings_ends_the_answer() {
    let (desk, case) = desk_with("flan");
    let tokens = case["greedy"][0].as_array().unwrap();
    let before = tokens.iter().position(|token| *token != tokens[0]).unwrap();
    let expected = answer(&desk, "", &case["prompts"][0])[0].clone();
    fs::write(desk.path("model/generation_config.json"), json!({ "eos_token_id": [1, tokens[before]] }).to_string())
        .unwrap();
    let [text, remarks] = answer(&desk, "", &case["prompts"][0]);
    assert!(expected.starts_with(&text) && remarks.contains(&format!("\n{before} tokens")), "{text}: {remarks}");
}

#[test]
fn an_overflow_in_either_stack_is_an_error_that_names_f16() {
    for weight in
        ["encoder.block.1.layer.1.DenseReluDense.wo.weight", "decoder.block.0.layer.2.DenseReluDense.wo.weight"]
    {
        let (desk, case) = desk_with("flan");
        overflow(&desk, weight);
        for flags in ["", " --top-p 0.9"] {
            desk.refuses(&format!("{GENERATE} --prompt cat.cat.cat.dogs --precision f16{flags}"), "overflows in f16");
        }
        answer(&desk, " --precision bf16", &case["prompts"][0]);
    }
}

#[test]
fn odd_prompts_get_a_note_and_other_commands_refuse() {
    let (desk, _) = desk_with("flan");
    assert!(answer(&desk, "", &json!("a cat</s>"))[1].contains("sees it twice"));
    assert!(answer(&desk, "", &json!("a ".repeat(40)))[1].contains("has 41 tokens"));
    fs::write(desk.path("in.txt"), "a cat\n").unwrap();
    let cases = [
        ("generate model --prompt a --system b", "no chat template"),
        ("embed model --device cpu --data in.txt --out out.npy", "it is a T5"),
        ("classify model --device cpu --data in.txt --out out.csv", "it is a T5"),
        ("finetune model --data in.txt --out tuned", "cannot be fine-tuned"),
        ("export model --out out.onnx", "cannot be exported"),
    ];
    cases.iter().for_each(|(line, words)| desk.refuses(line, words));
}
