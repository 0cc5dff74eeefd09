//! `generate`, `embed` and `classify`, against what `transformers` makes of the tiny checkpoints.

use std::fs;
use std::path::Path;

use serde_json::{Value, from_value};
use tinsmith::data::npy;

use crate::Desk;

pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../models/tests/models/fixtures");

pub fn copy(from: &Path, to: &Path) {
    if from.is_file() {
        return fs::copy(from, to).map(drop).unwrap();
    }
    fs::create_dir(to).unwrap();
    fs::read_dir(from).unwrap().map(Result::unwrap).for_each(|entry| copy(&entry.path(), &to.join(entry.file_name())));
}

/// A desk with the checkpoint in `model`, and what is expected of it.
fn desk_with(name: &str) -> (Desk, Value) {
    let (desk, fixtures) = (Desk::new(), Path::new(FIXTURES));
    copy(&fixtures.join(name), &desk.path("model"));
    (desk, serde_json::from_slice::<Value>(&fs::read(fixtures.join("expected.json")).unwrap()).unwrap()[name].take())
}

fn table(desk: &Desk) -> Vec<Vec<String>> {
    let text = String::from_utf8(desk.read("out.csv")).unwrap().replace('"', "");
    text.lines().map(|line| line.split(',').map(String::from).collect()).collect()
}

#[test]
fn generate_prints_the_continuation_alone() {
    let (desk, case) = desk_with("llama");
    let output = desk.command("generate model --device cpu --prompt").arg(case["prompt"].as_str().unwrap()).output();
    assert_eq!(String::from_utf8(output.unwrap().stdout).unwrap(), case["continuation"]);

    let drawn = |seed| desk.run(&format!("generate model --device cpu --prompt a --top-p 0.9 --seed {seed}")).0;
    assert!(drawn(1) == drawn(1) && drawn(1) != drawn(2));
    let long = format!("generate model --device cpu --precision f16 --prompt {}", "a".repeat(295));
    assert!(desk.run(&long).1.contains("context of 300 tokens is full"));
    desk.refuses(&format!("{long}aaa"), "leave no room");
    desk.refuses("generate model --prompt a --temperature -1", "temperature");
    desk.refuses("generate ./absent --prompt a", "no such folder");
}

#[test]
fn embed_gives_a_row_for_each_line() {
    let (desk, case) = desk_with("bert-base");
    let (texts, expected): (Vec<[String; 1]>, Vec<f32>) =
        (from_value(case["texts"].clone()).unwrap(), from_value(case["output"].clone()).unwrap());
    fs::write(desk.path("in.txt"), format!("\u{feff}{}", texts.concat().join("\r\n"))).unwrap();
    let line = "embed model --device cpu --data in.txt --out out.npy";
    assert!(desk.run(line).1.contains("cut to the model's 14 tokens: 1"));
    let found = npy::read(desk.path("out.npy")).unwrap();
    assert_eq!(found.shape(), [3, 32]);
    let found = found.rows(0..3).unwrap().to_vec::<f32>().unwrap();
    assert!(found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-5));

    let before = desk.read("out.npy");
    fs::write(desk.path("in.txt"), b"fine\n\xff\n").unwrap();
    desk.refuses(line, "line 2 is not text");
    assert_eq!(desk.read("out.npy"), before);
    desk.refuses("embed model --data absent.txt --out out.npy", "absent.txt: cannot read it");
}

#[test]
fn classify_scores_texts_and_pairs() {
    let (desk, case) = desk_with("distilbert");
    let logits: Vec<f32> = from_value(case["output"].clone()).unwrap();
    fs::write(desk.path("in.txt"), "The cat sat on the mat.\n").unwrap();
    fs::write(desk.path("one.tsv"), "sentence\tlabel\na Dog ran, é 日本\t1\n").unwrap();
    fs::write(desk.path("two.csv"), "a,b\nthe dog sat,and the cat ran on\n").unwrap();
    for (data, sample) in [("in.txt", 0), ("one.tsv", 2), ("two.csv --text a --text b", 3)] {
        desk.run(&format!("classify model --device cpu --out out.csv --data {data}"));
        let (found, powers) = (table(&desk), Vec::from_iter(logits[3 * sample..][..3].iter().map(|logit| logit.exp())));
        assert_eq!(found[0], ["bad", "fair", "good", "predicted"]);
        for (cell, power) in found[1].iter().zip(&powers) {
            assert!((cell.parse::<f32>().unwrap() - power / powers.iter().sum::<f32>()).abs() < 1e-5, "{data}");
        }
    }
    desk.refuses("classify model --out out.csv --data two.csv --header", "--text");
    desk.refuses("generate model --device cpu --prompt a", "needs a language model");
}

#[test]
fn classify_scores_a_folder_of_images() {
    let (desk, _) = desk_with("resnet");
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../data/tests/fixtures/images"), &desk.path("images"));
    desk.run("classify model --device cpu --data images --out out.csv");
    let all = table(&desk);
    assert!(all.len() > 3 && all[0] == ["file", "bad", "fair", "good", "predicted"]);
    desk.run(&format!("classify model --device cpu --data images/{} --out out.csv", all[2][0]));
    let [alone, among] = [&table(&desk)[1], &all[2]].map(|row| row[1].parse::<f32>().unwrap());
    assert!((alone - among).abs() < 1e-5);
}

#[test]
fn each_commands_help_offers_only_what_it_takes() {
    let help = |command: &str| Desk::new().run(&format!("{command} --help")).0;
    assert!(["embed", "classify"].map(help).iter().all(|help| !help.contains("GGUF") && !help.contains("gpt2")));
    assert!(help("finetune").contains("go on training") && !help("generate").contains("training"));
}
