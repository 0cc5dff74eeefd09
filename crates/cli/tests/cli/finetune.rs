//! `finetune`, on the tiny checkpoints of `tinsmith-models`.

use std::fs;
use std::path::Path;

use crate::Desk;

/// It has a checkpoint as `base`, and a table in which an animal decides the label.
pub fn desk_with(checkpoint: &str) -> Desk {
    let (desk, fixtures) = (Desk::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../models/tests/models/fixtures"));
    fs::create_dir(desk.path("base")).unwrap();
    for file in fs::read_dir(fixtures.join(checkpoint)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), desk.path("base").join(file.file_name())).unwrap();
    }
    let row = |at: usize| {
        let (animal, label) = [("cat", "purrs"), ("dog", "barks")][at % 2];
        format!("the {animal} {}\t{label}\n", "sat on ".repeat(at % 3))
    };
    fs::write(desk.path("pets.tsv"), format!("text\tlabel\n{}", String::from_iter((0..22).map(row)))).unwrap();
    desk
}

pub fn score(scores: &str, name: &str) -> f64 {
    scores.split(" - ").find_map(|score| score.trim().strip_prefix(name)?.strip_prefix(": ")?.parse().ok()).unwrap()
}

#[test]
fn a_classifier_learns_its_labels_and_classify_gives_them_back() {
    let desk = desk_with("bert");
    let line = "finetune base --data pets.tsv --validation-data pets.tsv --out tuned --device cpu --seed 1 --epochs 25 \
        --batch-size 6 --learning-rate 0.03";
    for more in ["", " --lora 4 --micro-batch-size 4"] {
        let (scores, remarks) = desk.run(&format!("{line}{more}"));
        assert_eq!(score(&scores, "val_accuracy"), 1.0, "{scores}");
        assert!(remarks.contains(if more.is_empty() { "runs whole" } else { "as 2 micro-batches of 3" }));
        desk.run("classify tuned --data pets.tsv --out labels.csv --device cpu");
        let table = String::from_utf8(desk.read("labels.csv")).unwrap();
        let labels = table.lines().skip(1).map(|row| row.rsplit('"').nth(1).unwrap());
        assert!(labels.eq(["purrs", "barks"].repeat(11)), "{table}");
    }
}

#[test]
fn bad_input_is_refused_and_the_old_folder_stays() {
    let desk = desk_with("bert");
    let line = "finetune base --out tuned --device cpu --epochs 1 --data";
    desk.run(&format!("{line} pets.tsv"));
    let saved = desk.read("tuned/model.safetensors");
    let tables = [
        ("text,label\ncat,a\ndog,a\n", "at least two"),
        ("text,label\ncat,a\ndog,\n", "row 3, column 2 (\"label\"): \"\" is a missing label"),
        ("text,mood\ncat,a\ndog,b\n", "--label is needed"),
    ];
    for (table, words) in tables {
        fs::write(desk.path("odd.csv"), table).unwrap();
        desk.refuses(&format!("{line} odd.csv"), words);
    }
    fs::write(desk.path("odd.csv"), "text,label\ncat,purrs\ncow,moos\n").unwrap();
    let flags = [
        ("--validation-data odd.csv", "\"moos\" is not among"),
        ("--text label", "the texts are the labels"),
        ("--max-length 41", "to 40 tokens"),
        ("--checkpoint tuned/run", "within --out"),
        ("--learning-rate nan", "learning_rate"),
        ("--learning-rate 1e30 --batch-size 4", "nothing was saved"),
    ];
    flags.iter().for_each(|(flags, words)| desk.refuses(&format!("{line} pets.tsv {flags}"), words));
    assert_eq!(desk.read("tuned/model.safetensors"), saved);
    desk.refuses("finetune base --data pets.tsv --out .", "would be lost");
}

#[test]
fn a_label_means_one_thing() {
    let (desk, line) = (desk_with("bert"), "finetune base --out tuned --device cpu --epochs 1 --data odd.csv");
    let write = |labels: [&str; 3]| {
        let rows = labels.map(|label| format!("cat,{label}\n")).concat();
        fs::write(desk.path("odd.csv"), format!("text,label\n{rows}")).unwrap();
    };
    let cases = [
        (["10", "2", "2.0"], "2 labels: [\"2\", \"10\"]"),
        (["purrs", "Purrs", "barks"], "2 labels: [\"barks\", \"purrs\"]"),
        (["0", "1", "l"], "\"l\" is not a number"),
    ];
    for (labels, words) in cases {
        write(labels);
        let (_, remarks) = desk.run(line);
        assert!(remarks.contains(words), "{remarks}");
    }
    write(["0", "1", "NaN"]);
    desk.refuses(line, "\"NaN\" is a missing label");
}

