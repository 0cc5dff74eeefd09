//! The encoders' other jobs, against what `make_tasks.py` had `transformers` make of its tiny checkpoints.

use std::fs;
use std::path::Path;

use serde_json::{Value, from_value};
use tinsmith::data::npy;

use crate::Desk;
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
