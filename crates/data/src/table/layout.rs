//! Which rows of a text file or a sheet are titles, comments, the header and samples.

use std::collections::HashSet;

use csv::StringRecord;
use tinsmith_tensor::Result;

use super::cell::{Cell, clean};
use super::grid::{Cells, Grid, check_size};
use super::header::{has_header, is_over_quantities};
use super::message::{bad, quoted};
use super::{Request, SuspectRows, r_style, suspects};
use crate::bytes::no_room;

/// How many rows decide the layout.
pub(super) const SAMPLE_ROWS: usize = 200;
/// How many rows above a header may be taken for titles although they are as wide as the table.
pub(super) const MAX_PREAMBLE: usize = 20;

/// A row of the file. Blank lines make none.
#[derive(Clone)]
pub(super) struct Row {
    /// As a spreadsheet shows it.
    pub number: u32,
    pub cells: StringRecord,
    /// Whether its first cell is in quotes, as a comment never is.
    pub is_quoted: bool,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        clean(self.cells.get(column).unwrap_or_default())
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.cells.iter().map(clean)
    }

    /// The number of cells up to the last that is filled.
    pub fn extent(&self) -> usize {
        self.cells.len() - self.iter().rev().take_while(|cell| cell.is_empty()).count()
    }

    pub fn repeats(&self, other: &Self) -> bool {
        self.iter().take(self.extent()).eq(other.iter().take(other.extent()))
    }

    /// Whether it begins as comments do and hashtags do not.
    pub fn has_comment_mark(&self) -> bool {
        let first = self.cell(0);
        !self.is_quoted && (first.starts_with("# ") || first.starts_with("##") || first == "#" && self.extent() == 1)
    }

    /// Whether it begins with `#` and has not the shape of a row of the table.
    fn is_comment(&self, width: usize, is_prose: bool) -> bool {
        let is_misshapen = self.cells.len() < width || self.extent() > width;
        match self.has_comment_mark() {
            true => is_misshapen || !is_prose && width > 1 && self.extent() == 1,
            false => is_misshapen && !is_prose && !self.is_quoted && self.cell(0).starts_with('#'),
        }
    }
}

/// How often the commonest size occurs, and that size.
pub(super) fn commonest(sizes: impl Iterator<Item = usize>) -> (usize, usize) {
    let mut counts = std::collections::BTreeMap::new();
    sizes.for_each(|size| *counts.entry(size).or_insert(0) += 1);
    counts.into_iter().map(|(size, count)| (count, size)).max().unwrap_or((0, 1))
}

