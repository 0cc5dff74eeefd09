//! `generate` and `chat` with a chat template, against what `transformers` makes of the tiny instruct model.

use std::fs::{self, File};
use std::process::Output;

use serde_json::Value;

use crate::Desk;
use crate::finetune::desk_with;

fn expected() -> Value {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/models/fixtures/chat/expected.json");
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Its stdout and stderr, and whether it succeeded. `more` are arguments that have spaces.
pub fn run(desk: &Desk, line: &str, more: &[&str], input: &str) -> (String, String, bool) {
    fs::write(desk.path("input"), input).unwrap();
    let mut command = desk.command(&format!("{line} --device cpu"));
    let Output { status, stdout, stderr } =
        command.args(more).stdin(File::open(desk.path("input")).unwrap()).output().unwrap();
    (String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap(), status.success())
}

#[test]
fn generate_answers_through_the_template_unless_it_is_raw() {
    let (desk, expected) = (desk_with("chat/model"), expected());
    let generate = |more: &[&str]| run(&desk, "generate base --max-new-tokens 16", more, "");
    assert_eq!(generate(&["--prompt", "Is it far?", "--system", "Be brief."]).0, expected["answers"][0]);
    assert_eq!(generate(&["--prompt", "Is it far?", "--repetition-penalty", "1.5"]).0, expected["penalized"]);

    let typed = "<|turn|>system\nBe brief.<|end|>\n<|turn|>user\nIs it far?<|end|>\n<|turn|>assistant\n";
    assert_eq!(generate(&["--prompt", typed, "--raw"]).0, expected["answers"][0]);
    assert!(generate(&["--prompt", typed]).1.contains("--raw takes it as typed"));
    assert!(generate(&["--prompt", "<s>a", "--raw"]).1.contains("sees it twice"));
    assert!(desk.run("generate base --device cpu --prompt a --max-new-tokens 0").1.contains("cut at --max-new-tokens"));
    desk.refuses("generate base --prompt a --raw --system b", "cannot be used with");
    desk.refuses("generate base --prompt a --repetition-penalty 0", "repetition penalty");

    fs::remove_file(desk.path("base/chat_template.jinja")).unwrap();
    desk.refuses("generate base --prompt a --system b", "no chat template");
    desk.refuses("chat base", "no chat template");
}

#[test]
fn chat_answers_each_line_in_the_light_of_those_before() {
    let (desk, expected) = (desk_with("chat/model"), expected());
    let chat = |input: &str| run(&desk, "chat base --max-new-tokens 16", &["--system", "Be brief."], input);
    let answers = [0, 1, 2, 0].map(|turn| format!("{}\n", expected["answers"][turn].as_str().unwrap()));
    let (said, _, is_well) =
        chat("Is it far?\r\n\nHow far, by ⛵?\nIs that so?\n/clear\nIs it far?\n/exit\nIs that so?\n");
    assert_eq!((said, is_well), (answers.concat(), true));

    let (said, remarks, is_well) = chat(&format!("Is it far?\n{}\nIs that so?", "a".repeat(400)));
    assert!(said == answers[0] && remarks.contains("leave no room") && !is_well, "{remarks}");
    assert!(remarks.contains("error: the conversation: "), "{remarks}");
}
