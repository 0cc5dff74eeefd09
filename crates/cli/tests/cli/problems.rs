//! Regression and several labels, in `finetune` and then in `classify`.

use std::fs;

use serde_json::{Value, json};

use crate::Desk;
use crate::finetune::{desk_with, score};
use crate::tasks::table;

const TEXTS: [&str; 4] = ["the cat", "a dog", "cat and dog", "on a mat"];
const TUNE: &str = "finetune base --out tuned --device cpu --seed 1 --learning-rate 0.03";

/// Writes the texts three times over, each with its cells.
fn write(desk: &Desk, header: &str, cells: [&str; 4]) {
    let rows = String::from_iter(TEXTS.iter().zip(cells).map(|(text, cells)| format!("{text},{cells}\n")));
    fs::write(desk.path("in.csv"), format!("text,{header}\n{}", rows.repeat(3))).unwrap();
}

/// The scores of a fine-tuning, and what `classify` then writes for the texts.
fn tune(desk: &Desk, data: &str, flags: &str) -> (String, String, Vec<Vec<String>>) {
    let scores = desk.run(&format!("{TUNE} --epochs 120 --data {data} --validation-data {data}{flags}")).0;
    fs::write(desk.path("in.txt"), TEXTS.join("\n")).unwrap();
    desk.run("classify tuned --device cpu --data in.txt --out out.csv");
    let (header, rows) = table(desk);
    (scores, header, rows)
}

fn saved(desk: &Desk, option: &str) -> Value {
    serde_json::from_slice::<Value>(&desk.read("tuned/config.json")).unwrap()[option].take()
}

#[test]
fn several_labels_are_learned_from_lists_or_from_columns() {
    let desk = desk_with("bert");
    let lists = [json!(["cat"]), json!(["dog"]), json!(["dog", "cat"]), json!([])];
    let records = TEXTS.iter().zip(lists).map(|(text, list)| format!("{}\n", json!({ "text": text, "labels": list })));
    fs::write(desk.path("in.jsonl"), String::from_iter(records).repeat(3)).unwrap();
    let cases = [
        ("in.csv", "label", ["cat", "dog", "\"dog, Cat\"", ""], " --problem multi-label"),
        ("in.csv", "dog,cat", ["0,1", "TRUE,FALSE", "1,1", "0,0"], " --label cat --label dog"),
        ("in.jsonl", "", [""; 4], ""),
    ];
    for (data, header, cells, flags) in cases {
        write(&desk, header, cells);
        let (scores, header, rows) = tune(&desk, data, flags);
        assert_eq!((score(&scores, "val_binary_accuracy"), &*header), (1.0, "cat,dog,predicted"), "{flags}");
        assert!(rows.iter().map(|row| &row[2]).eq(["cat", "dog", "cat;dog", ""]), "{rows:?}");
        assert_eq!(saved(&desk, "problem_type"), "multi_label_classification");
    }
}

#[test]
fn numbers_are_learned_and_classify_gives_the_last_validation_loss() {
    let desk = desk_with("bert");
    write(&desk, "label,size", ["1,0.5", "-1,1.5", "2,-0.5", "0,0"]);
    let targets = [[1.0, 0.5], [-1.0, 1.5], [2.0, -0.5], [0.0, 0.0]];
    for (flags, columns) in [(" --problem regression", "score"), (" --label label --label size --lora 4", "label,size")]
    {
        let (scores, header, rows) = tune(&desk, "in.csv", flags);
        let pairs = rows.iter().zip(targets).flat_map(|(row, targets)| row.iter().zip(targets));
        let errors = Vec::from_iter(pairs.map(|(cell, target)| (cell.parse::<f64>().unwrap() - target).powi(2)));
        let loss = errors.iter().sum::<f64>() / errors.len() as f64;
        assert!(
            header == columns && loss < 0.25 && (loss - score(&scores, "val_loss")).abs() < 1e-4,
            "{loss}: {scores}"
        );
        assert_eq!(saved(&desk, "problem_type"), "regression");
    }
}

#[test]
fn many_fractions_are_scores_unless_the_user_says_otherwise() {
    let desk = desk_with("bert");
    let rows = String::from_iter((0..12).map(|whole| format!("the cat;{whole}0,5\n")));
    fs::write(desk.path("in.csv"), format!("text;label\n{rows}")).unwrap();
    let line = format!("{TUNE} --epochs 1 --data in.csv");
    let remarks = desk.run(&line).1;
    assert!(remarks.contains("12 texts for a regression") && remarks.contains("as large as 20.5"), "{remarks}");
    // A head for one number is kept, whatever the column is called.
    fs::write(desk.path("more.csv"), format!("text;target\n{rows}")).unwrap();
    assert!(!desk.run("finetune tuned --out again --device cpu --epochs 1 --data more.csv").1.contains("are new"));
    assert!(desk.run(&format!("{line} --problem single-label")).1.contains("12 texts with 12 labels"));
    fs::write(desk.path("in.csv"), format!("text;label\n{rows}a dog;l,5\n")).unwrap();
    desk.refuses(&line, "row 14, column 2");
}

#[test]
fn labels_that_do_not_fit_the_problem_are_refused() {
    let (desk, line) = (desk_with("bert"), format!("{TUNE} --epochs 1 --data in.csv"));
    let cases = [
        ("label", ["1", "", "2", "3"], "--problem regression", "row 3, column 2 (\"label\"): \"\" is a missing number"),
        ("label", ["1", "two", "2", "3"], "--problem regression", "\"two\" is not a number"),
        ("label", ["1"; 4], "--problem regression", "nothing to learn"),
        ("label", [""; 4], "--problem multi-label --label label", "nothing to learn"),
        ("label", ["a", "NaN", "b", "a"], "--problem multi-label", "missing label"),
        ("label", ["0;0;1", "0;1;0", "1;0;0", "0;1;1"], "--problem multi-label", "a column of its own"),
        ("a,b", ["0,1", "1,2", "1,1", "0,0"], "--label a --label b --problem multi-label", "\"b\": it holds 2"),
        ("a,b", ["0,1", "1,0", "1,1", "0,0"], "--label a --label b --problem single-label", "one column"),
        ("a,b", ["0,1", "1,0", "1,1", "0,0"], "--label a --label a", "no two the same"),
    ];
    for (header, cells, flags, words) in cases {
        write(&desk, header, cells);
        desk.refuses(&format!("{line} {flags}"), words);
    }
    // The texts are found though they have no usual name, and another column has lists of words.
    let records =
        (0..6).map(|at| format!(r#"{{"post": "a cat", "tags": ["new"], "labels": [{at}.25, {at}.5]}}"#) + "\n");
    fs::write(desk.path("in.jsonl"), String::from_iter(records)).unwrap();
    desk.refuses(&format!("{TUNE} --data in.jsonl"), "lists of scores");
    assert!(!desk.path("tuned").exists());
    write(&desk, "label", ["a", "b", "a|b", "a"]);
    fs::write(desk.path("other.csv"), "text,label\ncat,a|c\n").unwrap();
    desk.refuses(&format!("{line} --problem multi-label --validation-data other.csv"), "\"c\", which is not among");
    assert!(desk.run(&line).1.contains("pass --problem multi-label"));
}