#[test]
fn a_folder_that_gains_a_file_during_the_run_costs_neither_that_nor_the_training() {
    use std::io::{BufRead, BufReader};

    let desk = desk_with("bert");
    // Its lines fill the pipe, so it cannot end before they are read.
    let line = "finetune base --data two.csv --device cpu --out tuned --epochs 1100";
    fs::write(desk.path("two.csv"), "text,label\ncat,a\ndog,b\n").unwrap();
    let mut child = desk.command(line).stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::with_capacity(1, child.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.starts_with("Training")));
    fs::create_dir(desk.path("tuned")).unwrap();
    fs::write(desk.path("tuned/notes.txt"), "mine").unwrap();
    let error = lines.last().unwrap();
    assert!(error.contains("tuned-2 instead") && error.contains("notes.txt"), "{error}");
    assert!(!child.wait().unwrap().success() && desk.read("tuned/notes.txt") == b"mine");
    desk.run("classify tuned-2 --data two.csv --out labels.csv --device cpu");
}

#[cfg(unix)]
#[test]
fn a_run_that_ctrl_c_stopped_resumes_to_the_same_bits() {
    use std::io::{BufRead, BufReader};
    use std::process::{Command, Stdio};

    let desk = desk_with("bert");
    let line = "finetune base --data pets.tsv --device cpu --seed 1 --epochs 12 --batch-size 4 --micro-batch-size 2 \
        --lora 2 --precision mixed --out";
    let broken = format!("{line} broken --checkpoint run --resume");
    let mut child = desk.command(&broken).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stderr.as_mut().unwrap()).lines().any(|line| line.unwrap().starts_with("Epoch 1/")));
    Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    // On a busy machine it may have ended first, and must give the same.
    assert!(matches!(child.wait_with_output().unwrap().status.code(), Some(0 | 130)));
    desk.run(&broken);
    desk.run(&format!("{line} unbroken"));
    assert!(desk.read("broken/model.safetensors") == desk.read("unbroken/model.safetensors"));
}

#[test]
fn a_language_model_learns_a_text() {
    let desk = desk_with("gpt2");
    fs::write(desk.path("song.txt"), "tra-la, ".repeat(40)).unwrap();
    let line =
        "finetune base --out tuned --device cpu --seed 1 --max-length 20 --learning-rate 0.05 --epochs 60 --data";
    desk.refuses(&format!("{line} pets.tsv --label label"), "takes no labels");
    desk.run(&format!("{line} song.txt"));
    let (text, _) = desk.run("generate tuned --prompt tra-l --max-new-tokens 9 --temperature 0 --device cpu");
    assert_eq!(text.trim_end(), "a, tra-la");
}

/// A folder `photos`, with a blue image and a red one.
pub fn add_photos(desk: &Desk) {
    for (class, blue_green_red) in [("blue", [200, 9, 9]), ("red", [9, 9, 200])] {
        fs::create_dir_all(desk.path("photos").join(class)).unwrap();
        // A BMP of one pixel, with the oldest kind of header.
        let header = b"BM\x1e\0\0\0\0\0\0\0\x1a\0\0\0\x0c\0\0\0\x01\0\x01\0\x01\0\x18\0";
        fs::write(desk.path("photos").join(class).join("a.bmp"), [&header[..], &blue_green_red, &[0]].concat())
            .unwrap();
    }
}

#[test]
fn a_resnet_learns_a_folder_of_images() {
    let desk = desk_with("resnet-basic");
    add_photos(&desk);
    desk.run("finetune base --data photos --out tuned --device cpu --seed 1 --epochs 30 --learning-rate 0.02");
    desk.run("classify tuned --data photos --out labels.csv --device cpu");
    let table = String::from_utf8(desk.read("labels.csv")).unwrap();
    assert!(table.lines().skip(1).map(|row| row.rsplit('"').nth(1).unwrap()).eq(["blue", "red"]), "{table}");
}
