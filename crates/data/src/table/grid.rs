//! Named columns of text, which is what a table of any format is read into.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::OnceLock;

use tinsmith_tensor::{Error, Result};

use super::cell::{Cell, clean, tidy};
use super::message::{bad, listed, quoted};
use crate::bytes::no_room;

pub(super) const MAX_BYTES: usize = 1 << 30;
pub(super) const MAX_COLUMNS: usize = 1 << 20;
const MAX_CELLS: usize = 1 << 28;

/// Refuses a table that is past a limit. Readers ask as soon as they know a size, before they take memory for it.
pub(super) fn check_size(rows: usize, columns: usize, bytes: usize) -> Result<()> {
    let limit = match () {
        () if columns > MAX_COLUMNS => format!("{MAX_COLUMNS} columns"),
        () if rows.saturating_mul(columns) > MAX_CELLS => format!("{MAX_CELLS} cells"),
        () if bytes > MAX_BYTES => "1 GiB, unpacked".into(),
        () => return Ok(()),
    };
    Err(bad("too large", format!("a table has a limit of {limit}; split it, or save it as .npy files, which stream")))
}

/// One column.
#[derive(Default)]
pub(super) struct Cells {
    /// Empty if it has none.
    pub name: String,
    /// Whether it is no data of its own, as an index is not.
    pub is_left_out: bool,
    /// Whether the file stores a fraction in it as a number, so that its point is certainly a decimal point.
    pub has_stored_fraction: bool,
    /// Why it cannot be used, if it holds something other than numbers, dates and text.
    pub problem: Option<String>,
    /// Whether the file has lists of plain values in it, and nothing worse. Their cells hold them as JSON.
    pub has_lists: bool,
    /// Whether any cell has spaces around it.
    has_margins: bool,
    /// Every cell, end to end.
    text: String,
    ends: Vec<u32>,
}

impl Cells {
    pub fn named(name: &str) -> Self {
        Self { name: tidy(clean(name)), ..Self::default() }
    }

    pub fn push(&mut self, cell: &str) -> Result<()> {
        let kept = clean(cell).len();
        let cell = if kept == 0 { "" } else { cell };
        self.has_margins |= kept < cell.len();
        self.text.try_reserve(cell.len()).and(self.ends.try_reserve(1)).map_err(no_room)?;
        self.text.push_str(cell);
        self.ends.push(self.text.len() as u32);
        Ok(())
    }

