//! What R's `write.table` and `write.csv` do: quotes around every text, a bare `NA` for a missing value, spaces between
//! the cells, and a header with no cell for the names of the rows.

use std::collections::HashSet;

use csv::StringRecord;

use super::Request;
use super::cell::{Cell, is_infinity};
use super::delimited::{SEPARATORS, rows};
use super::grid::MAX_COLUMNS;
use super::header::has_header;
use super::layout::{Row, SAMPLE_ROWS};

/// Whether each of a row's cells is in quotes in the text that it was read from.
fn quoting<'a>(row: &'a Row, text: &'a str, separator: u8) -> impl Iterator<Item = bool> + 'a {
    let start = row.cells.position().map_or(0, |position| position.byte() as usize);
    let mut bytes = text.as_bytes()[start..].iter().skip_while(|&&byte| byte == b'\n').peekable();
    row.cells.iter().map(move |_| {
        let (is_quoted, mut is_open) = (bytes.peek() == Some(&&b'"'), false);
        bytes.find(|&&byte| {
            is_open ^= is_quoted && byte == b'"';
            !is_open && (byte == separator || byte == b'\n')
        });
        is_quoted
    })
}

/// Whether single spaces part the cells of a table that has a header, and may have words.
pub(super) fn is_parted_by_spaces(text: &str, request: &Request<'_>) -> bool {
    if text.lines().any(|line| line.len() > MAX_COLUMNS && line.matches(' ').count() >= MAX_COLUMNS) {
        return false;
    }
    let lines = || text.lines().filter(|line| !line.is_empty()).take(SAMPLE_ROWS);
    let Some(first) = lines().next() else { return false };
    // A text, a date or a number may have spaces in it, too.
    let is_several = |line: &str| Cell::read(line) == Cell::Text && !line.contains(SEPARATORS.map(char::from));
    if !first.starts_with('"') && (request.is_prose || request.knows(first) || !lines().all(is_several)) {
        return false;
    }
    let text = &text[..text.match_indices('\n').nth(SAMPLE_ROWS).map_or(text.len(), |(end, _)| end)];
    let text = text.replace("\\\"", "\"\"");
    let sample = Vec::from_iter(rows(&text, b' ', true).take(SAMPLE_ROWS / 2));
    let [header, second, ..] = &sample[..] else { return false };
    let (names, width) = (header.cells.len(), second.cells.len());
    let is_even = (names..=names + 1).contains(&width) && sample[1..].iter().all(|row| row.cells.len() == width);
    let holds_numbers = |column: usize| sample[1..].iter().all(|row| Cell::read(row.cell(column)) != Cell::Text);
    let has_own_quotes = Vec::from_iter(header.cells.iter().map(|name| format!("\"{name}\""))).join(" ") == first;
    let is_plain_header = || names > 1 && header.iter().all(|name| Cell::read(name) == Cell::Text);
    match first.starts_with('"') {
        true => is_even && width > 1 && has_own_quotes && (names > 1 || second.is_quoted),
        false => is_even && is_plain_header() && (0..width).any(holds_numbers),
    }
}

/// Whether the file has texts in quotes, and none without. Then a bare `NA` is no text.
pub(super) fn quotes_every_text(text: &str, separator: u8) -> bool {
    if !text.contains('"') || !text.contains("NA") {
        return false;
    }
    let is_word =
        |cell: &str| cell.starts_with(char::is_alphabetic) && Cell::read(cell) == Cell::Text && !is_infinity(cell);
    let mut has_needless_quotes = false;
    // A title or the header may have been written by other means.
    for (at, row) in rows(text, separator, true).filter(|row| !row.has_comment_mark()).enumerate() {
        for (cell, is_quoted) in row.iter().zip(quoting(&row, text, separator)) {
            if !is_quoted && at > 0 && is_word(cell) {
                return false;
            }
            has_needless_quotes |= is_quoted && !cell.is_empty() && !cell.contains([separator.into(), '"', '\n']);
        }
    }
    has_needless_quotes
}

/// The row with each bare `NA` in a spelling that can only be a missing value.
pub(super) fn with_plain_gaps(row: Row, text: &str, separator: u8, request: &Request<'_>) -> Row {
    if !row.iter().any(|cell| cell == "NA") {
        return row;
    }
    let gap = if request.is_prose { "" } else { "<NA>" };
    let cells = row.cells.iter().zip(quoting(&row, text, separator));
    let cells =
        StringRecord::from_iter(cells.map(|(cell, is_quoted)| if cell == "NA" && !is_quoted { gap } else { cell }));
    Row { cells, ..row }
}

/// The place of a row that has the shape of a header without a cell for the names of the rows below it.
pub(super) fn short_header(rows: &[&Row], width: usize) -> Option<usize> {
    let at = rows.iter().position(|row| row.cells.len() == width)?.checked_sub(1)?;
    let (header, mut seen) = (rows[at], HashSet::new());
    // A title has a space after its commas.
    let is_names = header.cells.iter().all(|name| !name.is_empty() && !name.starts_with(' '));
    let has_row_names = rows[at + 1..].iter().all(|row| !row.cell(0).is_empty() && seen.insert(row.cell(0)));
    (header.cells.len() + 1 == width && is_names && has_row_names).then_some(at)
}

/// Whether such a row is the header, and neither a title nor a header that lacks its last name.
pub(super) fn is_header(header: &Row, below: &[&Row], request: &Request<'_>) -> bool {
    let is_numbered = below.iter().zip(1..).all(|(row, number): (_, usize)| row.cell(0) == number.to_string());
    let is_quoted = header.is_quoted && below.iter().all(|row| row.is_quoted);
    let is_over_samples = match has_header(below, request) {
        Ok(is_header) => !is_header || is_numbered && is_quoted,
        Err(_) => below[0].iter().any(|cell| Cell::read(cell).is_quantity()),
    };
    let are_words = below.iter().all(|row| Cell::read(row.cell(0)) == Cell::Text) && !request.is_prose;
    // Under one bare name, `1,5` may be a number.
    let is_plain = is_quoted || header.cells.len() > 1 && (is_numbered || are_words);
    is_over_samples && request.options.header.unwrap_or(is_plain && header.number + 1 == below[0].number)
}
