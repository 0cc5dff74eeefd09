//! Tables in which a mark parts the cells: CSV, TSV, and what `numpy.savetxt` writes.

use csv::{ReaderBuilder, StringRecord};
use tinsmith_tensor::Result;

use super::cell::clean;
use super::grid::{Grid, MAX_COLUMNS, check_size};
use super::layout::{MAX_PREAMBLE, Row, SAMPLE_ROWS, commonest, lay_out};
use super::line_ends::LineEnds;
use super::message::{bad, quoted};
use super::{Request, r_style};

/// Of separators that fit equally well the last wins, so that a comma can be a decimal mark.
pub(super) const SEPARATORS: [u8; 4] = *b",|;\t";

pub(super) fn read(mut text: String, request: &Request<'_>, notes: &mut Vec<String>) -> Result<Grid> {
    let mut line_ends = LineEnds::default();
    if text.contains('\r') {
        if request.keeps_line_ends {
            line_ends = LineEnds::of(&text);
        }
        text = text.replace("\r\n", "\n");
        text = text.replace('\r', "\n");
    }
    // A row takes memory for each of its cells, so one that is far too wide is not even split.
    for line in text.lines().filter(|line| line.len() > MAX_COLUMNS && !request.is_prose) {
        let widths = SEPARATORS.map(|separator| line.bytes().filter(|&byte| byte == separator).count() + 1);
        check_size(1, widths.into_iter().max().unwrap_or(1), 0)?;
    }
    let is_spaced = !request.is_prose && is_spaced(&text);
    let has_single_spaces = (!is_spaced || text.starts_with('"')) && r_style::is_parted_by_spaces(&text, request);
    let is_spaced = is_spaced && !has_single_spaces;
    if is_spaced {
        text = with_tabs(&text)?;
    } else if has_single_spaces {
        text = text.replace("\\\"", "\"\"");
    }
    // DOS ended a file with Ctrl-Z. Excel does not show its own hint, `sep=`, as a row.
    let text = text.trim_end_matches('\u{1a}');
    let (separator, text) = match *text.as_bytes() {
        [b's', b'e', b'p', b'=', separator @ ..0x80, b'\n', ..] => {
            line_ends.passed = 1;
            (separator, &text[6..])
        }
        _ if has_single_spaces => (b' ', text),
        _ => (if is_spaced { b'\t' } else { find_separator(text, request) }, text),
    };
    if !request.is_prose {
        check_size(text.bytes().filter(|&byte| byte == separator).count(), 1, 0)?;
    }
    let has_quoting = !(separator == b'\t' && has_literal_quotes(text));
    let checked = rows(text, separator, has_quoting)
        .map(|row| check_quotes(&row, text, separator, request).map(|()| line_ends.restore(row, text)));
    let is_na_missing = has_quoting && r_style::quotes_every_text(text, separator);
    let mend = |row| if is_na_missing { r_style::with_plain_gaps(row, text, separator, request) } else { row };
    let mut grid = lay_out(checked.map(|row| row.map(mend)), &Request { is_spaced, ..request.clone() }, notes)?;
    grid.favours_point = matches!(separator, b',' | b' ') || is_spaced;
    Ok(grid)
}

/// The first lines that are neither blank nor comments.
fn first_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("# ")).take(SAMPLE_ROWS)
}

/// Whether it is numbers with spaces between them. One column of numbers such as `1 234` has a header of one word.
fn is_spaced(text: &str) -> bool {
    let is_several = |line: &str| line.trim().contains(' ') && !line.contains('\t');
    let is_numbers = |line: &&str| is_several(line) && line.split_whitespace().all(|word| word.parse::<f64>().is_ok());
    first_lines(text).next().is_some_and(is_several)
        && 2 * first_lines(text).filter(is_numbers).count() >= first_lines(text).count()
}

fn with_tabs(text: &str) -> Result<String> {
    let mut tabbed = String::with_capacity(text.len() + 1);
    for line in text.lines() {
        let (mark, line) = line.strip_prefix('#').map_or(("", line), |comment| ("# ", comment));
        tabbed.push_str(mark);
        let words = line.split(|c: char| c.is_whitespace() || c == ',' && !mark.is_empty());
        for (at, word) in words.filter(|word| !word.is_empty()).enumerate() {
            check_size(1, at + 1, 0)?;
            tabbed.extend([if at == 0 { "" } else { "\t" }, word]);
        }
        tabbed.push('\n');
    }
    Ok(tabbed)
}