pub(super) fn lay_out(
    mut rows: impl Iterator<Item = Result<Row>>,
    request: &Request<'_>,
    notes: &mut Vec<String>,
) -> Result<Grid> {
    let (mut sample, mut filled) = (Vec::new(), 0);
    while filled < SAMPLE_ROWS
        && let Some(row) = rows.next().transpose()?
    {
        filled += usize::from(row.extent() > 0 && !row.has_comment_mark());
        sample.try_reserve(1).map_err(no_room)?;
        sample.push(row);
    }
    let (header, start) = find_header(&sample, request, notes)?;
    let top = header.as_ref().or(sample[start..].iter().find(|row| row.extent() > 0));
    let Some(top) = top else { return Err(bad("empty", "it has no rows")) };
    let alike = sample[start..].iter().filter(|row| row.cells.len() == top.cells.len() && !row.has_comment_mark());
    let width = alike.chain([top]).map(Row::extent).max().unwrap_or(1);
    // Without a header, only the model shows that a table has columns which are empty in this file.
    let is_expected = |column: usize| header.is_none() && request.names.contains(&format!("column{column}"));
    let width = (width..=top.cells.len()).rfind(|&column| is_expected(column)).unwrap_or(width);
    check_size(1, width, 0)?;
    let mut columns = Vec::from_iter((0..width).map(|column| match &header {
        Some(header) => Cells::named(header.cell(column)),
        None => Cells::named(&format!("column{}", column + 1)),
    }));
    if header.is_none() {
        notes.push(format!("there is no header row, so the columns are named column1 to column{width}"));
    }

    let keeps_all = request.options.suspect_rows == Some(SuspectRows::Keep);
    let (mut numbers, mut marked, mut skipped, mut bytes) = (Vec::new(), Vec::new(), (0, 0), 0);
    for row in sample.into_iter().skip(start).map(Ok).chain(rows) {
        let row = row?;
        // Files that were joined repeat their header. A lone text that is like its header is still a text.
        let is_header =
            !keeps_all && (width > 1 || !request.is_prose) && header.as_ref().is_some_and(|h| row.repeats(h));
        if is_header || row.is_comment(width, request.is_prose) {
            skipped = (skipped.0 + 1, row.number);
            continue;
        }
        if row.extent() > width || row.cells.len() < width && row.extent() > 0 {
            let fix = match row.cells.len() < width {
                true => "fill the row in or remove it",
                false => "name every column, and put quotes around a cell that has the separator in it",
            };
            let reason = format!("it should have {width} cells, but has {}; {fix}", row.cells.len());
            return Err(bad(format!("row {}", row.number), reason));
        }
        bytes += row.cells.as_slice().len();
        check_size(numbers.len() + 1, width, bytes)?;
        marked.extend(row.has_comment_mark().then_some(numbers.len()));
        let cell = |at| if request.is_prose { row.cells.get(at).unwrap_or_default() } else { row.cell(at) };
        columns.iter_mut().enumerate().try_for_each(|(at, column)| column.push(cell(at)))?;
        numbers.try_reserve(1).map_err(no_room)?;
        numbers.push(row.number);
    }
    if let (count @ 1.., number) = skipped {
        notes.push(format!("rows that are skipped as comments or repeat the header: {count}, such as row {number}"));
    }
    if header.is_none() && !is_expected(1) {
        // A table need not start in a sheet's first column.
        columns.iter_mut().take_while(|column| column.bytes() == 0).for_each(|column| column.name.clear());
    }
    let mut grid = Grid::new(columns, numbers, notes)?;
    suspects::settle_comments(&mut grid, &marked, request, notes)?;
    Ok(grid)
}