    /// Adds empty cells until there are so many.
    pub fn pad(&mut self, rows: usize) -> Result<()> {
        self.ends.try_reserve(rows - self.ends.len()).map_err(no_room)?;
        self.ends.resize(rows, self.text.len() as u32);
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// A cell, less the spaces around it.
    pub fn get(&self, row: usize) -> &str {
        if self.has_margins { clean(self.written(row)) } else { self.written(row) }
    }

    /// A cell with those spaces, unless it has nothing else.
    pub fn written(&self, row: usize) -> &str {
        let start = row.checked_sub(1).map_or(0, |above| self.ends[above]);
        &self.text[start as usize..self.ends[row] as usize]
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &str> + Clone {
        (0..self.len()).map(|row| self.get(row))
    }

    /// Replaces each written cell by what `change` gives for it and its row, or drops it.
    pub fn rewrite(&mut self, mut change: impl FnMut(usize, &str) -> Option<String>) -> Result<()> {
        let old =
            Self { text: std::mem::take(&mut self.text), ends: std::mem::take(&mut self.ends), ..Self::default() };
        (0..old.len()).filter_map(|row| change(row, old.written(row))).try_for_each(|cell| self.push(&cell))
    }
}

pub(super) struct Grid {
    pub columns: Vec<Cells>,
    /// Each row's number as a spreadsheet shows it.
    numbers: Vec<u32>,
    /// Whether `1.234` is a decimal unless the table shows otherwise, as it is with commas between the cells.
    pub favours_point: bool,
    /// Whether the user can leave a column out, as where each is an input unless it is named.
    pub can_ignore: bool,
    /// Whether it stands for a program's list, whose items have an index and no row.
    pub is_list: bool,
    /// The columns that have each name, in lower case.
    places: HashMap<String, Vec<usize>>,
    has_na_among_numbers: OnceLock<bool>,
}

impl Grid {
    /// Checks the columns' names, and marks those that are an index.
    pub fn new(mut columns: Vec<Cells>, numbers: Vec<u32>, notes: &mut Vec<String>) -> Result<Self> {
        if numbers.is_empty() || columns.is_empty() {
            return Err(bad(
                "empty",
                if columns.is_empty() { "it has no rows" } else { "it has a header but no samples" },
            ));
        }
        let (mut places, mut is_leading) = (HashMap::<_, Vec<usize>>::new(), true);
        for at in 0..columns.len() {
            let name = &columns[at].name;
            // pandas calls a column that had no name `Unnamed: 0`.
            let is_unnamed = name.is_empty() || name.starts_with("Unnamed: ");
            let is_blank = is_unnamed && columns[at].bytes() == 0;
            let is_index = !is_blank && (is_leading && is_unnamed || name.starts_with("__index_level_"));
            if is_index {
                notes.push(format!("column {} has no name of its own, and is left out as an index", at + 1));
            } else if name.is_empty() && !is_blank {
                return Err(bad(format!("column {}", at + 1), "it has no name in the header; name it or remove it"));
            }
            if !name.is_empty() {
                let alike = places.entry(name.to_lowercase()).or_default();
                if let Some(other) = alike.iter().find(|&&other| columns[other].name == *name) {
                    let reason = format!("column {} is also named {}; rename one", other + 1, quoted(name));
                    return Err(bad(format!("column {}", at + 1), reason));
                }
                alike.push(at);
            }
            is_leading &= is_unnamed;
            columns[at].is_left_out = is_blank || is_index;
        }
        Ok(Self {
            columns,
            numbers,
            favours_point: true,
            can_ignore: false,
            is_list: false,
            places,
            has_na_among_numbers: OnceLock::new(),
        })
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    /// The places of the columns that are not left out.
    pub fn data_columns(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.columns.len()).filter(|&column| !self.columns[column].is_left_out)
    }

    pub fn name(&self, column: usize) -> &str {
        &self.columns[column].name
    }

    /// Their names, for a message.
    pub fn names(&self) -> String {
        listed(self.data_columns().map(|column| self.name(column)))
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        self.columns[column].get(row)
    }

    /// A column that is to be used.
    pub fn cells(&self, column: usize) -> Result<&Cells> {
        match &self.columns[column].problem {
            Some(problem) if self.can_ignore => {
                Err(self.column_error(column, format!("{problem}, or leave it out with --ignore")))
            }
            Some(problem) => Err(self.column_error(column, problem)),
            None => Ok(&self.columns[column]),
        }
    }

    /// Whether a column of numbers or dates shows that this table's writer puts `NA` for a missing value.
    pub fn has_na_among_numbers(&self) -> bool {
        let shows_it = |column: &Cells| {
            let cells = || column.iter().map(Cell::read);
            column.iter().any(|cell| cell == "NA")
                && cells().all(|cell| cell != Cell::Text)
                && cells().any(Cell::is_quantity)
        };
        *self.has_na_among_numbers.get_or_init(|| self.columns.iter().any(shows_it))
    }

    /// The row as a spreadsheet numbers it.
    pub fn number(&self, row: usize) -> u32 {
        self.numbers[row]
    }

    /// The rows in which every cell is empty.
    pub fn empty_rows(&self) -> Vec<usize> {
        let columns = Vec::from_iter(self.data_columns());
        (0..self.len()).filter(|&row| columns.iter().all(|&column| self.cell(row, column).is_empty())).collect()
    }

    /// Leaves out these rows, which are in order.
    pub fn remove(&mut self, rows: &[usize]) -> Result<()> {
        if rows.len() == self.len() {
            return Err(bad("empty", "it has a header but no samples"));
        }
        if !rows.is_empty() {
            let mut is_kept = vec![true; self.len()];
            rows.iter().for_each(|&row| is_kept[row] = false);
            for column in &mut self.columns {
                column.rewrite(|row, cell| is_kept[row].then(|| cell.to_owned()))?;
            }
            let mut is_kept = is_kept.into_iter();
            self.numbers.retain(|_| is_kept.next() == Some(true));
        }
        Ok(())
    }

    /// Leaves out the rows in which every cell is empty, which are nothing to learn from.
    pub fn remove_empty_rows(&mut self, notes: &mut Vec<String>) -> Result<()> {
        let rows = self.empty_rows();
        if let Some(&first) = rows.first() {
            notes.push(format!("empty rows that are skipped: {}, such as row {}", rows.len(), self.number(first)));
        }
        self.remove(&rows)
    }

    /// The column with this name, or else the only one whose name differs just in its capitals.
    pub fn find(&self, name: &str) -> Option<usize> {
        let name = tidy(name);
        match &self.places.get(&name.to_lowercase())?[..] {
            &[only] => Some(only),
            alike => alike.iter().copied().find(|&column| self.name(column) == name),
        }
    }

    pub fn need(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| bad(format!("no column {}", quoted(name)), format!("it has {}", self.names())))
    }

    /// The cell and its row, to mention in an error about another.
    pub fn mention(&self, row: usize, column: usize) -> String {
        let place =
            if self.is_list { format!("{}[{row}]", self.name(column)) } else { format!("row {}", self.numbers[row]) };
        format!("{} in {place}", quoted(self.cell(row, column)))
    }

    /// An error that gives a cell's place and text, and then what is wrong with it.
    pub fn error(&self, row: usize, column: usize, what: impl Display) -> Error {
        let place = match self.is_list {
            true => format!("{}[{row}]", self.name(column)),
            false => format!("row {}, column {} ({})", self.numbers[row], column + 1, quoted(self.name(column))),
        };
        bad(place, format!("{} {what}", quoted(self.cell(row, column))))
    }

    pub fn column_error(&self, column: usize, what: impl Display) -> Error {
        bad(format!("column {}", quoted(self.name(column))), what)
    }
}
