//! JSON Lines, or one JSON array of the same records.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;
use tinsmith_tensor::Result;

use super::cell::{clean, spell};
use super::date::spelled;
use super::grid::{Cells, Grid, check_size};
use super::message::{bad, quoted};
use crate::Schema;
use crate::bytes::no_room;
use crate::schema::{Column, Encoding};

/// A unit of time, and how many of it a second has.
type Unit = (&'static str, i64);
const SECONDS: Unit = ("seconds", 1);
const MILLISECONDS: Unit = ("milliseconds", 1000);
const MILLISECONDS_A_DAY: i64 = 86_400_000;

/// Whether the text starts as a record or a list of records does.
pub(super) fn is_json(text: &str) -> bool {
    let text = text.trim_start();
    let record = text.strip_prefix('[').unwrap_or(text).trim_start().strip_prefix('{');
    record.is_some_and(|record| record.trim_start().starts_with(['"', '}']))
}

/// An object's fields in the order of the file, which a `Value` does not keep.
struct Record(Vec<(String, Value)>);

impl<'de> Deserialize<'de> for Record {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Record {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a field for each column")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
            check_size(1, self.0.len(), 0).map_err(|error| serde::de::Error::custom(error.message()))?;
        }
        Ok(self)
    }
}

pub(super) fn read(text: &str, schema: Option<&Schema>, notes: &mut Vec<String>) -> Result<Grid> {
    let text = without_nan(text);
    let invalid = |error: serde_json::Error| bad("not JSON Lines", error);
    let expected_rows = text.lines().filter(|line| line.starts_with('{')).count();
    let mut table = Table { expected_rows, ..Table::default() };
    if text.trim_start().starts_with('[') {
        let records: Vec<Record> = serde_json::from_str(&text).map_err(invalid)?;
        records.into_iter().zip(1..).try_for_each(|(record, number)| table.push(record, number))?;
    } else {
        let (mut records, mut line, mut counted) = (serde_json::Deserializer::from_str(&text).into_iter(), 1, 0);
        while let Some(record) = records.next().transpose().map_err(invalid)? {
            line += text[counted..records.byte_offset()].matches('\n').count() as u32;
            counted = records.byte_offset();
            table.push(record, line)?;
        }
    }
    let Table { mut columns, numbers, after, .. } = table;
    let stored = schema.iter().flat_map(|schema| schema.inputs.iter().chain(&schema.labels));
    let stored = HashMap::<_, _>::from_iter(stored.map(|column| (column.name.to_lowercase(), column)));
    let mut ordered = Vec::new();
    for place in std::iter::successors(after.get(&None), |&&place| after.get(&Some(place))) {
        let mut column = std::mem::take(&mut columns[*place]);
        column.pad(numbers.len())?;
        if let Some((unit, per_second)) = unit_of_dates(&column, stored.get(&column.name.to_lowercase()).copied()) {
            notes.push(format!("column {} is read as dates, in {unit} since 1970", quoted(&column.name)));
            column.rewrite(|_, cell| {
                Some(
                    clean(cell)
                        .parse()
                        .ok()
                        .and_then(|count| spelled(count, per_second))
                        .unwrap_or_else(|| cell.into()),
                )
            })?;
        }
        ordered.push(column);
    }
    Grid::new(ordered, numbers, notes)
}

#[derive(Default)]
struct Table {
    columns: Vec<Cells>,
    numbers: Vec<u32>,
    /// The records that begin a line, by which a table with too many cells is known early.
    expected_rows: usize,
    places: HashMap<String, usize>,
    /// The column after each, and the first. A field that earlier records left out goes where its own record has it.
    after: HashMap<Option<usize>, usize>,
}