/// The header, if there is one, and the place in `sample` from which the samples follow.
fn find_header(sample: &[Row], request: &Request<'_>, notes: &mut Vec<String>) -> Result<(Option<Row>, usize)> {
    let plain = || sample.iter().filter(|row| row.extent() > 0 && !row.has_comment_mark());
    let (width, extent) = (commonest(plain().map(|row| row.cells.len())).1, commonest(plain().map(Row::extent)).1);
    let keeps_all = request.options.suspect_rows == Some(SuspectRows::Keep) && request.options.header == Some(false);
    let is_comment = |row: &Row| row.has_comment_mark() && !keeps_all || row.is_comment(extent, request.is_prose);
    let filled = Vec::from_iter((0..sample.len()).filter(|&at| sample[at].extent() > 0 && !is_comment(&sample[at])));
    let rows = Vec::from_iter(filled.iter().map(|&at| &sample[at]));

    let is_title = |row: &Row| {
        let cells = || row.iter().map(Cell::read).filter(|&cell| cell != Cell::Missing);
        // A sample whose last cells are empty has other cells than one of words.
        let is_short = row.cells.len() < width || cells().count() == 1 || !cells().any(Cell::is_number);
        let is_sample = request.options.header == Some(false) && row.cells.len() == width;
        row.extent() < extent && is_short && !is_sample && cells().any(|cell| cell == Cell::Text)
    };
    let short = rows.iter().take_while(|row| is_title(row)).count();
    let short_header = r_style::short_header(&rows, width).filter(|&at| at <= short && extent == width);
    let over_row_names = short_header.filter(|&at| r_style::is_header(rows[at], &rows[at + 1..], request));
    let titles = over_row_names.unwrap_or_else(|| short + preamble(&rows[short..], extent, request));
    let Some(&first) = filled.get(titles) else {
        let has_names = sample.iter().any(|row| row.extent() > 0);
        return Err(bad("empty", if has_names { "it has a header but no samples" } else { "it has no rows" }));
    };
    for title in &rows[..titles] {
        let text = title.iter().find(|cell| !cell.is_empty()).unwrap_or_default();
        notes.push(format!("row {} is skipped as a title: {}", title.number, quoted(text)));
    }

    // `numpy.savetxt` writes its header as a comment.
    let commented = sample[..first].iter().rfind(|row| row.extent() > 0).filter(|row| is_comment(row)).map(|row| {
        let names = row.iter().enumerate().map(|(at, name)| if at == 0 { name.trim_start_matches('#') } else { name });
        Row { cells: names.collect(), ..row.clone() }
    });
    let commented = commented.filter(|row| {
        let mut seen = HashSet::new();
        let is_named = row.iter().take(row.extent()).all(|name| Cell::read(name) == Cell::Text && seen.insert(name));
        is_named && (extent..=width).contains(&row.extent()) && request.options.header != Some(false)
    });
    let is_header = match request.options.header {
        Some(is_header) => Ok(is_header),
        None if over_row_names.is_some() => Ok(true),
        None => has_header(&rows[titles..], request),
    };
    let is_known = |row: &Row| row.iter().any(|cell| request.knows(cell));
    let comments = sample[..first].iter().filter(|row| is_comment(row)).count();
    let has_numbers = rows[titles].iter().any(|cell| Cell::read(cell).is_quantity());
    let has_words = rows[titles].iter().any(|cell| Cell::read(cell) == Cell::Text);
    let (header, start) = match (commented, is_header) {
        (Some(names), is_header)
            if is_known(&names) && !is_known(rows[titles])
                || has_numbers && (!has_words || !matches!(is_header, Ok(true))) =>
        {
            (Some(names), first)
        }
        (_, Err(error)) => return Err(error),
        (_, Ok(true)) => {
            let names = over_row_names.map(|_| "").into_iter().chain(&rows[titles].cells);
            (Some(Row { cells: names.collect(), ..rows[titles].clone() }), first + 1)
        }
        (_, Ok(false)) if titles > 0 && request.options.header.is_none() => {
            let fix = "give the table a header row with a name for every column, or pass --no-header if it has none";
            let other = short_header.map(|at| {
                format!(", or --header if row {} names all but a first column of row names", rows[at].number)
            });
            let fix = format!("{fix}{}", other.unwrap_or_default());
            return Err(bad(format!("row {}: the first full row has values, not names", rows[titles].number), fix));
        }
        // Empty rows are samples too, and a first text may begin as a comment does.
        (_, Ok(false)) if titles == 0 && (comments == 0 || request.is_prose) => (None, 0),
        (_, Ok(false)) => (None, first),
    };
    if let count @ 1.. = comments.saturating_sub(usize::from(start == first && header.is_some())) * start.min(1) {
        notes.push(format!("rows above the table that are skipped as comments: {count}"));
    }
    if has_numbers && start > first && request.options.header.is_none() {
        notes.push(format!("row {} is taken as the header, although it has numbers", rows[titles].number));
    }
    Ok((header, start))
}

/// How many of the rows are above the header, although they are as wide as the table.
fn preamble(rows: &[&Row], extent: usize, request: &Request<'_>) -> usize {
    let known = |row: &Row| row.iter().filter(|cell| request.knows(cell)).count();
    if request.options.header == Some(false) {
        return 0;
    }
    for at in 1..rows.len().saturating_sub(1).min(MAX_PREAMBLE) {
        let (above, row) = (&rows[..at], rows[at]);
        let is_names = row.extent() >= extent && !row.iter().any(|cell| Cell::read(cell).is_number());
        if !is_names || above.iter().any(|other| other.repeats(row)) || known(rows[0]) >= known(row).max(1) {
            continue;
        }
        let follows_gap = rows[at - 1].number + 1 < row.number;
        let starts_numbers = |column: usize| {
            is_over_quantities(&rows[at..], column) && !above.iter().any(|row| Cell::read(row.cell(column)).is_number())
        };
        let is_lone_text = extent == 1 && at > 1;
        let name = row.cell(0).to_lowercase();
        if extent == 1 && at <= 3 && (name == "text" || request.names.contains(&name)) {
            return at;
        }
        if known(row) >= 2 && !rows[at + 1..].iter().any(|other| known(other) >= 2 && !other.repeats(row))
            || follows_gap && !is_lone_text && (known(row) == extent || (0..row.extent()).any(starts_numbers))
        {
            return at;
        }
    }
    0
}
