use std::fs;

use tinsmith_data::tensor::{Random, Result};
use tinsmith_data::{Contents, Purpose, Reader, Schema, TableOptions, TextTable};

use crate::{failure, floats};

const SHOP: &str = "town,price,new,sold\nKöln,1234.5,TRUE,yes\nBonn,-0.25,FALSE,no\nKöln,7,FALSE,no\n";

/// As `pandas.get_dummies` lays it out: `price`, `new`, `town_Bonn`, `town_Köln`.
const SHOP_X: [f32; 12] = [1234.5, 1., 0., 1., -0.25, 0., 1., 0., 7., 0., 0., 1.];

/// Seeded choices for the property tests.
pub struct Draws(Random);

impl Draws {
    pub fn new(seed: u64) -> Self {
        Self(Random::new(seed))
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.next_u64() as usize % bound
    }
}

pub fn open(reader: &Reader, bytes: impl AsRef<[u8]>, purpose: Purpose) -> Result<Contents> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t.csv"), bytes).unwrap();
    reader.open(folder.path().join("t.csv"), purpose)
}

fn shop(bytes: impl AsRef<[u8]>) -> Result<Contents> {
    open(&Reader::new().label("sold"), bytes, Purpose::Fit)
}

pub fn inputs(text: &str) -> Result<Vec<f32>> {
    Ok(x(&open(&Reader::new(), text, Purpose::Predict)?))
}

pub fn x(contents: &Contents) -> Vec<f32> {
    contents.inputs.as_slice().iter().flat_map(floats).collect()
}

