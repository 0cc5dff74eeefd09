//! A run's history as a table.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use csv::{QuoteStyle, WriterBuilder};
use tinsmith_data::as_text;
use tinsmith_formats::{check_writable, write_atomically};
use tinsmith_ranks as ranks;
use tinsmith_tensor::{Error, Result};

use super::{Callback, Run};
use crate::Scores;
use crate::progress::warn;

/// Writes a CSV file with a row for each epoch, counted from 0 as Keras does. After a resume it has the earlier rows too.
/// If the file cannot be written in mid-run, the run warns and goes on.
#[derive(Clone, Debug)]
pub struct CSVLogger {
    path: PathBuf,
    /// Those of the file as it is.
    columns: Vec<String>,
    is_failing: bool,
}

impl CSVLogger {
    /// The file is replaced when the first epoch ends.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), columns: Vec::new(), is_failing: false }
    }

    /// The rows from one epoch on, with the heading if that is the first.
    fn rows(&self, epochs: &[Scores], from: usize) -> io::Result<Vec<u8>> {
        let mut table = WriterBuilder::new().quote_style(QuoteStyle::NonNumeric).from_writer(Vec::new());
        if from == 0 {
            table.write_record(["epoch".into()].into_iter().chain(self.columns.iter().map(|name| as_text(name))))?;
        }
        for (epoch, scores) in epochs.iter().enumerate().skip(from) {
            let cells = self.columns.iter().map(|name| scores.get(name).map_or(String::new(), |x| format!("{x:?}")));
            table.write_record([epoch.to_string()].into_iter().chain(cells))?;
        }
        table.into_inner().map_err(csv::IntoInnerError::into_error)
    }
}

impl Callback for CSVLogger {
    fn on_train_begin(&mut self, _: &mut Run<'_>) -> Result<()> {
        self.columns.clear();
        if ranks::is_first() { Ok(check_writable(&self.path)?) } else { Ok(()) }
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if !ranks::is_first() {
            return Ok(());
        }
        let (epochs, known) = (run.history().epochs(), self.columns.len());
        let unseen = if known == 0 { epochs } else { &epochs[run.epoch()..] };
        self.columns.extend(unseen.iter().flat_map(Scores::iter).map(|(name, _)| name.to_owned()));
        self.columns.sort();
        self.columns.dedup();
        let outcome = if self.columns.len() > known {
            write_atomically(&self.path, |file| file.write_all(&self.rows(epochs, 0)?)).map_err(Error::from)
        } else {
            let append = || File::options().append(true).open(&self.path)?.write_all(&self.rows(epochs, run.epoch())?);
            append().map_err(|error| Error::from(error).within(self.path.display()))
        };
        let was_failing = std::mem::replace(&mut self.is_failing, outcome.is_err());
        if let Err(error) = outcome {
            // The next epoch then writes the whole file again.
            self.columns.clear();
            if !was_failing {
                warn(&format!("the log was not written; the run goes on, and will try again: {}", error.message()));
            }
        }
        Ok(())
    }
}
