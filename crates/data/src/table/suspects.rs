//! Rows that have the shape of a sample, but may be a comment, units or totals.

use std::collections::HashSet;

use tinsmith_tensor::Result;

use super::cell::Cell;
use super::grid::Grid;
use super::message::{bad, quoted};
use super::{Request, SuspectRows};

const TOTAL_WORDS: [&str; 13] = [
    "total", "totals", "totale", "totaal", "subtotal", "sum", "summe", "gesamt", "average", "mean", "avg", "合计",
    "合計",
];
/// These are ordinary categories too, so only the row's numbers can make it a total.
const VAGUE_WORDS: [&str; 3] = ["all", "overall", "combined"];

/// Skips or keeps rows as the user said, or else asks.
fn settle(grid: &Grid, row: usize, what: &str, request: &Request<'_>) -> Result<bool> {
    request.options.suspect_rows.map(|choice| choice == SuspectRows::Skip).ok_or_else(|| {
        let mut cells = grid.data_columns().map(|column| grid.cell(row, column));
        let start = quoted(cells.find(|cell| !cell.is_empty()).unwrap_or_default());
        let fix = "pass --suspect-rows skip to leave such rows out, or --suspect-rows keep if they are samples";
        bad(format!("row {}", grid.number(row)), format!("{start} looks like {what}; {fix}"))
    })
}

fn skip(grid: &mut Grid, rows: &[usize], what: &str, notes: &mut Vec<String>) -> Result<()> {
    if let Some(&first) = rows.first() {
        notes.push(format!("rows that are skipped as {what}: {}, such as row {}", rows.len(), grid.number(first)));
    }
    grid.remove(rows)
}

/// Decides about the rows that begin with `# ` and have as many cells as a sample.
pub(super) fn settle_comments(
    grid: &mut Grid,
    marked: &[usize],
    request: &Request<'_>,
    notes: &mut Vec<String>,
) -> Result<()> {
    if marked.is_empty() || request.options.suspect_rows == Some(SuspectRows::Keep) {
        return Ok(());
    }
    let others = |column: usize| {
        let cells = grid.columns[column].iter().enumerate().filter(|(row, _)| marked.binary_search(row).is_err());
        cells.map(|(_, cell)| cell)
    };
    let holds_numbers = |column: usize| others(column).all(|cell| Cell::read(cell) != Cell::Text);
    let is_certain = holds_numbers(0) && others(0).any(|cell| !cell.is_empty());
    // In a sample, the cells after the text are like those of other samples.
    let mut fits = vec![grid.columns.len() > 1 && request.options.suspect_rows.is_none(); marked.len()];
    for column in grid.data_columns().filter(|&column| column > 0 && !is_certain) {
        let (values, holds_numbers) = (HashSet::<&str>::from_iter(others(column)), holds_numbers(column));
        for (fits, &row) in fits.iter_mut().zip(marked) {
            let cell = grid.cell(row, column);
            *fits &= values.contains(cell) || holds_numbers && Cell::read(cell).is_quantity();
        }
    }
    let mut comments = Vec::new();
    for (fits, &row) in fits.into_iter().zip(marked) {
        if is_certain || !fits && settle(grid, row, "a comment", request)? {
            comments.push(row);
        }
    }
    skip(grid, &comments, "comments", notes)
}

/// Decides about a first row of units, and rows of totals.
pub(super) fn settle_summaries(grid: &mut Grid, request: &Request<'_>, notes: &mut Vec<String>) -> Result<()> {
    if request.options.suspect_rows == Some(SuspectRows::Keep) {
        return Ok(());
    }
    if is_units(grid) && settle(grid, 0, "a row of units", request)? {
        skip(grid, &[0], "units", notes)?;
    }
    let columns = Vec::from_iter(grid.data_columns());
    let is_filled = |row: &usize| columns.iter().any(|&column| !grid.cell(*row, column).is_empty());
    let Some(last) = (0..grid.len()).rfind(is_filled) else { return Ok(()) };
    let suspects = Vec::from_iter((0..=last).filter_map(|row| {
        let mut cells = columns.iter().map(|&column| (column, grid.cell(row, column)));
        // A row's name comes first, though in a table of numbers it may follow an index.
        let name = cells.by_ref().take(3).find(|(_, cell)| match request.is_prose {
            true => !cell.is_empty(),
            false => cell.starts_with(char::is_alphabetic),
        });
        // pandas puts it in the index.
        let index = grid.columns[0].is_left_out.then(|| (0, grid.cell(row, 0)));
        let name = index.into_iter().chain(name).find_map(|(column, cell)| Some((column, is_total_word(cell)?)));
        (name.is_some() || row == last && !request.is_prose).then_some((row, name))
    }));
    let agreements = agreements(grid, &columns, &Vec::from_iter(suspects.iter().map(|suspect| suspect.0)));

    // Among many rows of a category such as `All`, a few will be sums by chance.
    let named = || suspects.iter().zip(&agreements).filter(|(suspect, _)| suspect.1.is_some()).map(|pair| pair.1);
    let are_subtotals = 2 * named().filter(|row| row.sums > 0 && row.sums == row.numbers).count() >= named().count();

    let mut totals = Vec::new();
    for (&(row, name), Agreement { numbers, sums, means, strays }) in suspects.iter().zip(agreements) {
        let is_alone =
            |column: usize| grid.columns[column].iter().filter(|&cell| cell == grid.cell(row, column)).count() == 1;
        let is_suspect = match name {
            Some((column, is_plain)) if row == last && is_alone(column) => {
                sums + means + strays > 0 || is_plain && !request.is_prose
            }
            Some((_, is_plain)) => {
                are_subtotals && !request.is_prose && sums == numbers && sums > usize::from(!is_plain)
            }
            None => {
                let has_gap = columns.iter().any(|&column| grid.cell(row, column).is_empty());
                sums == numbers && (has_gap && sums > 0 && row > 2 || sums > 1 && row > 4)
            }
        };
        let is_certain = row == last && name.is_some_and(|(column, _)| is_alone(column)) && sums > 1 && sums == numbers;
        if is_suspect && (is_certain || settle(grid, row, "a row of totals", request)?) {
            totals.push(row);
        }
    }
    skip(grid, &totals, "totals", notes)
}