pub fn y(contents: &Contents) -> Vec<f32> {
    contents.targets.as_slice().iter().flat_map(floats).collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() -> Result<()> {
    let german = SHOP.replace(',', ";").replace('.', ",").replace("TRUE", "WAHR").replace("FALSE", "FALSCH");
    let texts = [
        SHOP.into(),
        format!("\u{feff}{SHOP}"),
        SHOP.replace('\n', "\r\n"),
        SHOP.replace('\n', "\r"),
        SHOP.replace('\n', "\n\n,,,\n"),
        SHOP.replace('\n', ",,\n"),
        SHOP.replace(',', "\t"),
        SHOP.replace(',', " | "),
        SHOP.replace("Köln,7,FALSE,no", "KÖLN,7,false,ｎｏ."),
        SHOP.replacen('ö', "o\u{308}", 1),
        SHOP.replace("1234.5", "\"1,234.5\"").replace('-', "−").replace("TRUE", " true "),
        SHOP.replace("1234.5", "1.2345E+03").replace("Bonn", " \"Bonn\""),
        format!("Sales, by town\n\n{SHOP}"),
        format!("Sales,,,\n,,,\n{SHOP}"),
        format!("# {SHOP}"),
        SHOP.replace("Bonn", "town,price,new,sold\nBonn"),
        SHOP.lines().zip(["", "0", "1", "2"]).map(|(row, index)| format!("{index},{row}\n")).collect(),
        format!("sep=;\r\n{german}"),
        format!("Umsatz, 2024\n{}", german.replace("1234", "1.234")),
        german.replace("1234", "1\u{202f}234"),
    ];
    let utf16 = || format!("\u{feff}{german}").encode_utf16().collect::<Vec<_>>().into_iter();
    let encoded: [Vec<u8>; 2] =
        [utf16().flat_map(u16::to_le_bytes).collect(), utf16().flat_map(u16::to_be_bytes).collect()];
    let latin = Vec::from_iter(german.chars().map(|latin| latin as u8));
    failure(shop(&latin), "line 2 is not text in UTF-8");
    let options = TableOptions { encoding: Some("windows-1252".into()), ..Default::default() };
    assert_eq!(x(&open(&Reader::new().label("sold").table_options(options), latin, Purpose::Fit)?), SHOP_X);
    for bytes in texts.map(String::into_bytes).into_iter().chain(encoded) {
        let (found, text) = (shop(&bytes)?, String::from_utf8_lossy(&bytes));
        assert_eq!((x(&found), y(&found)), (SHOP_X.into(), vec![1.0, 0.0, 0.0]), "{text}");
        let schema = found.schema.unwrap();
        assert_eq!(schema.features(), ["price", "new", "town_Bonn", "town_Köln"], "{text}");
        assert_eq!(schema.classes().unwrap(), ["no", "yes"]);
    }
    Ok(())
}

#[test]
fn a_number_that_could_be_two_is_settled_by_the_others_or_refused() -> Result<()> {
    assert_eq!(inputs("a;b\n1,234;1\n2,5;1")?, [1.234, 1.0, 2.5, 1.0]);
    assert_eq!(inputs("a;b\n1.234;0,5")?, [1234.0, 0.5]);
    assert_eq!(inputs("a,b\n\"1,234\",0.5")?, [1234.0, 0.5]);
    assert_eq!(inputs("a,b\n1.234,\"12,34,567\"")?, [1.234, 1_234_567.0]);
    assert_eq!(inputs("a,b\n1.234,1")?, [1.234, 1.0]);
    failure(inputs("a;b\n1;1.234"), "row 2, column 2 (\"b\"): \"1.234\" could be 1.234 or 1234; pass --decimal");
    failure(inputs("a,b\n1,\"1,234\""), "\"1,234\" could be 1234 or 1.234");
    failure(inputs("a;b;c\n0.5;0,5;1,234"), "could be");
    failure(
        inputs("a;b\n1;2.5\n1;2,5"),
        "row 3, column 2 (\"b\"): \"2,5\" has another decimal mark than \"2.5\" in row 2",
    );
    failure(inputs("a\n1,5\n2,5"), "row 2: the first full row has values");
    Ok(())
}

#[test]
fn a_bad_cell_is_given_with_its_row_column_and_fix() {
    let cases = [
        ("yes", "#N/A", "row 2, column 4 (\"sold\"): \"#N/A\" is a missing value; fill it in, or remove the row"),
        (
            "Bonn,-0.25",
            "\n\n,,,\nBonn,O.25",
            "row 6, column 2 (\"price\"): \"O.25\" is not a number, unlike \"1234.5\"",
        ),
        ("Bonn", "12", "\"12\" is not text, unlike \"Köln\" in row 2"),
        ("TRUE", "TRUEE", "row 2, column 3 (\"new\"): \"TRUEE\" is not a number"),
        ("-0.25", "inf", "is not a number"),
        ("-0.25", "1e39", "does not fit in an f32"),
        ("-0.25", "1,5", "row 3: it should have 4 cells, but has 5"),
        ("-0.25,", "", "row 3: it should have 4 cells, but has 3"),
        ("yes", "\"yes", "row 2: \"yes\\nBonn"),
        ("new", "price", "column 3: column 2 is also named \"price\""),
        ("new", "", "column 3: it has no name"),
        ("Köln,7", "Total,7", "row 4: \"Total\" looks like a row of totals"),
        ("sold", "bought", "no column \"sold\": it has [\"town\", \"price\", \"new\", \"bought\"]"),
        ("Bonn", "\0", "line 3 is not text"),
        (SHOP, "town,sold\n", "it has a header but no samples"),
        (SHOP, "\n", "it has no rows"),
    ];
    for (old, new, cause) in cases {
        failure(shop(SHOP.replace(old, new)), cause);
    }
    for cell in ["$5", "5 €", "12.5%", "(3)", "'4", "USD 3", "2024-01-32", "31 Jan 202", "25:30"] {
        failure(inputs(&format!("a;b\n1;{cell}")), &format!("{cell:?} looks like a"));
    }
}

#[test]
fn the_inputs_width_chooses_how_categories_enter_or_explains_itself() -> Result<()> {
    let with = |shape: &[usize]| open(&Reader::new().label("sold").input("in", shape), SHOP, Purpose::Fit);
    assert_eq!(x(&with(&[4])?), SHOP_X);
    assert_eq!(with(&[2, 2])?.dataset()?.x().shape(), [3, 2, 2]);
    assert_eq!(x(&with(&[3])?), [1., 1234.5, 1., 0., -0.25, 0., 1., 7., 0.]);
    failure(
        with(&[5]),
        "input \"in\": the model takes 5 numbers a sample, but the table gives 4: 1 for each of the 2 columns \
         [\"price\", \"new\"], 2 for the categories of \"town\"; give the model an input of 4 (or 3, to number",
    );
    let reader = Reader::new().input("town", [2]).input("price", [1]).output("sold").output("new");
    let found = open(&reader, SHOP, Purpose::Fit)?;
    assert_eq!((x(&found), y(&found)), (vec![0., 1., 1., 0., 0., 1., 1234.5, -0.25, 7.], vec![1., 0., 0., 1., 0., 0.]));
    let reader = Reader::new().label("price").label("new").ignore("town").ignore("sold");
    failure(open(&reader, SHOP, Purpose::Fit), "no inputs");
    let reader = Reader::new().label("new").label("price").ignore("town");
    assert_eq!(y(&open(&reader, SHOP, Purpose::Fit)?), [1., 1234.5, 0., -0.25, 0., 7.]);
    let doors = open(&Reader::new().categorical("doors"), "doors\n4\n2\nmore", Purpose::Predict)?;
    assert_eq!(doors.schema.unwrap().features(), ["doors_2", "doors_4", "doors_more"]);
    let names: String = (0..1001).map(|row| format!("n{row}\n")).collect();
    failure(inputs(&format!("id\n{names}")), "its 1001 categories are past the one-hot limit");
    Ok(())
}

#[test]
fn a_stored_schema_reads_new_files_by_column_name() -> Result<()> {
    const STORED: &str = r#"{"version": 1, "inputs": [{"name": "price", "encoding": "number"},
        {"name": "new", "encoding": "number"}, {"name": "town", "encoding": "one_hot", "categories": ["Bonn", "Köln"]}],
        "labels": [{"name": "sold", "encoding": "index", "categories": ["no", "yes"]}]}"#;
    let schema = Schema::from_json(STORED)?;
    assert_eq!(Schema::from_json(&schema.to_json())?, schema);
    let reader = Reader::new().schema(schema);
    let found = open(&reader, "id;NEW;town;price\nx1;1;Köln;2,5", Purpose::Predict)?;
    assert_eq!(x(&found), [2.5, 1.0, 0.0, 1.0]);
    assert_eq!(found.notes, ["the columns [\"id\"] are not inputs of the model"]);
    assert_eq!(y(&open(&reader, "sold,new,town,price\nyes,1,Köln,2", Purpose::Evaluate)?), [1.0]);
    assert_eq!(x(&open(&reader, SHOP.replace("yes", ""), Purpose::Predict)?), SHOP_X);

    let new = |text: String| open(&reader, text, Purpose::Evaluate);
    let unseen =
        "row 3, column 1 (\"town\"): \"Ulm\" is not among the model's categories [\"Bonn\", \"Köln\"]; correct";
    failure(new(SHOP.replace("Bonn", "Ulm")), unseen);
    assert_eq!(y(&new(SHOP.replace("yes", "Yes"))?), [1.0, 0.0, 0.0]);
    failure(new(SHOP.replace('7', "seven")), "row 4, column 2 (\"price\"): \"seven\" is not a number");
    failure(new(SHOP.replace("price", "cost")), "no column \"price\"");
    failure(open(&reader.clone().label("new"), SHOP, Purpose::Fit), "trained to predict [\"sold\"]");
    failure(open(&reader.clone().input("in", [3]), SHOP, Purpose::Fit), "the table gives 4");
    failure(Schema::from_json(&STORED.replace(": 1,", ": 3,")), "it is of version 3");
    failure(Schema::from_json(&STORED.replace("Bonn", "Köln")), "\"town\" is repeated or has the wrong categories");
    failure(Schema::from_json(&STORED[..40]), "the data's schema");
    Ok(())
}

