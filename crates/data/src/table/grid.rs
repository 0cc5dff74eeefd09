//! From a file's bytes to named columns of text.

use std::collections::BTreeMap;
use std::fmt::Display;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use csv::{ReaderBuilder, StringRecord};
use tinsmith_tensor::{Error, ErrorKind, Result};
use unicode_normalization::UnicodeNormalization;

use super::cell::Cell;

/// Of separators that fit equally well the last wins, so that a comma can be a decimal mark.
const SEPARATORS: [u8; 4] = *b",|;\t";

/// How many rows decide the separator and the number of columns.
const SAMPLE_ROWS: usize = 200;
const MAX_COLUMNS: usize = 1 << 20;
const MAX_CELLS: usize = 1 << 28;

pub(super) struct Grid {
    pub separator: u8,
    /// Empty for a column that is to be left out.
    pub names: Vec<String>,
    /// Every cell, end to end.
    text: String,
    /// Where each cell starts, and where the last ends.
    bounds: Vec<u32>,
    /// Each row's number as a spreadsheet shows it.
    numbers: Vec<usize>,
}

impl Grid {
    /// Prose may have any line break or separator in it, so there the first line is the guide, and quotes must be exact.
    pub fn parse(bytes: &[u8], is_prose: bool, notes: &mut Vec<String>) -> Result<Self> {
        let text = decode(bytes)?;
        // Excel's own hint, which it does not show as a row.
        let (hint, text) = match *text.as_bytes() {
            [b's', b'e', b'p', b'=', separator @ ..0x80, b'\n', ..] => (Some(separator), &text[6..]),
            _ => (None, &text[..]),
        };
        let top = text.trim_start_matches('\n').lines().next().unwrap_or_default();
        let possible = SEPARATORS.into_iter().filter(|separator| !is_prose || top.as_bytes().contains(separator));
        let separator = hint.or(possible.max_by_key(|&separator| agreement(text, separator).0)).unwrap_or(b'\t');
        let usual = if is_prose { 0 } else { agreement(text, separator).1 };
        let has_quoting = !(is_prose && separator == b'\t' && has_stray_quote(text));
        let mut rows = rows(text, separator, has_quoting).peekable();
        let mut has_title = false;
        while let Some((number, title)) = rows.next_if(|(_, row)| is_title(row, usual)) {
            notes.push(format!("row {number} is skipped as a title: {}", quoted(clean(&title[0]))));
            has_title = true;
        }
        let Some((first_number, first)) = rows.next() else { return Err(bad("empty", "it has no rows")) };
        let width = extent(&first);
        if width > MAX_COLUMNS {
            return Err(bad("too large", format!("it has {width} columns, past the limit of {MAX_COLUMNS}")));
        }
        let (names, bounds) = (vec![String::new(); width], vec![0]);
        let mut grid = Self { separator, names, text: String::new(), bounds, numbers: Vec::new() };
        let prose = is_prose.then_some(text);
        grid.push(first_number, &first, prose)?;
        let has_numbers = first.iter().any(|cell| Cell::read(clean(cell)).is_number());
        for (number, row) in rows {
            // Files that were joined repeat their header.
            if has_numbers || !row.iter().map(clean).eq(first.iter().map(clean)) {
                grid.push(number, &row, prose)?;
            }
        }
        if has_title && has_numbers {
            let fix = "give the table one header row with a name for every column, and remove what is above it";
            return Err(bad(format!("row {first_number}: the first full row has numbers, not names"), fix));
        }
        grid.name_columns(has_numbers, is_prose, notes)?;
        if !is_prose || grid.len() == 0 {
            grid.check_last_row()?;
        } else if let Some(pair) = grid.numbers.windows(2).find(|pair| pair[0] + 1 < pair[1]) {
            notes.push(format!("rows that are empty or repeat the header are skipped, such as row {}", pair[0] + 1));
        }
        Ok(grid)
    }

    fn push(&mut self, number: usize, row: &StringRecord, prose: Option<&str>) -> Result<()> {
        let (width, separator) = (self.names.len(), char::from(self.separator));
        let is_rows = |cell: &&str| cell.lines().skip(1).any(|line| line.matches(separator).count() + 1 >= width);
        if let Some(text) = prose {
            check_quotes(number, row, text)?;
        } else if row.as_slice().contains('\n')
            && let Some(cell) = row.iter().find(is_rows)
        {
            return Err(bad(
                format!("row {number}"),
                format!("{} runs on over other rows; close its quote", quoted(cell)),
            ));
        }
        if row.len() < width || extent(row) > width {
            let fix = match row.len() < width {
                true => "fill the row in or remove it".into(),
                false => format!("name every column, and put quotes around a cell that has a {separator:?} in it"),
            };
            return Err(bad(
                format!("row {number}"),
                format!("it should have {width} cells, but has {}; {fix}", row.len()),
            ));
        }
        if self.bounds.len() + width > MAX_CELLS {
            return Err(bad("too large", format!("it is past the limit of {MAX_CELLS} cells; save it as .npy files")));
        }
        for cell in row.iter().take(width) {
            self.text.push_str(clean(cell));
            self.bounds.push(self.text.len() as u32);
        }
        self.numbers.push(number);
        Ok(())
    }

