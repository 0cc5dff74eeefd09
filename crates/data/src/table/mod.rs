//! Tables. Every format is read into one [`Grid`], from which come both a model's numbers and a tokenizer's texts.

mod categories;
mod cell;
mod columns;
mod date;
mod delimited;
mod encode;
mod grid;
mod header;
mod json;
mod layout;
mod line_ends;
mod message;
mod options;
#[cfg(feature = "parquet")]
mod parquet;
mod r_style;
mod roles;
mod suspects;
mod targets;
mod text;
mod totals;
mod write;
#[cfg(feature = "xlsx")]
mod xlsx;

use std::collections::HashSet;
use std::io::{self, Read};
use std::path::Path;

use tinsmith_tensor::{Error, ErrorKind, Result};

use self::cell::tidy;
use self::grid::{Grid, MAX_BYTES, check_size};
use self::message::bad;
pub(crate) use self::message::listed;
pub use self::options::{DateOrder, DecimalMark, SuspectRows, TableOptions};
pub use self::text::TextTable;
pub use self::write::{Predictions, as_text, write_table};
use crate::Schema;
use crate::bytes::{open_maybe_gzipped, unreadable, up_to};
use crate::text_file::TextFile;

/// A row that has one of these is a header.
const USUAL_NAMES: [&str; 9] =
    ["text", "sentence", "review", "label", "labels", "target", "class", "id", "sample_weight"];

/// What a table is read with.
#[derive(Clone)]
struct Request<'a> {
    options: &'a TableOptions,
    /// Whether its cells are texts for a tokenizer, which may have any line break or separator in them.
    is_prose: bool,
    /// Whether spaces part its cells, as NumPy writes them. It never numbers the columns in a header, as pandas does.
    is_spaced: bool,
    /// Whether a line end within a cell stays as the file has it. If not, it is a line feed.
    keeps_line_ends: bool,
    /// The columns that the user or the model expects, in lower case.
    names: HashSet<String>,
    /// How the model's training data was read.
    schema: Option<&'a Schema>,
}

impl<'a> Request<'a> {
    fn new(options: &'a TableOptions, is_prose: bool, names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            options,
            is_prose,
            is_spaced: false,
            keeps_line_ends: false,
            schema: None,
            names: names.into_iter().map(|name| tidy(name.as_ref()).to_lowercase()).collect(),
        }
    }

    /// Whether a cell is the name of an expected or a usual column.
    fn knows(&self, cell: &str) -> bool {
        let name = tidy(cell).to_lowercase();
        self.names.contains(&name) || USUAL_NAMES.contains(&&*name)
    }

    /// Reads a table of any format, which is known by its first bytes.
    fn read(&self, path: &Path, notes: &mut Vec<String>) -> Result<Grid> {
        let is_file = path.metadata().map_err(unreadable)?.is_file();
        let start = if is_file { up_to(&mut open_maybe_gzipped(path)?, 4)? } else { Vec::new() };
        if self.options.sheet.is_some() && start != b"PK\x03\x04" {
            return Err(Error::new(ErrorKind::Argument, "--sheet", "only an .xlsx workbook has sheets"));
        }
        let is_named = |end: &str| path.extension().is_some_and(|ours| ours.eq_ignore_ascii_case(end));
        let mut grid = match &start[..] {
            #[cfg(feature = "parquet")]
            b"PAR1" if !is_named("csv") => parquet::read(path, notes),
            #[cfg(not(feature = "parquet"))]
            b"PAR1" if !is_named("csv") => Err(bad("it is a Parquet file", "that needs the Cargo feature `parquet`")),
            _ if is_named("parquet") => Err(bad("not a readable Parquet file", "it does not begin as one does")),
            b"PK\x03\x04" | b"\xd0\xcf\x11\xe0"
                if start[0] != b'P' || ["ods", "numbers", "xlsb"].into_iter().any(is_named) =>
            {
                Err(bad("it is a spreadsheet of another kind, or has a password", "save it as .xlsx or CSV"))
            }
            #[cfg(feature = "xlsx")]
            b"PK\x03\x04" => xlsx::read(path, self, notes),
            #[cfg(not(feature = "xlsx"))]
            b"PK\x03\x04" => Err(bad("it is a workbook", "that needs the Cargo feature `xlsx`")),
            _ => match self.read_text(path, is_file)? {
                text if json::is_json(&text) || ["jsonl", "ndjson", "json"].into_iter().any(is_named) => {
                    json::read(&text, self.schema, notes)
                }
                text => delimited::read(text, self, notes),
            },
        }?;
        grid.can_ignore = !self.is_prose;
        suspects::settle_summaries(&mut grid, self, notes)?;
        Ok(grid)
    }

    fn read_text(&self, path: &Path, is_file: bool) -> Result<String> {
        let mut bytes = 0;
        if is_file {
            // A gzipped file does not say how long it is, so it is measured before any of it is kept.
            check_size(0, 0, path.metadata().map_err(unreadable)?.len().try_into().unwrap_or(usize::MAX))?;
            let mut file = open_maybe_gzipped(path)?.take(MAX_BYTES as u64 + 1);
            bytes = io::copy(&mut file, &mut io::sink()).map_err(unreadable)? as usize;
            check_size(0, 0, bytes)?;
        }
        let text = TextFile::open(path, self.options.encoding.as_deref())?.read_all(bytes, MAX_BYTES)?;
        check_size(0, 0, text.len()).map(|()| text)
    }
}
