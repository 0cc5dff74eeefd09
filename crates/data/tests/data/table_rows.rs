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
fn summaries_are_found_at_either_end_and_beside_each_other() -> Result<()> {
    let body = "east,1,2\nwest,4,5\nnorth,2,2\nsouth,3,7\n";
    let read = |options, table: &str| -> Result<_> {
        let reader = Reader::new().ignore("region").table_options(options);
        Ok(x(&open(&reader, format!("region,a,b\n{table}"), Purpose::Predict)?))
    };
    let samples = read(TableOptions::default(), body)?;
    for above in ["Total,10,16\n", "All,10,16\n"] {
        assert_eq!(read(TableOptions::default(), &format!("{above}{body}"))?, samples, "{above}");
    }
    let doubtful = [
        format!("Total,11,15\n{body}"),
        format!("Mean,2.5,4\nTotal,10,16\n{body}"),
        format!(",10,16\n{body}"),
        format!("{body}Average,2.5,4\nTotal,10,16"),
        format!("{body}Average,2.5,4\n,,\nTotal,12.5,20"),
        format!("{body}Overall average,2.5,4"),
        format!("{body}Total,10,16\nMean,4.0,6.4"),
        format!("{body}Mean,2.5,4\nMin,1,2\nMax,4,7"),
        body.replace("north", "Average,2.5,3.5\nTotal,5,7\nnorth") + "Average,2.5,4.5\nTotal,5,9",
        body.replace("north", "Total,10,16\nnorth"),
    ];
    for table in doubtful {
        failure(read(TableOptions::default(), &table), "looks like a row of totals; pass --suspect-rows");
        let kept = read(suspects(SuspectRows::Skip), &table.replace("\n,,", ""))?;
        assert_eq!(kept, samples, "{table}");
    }
    assert_eq!(read(TableOptions::default(), &format!("Max,4,1\n{body}Total,14,17"))?.len(), 10);
    assert_eq!(read(TableOptions::default(), "poor,1,10\naverage,2,20\nrich,3,30")?.len(), 6);

    // pandas, without its index.
    let table = "a,b\n1,2\n4,5\n2,2\n3,7\n5,2\n15,18\n5.0,6.0";
    failure(inputs(table), "row 7: \"15\" looks like a row of totals");
    let reader = Reader::new().table_options(suspects(SuspectRows::Skip));
    assert_eq!(open(&reader, table, Purpose::Predict)?.inputs.samples(), 5);
    Ok(())
}

#[test]
fn names_that_are_numbers_are_no_sample_and_a_sample_with_a_bad_cell_is_no_header() -> Result<()> {
    let body = "1.5,7,3\n2.5,4,9\n0.5,8,1\n";
    let headers =
        ["2019,2020,2021", "2021,2020,2019", "2024-01,2024-02,2024-03", "Jan-24,Feb-24,Mar-24", "id,2019,2020"];
    for header in headers.into_iter().chain(["\"5\",\"3\",\"8\"", "0,1,price", "true,pred,inf"]) {
        assert_eq!(inputs(&format!("{header}\n{body}"))?, inputs(body)?, "{header}");
    }
    assert_eq!(inputs(",2019,2020,2021\nDE,1,5,3")?, [1.0, 5.0, 3.0]);
    for first in ["400,450,520", "2019,2021,2020", "1,5,x", "1,$5,2", "1,n/d,"] {
        failure(inputs(&format!("{first}\n{body}")), "could be a header or a sample; pass --header");
    }
    failure(inputs("2019,2020\n1,2"), "could be a header or a sample");
    for table in ["1,2,3\n4,5,6\n7,8,9\n10,11,12", "1950,2010\n1931,1999", "2019,2020\n2001,2002", "2019,5\n2020,7"] {
        assert_eq!(inputs(table)?.len(), table.split([',', '\n']).count(), "{table}");
    }
    for table in ["1,inf\n2,3\n4,5", "-Inf,1\n2,3\n4,5", "Infinity\n2\n4"] {
        failure(inputs(table), "row 1, column");
    }
    Ok(())
}

#[test]
fn what_r_writes_is_read() -> Result<()> {
    let spaced =
        "'size' 'town' 'y'\n'1' 1.5 'Bad Ems' 0\n'2' NA 'Ulm' 1\n'3' 2.5 NA 1\n'4' 7 'Ulm' 0\n".replace('\'', "\"");
    let with = |separator: &str| spaced.replace(' ', separator).replace(&format!("Bad{separator}"), "Bad ");
    let bare = spaced.replace("Bad ", "Bad").replace('"', "");
    let tables = [
        spaced.clone(),
        spaced.replace("\"1\"", "\"Fiat 128\"").replace("\"2\"", "\"17\""),
        (1..5).fold(spaced.clone(), |table, row| table.replace(&format!("\"{row}\" "), "")),
        with(","),
        with("\t"),
        format!("\"\",{}", with(",")),
        bare.replace(' ', "\t"),
        bare,
    ];
    for table in tables {
        let found = open(&Reader::new(), &table, Purpose::Fit).map_err(|error| error.within(&table))?;
        assert_eq!(x(&found), [1.5, 1., 0., 2.5, 0., 1., 2.5, 0., 1., 7., 0., 1.], "{table}");
    }
    for table in ["\"a\" \"b\"\n\"1\" 5 6\n\"2\" 7 8", "a b\n1 5 6\n2 7 8", "\"a\"\n\"1\" 5\n\"2\" 6\n\"3\" 7\n\"4\" 8"]
    {
        assert_eq!(inputs(table)?, [5.0, 6.0, 7.0, 8.0], "{table}");
    }
    assert_eq!(texts("\"text\" \"label\"\n\"1\" \"so, \\\"so\\\"\" 1\n\"2\" NA 0\n")?, ["so, \"so\"", ""]);

    // This may as well be a header that lacks its last name.
    let table = "a,b\n4,5,6\n9,7,8";
    failure(inputs(table), "or --header if row 1 names all but a first column of row names");
    let reader = Reader::new().table_options(TableOptions { header: Some(true), ..Default::default() });
    assert_eq!(x(&open(&reader, table, Purpose::Predict)?), [5.0, 6.0, 7.0, 8.0]);
    assert_eq!(inputs("\"Sales\"\n\"a\",\"b\"\n\"1\",\"2\"")?, [1.0, 2.0]);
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