    /// Takes the names from the first row, unless that is a sample like the others.
    fn name_columns(&mut self, has_numbers: bool, is_prose: bool, notes: &mut Vec<String>) -> Result<()> {
        let width = self.names.len();
        let first: Vec<_> = (0..width).map(|column| self.cell(0, column).to_owned()).collect();
        let is_name = |(column, name): (usize, &String)| {
            Cell::read(name) == Cell::Text && !self.column(column).skip(1).any(|cell| cell == name)
        };
        // pandas numbers the columns that have no names, after an empty cell for its index.
        let numbered = &first[usize::from(first[0].is_empty())..];
        let is_numbered = numbered.len() > 1 && numbered.iter().zip(0..).all(|(name, at)| *name == at.to_string());
        if has_numbers && !is_numbered && (is_prose || !first.iter().enumerate().any(is_name)) {
            notes.push(format!("there is no header row, so the columns are named column1 to column{width}"));
            self.names = (1..=width).map(|column| format!("column{column}")).collect();
            return Ok(());
        }
        let header = self.numbers.remove(0);
        if has_numbers {
            notes.push(format!("row {header} is taken as the header, although it has numbers"));
        }
        self.bounds.drain(..width);
        let mut places = BTreeMap::new();
        for (column, name) in first.iter().enumerate() {
            // `numpy.savetxt` writes its header as a comment.
            let name = tidy(name.strip_prefix("# ").filter(|_| column == 0).unwrap_or(name));
            let place = format!("row {header}, column {}", column + 1);
            if name.is_empty() || name == "Unnamed: 0" {
                match self.column(column).all(str::is_empty) {
                    true => {}
                    false if column == 0 => {
                        notes.push("the first column has no name, and is left out as an index".into())
                    }
                    false => return Err(bad(place, "the column has no name; name it or remove it")),
                }
            } else if let Some(other) = places.insert(name.clone(), column + 1) {
                return Err(bad(place, format!("column {other} is also named {}; rename one", quoted(&name))));
            } else {
                self.names[column] = name;
            }
        }
        Ok(())
    }

    /// A row of totals can look just like a sample.
    fn check_last_row(&self) -> Result<()> {
        let Some(last) = self.len().checked_sub(1) else { return Err(bad("empty", "it has a header but no samples")) };
        let cell = self.cell(last, 0);
        let is_total = ["total", "totals", "grand total", "sum", "summe", "gesamt", "average", "mean"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(cell.trim_end_matches(':')));
        match is_total && self.column(0).filter(|other| *other == cell).count() == 1 {
            true => Err(self.error(last, 0, "looks like a row of totals; remove the row")),
            false => Ok(()),
        }
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        let at = row * self.names.len() + column;
        &self.text[self.bounds[at] as usize..self.bounds[at + 1] as usize]
    }

    pub fn column(&self, column: usize) -> impl Iterator<Item = &str> {
        (0..self.len()).map(move |row| self.cell(row, column))
    }

    /// The column with this name, or else the only one whose name differs just in its capitals.
    pub fn find(&self, name: &str) -> Option<usize> {
        let (name, named) = (tidy(name), || self.names.iter().enumerate().filter(|(_, ours)| !ours.is_empty()));
        let mut alike = named().filter(|(_, ours)| ours.to_lowercase() == name.to_lowercase());
        let found =
            named().find(|(_, ours)| **ours == name).or_else(|| alike.next().filter(|_| alike.next().is_none()));
        found.map(|(column, _)| column)
    }

    /// The cell and its row, to mention in an error about another.
    pub fn mention(&self, row: usize, column: usize) -> String {
        format!("{} in row {}", quoted(self.cell(row, column)), self.numbers[row])
    }

    /// An error that gives a cell's place and text, and then what is wrong with it.
    pub fn error(&self, row: usize, column: usize, what: impl Display) -> Error {
        let place = format!("row {}, column {} ({})", self.numbers[row], column + 1, quoted(&self.names[column]));
        bad(place, format!("{} {what}", quoted(self.cell(row, column))))
    }
}

