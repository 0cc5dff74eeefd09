//! The flags that say where the data is and how a table is read.

use std::path::{Path, PathBuf};

use tinsmith::data::{Contents, DateOrder, DecimalMark, SuspectRows, TableOptions, TextTable, read_lines};
use tinsmith::models::{Tokenizer, Tokens};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::output::{ending, resolved, tell_notes};

const TABLE_ENDINGS: [&str; 11] =
    ["csv", "tsv", "tab", "jsonl", "ndjson", "json", "parquet", "xlsx", "xlsm", "xls", "ods"];

#[derive(clap::Args)]
pub struct Data {
    /// An .npz, .npy or idx file, a table (CSV, TSV, JSON Lines, Parquet or .xlsx), or a folder of images by class
    #[arg(long, value_name = "FILE")]
    pub data: PathBuf,
    /// A table's column of targets. Repeat it for several
    #[arg(long, value_name = "COLUMN")]
    label: Vec<String>,
    /// A table's column that is not an input. Repeat it for several
    #[arg(long, value_name = "COLUMN")]
    ignore: Vec<String>,
    /// A table's column that holds categories, though they look like numbers. Repeat it for several
    #[arg(long, value_name = "COLUMN")]
    categorical: Vec<String>,
    /// All of the model's classes in the order of its outputs, if it does not remember them
    #[arg(long, value_name = "A,B,C", value_delimiter = ',')]
    classes: Vec<String>,
    #[command(flatten)]
    reading: Reading,
}

impl Data {
    pub fn reader(&self, reader: Reader) -> Reader {
        let reader = reader.table_options(self.reading.options()).classes(self.classes.iter().map(|name| name.trim()));
        let reader = self.label.iter().fold(reader, Reader::label);
        self.categorical.iter().fold(self.ignore.iter().fold(reader, Reader::ignore), Reader::categorical)
    }
}

/// Reads a file or folder, and tells the user what the reader noticed.
pub fn open(reader: &Reader, path: &Path, purpose: Purpose) -> Result<Contents> {
    let contents = reader.open(path, purpose)?;
    tell_notes(path, &contents.notes);
    Ok(contents)
}

/// Checks that a result would not replace a file that belongs to the data without being named, as its labels may.
pub fn check_companions(result: &Path, data: &Path) -> Result<()> {
    if Reader::companions(data).iter().any(|companion| resolved(companion) == resolved(result)) {
        let reason = format!("it would replace the targets or weights of {}; name another file", data.display());
        return Err(Error::new(ErrorKind::Argument, result.display(), reason));
    }
    Ok(())
}

/// Names the file in an error that its samples caused once the model had met them, such as a label out of range.
pub fn blame(error: Error, path: &Path) -> Error {
    if matches!(error.kind(), ErrorKind::Index | ErrorKind::Shape) { error.within(path.display()) } else { error }
}

/// The flags for a file that does not show how it is to be read.
#[derive(clap::Args)]
pub struct Reading {
    /// The encoding of a file with no byte order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The table's first row names its columns
    #[arg(long, conflicts_with = "no_header")]
    header: bool,
    /// The table's first row is a sample. Its columns are column1, column2 and so on
    #[arg(long)]
    no_header: bool,
    /// The sheet of an .xlsx workbook
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The decimal mark, for numbers such as 1,234
    #[arg(long, value_name = "MARK", value_parser = ["point", "comma"])]
    decimal: Option<String>,
    /// The order of dates such as 01/02/2024
    #[arg(long, value_name = "ORDER", value_parser = ["day-first", "month-first"])]
    date_order: Option<String>,
    /// What becomes of rows that look like comments, units or totals
    #[arg(long, value_name = "CHOICE", value_parser = ["skip", "keep"])]
    suspect_rows: Option<String>,
}

impl Reading {
    fn options(&self) -> TableOptions {
        let is = |flag: &Option<String>, value: &str| flag.as_ref().map(|given| given == value);
        TableOptions {
            encoding: self.encoding.clone(),
            header: (self.header || self.no_header).then_some(self.header),
            sheet: self.sheet.clone(),
            decimal: is(&self.decimal, "point").map(|is| if is { DecimalMark::Point } else { DecimalMark::Comma }),
            date_order: is(&self.date_order, "day-first")
                .map(|is| if is { DateOrder::DayFirst } else { DateOrder::MonthFirst }),
            suspect_rows: is(&self.suspect_rows, "skip")
                .map(|is| if is { SuspectRows::Skip } else { SuspectRows::Keep }),
        }
    }

    /// Whether a file is a table of texts, and not a text on each line. Its name says so, or a flag for tables does.
    pub fn is_table(&self, path: &Path, columns: &[String]) -> bool {
        let name = if ending(path, &["gz"]).is_ok() { path.with_extension("") } else { path.into() };
        ending(&name, &TABLE_ENDINGS).is_ok()
            || !columns.is_empty()
            || self.header
            || self.no_header
            || self.sheet.is_some()
    }

    /// Opens a table of texts, of which these columns were named.
    pub fn table<'a>(&self, path: &Path, columns: impl IntoIterator<Item = &'a String>) -> Result<TextTable> {
        TextTable::open_with(path, &self.options(), &Vec::from_iter(columns.into_iter().map(String::as_str)))
    }

    /// The same, for offsets into its cells.
    pub fn table_for_offsets(&self, path: &Path, columns: &[String]) -> Result<TextTable> {
        TextTable::open_for_offsets(path, &self.options(), &Vec::from_iter(columns.iter().map(String::as_str)))
    }

    /// A text file's lines, empty ones too, read as they are asked for.
    pub fn lines(&self, path: &Path) -> Result<impl Iterator<Item = Result<String>> + use<>> {
        read_lines(path, self.encoding.as_deref())
    }
}

/// Each row's text, and its second one if `--text` was given twice.
pub fn texts<'a>(table: &'a TextTable, columns: &[String]) -> Result<(Vec<&'a str>, Option<Vec<&'a str>>)> {
    match columns {
        [] => Ok((table.column(table.text_column().map_err(|error| error.within("--text is needed"))?)?, None)),
        [only] => Ok((table.column(only)?, None)),
        [first, second] => Ok((table.column(first)?, Some(table.column(second)?))),
        _ => Err(Error::new(ErrorKind::Argument, "--text", "a model takes one text or two")),
    }
}

/// Each row's one text, with the spaces around it.
pub fn texts_as_written<'a>(table: &'a TextTable, column: Option<&String>) -> Result<Vec<&'a str>> {
    let usual = || table.text_column().map_err(|error| error.within("--text is needed"));
    table.column_as_written(column.map_or_else(usual, |name| Ok(name.as_str()))?)
}

/// The tokens of each row's text, or of its pair of them.
pub fn tokens(table: &TextTable, columns: &[String], tokenizer: &Tokenizer) -> Result<Vec<Tokens>> {
    match texts(table, columns)? {
        (only, None) => only.into_iter().map(|text| tokenizer.encode(text)).collect(),
        (first, Some(second)) => first.into_iter().zip(second).map(|(a, b)| tokenizer.encode_pair(a, b)).collect(),
    }
}
