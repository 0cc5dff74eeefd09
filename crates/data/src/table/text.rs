//! A table whose cells are prose, for a model that has a tokenizer.

use std::path::{Path, PathBuf};

use tinsmith_tensor::Result;

use super::grid::{Grid, bad};
use super::{need, read_bytes};

/// What a column of texts is usually called.
const USUAL_NAMES: [&str; 2] = ["text", "sentence"];
const LABEL_NAMES: [&str; 3] = ["label", "target", "class"];

/// A CSV or TSV table with its cells as they are written, less the spaces around them. A quoted cell may have many lines.
pub struct TextTable {
    path: PathBuf,
    grid: Grid,
    notes: Vec<String>,
}

impl TextTable {
    /// Reads the file, whose encoding, separator and header are found as [`Reader`](crate::Reader) finds them.
    #[track_caller]
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut notes, here) = (path.as_ref().to_owned(), Vec::new(), std::panic::Location::caller());
        let grid = read_bytes(&path).and_then(|bytes| Grid::parse(&bytes, true, &mut notes));
        Ok(Self { grid: grid.map_err(|error| error.within(path.display()).at(here))?, path, notes })
    }

    /// What the user should be told, such as that a row was skipped as a title.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The cells of the column with this name.
    pub fn column(&self, name: &str) -> Result<Vec<&str>> {
        let column = need(&self.grid, name).map_err(|error| error.within(self.path.display()))?;
        Ok(self.grid.column(column).collect())
    }

    /// The name of the column that holds the texts, if that is plain: it is called `text` or `sentence`, or is the only
    /// one that has words and is not called `label`, `target` or `class`.
    pub fn text_column(&self) -> Result<&str> {
        let grid = &self.grid;
        let mut columns = Vec::from_iter(USUAL_NAMES.iter().filter_map(|name| grid.find(name)));
        if columns.is_empty() {
            let is_label = |column: usize| LABEL_NAMES.iter().any(|name| grid.find(name) == Some(column));
            let has_words = |column: usize| grid.column(column).any(|cell| cell.contains(char::is_alphabetic));
            let named = (0..grid.names.len()).filter(|&column| !grid.names[column].is_empty());
            columns.extend(named.filter(|&column| !is_label(column) && has_words(column)));
        }
        match columns[..] {
            [only] => Ok(&grid.names[only]),
            _ => Err(bad(self.path.display(), format!("name the column of texts, one of {:?}", grid.names))),
        }
    }
}

impl std::fmt::Debug for TextTable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TextTable").field("columns", &self.grid.names).field("rows", &self.grid.len()).finish()
    }
}
