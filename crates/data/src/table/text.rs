//! A table whose cells are prose, for a model that has a tokenizer.

use std::path::{Path, PathBuf};

use tinsmith_tensor::Result;

use super::categories::{self, Lookup, Spelling};
use super::cell::Cell;
use super::grid::{Cells, Grid};
use super::message::{bad, listed};
use super::{Request, TableOptions};

/// What a column of texts is usually called.
const TEXT_NAMES: [&str; 2] = ["text", "sentence"];
const LABEL_NAMES: [&str; 4] = ["label", "labels", "target", "class"];

/// A table of any format that [`Reader`](crate::Reader) takes, with its cells as they are written, less the spaces
/// around them. A quoted cell may have many lines, and a row of empty cells keeps its place.
pub struct TextTable {
    pub(super) path: PathBuf,
    pub(super) grid: Grid,
    pub(super) options: TableOptions,
    pub(super) notes: Vec<String>,
}

impl TextTable {
    /// Reads the file, whose format, separator and header are found as [`Reader`](crate::Reader) finds them.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path, &TableOptions::default(), &[])
    }

    /// The same with options, and the names of the columns that will be asked for, by which the header is known.
    #[track_caller]
    pub fn open_with(path: impl AsRef<Path>, options: &TableOptions, columns: &[&str]) -> Result<Self> {
        Self::read(path.as_ref(), &Request::new(options, true, columns))
    }

    /// Internal: the same for offsets into the cells, in which a carriage return before a line feed then stays.
    #[doc(hidden)]
    #[track_caller]
    pub fn open_for_offsets(path: &Path, options: &TableOptions, columns: &[&str]) -> Result<Self> {
        Self::read(path, &Request { keeps_line_ends: true, ..Request::new(options, true, columns) })
    }

    #[track_caller]
    fn read(path: &Path, request: &Request<'_>) -> Result<Self> {
        let (mut notes, here) = (Vec::new(), std::panic::Location::caller());
        let grid = request.read(path, &mut notes).map_err(|error| error.within(path.display()).at(here))?;
        Ok(Self { grid, path: path.into(), options: request.options.clone(), notes })
    }

    /// Internal: a program's list as a table's only column. Errors name `owner` in the place of a file.
    #[doc(hidden)]
    pub fn of_list(owner: &str, name: &str, items: &[String]) -> Result<Self> {
        let (mut column, mut notes) = (Cells::named(name), Vec::new());
        items.iter().try_for_each(|item| column.push(item))?;
        let mut grid = Grid::new(vec![column], (1..=items.len() as u32).collect(), &mut notes)?;
        grid.is_list = true;
        Ok(Self { grid, path: owner.into(), options: TableOptions::default(), notes })
    }

    /// Leaves out the rows in which every cell is empty, which are nothing to train on.
    pub fn without_empty_rows(mut self) -> Result<Self> {
        self.grid.remove_empty_rows(&mut self.notes).map_err(|error| error.within(self.path.display()))?;
        Ok(self)
    }

    /// What the user should be told, such as that a row was skipped as a title.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Internal: whether it has a column of this name, even one whose cells cannot be read.
    #[doc(hidden)]
    pub fn has_column(&self, name: &str) -> bool {
        self.grid.find(name).is_some()
    }

    /// The cells of the column with this name.
    pub fn column(&self, name: &str) -> Result<Vec<&str>> {
        let cells = self.grid.need(name).and_then(|column| self.grid.cells(column));
        Ok(cells.map_err(|error| error.within(self.path.display()))?.iter().collect())
    }

    /// The same with the spaces around each cell, for a model to which they matter. A cell of nothing else is empty.
    pub fn column_as_written(&self, name: &str) -> Result<Vec<&str>> {
        let cells = self.grid.need(name).and_then(|column| self.grid.cells(column));
        let cells = cells.map_err(|error| error.within(self.path.display()))?;
        Ok((0..cells.len()).map(|row| cells.written(row)).collect())
    }

    /// The name of the column that holds the texts, if that is plain: it is called `text` or `sentence`, or is the only
    /// one that has words and is not called `label`, `labels`, `target` or `class`.
    pub fn text_column(&self) -> Result<&str> {
        let grid = &self.grid;
        let mut columns = Vec::from_iter(TEXT_NAMES.iter().filter_map(|name| grid.find(name)));
        if columns.is_empty() {
            let labels = LABEL_NAMES.map(|name| grid.find(name));
            let is_words = |cell: &str| cell.contains(char::is_alphabetic) && Cell::read(cell) == Cell::Text;
            let has_words = |column: usize| grid.cells(column).is_ok_and(|cells| cells.iter().any(is_words));
            columns.extend(grid.data_columns().filter(|&column| !labels.contains(&Some(column)) && has_words(column)));
        }
        match columns[..] {
            [only] => Ok(grid.name(only)),
            _ => Err(bad(self.path.display(), format!("name the column of texts, one of {}", grid.names()))),
        }
    }

    /// The name of the column that is called `label`, `labels`, `target` or `class`.
    pub fn label_column(&self) -> Result<&str> {
        let found = LABEL_NAMES.iter().find_map(|name| self.grid.find(name)).map(|column| self.grid.name(column));
        found
            .ok_or_else(|| bad(self.path.display(), format!("name the column of labels, one of {}", self.grid.names())))
    }

    /// The different labels in a column: numbers by their values, and then words by their code points. `1.0` and `1`
    /// are one label, and so are `Good` and `good`, which adds a note.
    pub fn classes(&mut self, name: &str) -> Result<Vec<String>> {
        let classes = |column| categories::learn(&self.grid, column, Spelling::Loose, &mut self.notes);
        self.grid.need(name).and_then(classes).map_err(|error| error.within(self.path.display()))
    }

    /// The place of each row's label among these classes. A label that is missing or not among them is an error.
    pub fn class_numbers(&self, name: &str, classes: &[String]) -> Result<Vec<usize>> {
        let (cells, column, lookup) = (self.column(name)?, self.grid.need(name)?, Lookup::new(classes));
        let number = |(row, cell): (usize, &str)| {
            lookup.find(cell).ok_or_else(|| {
                let what = match Cell::read(cell) {
                    Cell::Missing => "is a missing label; give the row one or remove it".into(),
                    _ => format!("is not among the classes {}", listed(classes)),
                };
                self.grid.error(row, column, what).within(self.path.display())
            })
        };
        cells.into_iter().enumerate().map(number).collect()
    }
}

impl std::fmt::Debug for TextTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TextTable").field("columns", &self.grid.names()).field("rows", &self.grid.len()).finish()
    }
}
