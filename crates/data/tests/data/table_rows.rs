//! Row n in is row n out: every sample is kept, and nothing else is.

use std::fs;

use tinsmith_data::tensor::Result;
use tinsmith_data::{Purpose, Reader, SuspectRows, TableOptions, TextTable};

use crate::failure;
use crate::tables::{Draws, inputs, open, x};

fn texts_with(options: TableOptions, text: &str) -> Result<Vec<String>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, text)?;
    let table = TextTable::open_with(&file, &options, &[])?;
    Ok(table.column(table.text_column()?)?.into_iter().map(str::to_owned).collect())
}

fn texts(text: &str) -> Result<Vec<String>> {
    texts_with(TableOptions::default(), text)
}

fn suspects(choice: SuspectRows) -> TableOptions {
    TableOptions { suspect_rows: Some(choice), ..Default::default() }
}

#[test]
fn a_row_of_empty_cells_keeps_its_place_and_a_blank_line_has_none() -> Result<()> {
    let table = "a,y\n\n1,2\n,\n  \n3,4\n,\n";
    let found = open(&Reader::new().label("y"), table, Purpose::Predict)?;
    assert_eq!((format!("{:?}", x(&found)), found.empty_rows), ("[1.0, NaN, 3.0, NaN]".into(), vec![1, 3]));
    let fitted = open(&Reader::new(), table, Purpose::Fit)?;
    assert_eq!(x(&fitted), [1.0, 3.0]);
    let found = open(&Reader::new().schema(fitted.schema), table, Purpose::Predict)?;
    assert_eq!((x(&found), found.empty_rows), (vec![1.0, 2.0, 3.0, 2.0], vec![]));
    let reader = Reader::new().schema(open(&Reader::new().label("column4"), "5,6,7,0", Purpose::Fit)?.schema);
    assert_eq!(x(&open(&reader, ",9,", Purpose::Predict)?), [5.0, 9.0, 7.0]);
    assert_eq!(open(&Reader::new(), ",\n5,6", Purpose::Predict)?.empty_rows, [0]);
    assert_eq!(texts("text\n\"\"\nfine\n\ntext\n\"\"\n")?, ["", "fine", "text", ""]);
    Ok(())
}

#[test]
fn a_first_row_that_could_be_a_sample_is_never_dropped_unasked() -> Result<()> {
    let header = |header| TableOptions { header: Some(header), ..Default::default() };
    let sentences = "a joy to watch\nfar too long\n";
    for table in [sentences, "apple\npear\nplum\n", "great\nthe film was a joy to watch\n"] {
        failure(texts(table), "could be a header or a sample; pass --header");
    }
    assert_eq!(texts_with(header(false), sentences)?, ["a joy to watch", "far too long"]);
    assert_eq!(texts_with(header(true), sentences)?, ["far too long"]);
    assert_eq!(texts(&format!("comment\n{sentences}"))?.len(), 2);
    assert_eq!(inputs("red,small\nred,large\nred,small")?.len(), 9);
    assert_eq!(inputs("5.1,setosa\n7,virginica")?, [5.1, 1.0, 0.0, 7.0, 0.0, 1.0]);
    assert_eq!(inputs("0,1,2\n0.5,4,5")?, [0.5, 4.0, 5.0]);
    for table in ["0,1\n3,4", "country,2019,2020\nDE,1,2"] {
        failure(inputs(table), "could be a header or a sample");
    }
    Ok(())
}

