//! From a column's text to its numbers.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use tinsmith_tensor::Result;
use unicode_normalization::UnicodeNormalization;

use super::cell::{Cell, Mark, disguise};
use super::grid::{Grid, quoted, tidy};
use super::listed;
use crate::schema::{Column, Encoding};

const MISSING: &str = "is a missing value; fill it in, or remove the row";

/// Reads the columns of one table, which share their way of writing numbers.
pub(super) struct Decoder<'a> {
    grid: &'a Grid,
    /// The columns of numbers.
    numeric: Vec<usize>,
    /// The decimal mark that all of them agree on, once a column has had to ask.
    common_mark: OnceLock<Option<Mark>>,
}

/// Whether a column is numbers or categories, and which. Categories are given [`Encoding::Index`].
pub(super) fn learn(grid: &Grid, column: usize, is_categorical: bool) -> Result<Column> {
    let name = grid.names[column].clone();
    let cells: Vec<_> = grid.column(column).map(Cell::read).collect();
    if let Some(row) = cells.iter().position(|&cell| cell == Cell::Missing) {
        return Err(grid.error(row, column, MISSING));
    }
    let (number, text) =
        (cells.iter().position(|cell| cell.is_number()), cells.iter().position(|&cell| cell == Cell::Text));
    if !is_categorical {
        let Some(text) = text else { return Ok(Column { name, encoding: Encoding::Number, categories: Vec::new() }) };
        let mut texts = grid.column(column).enumerate().filter(|&(row, _)| cells[row] == Cell::Text);
        if let Some((row, what)) = texts.find_map(|(row, cell)| Some((row, disguise(cell)?))) {
            return Err(grid.error(row, column, format!("looks like {what}")));
        }
        if let Some(number) = number {
            let fix = "correct it or, if the column is categories, give each a name that is not a number";
            // The rarer kind is the likelier mistake.
            let (row, what) = match 2 * cells.iter().filter(|cell| cell.is_number()).count() >= cells.len() {
                true => (text, format!("is not a number, unlike {}; {fix}", grid.mention(number, column))),
                false => (number, format!("is not text, unlike {}; {fix}", grid.mention(text, column))),
            };
            return Err(grid.error(row, column, what));
        }
    }
    let (mut first_rows, mut gists) = (BTreeMap::new(), BTreeMap::new());
    for (row, cell) in grid.column(column).enumerate() {
        if *first_rows.entry(tidy(cell)).or_insert(row) == row
            && !is_categorical
            && let Some(other) = gists.insert(gist(cell), row)
        {
            let what = format!("looks like another spelling of {}; write both alike", grid.mention(other, column));
            return Err(grid.error(row, column, what));
        }
    }
    Ok(Column { name, encoding: Encoding::Index, categories: first_rows.into_keys().collect() })
}

/// What a category has in common with its mistypings. A lone letter is a code, in which case may matter.
fn gist(category: &str) -> String {
    let plain: String = tidy(category).trim_end_matches(['.', ',', ';']).nfkc().collect();
    if plain.chars().count() == 1 { plain } else { plain.to_lowercase() }
}

impl<'a> Decoder<'a> {
    pub fn new(grid: &'a Grid, numeric: Vec<usize>) -> Self {
        Self { grid, numeric, common_mark: OnceLock::new() }
    }

    /// Each row's number, or the place of its category.
    pub fn decode(&self, column: usize, kind: &Column) -> Result<Vec<f32>> {
        if kind.encoding == Encoding::Number {
            return self.numbers(column);
        }
        let place = |(row, cell)| match kind.categories.binary_search(&tidy(cell)) {
            Ok(place) => Ok(place as f32),
            Err(_) if Cell::read(cell) == Cell::Missing => Err(self.grid.error(row, column, MISSING)),
            Err(_) => {
                let (known, fix) = (listed(&kind.categories), "correct it, or train a new model on data that has it");
                Err(self.grid.error(row, column, format!("is not among the model's categories {known}; {fix}")))
            }
        };
        self.grid.column(column).enumerate().map(place).collect()
    }

    pub fn numbers(&self, column: usize) -> Result<Vec<f32>> {
        let grid = self.grid;
        let cells: Vec<_> = grid.column(column).map(Cell::read).collect();
        let shows = |mark| cells.iter().position(|cell| matches!(cell, Cell::Number(_, shown) if *shown == Some(mark)));
        let mark = match (shows(Mark::Point), shows(Mark::Comma)) {
            (Some(point), Some(comma)) => {
                let other = grid.mention(point.min(comma), column);
                let what = format!("has another decimal mark than {other}; write the column's numbers one way");
                return Err(grid.error(point.max(comma), column, what));
            }
            (Some(_), None) => Some(Mark::Point),
            (None, Some(_)) => Some(Mark::Comma),
            (None, None) => None,
        };
        let value = |(row, &cell): (usize, &Cell)| {
            let value = match cell {
                Cell::Number(value, _) => value,
                Cell::Ambiguous(point, comma) => match mark.or_else(|| self.mark_for(grid.cell(row, column))) {
                    Some(Mark::Point) => point,
                    Some(Mark::Comma) => comma,
                    None => {
                        let fix = "remove the thousands separators, or add a 0 to the decimals of one such number";
                        return Err(grid.error(row, column, format!("could be {point} or {comma}; {fix}")));
                    }
                },
                Cell::Missing => return Err(grid.error(row, column, MISSING)),
                Cell::Text => {
                    let what = match disguise(grid.cell(row, column)) {
                        Some(what) => format!("looks like {what}"),
                        None => format!("is not a number, as {} must be; correct it", quoted(&grid.names[column])),
                    };
                    return Err(grid.error(row, column, what));
                }
            };
            match (value as f32).is_finite() {
                true => Ok(value as f32),
                false => Err(grid.error(row, column, "does not fit in an f32; rescale the column")),
            }
        };
        cells.iter().enumerate().map(value).collect()
    }

    /// The decimal mark for a cell whose own column does not show it.
    fn mark_for(&self, cell: &str) -> Option<Mark> {
        let common = self.common_mark.get_or_init(|| {
            let cells = self.numeric.iter().flat_map(|&column| self.grid.column(column)).map(Cell::read);
            let mut marks = cells.filter_map(|cell| if let Cell::Number(_, mark) = cell { mark } else { None });
            marks.next().filter(|&first| marks.all(|mark| mark == first))
        });
        // Where commas part the cells, a point is a decimal point unless the table shows otherwise.
        common.or((self.grid.separator == b',' && cell.contains('.')).then_some(Mark::Point))
    }
}
