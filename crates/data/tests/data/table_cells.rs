//! Missing values, dates, categories and whole numbers in tables.

use tinsmith_data::tensor::{DType, Result};
use tinsmith_data::{DateOrder, DecimalMark, Purpose, Reader, Schema, TableOptions};

use crate::failure;
use crate::tables::{Draws, inputs, open, x, y};

/// A reader that remembers this training table.
fn trained(reader: Reader, table: &str) -> Result<Reader> {
    let schema = open(&reader, table, Purpose::Fit)?.schema;
    Ok(Reader::new().schema(schema))
}

/// A reader of one column, `day`, that gives the days since 1970 less `origin`.
fn days_since(origin: i64) -> Reader {
    let column = format!(r#"{{"name": "day", "encoding": "date", "scale": [{origin}, 1]}}"#);
    Reader::new()
        .schema(Schema::from_json(&format!(r#"{{"version": 2, "inputs": [{column}], "labels": []}}"#)).unwrap())
}

fn features(reader: Reader, cells: &str) -> Result<Vec<String>> {
    let table = format!("k;y\n{};0", cells.replace(',', ";0\n"));
    Ok(open(&reader, table, Purpose::Fit)?.schema.unwrap().features())
}

#[test]
fn gaps_are_filled_from_the_training_rows_alone() -> Result<()> {
    let table = "a,port,y\n1,S,0\n2,C,0\n?,S,0\nNA,NA,0\n90,C,0\n80,C,0";
    let reader = trained(Reader::new(), table)?;
    assert_eq!(x(&open(&reader, "a,port\n,S\n7,\n,\n", Purpose::Predict)?), [41., 0., 1., 7., 1., 0., 41., 1., 0.]);
    let reader = trained(Reader::new().held_out(0.3), table)?;
    assert_eq!(x(&open(&reader, "a,port\n,\n", Purpose::Predict)?), [1.5, 0.0, 1.0]);
    failure(inputs("a,b\n1,2\n,3"), "row 3, column 1 (\"a\"): \"\" is a missing value, and the model has no value");
    failure(open(&Reader::new(), "a,y\n1,2\n3,", Purpose::Fit), "(\"y\"): \"\" is a missing value; fill it in");
    failure(open(&Reader::new(), "a,b,y\n1,,2\n3,,4", Purpose::Fit), "column \"b\": it has no values");
    Ok(())
}

#[test]
fn categories_sort_as_numbers_and_each_has_one_meaning() -> Result<()> {
    let named = || Reader::new().categorical("k");
    assert_eq!(features(named(), "10,2,-1.5,2.0,more,-3")?, ["k_-3", "k_-1.5", "k_2", "k_10", "k_more"]);
    assert_eq!(features(named().as_version_1(true), "10,2,2.0")?, ["k_10", "k_2", "k_2.0"]);
    assert_eq!(features(Reader::new(), "FEB,Feb,Feb,mar")?, ["k_Feb", "k_mar"]);
    assert_eq!(features(Reader::new(), "DE,NA,US")?, ["k_DE", "k_NA", "k_US"]);
    assert_eq!(features(Reader::new(), "EMEA,NA,APAC")?, ["k_APAC", "k_EMEA", "k_NA"]);
    assert_eq!(features(Reader::new(), "YES,NA,NO")?, ["k_NO", "k_YES"]);
    assert_eq!(features(Reader::new(), "None,Brick")?, ["k_Brick", "k_None"]);
    failure(features(Reader::new(), "AA,Aa"), "\"Aa\" may be another spelling of \"AA\" in row 2");
    assert_eq!(features(named(), "AA,Aa")?, ["k_AA", "k_Aa"]);

    let old = r#"{"version": 1, "inputs": [{"name": "k", "encoding": "index", "categories": ["1", "10", "2"]}], "labels": []}"#;
    let reader = Reader::new().schema(Schema::from_json(old)?);
    assert_eq!(x(&open(&reader, "k\n2\n10.0\n1", Purpose::Predict)?), [2.0, 1.0, 0.0]);
    Ok(())
}

#[test]
fn named_classes_are_numbered_only_if_all_are_known() -> Result<()> {
    let (reader, table) = (Reader::new().class_output("pet", 3), "a,label\n1,dog\n2,fox");
    for purpose in [Purpose::Fit, Purpose::Evaluate] {
        failure(open(&reader, table, purpose), "the model has 3, so their numbers are unknown; name all");
        assert_eq!(y(&open(&reader.clone().classes(["fox", "cat", "dog"]), table, purpose)?), [2.0, 0.0]);
    }
    failure(open(&reader.clone().classes(["dog", "fox"]), table, Purpose::Fit), "it names 2, but the model has 3");
    failure(open(&Reader::new().output("pet"), "a,label\n1,yes", Purpose::Evaluate), "a lone class");
    let reader = trained(Reader::new(), table)?.classes(["fox", "dog"]);
    failure(open(&reader, table, Purpose::Evaluate), "the model was trained on [\"dog\", \"fox\"]");
    Ok(())
}

#[test]
fn a_flag_that_names_a_column_takes_effect_or_is_refused() -> Result<()> {
    let table = "id,a,b,y\n1,2,3,4";
    let reader = || trained(Reader::new().ignore("id"), table).unwrap();
    assert_eq!(x(&open(&reader().ignore("id"), "b,a\n5,6", Purpose::Predict)?), [6.0, 5.0]);
    failure(open(&reader().ignore("pirce"), table, Purpose::Fit), "--ignore: no column \"pirce\"");
    failure(open(&reader().ignore("b"), table, Purpose::Evaluate), "--ignore \"b\": the model needs this column");
    failure(open(&reader().categorical("b"), table, Purpose::Predict), "--categorical \"b\"");
    failure(Reader::new().ignore("b").open(crate::fixture("plain.npz"), Purpose::Fit), "only a table has columns");
    Ok(())
}

#[test]
fn whole_numbers_are_exact_or_said_not_to_be() -> Result<()> {
    for reader in [Reader::new(), Reader::new().integer_input("ids", [2])] {
        let found = open(&reader, "a,b\n20000001,-2147483647", Purpose::Predict)?.inputs.as_slice()[0].rows(0..1)?;
        assert_eq!((found.dtype(), found.to_vec::<i32>()?), (DType::I32, vec![20_000_001, -2_147_483_647]));
    }
    let reader = Reader::new().integer_input("id", [1]);
    for cell in ["2.5", "2147483648"] {
        failure(open(&reader, format!("a\n{cell}"), Purpose::Predict), "is not a whole number within");
    }
    let notes = open(&Reader::new(), "a,b\n20000001,0.5", Purpose::Predict)?.notes;
    assert_eq!(notes, ["whole numbers in the columns [\"a\"] are rounded to the 7 digits of an f32"]);
    let file = tempfile::NamedTempFile::new()?;
    tinsmith_data::npy::write(&file, &tinsmith_data::tensor::ndarray::array![[1.0], [2e7]])?;
    failure(reader.open(&file, Purpose::Predict), "sample 1 has 20000000 as a float");
    Ok(())
}

#[test]
fn an_ambiguous_date_or_number_is_settled_by_the_others_a_flag_or_the_training_data() -> Result<()> {
    // 1 January 2024.
    let days = |options, cells: &str| -> Result<_> {
        Ok(x(&open(&days_since(19_723).table_options(options), format!("day\n{cells}"), Purpose::Predict)?))
    };
    let (plain, order) =
        (TableOptions::default, |order| TableOptions { date_order: Some(order), ..Default::default() });
    assert_eq!(days(plain(), "01/02/2024\n13/01/2024")?, [31.0, 12.0]);
    assert_eq!(days(plain(), "01/02/2024\n1/13/24")?, [1.0, 12.0]);
    assert_eq!(days(plain(), "01.02.2024\n2024-03\n2024-01-01T17:30+05:30")?, [31.0, 60.0, 0.5]);
    assert_eq!(days(order(DateOrder::MonthFirst), "01/02/2024")?, [1.0]);
    failure(days(plain(), "01/02/2024"), "could begin with its day or its month; pass --date-order");
    failure(days(plain(), "13/01/2024\n01/13/2024"), "in another order than \"13/01/2024\" in row 2");
    failure(days(order(DateOrder::DayFirst), "01/13/2024"), "not in the order that --date-order names");
    failure(days(plain(), "2023-02-29"), "is not one that can be read");
    failure(days(plain(), "45292"), "is not a date");
    let reader = trained(Reader::new(), "day,at,y\n31/01/2024,06:00,0\n02/02/2024,6:00 PM,1")?;
    assert_eq!(x(&open(&reader, "day,at\n03/02/2024,09:00", Purpose::Predict)?), [2.0, -0.5]);
    failure(inputs("day\n2024-01-31"), "the model was not trained on this column");

    let reader = Reader::new().table_options(TableOptions { decimal: Some(DecimalMark::Comma), ..plain() });
    assert_eq!(x(&open(&reader, "a;b\n1.234;1,234", Purpose::Predict)?), [1234.0, 1.234]);
    Ok(())
}

#[test]
fn any_day_in_any_spelling_is_the_count_of_days_up_to_it() -> Result<()> {
    let months = "January February March April May June July August September October November December";
    let (months, mut calendar) = (Vec::from_iter(months.split(' ')), Vec::new());
    for year in 1970..2060 {
        let lengths = [31, if year % 4 == 0 { 29 } else { 28 }, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
        (1..).zip(lengths).for_each(|(month, days)| calendar.extend((1..=days).map(|day| (year, month, day))));
    }
    let (mut draws, mut table, mut expected) = (Draws::new(7), String::from("day;id\n"), Vec::new());
    for _ in 0..3000 {
        let count = draws.below(calendar.len());
        let (y, m, d): (usize, usize, usize) = calendar[count];
        let (name, short) = (months[m - 1], &months[m - 1][..3]);
        let dates = [
            format!("{y}-{m:02}-{d:02}"),
            format!("{y}/{m}/{d}"),
            format!("{d}/{m}/{y}"),
            format!("{d:02}.{m:02}.{:02}", y % 100),
            format!("{d} {name} {y}"),
            format!("{d}-{}-{:02}", short.to_uppercase(), y % 100),
            format!("{short} {d}, {y}"),
            format!("{y}年{m}月{d}日"),
            format!("{d:02}{}{y}", short.to_uppercase()),
        ];
        let times =
            [("", 0.0), (" 06:00", 0.25), ("T18:00:00.000Z", 0.75), (" 12:00 PM", 0.5), (" 01:00:00-0500", 0.25)];
        let (time, share) = times[draws.below(times.len())];
        table += &format!("{}{time};0\n", dates[draws.below(dates.len())]);
        expected.push(count as f32 + share);
    }
    assert_eq!(x(&open(&days_since(0), table, Purpose::Predict)?), expected);
    Ok(())
}

#[test]
fn any_number_in_any_locale_is_itself() -> Result<()> {
    let mut draws = Draws::new(11);
    for (thousands, point) in [("", "."), (",", "."), (".", ","), ("\u{a0}", ","), ("'", ".")] {
        let (mut table, mut expected) = (String::from("a;id\n"), Vec::new());
        for _ in 0..500 {
            let size = 10usize.pow(1 + draws.below(8) as u32);
            let (whole, sign) = (draws.below(size).to_string(), ["", "-"][draws.below(2)]);
            let fraction = ["", ".5", ".25", ".125"][draws.below(4)];
            let groups = whole.as_bytes().rchunks(3).rev().map(|group| str::from_utf8(group).unwrap());
            table += &format!("{sign}{}{};0\n", Vec::from_iter(groups).join(thousands), fraction.replace('.', point));
            expected.push(format!("{sign}{whole}{fraction}").parse::<f32>().unwrap());
        }
        assert_eq!(x(&open(&Reader::new().ignore("id"), table, Purpose::Predict)?), expected);
    }
    Ok(())
}

#[test]
fn months_and_the_dates_of_sas_c_and_compact_iso_are_read() -> Result<()> {
    let spellings = [
        (31.0, "Feb-24|FEB2024|02/2024|2/2024|02-2024|2024/02|01FEB2024|1feb24"),
        (30.75, "31JAN2024:18:00:00|31JAN24:18:00|31/Jan/2024:19:00:00 +0100|Wed Jan 31 2024 19:00:00 GMT+0100"),
        (30.75, "Wed Jan 31 18:00:00 2024|Wed Jan 31 18:00:00 UTC 2024|Wed Jan 31 19:00:00 2024 +0100"),
        (2.25, "Wed Jan  3 06:00:00 2024|Wed Jan 03 06:00:00 +0000 2024"),
        (30.75, "20240131T180000|20240131T1800Z|20240131T190000.0+0100|20240131_180000|20240131 18:00"),
    ];
    for (days, cell) in spellings.iter().flat_map(|(days, cells)| cells.split('|').map(move |cell| (*days, cell))) {
        assert_eq!(x(&open(&days_since(19_723), format!("day\n{cell}"), Purpose::Predict)?), [days], "{cell}");
    }
    assert_eq!(features(Reader::new(), "MARCH1,SEPT10,24-Jan,1/4000")?.len(), 4);
    failure(features(Reader::new(), "Wed Jan 31 13:05:00 EST 2024"), "is not one that can be read");
    Ok(())
}

#[test]
fn each_column_keeps_the_order_of_dates_that_it_was_trained_with() -> Result<()> {
    let read = |reader: &Reader, row: &str| Ok(x(&open(reader, format!("a,b\n{row}"), Purpose::Predict)?));
    let reader = trained(Reader::new(), "a,b,y\n31/01/2024,01/31/2024,0\n02/02/2024,02/02/2024,1")?;
    assert_eq!(read(&reader, "03/02/2024,01/30/2024")?, [2.0, -2.0]);
    assert_eq!(read(&reader, "30/01/2024,02/03/2024")?, [-2.0, 2.0]);
    // Here the other column was not written so in training, so the whole file may have been saved in another way.
    let reader = trained(Reader::new(), "a,b,y\n01/02/2024,31/01/2024,0\n03/02/2024,02/02/2024,1")?;
    assert_eq!(read(&reader, "04/02/2024,03/02/2024")?, [2.0, 2.0]);
    let doubtful: Result<_> = read(&reader, "03/02/2024,01/30/2024");
    failure(doubtful, "pass --date-order");
    Ok(())
}

#[test]
fn counts_since_1970_in_json_are_what_the_model_was_trained_on() -> Result<()> {
    let json = |reader: &Reader, count: &str| open(reader, format!("{{\"day\": {count}}}"), Purpose::Predict);
    for count in ["1704132000", "1704132000000", "1704132000000.0", "1704132000000000", "1704132000000000000"] {
        assert_eq!(x(&json(&days_since(19_723), count)?), [0.75], "{count}");
    }
    assert_eq!(x(&json(&days_since(0), "-172800000")?), [-2.0]);
    failure(json(&days_since(19_723), "20240131"), "is not a date");
    let numbers = trained(Reader::new(), "day,y\n5,0")?;
    assert_eq!(x(&json(&numbers, "1704067200000")?), [1.704_067_2e12]);
    Ok(())
}

#[test]
fn a_bare_na_is_missing_where_the_file_shows_that() -> Result<()> {
    let names = |table: &str| -> Result<_> {
        Ok(open(&Reader::new(), table.replace('\'', "\""), Purpose::Fit)?.schema.unwrap().features())
    };
    assert_eq!(names("'k','y'\n'DE',0\nNA,1\n'US',0")?, ["k_DE", "k_US"]);
    assert_eq!(names("a,k,y\n1,DE,0\n2,NA,1\nNA,US,0")?, ["a", "k_DE", "k_US"]);
    assert_eq!(names("'k','y'\nDE,0\nNA,1\nUS,0")?, ["k_DE", "k_NA", "k_US"]);
    let reader = trained(Reader::new(), "\"k\",\"a\",\"y\"\n\"DE\",1,0\n\"NA\",NA,1\nNA,1,1\n\"DE\",1,0")?;
    assert_eq!(x(&open(&reader, "\"k\",\"a\"\n\"NA\",2\nNA,3", Purpose::Predict)?), [2., 0., 1., 3., 1., 0.]);
    Ok(())
}

#[test]
fn one_number_does_not_stand_for_three_named_classes() -> Result<()> {
    let (reader, table) = (Reader::new().amount_output("grade"), "a,b,label\n1,0,low\n2,1,high\n3,0,mid");
    failure(open(&reader, table, Purpose::Fit), "the model's output is one number");
    assert_eq!(y(&open(&reader, table.replace("mid", "low"), Purpose::Fit)?), [1.0, 0.0, 1.0]);
    assert_eq!(y(&open(&reader.classes(["low", "mid", "high"]), table, Purpose::Fit)?), [0.0, 2.0, 1.0]);
    let reader = Reader::new().class_output("both", 2).label("b").label("label");
    failure(open(&reader, table, Purpose::Fit), "the model has one number for each label");
    Ok(())
}