#[test]
fn titles_comments_and_indexes_are_not_samples_but_hashtags_are() -> Result<()> {
    let table = "text,label\n#blessed day,good\n# 1 fan,good\n\"# quoted\",odd\nso so,good\n";
    let expected = ["#blessed day", "# 1 fan", "# quoted", "so so"];
    for above in ["", "Reviews\n\n", "Reviews, spring\n", "Exported,2024-01-31\nBy,me\n\n", "# one, two\n# three\n"] {
        assert_eq!(texts(&format!("{above}{table}# the end\n"))?, expected, "{above}");
    }
    for titled in ["My reviews\ntext\nso, so\n", "My reviews\nFrom spring\nBy me\ntext;label\nso, so;good\n"] {
        assert_eq!(texts(titled)?, ["so, so"], "{titled}");
    }
    let doubtful = format!("{table}# second batch, checked\n");
    failure(texts(&doubtful), "row 6: \"# second batch\" looks like a comment; pass --suspect-rows");
    assert_eq!(texts_with(suspects(SuspectRows::Skip), &doubtful)?, ["#blessed day", "# quoted", "so so"]);
    assert_eq!(texts_with(suspects(SuspectRows::Keep), &doubtful)?.len(), 5);
    assert_eq!(texts("id\ttext\n0\t\"open\n1\tmiddle\n2\tclose\"\n")?, ["\"open", "middle", "close\""]);
    let tables = [
        "a,b\n1,2\n# checked, twice\n#note\n3,4",
        "Sales, by town\n\na,b\n1,2\n3,4",
        ",Unnamed: 0,a,b\n0,0,1,2\n1,1,3,4",
        ",a,b\n0,1,2\n1,3,4\nAll,4,6",
        "index,a,b\n7,1,2\n5,3,4",
    ];
    for table in tables {
        assert_eq!(inputs(table)?, [1.0, 2.0, 3.0, 4.0], "{table}");
    }
    Ok(())
}

#[test]
fn totals_and_units_are_skipped_if_certain_and_else_asked_about() -> Result<()> {
    let table = "region,a,b\neast,1,2\nwest,4,5\nnorth,2,2\n";
    let rows = |options, text: String| -> Result<_> {
        Ok(open(&Reader::new().ignore("region").table_options(options), text, Purpose::Predict)?.inputs.samples())
    };
    for (last, count) in [("All,7,9", 3), ("Total:,7,9", 3), ("All,3,3", 4), ("south,7,9", 4)] {
        assert_eq!(rows(TableOptions::default(), format!("{table}{last}"))?, count, "{last}");
    }
    for (more, samples) in [("Mean,2.333,3", 3), (",7,9", 3), ("Subtotal,7,9\nsouth,1,1", 4)] {
        failure(rows(TableOptions::default(), format!("{table}{more}")), "looks like a row of totals");
        assert_eq!(rows(suspects(SuspectRows::Skip), format!("{table}{more}"))?, samples);
        assert_eq!(rows(suspects(SuspectRows::Keep), format!("{table}{more}"))?, samples + 1);
    }
    failure(
        rows(TableOptions::default(), table.replace("b\n", "b\n,kg,-\n")),
        "row 2: \"kg\" looks like a row of units",
    );
    let mut draws = Draws::new(1);
    let row =
        |_| format!("{},{},{}\n", ["All", "average", "poor", "rich"][draws.below(4)], draws.below(3), draws.below(3));
    assert_eq!(rows(TableOptions::default(), format!("region,a,b\n{}", String::from_iter((0..999).map(row))))?, 999);
    failure(texts("text,label\nfine,good\ndull,bad\nTotal,2"), "row 4: \"Total\" looks like a row of totals");
    assert_eq!(texts("text,label\nfine,1\ndull,0\ntotal,1")?.len(), 3);
    Ok(())
}

#[test]
fn any_texts_come_back_from_csv_tsv_and_json_lines() -> Result<()> {
    let mut draws = Draws::new(13);
    let pieces = ["a", "so good", ",", ";", "|", "\"", "\n", "#tag", "é", "日本", "NaN", "1.5", "\\", "{"];
    for _ in 0..300 {
        let mut text = || String::from_iter((0..draws.below(5)).map(|_| pieces[draws.below(pieces.len())]));
        let cells = [(); 6].map(|()| text().trim().to_owned());
        let delimited = |separator: char| {
            let row = |cell: &String| match cell.contains([separator, '"', '\n']) {
                true => format!("\"{}\"{separator}1\n", cell.replace('"', "\"\"")),
                false => format!("{cell}{separator}1\n"),
            };
            format!("text{separator}label\n{}", String::from_iter(cells.iter().map(row)))
        };
        let json = String::from_iter(cells.iter().map(|cell| format!("{}\n", serde_json::json!({ "text": cell }))));
        for table in [delimited(','), delimited(';'), delimited('\t'), json] {
            assert_eq!(texts(&table).map_err(|error| error.within(&table))?, cells, "{table}");
        }
    }
    Ok(())
}
