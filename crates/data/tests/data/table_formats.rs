//! One table in every format, against what `make_tables.py` had pandas give.

use std::fs;
use std::io::Write;

use tinsmith_data::tensor::Result;
use tinsmith_data::{Purpose, Reader, Schema, TableOptions, TextTable, npz};

use crate::tables::{Draws, inputs, open, x, y};
use crate::{failure, fixture, floats};

fn files() -> Vec<&'static str> {
    let mut files = vec!["pandas.csv", "pandas.jsonl", "epochs.json"];
    if cfg!(feature = "parquet") {
        files.extend(["snappy.parquet", "gzip.parquet", "zstd.parquet", "polars.parquet"]);
    }
    files.extend(cfg!(feature = "xlsx").then_some("pandas.xlsx"));
    files
}

#[track_caller]
fn assert_close(ours: &[f32], theirs: &[f32], what: &str) {
    let is_close = ours.len() == theirs.len() && ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() < 1e-6);
    assert!(is_close, "{what}: {ours:?} is not {theirs:?}");
}

#[test]
fn every_format_gives_what_pandas_does_and_so_does_a_schema_of_version_2() -> Result<()> {
    let expected = |name| npz::read(fixture("tables/expected.npz"), name).map(|array| floats(&array));
    let stored = Schema::from_json(&fs::read_to_string(fixture("schema-2.json"))?)?;
    for name in files() {
        let path = fixture("tables").join(name);
        let found = Reader::new().open(&path, Purpose::Fit)?;
        assert_close(&x(&found), &expected("x")?, name);
        assert_eq!(y(&found), expected("y")?, "{name}");
        let note = "missing values are filled in from the training data: 2 in \"age\" with 36.5, \
            1 in \"day\" with the median, 1 in \"port\" with \"S\"";
        assert!(found.notes.contains(&note.into()), "{name}: {:?}", found.notes);
        let schema = found.schema.unwrap();
        assert_eq!(Schema::from_json(&schema.to_json())?, schema);
        assert_close(&x(&Reader::new().schema(stored.clone()).open(&path, Purpose::Predict)?), &expected("x")?, name);
        assert_eq!(TextTable::open(&path)?.column("port")?, ["S", "C", "Q", "", "S", "Köln"], "{name}");
    }
    Ok(())
}

#[test]
fn a_damaged_file_of_any_format_is_an_error_or_a_table() -> Result<()> {
    let (folder, mut draws) = (tempfile::tempdir()?, Draws::new(5));
    for name in files() {
        let (whole, path, mut refused) = (fs::read(fixture("tables").join(name))?, folder.path().join(name), 0);
        for _ in 0..300 {
            let (mut bytes, at) = (whole.clone(), draws.below(whole.len()));
            match draws.below(8) {
                0 => bytes.truncate(at),
                _ => bytes[at] = draws.below(256) as u8,
            }
            fs::write(&path, bytes)?;
            match Reader::new().open(&path, Purpose::Fit) {
                Ok(found) => assert!(x(&found).iter().all(|value| value.is_finite()), "{name}, byte {at}"),
                Err(error) => refused += usize::from(error.message().contains(name)),
            }
        }
        assert!(refused > 40, "{name}: {refused}");
    }
    Ok(())
}

#[test]
fn json_records_may_leave_fields_out_and_have_pythons_nan() -> Result<()> {
    let text = "{\"b\": 1.234, \"c\": \"NaN \\\" NaN\", \"y\": 0}\n\n{\"a\": 5, \"b\": NaN, \"c\": [1], \"y\": 1}\n";
    assert_eq!(x(&open(&Reader::new().ignore("c"), text, Purpose::Fit)?), [5.0, 1.234, 5.0, 1.234]);
    failure(open(&Reader::new(), text, Purpose::Fit), "column \"c\": in row 3 it holds a list or an object");
    failure(inputs("{\"a\": 1}\n{\"a\": 2,}"), "line 2 column 9");
    failure(inputs("{\"a\": 1, \"a\": 2}"), "row 1: it has the field \"a\" twice");
    Ok(())
}

#[test]
fn what_numpy_savetxt_writes_is_read() -> Result<()> {
    let rows =
        "1.500000000000000000e+00 -2.000000000000000000e+00\n3.125000000000000000e+00 4.000000000000000000e+00\n";
    let texts = [
        rows.into(),
        format!("# a b\n{rows}# the end\n"),
        format!("# Measured in the spring of 2024\n# a,b\n{rows}"),
        format!("# a,b\n{}", rows.replace(' ', ",")),
        "a    b\n  1.500   -2.000\n  3.125    4.000\n".into(),
    ];
    for text in texts {
        let found = open(&Reader::new(), &text, Purpose::Predict)?;
        assert_eq!(x(&found), [1.5, -2.0, 3.125, 4.0], "{text}");
        assert_eq!(found.schema.unwrap().features()[1], if text.contains('b') { "b" } else { "column2" }, "{text}");
    }
    assert_eq!(inputs("0 1 2\n3 4 5\n")?, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
    assert_eq!(inputs("price\n1 234\n5 678\n")?, [1234.0, 5678.0]);
    Ok(())
}

#[cfg(feature = "parquet")]
#[test]
fn parquets_types_keep_their_values() -> Result<()> {
    let table = TextTable::open(fixture("tables/kinds.parquet"))?;
    let cells = ["decimal", "half", "unsigned", "date", "moment", "time"].map(|name| table.column(name).unwrap()[0]);
    assert_eq!(cells, ["-1.234", "0.5", "4000000000", "2024-01-31", "2024-01-31 13:05:00.500", "13:05:00"]);
    failure(table.column("list"), "it holds lists or records");
    Ok(())
}

#[cfg(feature = "xlsx")]
#[test]
fn a_workbooks_sheet_is_named_and_its_merged_cells_and_empty_rows_are_kept() -> Result<()> {
    let sheet = |name: Option<&str>| {
        let options = TableOptions { sheet: name.map(Into::into), ..Default::default() };
        TextTable::open_with(fixture("tables/sheets.xlsx"), &options, &[])
    };
    assert_eq!(sheet(Some("sheet"))?.column("shop")?, ["north", "north", "", "south"]);
    failure(sheet(None), "name one of [\"Sheet\", \"Sums\", \"Vast\"] with --sheet");
    failure(sheet(Some("Sums")), "row 2, column 2: its formula has no stored result");
    failure(sheet(Some("Vast")), "a limit of 268435456 cells");
    Ok(())
}

#[test]
fn a_table_past_a_limit_is_refused() -> Result<()> {
    failure(inputs(&"1,".repeat(1 << 20)), "a limit of 1048576 columns");
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(b"a,b\n")?;
    file.as_file().set_len((1 << 30) + 1)?;
    failure(TextTable::open_with(&file, &TableOptions::default(), &[]), "a limit of 1 GiB");
    // Few bytes, but many records and many fields.
    failure(
        inputs(&format!(
            "{}{{{}\"z\":1}}",
            "{}\n".repeat(1 << 15),
            String::from_iter((0..1 << 13).map(|at| format!("\"{at}\":1,")))
        )),
        "cells",
    );
    Ok(())
}