/// The separator under which most rows are equally long. Prose is full of commas, so there the header must have it too.
fn find_separator(text: &str, request: &Request<'_>) -> u8 {
    let is_header =
        |line: &&str| line.split(SEPARATORS.map(char::from)).any(|cell| request.knows(clean(cell).trim_matches('"')));
    let top = first_lines(text).next().unwrap_or_default();
    // Below the first line, a name that stands alone is a header only after a gap.
    let below = text.split("\n\n").nth(1).and_then(|rest| first_lines(rest).next());
    let is_names = |line: &&str| {
        let mut cells = line.split(SEPARATORS.map(char::from));
        cells.clone().count() > 1 && cells.all(|cell| cell.split_whitespace().count() <= 3)
    };
    let wide = first_lines(text).take(MAX_PREAMBLE).filter(is_names).find(is_header);
    let header = [Some(top), below, wide].into_iter().flatten().find(is_header);
    let scores = SEPARATORS.into_iter().filter_map(|separator| {
        let sample = rows(text, separator, separator != b'\t').filter(|row| !row.has_comment_mark()).take(SAMPLE_ROWS);
        let sizes = Vec::from_iter(sample.map(|row| row.cells.len()));
        let agreeing = commonest(sizes.iter().copied().filter(|&cells| cells > 1)).0;
        let is_under_title = header.is_none() && request.options.header != Some(false) && 2 * agreeing > sizes.len();
        let is_possible = !request.is_prose || is_under_title || header.unwrap_or(top).as_bytes().contains(&separator);
        (is_possible && agreeing > 0).then_some((agreeing, separator))
    });
    scores.max_by_key(|score| score.0).map_or(b'\t', |score| score.1)
}

/// The rows that are not blank lines.
pub(super) fn rows(text: &str, separator: u8, has_quoting: bool) -> impl Iterator<Item = Row> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(separator).quoting(has_quoting).has_headers(false).flexible(true);
    let mut number = 0;
    // Rows of any length, from text in memory, cannot fail.
    builder.from_reader(text.as_bytes()).into_records().flatten().filter_map(move |mut cells| {
        let rest = &text.as_bytes()[cells.position().map_or(0, |position| position.byte() as usize)..];
        let blank_lines = rest.iter().take_while(|&&byte| byte == b'\n').count();
        number += 1 + blank_lines as u32;
        let is_quoted = rest.get(blank_lines) == Some(&b'"');
        if has_quoting && cells.as_slice().contains(" \"") {
            let position = cells.position().cloned();
            cells = StringRecord::from_iter(cells.iter().map(unquoted));
            cells.set_position(position);
        }
        (is_quoted || cells.len() > 1 || !clean(cells.as_slice()).is_empty()).then_some(Row {
            number,
            cells,
            is_quoted,
        })
    })
}

/// The cell without the quotes that a space before them kept.
fn unquoted(cell: &str) -> &str {
    let inside = cell.strip_prefix(' ').and_then(|cell| cell.trim().strip_prefix('"')?.strip_suffix('"'));
    inside.filter(|inside| !inside.contains(['"', '\n'])).unwrap_or(cell)
}

/// A cell of several lines must stand in the file in proper quotes. If not, a stray quote has swallowed other rows.
fn check_quotes(row: &Row, text: &str, separator: u8, request: &Request<'_>) -> Result<()> {
    if !row.cells.as_slice().contains('\n') {
        return Ok(());
    }
    let start = row.cells.position().map_or(0, |position| position.byte() as usize);
    let is_row = |line: &str| line.bytes().filter(|&byte| byte == separator).count() + 1 >= row.cells.len();
    let is_stray = |cell: &&str| {
        !text[start..].contains(&format!("\"{}\"", cell.replace('"', "\"\"")))
            || !request.is_prose && cell.lines().skip(1).any(is_row)
    };
    match row.cells.iter().filter(|cell| cell.contains('\n')).find(is_stray) {
        Some(cell) => Err(bad(
            format!("row {}", row.number),
            format!("{} runs on over other rows; close its quote", quoted(cell)),
        )),
        None => Ok(()),
    }
}

/// Many TSV files are written with no quoting at all, and their quotes are part of the text. It shows in a quote that
/// does not close just at the end of a cell, or that encloses whole rows.
fn has_literal_quotes(text: &str) -> bool {
    let tabs = commonest(first_lines(text).map(|line| line.matches('\t').count())).1;
    let (mut is_open, mut was_row) = (false, false);
    for line in text.lines() {
        let is_row = tabs > 0 && line.matches('\t').count() == tabs;
        if is_open && was_row && is_row {
            return true;
        }
        was_row = is_row;
        for piece in line.split('\t') {
            let Some(inside) = (if is_open { Some(piece) } else { piece.strip_prefix('"') }) else { continue };
            match inside.replace("\"\"", "").split_once('"') {
                Some((_, after)) if !after.trim().is_empty() => return true,
                closing => is_open = closing.is_none(),
            }
        }
    }
    is_open
}
