//! The encoders' other jobs, against what `make_tasks.py` had `transformers` make of its tiny checkpoints.

use std::fs;
use std::path::Path;

use serde_json::{Value, from_value};
use tinsmith::data::npy;

use crate::Desk;
use crate::finetune::{add_photos, score};
use crate::pretrained::{FIXTURES, copy};

/// A desk with the checkpoint in `model`, and what this file expects of it.
fn desk_with(name: &str, file: &str) -> (Desk, Value) {
    let (desk, tasks) = (Desk::new(), Path::new(FIXTURES).join("tasks"));
    copy(&tasks.join(name), &desk.path("model"));
    let mut cases: Value = serde_json::from_slice(&fs::read(tasks.join(file)).unwrap()).unwrap();
    (desk, cases[format!("tasks/{name}")].take())
}

#[test]
fn embed_runs_mpnet() {
    let (desk, case) = desk_with("mpnet", "expected.json");
    let (texts, expected): (Vec<[String; 1]>, Vec<f32>) =
        (from_value(case["texts"].clone()).unwrap(), from_value(case["output"].clone()).unwrap());
    fs::write(desk.path("in.txt"), texts.concat().join("\n")).unwrap();
    desk.run("embed model --device cpu --data in.txt --out out.npy");
    let found = npy::read(desk.path("out.npy")).unwrap();
    assert_eq!(found.shape(), [3, 8]);
    assert_close(&found.rows(0..3).unwrap().to_vec::<f32>().unwrap(), &expected);
}

#[track_caller]
fn assert_close(found: &[f32], expected: &[f32]) {
    let is_close = found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-5);
    assert!(is_close, "{found:?} should be {expected:?}");
}

/// The header and the rows of `out.csv`.
pub fn table(desk: &Desk) -> (String, Vec<Vec<String>>) {
    let mut reader = csv::Reader::from_path(desk.path("out.csv")).unwrap();
    let header = Vec::from_iter(reader.headers().unwrap()).join(",");
    (header, reader.records().map(|row| row.unwrap().iter().map(String::from).collect()).collect())
}

/// Compares rows that end with a score.
#[track_caller]
fn assert_spans(found: &[Vec<String>], expected: &Value) {
    let expected: Vec<Vec<Value>> = from_value(expected.clone()).unwrap();
    let cell = |value: &Value| match value.as_str() {
        Some(text) if text.trim_start().starts_with(['=', '+', '-', '@']) => format!("'{text}"),
        Some(text) => text.to_owned(),
        None => value.to_string(),
    };
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        let (score, cells) = expected.split_last().unwrap();
        assert_eq!(found[..cells.len()], Vec::from_iter(cells.iter().map(cell)));
        assert_close(&[found[cells.len()].parse().unwrap()], &[score.as_f64().unwrap() as f32]);
    }
}

/// Scales the weights whose names have this ending, so that what they compute is too large for f16 and they are not.
pub fn overflow(desk: &Desk, ending: &str) {
    let mut bytes = desk.read("model/model.safetensors");
    let (length, header) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let (_, weight) = header.tensors().into_iter().find(|(name, _)| name.ends_with(ending)).unwrap();
    let (start, end) = weight.data_offsets;
    for number in bytes[8 + length..][start..end].as_chunks_mut().0 {
        *number = 60_000f32.copysign(f32::from_le_bytes(*number)).to_le_bytes();
    }
    fs::write(desk.path("model/model.safetensors"), bytes).unwrap();
}

const CLASSIFY: &str = "classify model --device cpu --out out.csv --data";

#[test]
fn classify_writes_a_row_for_each_entity() {
    for name in ["bert-tokens", "roberta-tokens"] {
        let (desk, case) = desk_with(name, "expected.json");
        let lines: Vec<String> = from_value(case["lines"].clone()).unwrap();
        fs::write(desk.path("in.txt"), format!("\u{feff}{}", lines.join("\r\n"))).unwrap();
        desk.run(&format!("{CLASSIFY} in.txt"));
        let (header, rows) = table(&desk);
        assert_eq!(header, "line,start,end,text,label,score");
        assert_spans(&rows, &case["rows"]);
        assert!(name != "bert-tokens" || rows.iter().any(|row| row[3] == "'=cat + dogs"));
    }
}

#[test]
fn a_tables_entities_are_numbered_by_its_samples() {
    let (desk, case) = desk_with("bert-tokens", "expected.json");
    fs::write(desk.path("in.csv"), format!("id,text\n7,\n8,{}\n", case["lines"][0])).unwrap();
    desk.run(&format!("{CLASSIFY} in.csv"));
    let mut expected = Vec::from_iter(case["rows"].as_array().unwrap().iter().filter(|row| row[0] == 1).cloned());
    expected.iter_mut().for_each(|row| row[0] = 2.into());
    assert!(!expected.is_empty());
    assert_spans(&table(&desk).1, &expected.into());
    desk.refuses(&format!("{CLASSIFY} in.csv --text id --text text"), "not a pair");

    fs::write(desk.path("in.txt"), "\n\n").unwrap();
    desk.run(&format!("{CLASSIFY} in.txt"));
    assert_eq!(table(&desk), ("line,start,end,text,label,score".into(), Vec::new()));
}