#[test]
fn the_header_the_label_and_the_weights_are_recognized_but_not_guessed() -> Result<()> {
    let fit = |text| open(&Reader::new(), text, Purpose::Fit);
    let found = fit("Label,a,sample_weight\n1,5,0.5")?;
    assert_eq!((x(&found), y(&found), floats(&found.sample_weight.unwrap())), (vec![5.0], vec![1.0], vec![0.5]));
    assert_eq!(y(&fit("x,y\n1,2")?), [2.0]);
    failure(fit("x,y,z\n1,2,3"), "which column holds the targets?: name one of [\"x\", \"y\", \"z\"]");
    assert_eq!(inputs("1,2\n3,4")?, [1.0, 2.0, 3.0, 4.0]);
    assert_eq!(inputs(",0,1\n0,3,4")?, [3.0, 4.0]);
    let found = open(&Reader::new().label("column2"), "5.1,setosa\n4.9,setosa\n7,virginica", Purpose::Fit)?;
    assert_eq!((x(&found), y(&found)), (vec![5.1, 4.9, 7.0], vec![0.0, 0.0, 1.0]));
    Ok(())
}

#[test]
fn a_mangled_table_is_an_error_on_one_line_or_a_data_set() {
    let mut random = Random::new(3);
    let mut below = |bound: usize| random.next_u64() as usize % bound;
    let (pieces, mut read) = (b",;\t\"\n\r .-e09#=\xff\xfe\xc3\0", 0);
    for _ in 0..2000 {
        let mut bytes = SHOP.as_bytes().to_vec();
        for _ in 0..=below(4) {
            let at = below(bytes.len() + 1);
            let end = bytes.len().min(at + below(3) * below(20));
            bytes.splice(at..end, [pieces[below(pieces.len())]]);
        }
        match shop(&bytes) {
            Ok(found) => read += usize::from(x(&found).iter().all(|value| value.is_finite())),
            Err(error) => assert!(error.message().contains("t.csv: ") && !error.message().contains('\n'), "{error}"),
        }
    }
    assert!(read > 20, "{read}");
}

#[test]
fn prose_keeps_its_commas_and_lines_and_a_stray_quote_is_refused() -> Result<()> {
    let texts = |text: &str| -> Result<Vec<String>> {
        let file = tempfile::NamedTempFile::new()?;
        fs::write(&file, text)?;
        let table = TextTable::open(&file)?;
        Ok(table.column(table.text_column()?)?.into_iter().map(str::to_owned).collect())
    };
    assert_eq!(texts("review,label\n\"a, \"\"b\"\"\nc, d\",good\naverage,bad\n")?, ["a, \"b\"\nc, d", "average"]);
    assert_eq!(texts("sentence\nso, so; so\nno, no; no\n")?, ["so, so; so", "no, no; no"]);
    assert_eq!(texts("one, two\t1\nthree, four\t0\n")?, ["one, two", "three, four"]);
    assert_eq!(texts("text\tlabel\n\"open\t1\n\"so\" he said\t0\n")?, ["\"open", "\"so\" he said"]);
    assert_eq!(texts("text\tlabel\n\"a \"\"b\"\"\nc\"\t1\nd \"e\t0\n")?, ["a \"b\"\nc", "d \"e"]);
    failure(texts("text,label\n\"open,1\nsaid \"so,0\n"), "close its quote");
    failure(texts("id,second\na,b\n"), "name the column");
    Ok(())
}