/// Whether the first row has no quantity, but words or dashes over all the quantities below.
fn is_units(grid: &Grid) -> bool {
    let is_unit = |cell: &str| cell == "-" || Cell::read(cell) == Cell::Text;
    let holds_numbers = |&column: &usize| {
        let below = || grid.columns[column].iter().skip(1).map(Cell::read);
        below().all(|cell| cell != Cell::Text) && below().any(Cell::is_quantity)
    };
    let first = || grid.data_columns().map(|column| grid.cell(0, column));
    if grid.len() < 3 || first().any(|cell| Cell::read(cell).is_quantity()) {
        return false;
    }
    let (numeric, other): (Vec<_>, Vec<_>) = grid.data_columns().partition(holds_numbers);
    let units = numeric.iter().filter(|&&column| is_unit(grid.cell(0, column))).count();
    units > 1 || units == 1 && !other.is_empty() && other.iter().all(|&column| grid.cell(0, column).is_empty())
}

/// If it may name a row of totals, whether it is seldom anything else.
fn is_total_word(cell: &str) -> Option<bool> {
    let cell = Some(cell.trim_end_matches(':')).filter(|cell| cell.len() <= 40)?;
    let is_among = |words: &[&str], cell: &str| words.iter().any(|word| word.eq_ignore_ascii_case(cell));
    let is_plain = is_among(&TOTAL_WORDS, cell) || is_among(&["grand total"], cell);
    let is_vague = is_among(&VAGUE_WORDS, cell) || cell.split(' ').any(|word| is_among(&["total", "subtotal"], word));
    (is_plain || is_vague).then_some(is_plain)
}

/// How many of a row's numbers are of each kind.
#[derive(Clone, Default)]
struct Agreement {
    /// All but zeros.
    numbers: usize,
    /// The sum of the other rows, or of those since the last suspect.
    sums: usize,
    means: usize,
    /// In a column of words.
    strays: usize,
}

/// The sum of some of a column's numbers.
#[derive(Clone, Copy, Default)]
struct Tally {
    sum: f64,
    count: usize,
    /// The terms that are not 0.
    terms: usize,
}

impl Tally {
    fn add(&mut self, value: f64) {
        (self.sum, self.count, self.terms) = (self.sum + value, self.count + 1, self.terms + usize::from(value != 0.0));
    }
}

fn agreements(grid: &Grid, columns: &[usize], suspects: &[usize]) -> Vec<Agreement> {
    let mut found = vec![Agreement::default(); suspects.len()];
    let value = |cell: &str| match Cell::read(cell) {
        Cell::Number(value, _) => Some(value),
        Cell::Ambiguous(point, comma) => Some(if grid.favours_point { point } else { comma }),
        _ => None,
    };
    let is_close = |a: f64, b: f64, share: f64| (a - b).abs() <= share * b.abs();
    for &column in columns {
        let values = Vec::from_iter(suspects.iter().map(|&row| value(grid.cell(row, column)).filter(|&x| x != 0.0)));
        if values.iter().all(Option::is_none) {
            continue;
        }
        let (mut all, mut groups) = (Tally::default(), vec![Tally::default(); suspects.len() + 1]);
        let (mut group, mut has_words) = (0, false);
        for (row, cell) in grid.columns[column].iter().enumerate() {
            match value(cell) {
                _ if suspects.get(group) == Some(&row) => group += 1,
                Some(value) => [&mut all, &mut groups[group]].into_iter().for_each(|tally| tally.add(value)),
                None => has_words |= !cell.is_empty(),
            }
        }
        for ((found, value), group) in found.iter_mut().zip(values).zip(groups) {
            let Some(value) = value else { continue };
            found.numbers += 1;
            found.sums +=
                usize::from([all, group].iter().any(|part| part.terms > 1 && is_close(value, part.sum, 1e-6)));
            let is_mean = value.fract() != 0.0 && all.count > 1 && is_close(value, all.sum / all.count as f64, 1e-3);
            found.means += usize::from(is_mean);
            found.strays += usize::from(has_words && all.count == 0);
        }
    }
    found
}
