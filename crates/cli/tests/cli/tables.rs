//! The commands on tables and text files as people save them.

use std::fs;
use std::path::Path;

use tinsmith::data::{npy, npz};

use crate::Desk;
use crate::finetune::desk_with;

fn floats(array: tinsmith::data::Array) -> Vec<f32> {
    array.rows(0..array.len()).unwrap().to_vec().unwrap()
}

#[test]
fn a_schema_of_version_2_reads_every_format_as_pandas_does() {
    let (desk, tables) = (Desk::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../data/tests/fixtures/tables"));
    fs::write(desk.path("echo.keras"), include_bytes!("fixtures/notes-2.keras")).unwrap();
    let expected = floats(npz::read(tables.join("expected.npz"), "x").unwrap());
    for name in ["pandas.csv", "pandas.jsonl", "polars.parquet", "pandas.xlsx"] {
        fs::copy(tables.join(name), desk.path(name)).unwrap();
        desk.run(&format!("predict echo.keras --device cpu --data {name} --out out.npy"));
        let found = floats(npy::read(desk.path("out.npy")).unwrap());
        assert!(
            found.len() == expected.len() && found.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-6),
            "{name}"
        );
    }
    desk.refuses("predict echo.keras --data pandas.csv --out out.npy --ignore age", "the model needs this column");
}

#[test]
fn an_empty_row_that_a_model_cannot_fill_keeps_its_place() {
    let desk = Desk::new();
    fs::write(desk.path("old.keras"), include_bytes!("fixtures/notes-1.keras")).unwrap();
    fs::write(desk.path("new.csv"), "colour,size\n,\ngreen,2\n").unwrap();
    desk.run("predict old.keras --device cpu --data new.csv --out out.npy");
    let found = floats(npy::read(desk.path("out.npy")).unwrap());
    assert!(found[0].is_nan() && found[1].is_nan() && (found[2] - 0.57036).abs() < 1e-5, "{found:?}");
}

#[test]
fn texts_give_the_same_from_any_file() {
    let desk = desk_with("bert");
    let files: [(&str, &str, &[u8]); 5] = [
        ("a.txt", "", "the café\n\nthe dog sat\n".as_bytes()),
        ("b.txt", " --encoding cp1252", b"the caf\xe9\r\rthe dog sat\r"),
        ("c.csv", " --no-header", "the café\n\"\"\n\nthe dog sat\n".as_bytes()),
        ("d.csv", " --text note", "Spring\n\nnote;by\nthe café;me\n;\nthe dog sat;you\n".as_bytes()),
        ("e.jsonl", "", "{\"text\": \"the café\"}\n{\"text\": null}\n{\"text\": \"the dog sat\"}\n".as_bytes()),
    ];
    for (command, out) in [("classify", "out.csv"), ("embed", "out.npy")] {
        let outputs = files.map(|(name, flags, bytes)| {
            fs::write(desk.path(name), bytes).unwrap();
            desk.run(&format!("{command} base --device cpu --out {out} --data {name}{flags}"));
            desk.read(out)
        });
        assert!(outputs.iter().all(|output| *output == outputs[0]), "{command}");
        desk.refuses(&format!("{command} base --device cpu --out {out} --data b.txt"), "--encoding");
    }
}
