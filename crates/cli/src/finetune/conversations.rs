//! Files of conversations, and of prompts with their completions.

use std::path::Path;

use serde_json::{Value, json};
use tinsmith::data::TextTable;
use tinsmith::finetune::{Example, Examples};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::data::Reading;
use crate::output::{ending, tell, tell_notes};

/// The columns in which other tools keep whole conversations.
const NESTED: [&str; 3] = ["messages", "conversations", "conversation"];

/// Each example, with the words that say where in the file it is.
pub type Found = Vec<(String, Example)>;

/// A file's examples, or `None` if it has plain texts.
pub fn read(reading: &Reading, path: &Path) -> Result<Option<Found>> {
    let name = if ending(path, &["gz"]).is_ok() { path.with_extension("") } else { path.into() };
    let first = match path.is_file() && ending(&name, &["parquet", "xlsx", "xlsm", "xls", "ods"]).is_err() {
        true => {
            reading.lines(path)?.find(|line| !line.as_ref().is_ok_and(|line| line.trim().is_empty())).transpose()?
        }
        false => None,
    };
    let is_named_so = ending(&name, &["jsonl", "ndjson"]).is_ok() && path.is_file();
    if first.as_deref().is_some_and(has_answers) || is_named_so && any_has_answers(reading, path)? {
        return json_lines(reading, path).map(Some);
    }
    if reading.is_table(path, &[]) && path.is_file() {
        table(reading, path, first.as_deref().unwrap_or_default())
    } else {
        Ok(None)
    }
}

/// A pipe can be read only once, so what it holds shows only after it has been read as plain text.
pub fn check_is_plain(text: &str, path: &Path) -> Result<()> {
    match text.trim_start().lines().next().is_some_and(has_answers) {
        true => Err(Error::new(ErrorKind::Data, path.display(), "conversations must be in a file, not a pipe")),
        false => Ok(()),
    }
}

fn has_answers(line: &str) -> bool {
    let json: Value = serde_json::from_str(line).unwrap_or_default();
    let has = |key: &str| !json[key].is_null();
    has("messages") || has("prompt") && has("completion")
}

fn any_has_answers(reading: &Reading, path: &Path) -> Result<bool> {
    reading.lines(path)?.try_fold(false, |any, line| Ok(any || has_answers(&line?)))
}

fn json_lines(reading: &Reading, path: &Path) -> Result<Found> {
    let mut found = Vec::new();
    for (line, number) in reading.lines(path)?.zip(1usize..) {
        let (line, place) = (line?, format!("line {number}"));
        if !line.trim().is_empty() {
            let example = Example::from_json(&line).map_err(|error| error.within(&place).within(path.display()))?;
            found.push((place, example));
        }
    }
    Ok(found)
}

fn json_array(reading: &Reading, path: &Path) -> Result<Found> {
    let text = reading.lines(path)?.map(|line| Ok(line? + "\n")).collect::<Result<String>>()?;
    let records: Vec<Value> = serde_json::from_str(&text)
        .map_err(|error| Error::new(ErrorKind::Data, "not JSON", error).within(path.display()))?;
    let example = |(record, number): (Value, usize)| {
        let place = format!("sample {number}");
        let example =
            Example::from_json(&record.to_string()).map_err(|error| error.within(&place).within(path.display()))?;
        Ok((place, example))
    };
    records.into_iter().zip(1..).map(example).collect()
}

fn table(reading: &Reading, path: &Path, first_line: &str) -> Result<Option<Found>> {
    // The reader of plain texts opens it again, and reports what is wrong with it.
    let Ok(table) = reading.table(path, []).and_then(|table| table.without_empty_rows()) else { return Ok(None) };
    // Beside a column of texts, one of such a name may only count or name the conversations.
    let is_plain = |name| table.column(name).is_ok_and(|cells| !cells.iter().any(|cell| cell.starts_with('[')));
    let nested =
        NESTED.into_iter().find(|&name| table.has_column(name) && !(table.has_column("text") && is_plain(name)));
    match (nested, first_line.trim_start().chars().next()) {
        (None, _) => completions(&table, path),
        (Some("messages"), Some('{')) => json_lines(reading, path).map(Some),
        (Some("messages"), Some('[')) => json_array(reading, path).map(Some),
        (Some(name), _) => {
            let reason = format!(
                "it has a column `{name}`, but conversations are read only from JSON, each with `messages` of a `role` \
                 and a `content`. To learn a column as plain text, name it with --text"
            );
            Err(Error::new(ErrorKind::Data, path.display(), reason))
        }
    }
}

/// Each row is read as a line of JSON is, with an empty cell for `null`.
fn completions(table: &TextTable, path: &Path) -> Result<Option<Found>> {
    if !(table.has_column("prompt") && table.has_column("completion")) {
        return Ok(None);
    }
    let (prompts, completions) = (table.column_as_written("prompt")?, table.column_as_written("completion")?);
    let texts = table.column_as_written("text").unwrap_or_default();
    if !texts.is_empty() && completions.iter().all(|cell| cell.is_empty()) {
        return Ok(None);
    }
    tell_notes(path, table.notes());
    let example = |row: usize| {
        let [prompt, completion, text] =
            [&prompts, &completions, &texts].map(|cells| cells.get(row).filter(|cell| !cell.is_empty()));
        let (line, place) =
            (json!({ "prompt": prompt, "completion": completion, "text": text }), format!("sample {}", row + 1));
        let example =
            Example::from_json(&line.to_string()).map_err(|error| error.within(&place).within(path.display()))?;
        Ok((place, example))
    };
    (0..prompts.len()).map(example).collect::<Result<_>>().map(Some)
}

pub fn dataset(mut examples: Examples, found: Found, path: &Path) -> Result<Dataset> {
    for (place, example) in found {
        examples.add(&example).map_err(|error| error.within(place).within(path.display()))?;
    }
    let dataset = examples.dataset().map_err(|error| error.within(path.display()))?;
    tell_notes(path, &examples.notes());
    tell(format_args!("{}: {} samples, with {} tokens of answers", path.display(), dataset.len(), examples.targets()));
    Ok(dataset)
}
