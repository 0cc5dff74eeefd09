//! Rows that have the shape of a sample, but may be a comment, units or totals.

use std::collections::HashSet;

use tinsmith_tensor::Result;

use super::cell::Cell;
use super::grid::Grid;
use super::message::{bad, quoted};
use super::{Request, SuspectRows, totals};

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
    let mut rows = Vec::new();
    for (row, is_certain) in totals::find(grid, request.is_prose) {
        if is_certain || settle(grid, row, "a row of totals", request)? {
            rows.push(row);
        }
    }
    skip(grid, &rows, "totals", notes)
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