/// A cell of several lines must stand in the file in proper quotes. If not, a stray quote has swallowed other rows.
fn check_quotes(number: usize, row: &StringRecord, text: &str) -> Result<()> {
    let start = row.position().map_or(0, |position| position.byte() as usize);
    let is_stray = |cell: &&str| !text[start..].contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
    match row.iter().filter(|cell| cell.contains('\n')).find(is_stray) {
        Some(cell) => {
            Err(bad(format!("row {number}"), format!("{} runs on over other rows; close its quote", quoted(cell))))
        }
        None => Ok(()),
    }
}

/// Whether a cell between tabs opens a quote that does not close just at its end. Many TSV files are written with no
/// quoting at all, and their quotes are part of the text.
fn has_stray_quote(text: &str) -> bool {
    let mut is_open = false;
    for piece in text.split(['\t', '\n']) {
        let Some(inside) = (if is_open { Some(piece) } else { piece.strip_prefix('"') }) else { continue };
        match inside.replace("\"\"", "").split_once('"') {
            Some((_, after)) if !after.trim().is_empty() => return true,
            closing => is_open = closing.is_none(),
        }
    }
    is_open
}

/// The text, with `\n` for every kind of line end.
fn decode(bytes: &[u8]) -> Result<String> {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    // A byte order mark overrides the guess.
    let guess = if str::from_utf8(bytes).is_ok() {
        encoding_rs::UTF_8
    } else {
        detector.feed(bytes, true);
        detector.guess(None, Utf8Detection::Deny)
    };
    let (text, encoding, is_damaged) = guess.decode(bytes);
    if text.contains('\0') || is_damaged {
        let reason = format!("it is not text in {}; save it as CSV in UTF-8", encoding.name());
        return Err(bad("not a table or another supported format", reason));
    }
    // DOS ended a file with Ctrl-Z.
    Ok(text.trim_end_matches('\u{1a}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// The rows that have anything in them, each with its number as a spreadsheet shows it.
fn rows(text: &str, separator: u8, has_quoting: bool) -> impl Iterator<Item = (usize, StringRecord)> {
    let reader = ReaderBuilder::new()
        .delimiter(separator)
        .quoting(has_quoting)
        .has_headers(false)
        .flexible(true)
        .from_reader(text.as_bytes());
    // Rows of any length, from text in memory, cannot fail.
    let numbered = reader.into_records().flatten().scan(0, |number, row| {
        let start = row.position().map_or(0, |position| position.byte() as usize);
        *number += 1 + text.as_bytes()[start..].iter().take_while(|&&byte| byte == b'\n').count();
        Some((*number, row))
    });
    numbered.filter(|(_, row)| extent(row) > 0)
}

/// How many of the first rows have the commonest number of cells under this separator, and how far most are filled.
fn agreement(text: &str, separator: u8) -> (usize, usize) {
    fn commonest(sizes: impl Iterator<Item = usize>) -> (usize, usize) {
        let mut counts = BTreeMap::new();
        sizes.for_each(|size| *counts.entry(size).or_insert(0) += 1);
        counts.into_iter().map(|(size, count)| (count, size)).max().unwrap_or((0, 1))
    }
    let sizes: Vec<_> =
        rows(text, separator, true).take(SAMPLE_ROWS).map(|(_, row)| (row.len(), extent(&row))).collect();
    let agreeing = commonest(sizes.iter().map(|size| size.0).filter(|&cells| cells > 1)).0;
    (agreeing, commonest(sizes.iter().map(|size| size.1)).1)
}

/// Whether a row above the table, whose rows are `usual` cells long, is too short to be its header.
fn is_title(row: &StringRecord, usual: usize) -> bool {
    extent(row) < usual && !row.iter().all(|cell| Cell::read(clean(cell)) != Cell::Text)
}

/// The number of cells up to the last that is filled.
fn extent(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| clean(cell).is_empty()).count()
}

/// The cell without the spaces and invisible marks around it, or the quotes that a space before them kept.
fn clean(cell: &str) -> &str {
    let cell = cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'..='\u{200f}'));
    cell.strip_prefix('"')
        .and_then(|cell| cell.strip_suffix('"'))
        .filter(|cell| !cell.contains('"'))
        .map_or(cell, str::trim)
}

/// The text with one plain space between its words, and its accents composed, as macOS may not have left them.
pub(super) fn tidy(text: &str) -> String {
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    if text.is_ascii() { text } else { text.nfc().collect() }
}

/// The text for a message: in quotes, on one line, and not too long.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub(super) fn bad(subject: impl Display, reason: impl Display) -> Error {
    Error::new(ErrorKind::Data, subject, reason)
}