impl Table {
    fn push(&mut self, record: Record, number: u32) -> Result<()> {
        let (row, mut previous) = (self.numbers.len(), None);
        for (name, value) in record.0 {
            let place = self.places.get(&name).copied().unwrap_or(self.columns.len());
            if place == self.columns.len() {
                self.columns.push(Cells::named(&name));
                self.places.insert(name, place);
                if let Some(next) = self.after.insert(previous, place) {
                    self.after.insert(Some(place), next);
                }
            }
            check_size(self.expected_rows.max(row + 1), self.columns.len(), 0)?;
            let column = &mut self.columns[place];
            if column.len() > row {
                return Err(bad(format!("row {number}"), format!("it has the field {} twice", quoted(&column.name))));
            }
            let cell = match value {
                Value::Null => String::new(),
                Value::String(text) => text,
                Value::Number(number) if number.is_f64() => {
                    let text = spell(number.as_f64().unwrap_or_default());
                    column.has_stored_fraction |= text.contains('.');
                    text
                }
                Value::Number(_) | Value::Bool(_) => value.to_string(),
                Value::Array(_) | Value::Object(_) => {
                    let fix = "give each value a field of its own";
                    let is_plain = |item: &Value| item.is_string() || item.is_number();
                    let is_list = value.as_array().is_some_and(|items| items.iter().all(is_plain));
                    column.has_lists = is_list && (column.has_lists || column.problem.is_none());
                    column
                        .problem
                        .get_or_insert_with(|| format!("in row {number} it holds a list or an object; {fix}"));
                    if is_list { value.to_string() } else { "…".into() }
                }
            };
            column.pad(row)?;
            column.push(&cell)?;
            previous = Some(place);
        }
        self.numbers.try_reserve(1).map_err(no_room)?;
        self.numbers.push(number);
        check_size(row + 1, self.columns.len(), 0)
    }
}

/// Python writes a missing number as `NaN`, which JSON does not have.
fn without_nan(text: &str) -> Cow<'_, str> {
    if !text.contains("NaN") {
        return text.into();
    }
    let (mut mended, mut is_quoted, mut is_escaped) = (String::with_capacity(text.len()), false, false);
    for c in text.chars() {
        mended.push(c);
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        if !is_quoted && mended.ends_with("NaN") {
            mended.replace_range(mended.len() - 3.., "null");
        }
    }
    mended.into()
}

/// The unit, if the column counts time since 1970, as pandas writes dates. A model knows whether it was trained on
/// dates there. Otherwise they are known by their size, and by their column's name or by all being midnights.
fn unit_of_dates(column: &Cells, stored: Option<&Column>) -> Option<Unit> {
    let counts = || column.iter().filter(|cell| !cell.is_empty()).map(|cell| cell.parse::<i64>().ok());
    let greatest = counts().try_fold(None, |greatest, count| Some(greatest.max(Some(count?.unsigned_abs()))))??;
    let digits = greatest.checked_ilog10().map_or(1, |log| log + 1);
    let are_midnights = || counts().flatten().all(|count| count % MILLISECONDS_A_DAY == 0);
    match stored.map(|column| (column.encoding, column.scale)) {
        Some((Encoding::Number, _)) => None,
        Some((Encoding::Date, Some([mean, deviation]))) => match digits {
            18.. => Some(("nanoseconds", 1_000_000_000)),
            15.. => Some(("microseconds", 1_000_000)),
            12.. => Some(MILLISECONDS),
            _ if are_midnights() => Some(MILLISECONDS),
            // Seconds, or milliseconds around 1970, or no count at all, as in `20240131`.
            _ => {
                let is_near = |days: f64| (days - mean).abs() <= (6.0 * deviation).max(3650.0);
                let fits = |unit: &Unit| counts().flatten().all(|count| is_near((count / unit.1) as f64 / 86_400.0));
                let mut units = [SECONDS, MILLISECONDS].into_iter().filter(fits);
                units.next().filter(|_| units.next().is_none() && digits > 8)
            }
        },
        _ => {
            let name = column.name.to_lowercase();
            let is_named = ["date", "time"].iter().any(|word| name.contains(word)) || name.ends_with("_at");
            (matches!(digits, 12 | 13) && (is_named || are_midnights())).then_some(MILLISECONDS)
        }
    }
}
