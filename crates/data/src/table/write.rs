//! A model's outputs as a table.

use std::io::{self, Write};
use std::path::Path;

use csv::{QuoteStyle, Writer, WriterBuilder};
use tinsmith_formats::write_atomically;
use tinsmith_tensor::ndarray::{ArrayD, Axis};
use tinsmith_tensor::{Error, ErrorKind, Result};

/// Writes a model's outputs as CSV: a header, and then a row for each sample.
#[derive(Debug, Default)]
#[must_use = "nothing is written until `write` is called"]
pub struct Predictions<'a> {
    outputs: Vec<(&'a str, &'a ArrayD<f32>)>,
    classes: &'a [String],
    files: &'a [String],
    threshold: Option<f32>,
    is_multi_label: bool,
}

impl<'a> Predictions<'a> {
    /// A table with no outputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an output. Its column has this name; if it has several, they are `name_0`, `name_1` and so on.
    pub fn output(mut self, name: &'a str, values: &'a ArrayD<f32>) -> Self {
        self.outputs.push((name, values));
        self
    }

    /// Gives [the classes' names](crate::Schema::classes). If the only output has a score for each class, its columns
    /// take these names, and a last column, `predicted`, has the class with the highest score. If it has one score for two
    /// classes, `predicted` has the second where that is above the [threshold](Self::threshold).
    pub fn classes(self, classes: &'a [String]) -> Self {
        Self { classes, ..self }
    }

    /// The score that parts two classes. By default it is 0.5; for logits it should be 0.
    pub fn threshold(self, threshold: f32) -> Self {
        Self { threshold: Some(threshold), ..self }
    }

    /// Whether a sample may have any number of the classes. `predicted` then lists each whose score is above the
    /// [threshold](Self::threshold), parted by semicolons.
    pub fn multi_label(self, is_multi_label: bool) -> Self {
        Self { is_multi_label, ..self }
    }

    /// Adds a first column, `file`, with [each sample's file](crate::Contents::files), unless there are none.
    pub fn files(self, files: &'a [String]) -> Self {
        Self { files, ..self }
    }

    /// Writes the file whole, or else leaves what was there. Text that a spreadsheet would run as a formula gets an
    /// apostrophe before it.
    #[track_caller]
    pub fn write(&self, path: impl AsRef<Path>) -> Result<()> {
        let counts = self.outputs.iter().map(|(_, values)| values.shape().first().copied());
        let mut counts = counts.chain((!self.files.is_empty()).then_some(Some(self.files.len())));
        let Some(rows) = counts.next().flatten().filter(|&rows| counts.all(|count| count == Some(rows))) else {
            let reason = "the outputs and files must have the same number of samples along their first axes";
            return Err(Error::new(ErrorKind::Shape, path.as_ref().display(), reason));
        };
        Ok(write_atomically(path.as_ref(), |file| self.write_rows(file, rows))?)
    }

    fn write_rows(&self, file: &mut dyn Write, rows: usize) -> io::Result<()> {
        let is_by_class = matches!(self.outputs[..], [(_, scores)] if scores.shape() == [rows, self.classes.len()]);
        let is_by_class = is_by_class && self.classes.len() > 1;
        let is_binary = matches!(self.outputs[..], [(_, scores)] if scores.shape()[1..].iter().all(|&size| size == 1));
        let is_binary = is_binary && self.classes.len() == 2;
        let mut header = Vec::from_iter((!self.files.is_empty()).then(|| "file".to_owned()));
        for (name, values) in &self.outputs {
            match values.shape()[1..].iter().product() {
                _ if is_by_class => header.extend(self.classes.iter().cloned().chain(["predicted".into()])),
                1 => header.push((*name).into()),
                width => header.extend((0..width).map(|at: usize| format!("{name}_{at}"))),
            }
        }
        header.extend(is_binary.then(|| "predicted".into()));
        let mut table = writer(file, header.iter().chain(self.files).chain(self.classes))?;
        table.write_record(header.iter().map(|name| as_text(name)))?;
        for row in 0..rows {
            let mut cells = Vec::from_iter(self.files.get(row).map(|file| as_text(file)));
            for (_, values) in &self.outputs {
                let values = values.index_axis(Axis(0), row);
                // `Debug` gives the shortest text that reads back as the same number.
                cells.extend(values.iter().map(|value| format!("{value:?}")));
                if is_by_class && self.is_multi_label {
                    let held =
                        self.classes.iter().zip(&values).filter(|&(_, &score)| score > self.threshold.unwrap_or(0.5));
                    cells.push(as_text(&Vec::from_iter(held.map(|(class, _)| class.as_str())).join(";")));
                } else if is_by_class {
                    let best =
                        self.classes.iter().zip(&values).reduce(|best, next| if next.1 > best.1 { next } else { best });
                    let best = best.filter(|_| !values.iter().any(|value| value.is_nan()));
                    cells.push(best.map_or_else(String::new, |(class, _)| as_text(class)));
                } else if is_binary {
                    let score = values.first().filter(|score| !score.is_nan());
                    let class = score.map(|&score| &self.classes[usize::from(score > self.threshold.unwrap_or(0.5))]);
                    cells.push(class.map_or_else(String::new, |class| as_text(class)));
                }
            }
            table.write_record(cells)?;
        }
        table.flush()
    }
}

/// Internal: writes a CSV file whole, or else leaves what was there. Each cell is [text](as_text), or a number that is
/// not negative.
#[doc(hidden)]
pub fn write_table(path: &Path, header: &[&str], rows: &[Vec<String>]) -> Result<()> {
    Ok(write_atomically(path, |file| {
        let mut table = writer(file, rows.iter().flatten())?;
        table.write_record(header)?;
        rows.iter().try_for_each(|row| table.write_record(row.iter().map(|cell| as_text(cell))))?;
        table.flush()
    })?)
}

/// Begins a table that will hold these texts.
fn writer<'a, W: Write>(mut file: W, mut texts: impl Iterator<Item = &'a String>) -> io::Result<Writer<W>> {
    // Excel takes a file for UTF-8 only if it has a byte order mark.
    if !texts.all(|text| text.is_ascii()) {
        file.write_all("\u{feff}".as_bytes())?;
    }
    // Quotes also keep text whole in a spreadsheet that parts cells at semicolons.
    Ok(WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(file))
}

/// Internal: a cell that a spreadsheet will not run as a formula.
#[doc(hidden)]
pub fn as_text(text: &str) -> String {
    let is_formula = text.starts_with(['\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula { format!("'{text}") } else { text.into() }
}