#[test]
fn offsets_count_every_character_of_a_cell() {
    let texts = ["  the cat\r\nsat on\r\n\r\nthe mat", "a dog\nran\r\non the cat"];
    for (name, header, before) in [("bert-tokens", "id,text", "7"), ("bert-answers", "question,context", "cat")] {
        let (desk, _) = desk_with(name, "expected.json");
        let rows = texts.map(|text| format!("\r\n{before},\"{text}\"\r\n")).concat();
        fs::write(desk.path("in.csv"), format!("sep=,\r\n{header}\n{rows}")).unwrap();
        desk.run(&format!("{CLASSIFY} in.csv"));
        let rows = table(&desk).1;
        assert!(rows.len() >= 2);
        for row in rows {
            let [line, start, end] = [0, 1, 2].map(|at| row[at].parse::<usize>().unwrap());
            assert_eq!(texts[line - 1][start..end], row[3]);
        }
    }
}

#[test]
fn windows_line_ends_change_no_score() {
    for (name, header) in [("roberta-tokens", "id,text"), ("roberta-answers", "question,context")] {
        let (desk, _) = desk_with(name, "expected.json");
        let [unix, windows] = ["\n", "\r\n"].map(|end| {
            fs::write(desk.path("in.csv"), format!("{header}{end}cat,\"the cat{end}sat on the mat\"{end}")).unwrap();
            desk.run(&format!("{CLASSIFY} in.csv --text {}", header.replace("id,", "").replace(',', " --text ")));
            Vec::from_iter(table(&desk).1.into_iter().filter_map(|mut row| row.pop()))
        });
        assert!(!unix.is_empty());
        assert_eq!(windows, unix);
    }
}

#[test]
fn an_overflow_in_f16_is_an_error_and_not_a_text_without_entities() {
    let (desk, _) = desk_with("bert-tokens", "expected.json");
    overflow(&desk, "layer.0.output.dense.weight");
    fs::write(desk.path("in.txt"), "the cat sat on the mat\n").unwrap();
    desk.refuses(&format!("{CLASSIFY} in.txt --precision f16"), "overflows in f16");
    assert!(!desk.path("out.csv").exists());
    desk.run(&format!("{CLASSIFY} in.txt"));
}

#[test]
fn a_vit_learns_a_folder_of_images_and_is_saved_as_it_was_last_scored() {
    let (desk, _) = desk_with("vit", "expected.json");
    add_photos(&desk);
    let line = "finetune model --data photos --validation-data photos --out tuned --device cpu --seed 1 --epochs 30";
    for more in ["", " --lora 2 --recompute"] {
        let scores = desk.run(&format!("{line} --learning-rate 0.02{more}")).0;
        desk.run("classify tuned --data photos --out out.csv --device cpu");
        let (header, rows) = table(&desk);
        assert_eq!((&*header, &*rows[0][3], &*rows[1][3]), ("file,blue,red,predicted", "blue", "red"));
        let loss = -(rows[0][1].parse::<f64>().unwrap().ln() + rows[1][2].parse::<f64>().unwrap().ln()) / 2.0;
        assert!((loss - score(&scores, "val_loss")).abs() < 1e-4, "{loss}: {scores}");
    }
    desk.run("export tuned --out tuned.onnx");
}

#[test]
fn a_vit_refuses_images_that_are_prepared_for_another_model() {
    let (desk, _) = desk_with("vit", "expected.json");
    add_photos(&desk);
    let cases = [
        (r#"{"size": 32}"#, "the model takes 16 × 16"),
        (r#"{"size": 16, "do_center_crop": true}"#, "do_center_crop"),
        (r#"{"size": 16, "image_processor_type": "DeiTImageProcessor"}"#, "DeiTImageProcessor"),
    ];
    for (settings, words) in cases {
        fs::write(desk.path("model/preprocessor_config.json"), settings).unwrap();
        desk.refuses(&format!("{CLASSIFY} photos"), words);
    }
}

#[test]
fn classify_writes_a_row_for_each_question() {
    for name in ["bert-answers", "roberta-answers"] {
        let (desk, case) = desk_with(name, "answers.json");
        let pairs: Vec<[String; 2]> = from_value(case["pairs"].clone()).unwrap();
        let mut file = csv::Writer::from_path(desk.path("in.csv")).unwrap();
        let rows = pairs.iter().map(|[question, context]| [&**context, question]);
        for row in [["context", "question"]].into_iter().chain(rows).chain([["", "a cat"], ["a cat", ""]]) {
            file.write_record(row).unwrap();
        }
        drop(file);
        for flags in ["", " --text question --text context"] {
            assert!(desk.run(&format!("{CLASSIFY} in.csv{flags}")).1.contains("the context is empty: 2"));
            let (header, rows) = table(&desk);
            assert_eq!(header, "line,start,end,text,score");
            assert_spans(&rows[..4], &case["rows"]);
            assert_eq!(rows[4..], [["5", "", "", "", ""], ["6", "", "", "", ""]]);
        }
    }
}

#[test]
fn questions_that_cannot_be_answered_are_refused() {
    let (desk, _) = desk_with("bert-answers", "answers.json");
    fs::write(desk.path("in.txt"), "the cat\n").unwrap();
    fs::write(desk.path("other.csv"), "question,text\na cat,the cat\n").unwrap();
    fs::write(desk.path("long.csv"), format!("question,context\na,cat\n{},the cat\n", "a ".repeat(37))).unwrap();
    for data in ["in.txt", "other.csv", "other.csv --text text"] {
        desk.refuses(&format!("{CLASSIFY} {data}"), "`question` and `context`");
    }
    desk.refuses(&format!("{CLASSIFY} long.csv"), "sample 2: the question: it leaves no room");
    overflow(&desk, "layer.0.output.dense.weight");
    desk.refuses(&format!("{CLASSIFY} other.csv --text question --text text --precision f16"), "overflows in f16");
    assert!(!desk.path("out.csv").exists());
}
