//! What each kind of model is fine-tuned on.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use tinsmith::data::{Schema, TextTable};
use tinsmith::finetune::{labelled_texts, running_text, separate_texts};
use tinsmith::models::{Pretrained, Tokenizer};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::data::{Reading, open, texts, tokens};
use crate::options::at_least_one;
use crate::output::{tell, tell_notes};

const BLOCK_LENGTH: usize = 256;
/// More images than fill so many bytes stay in their files.
const IMAGE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Sources {
    /// For BERT and its kin, a table of texts and labels (CSV, TSV, JSON Lines, Parquet or .xlsx); for a language model,
    /// a text file or a table; for ResNet or ViT, a folder with a folder of images for each class
    #[arg(long, value_name = "FILE")]
    pub data: PathBuf,
    /// Data of the same kind to score after each epoch
    #[arg(long, value_name = "FILE")]
    validation_data: Option<PathBuf>,
    /// The table's column of texts, if that is not plain. Give it twice for pairs
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// The table's column of labels [default: label, target or class]
    #[arg(long, value_name = "COLUMN")]
    label: Option<String>,
    /// The most tokens in a sample [default: all that the model takes, or 256 for a language model]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    max_length: Option<usize>,
    #[command(flatten)]
    reading: Reading,
}

pub struct Samples {
    pub training: Dataset,
    pub validation: Option<Dataset>,
    /// A classifier's, in the order of their numbers.
    pub labels: Option<Vec<String>>,
}

impl Sources {
    pub fn table(&self, source: &Pretrained) -> Result<Samples> {
        let tokenizer = self.max_length.into_iter().try_fold(source.tokenizer()?, Tokenizer::with_max_length)?;
        let (mut table, column) = self.labelled(&self.data)?;
        let found = table.classes(&column)?;
        tell_notes(&self.data, table.notes());
        let rows = table.class_numbers(&column, &found)?.len();
        let labels = order_labels(found, rows, source.labels()).map_err(|error| error.within(self.data.display()))?;
        tell(format_args!("{rows} texts with {} labels: {}", labels.len(), some_of(&labels)));
        let dataset = |table: &TextTable, column: &str, path: &Path, is_sorted: bool| {
            let numbers = table.class_numbers(column, &labels)?;
            let mut rows = Vec::from_iter(tokens(table, &self.text, &tokenizer)?.into_iter().zip(numbers));
            if let cut @ 1.. = rows.iter().filter(|(text, _)| text.truncated).count() {
                tell_notes(path, &[format!("texts that were cut to {} tokens: {cut}", tokenizer.max_length())]);
            }
            if is_sorted {
                rows.sort_by_key(|(text, _)| text.ids.len());
            }
            let (texts, numbers): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
            labelled_texts(&tokenizer, &texts, &numbers)
        };
        let validation = self.validation_data.as_ref().map(|path| {
            let (table, column) = self.labelled(path)?;
            tell_notes(path, table.notes());
            // It is scored in order, and so needs the least padding.
            dataset(&table, &column, path, true)
        });
        let (validation, training) = (validation.transpose()?, dataset(&table, &column, &self.data, false)?);
        Ok(Samples { training, validation, labels: Some(labels) })
    }

    /// A table of texts, and the name of its column of labels.
    fn labelled(&self, path: &Path) -> Result<(TextTable, String)> {
        let table = self.reading.table(path, self.text.iter().chain(&self.label))?.without_empty_rows()?;
        let column = match &self.label {
            Some(name) => name,
            None => table.label_column().map_err(|error| error.within("--label is needed"))?,
        };
        if table.column(column)? == texts(&table, &self.text)?.0 {
            return Err(bad(path, "the texts are the labels; name the two columns with --text and --label"));
        }
        let column = column.to_owned();
        Ok((table, column))
    }

    pub fn text(&self, source: &Pretrained, as_version_1: bool) -> Result<Samples> {
        if self.label.is_some() || self.text.len() > 1 {
            let reason = "a language model learns to continue one text, and takes no labels or pairs";
            return Err(Error::new(
                ErrorKind::Argument,
                if self.label.is_some() { "--label" } else { "--text" },
                reason,
            ));
        }
        let tokenizer = source.tokenizer()?;
        let length = self.max_length.unwrap_or(tokenizer.max_length().min(BLOCK_LENGTH));
        let tokenizer = tokenizer.with_max_length(length)?;
        let dataset = |path: &PathBuf| {
            let text = if self.reading.is_table(path, &self.text) {
                let table = self.reading.table(path, &self.text)?.without_empty_rows()?;
                tell_notes(path, table.notes());
                let rows = texts(&table, &self.text)?.0;
                // A run that began with a checkpoint of version 1 goes on with the blocks that it had.
                if !as_version_1 {
                    let end = source.end_token()?;
                    return separate_texts(&tokenizer, &rows, end).map_err(|error| error.within(path.display()));
                }
                rows.join("\n") + "\n"
            } else {
                self.reading.lines(path)?.map(|line| Ok(line? + "\n")).collect::<Result<String>>()?
            };
            running_text(&tokenizer, &text).map_err(|error| error.within(path.display()))
        };
        let (training, validation) = (dataset(&self.data)?, self.validation_data.as_ref().map(dataset).transpose()?);
        tell(format_args!("{} blocks of {} tokens", training.len(), training.x().shape()[1]));
        Ok(Samples { training, validation, labels: None })
    }

    pub fn images(&self, source: &Pretrained, as_version_1: bool) -> Result<Samples> {
        let flags = [
            ("--text", !self.text.is_empty()),
            ("--label", self.label.is_some()),
            ("--max-length", self.max_length.is_some()),
        ];
        if let Some((flag, _)) = flags.iter().find(|(_, is_given)| *is_given) {
            return Err(Error::new(ErrorKind::Argument, flag, "this model takes images"));
        }
        let processor = source.image_processor()?;
        let reader = (Reader::new().stream_above(IMAGE_BYTES).as_version_1(as_version_1))
            .prepare_images(processor.shape(), move |pixels, height, width| processor.prepare(pixels, height, width));
        let contents = open(&reader, &self.data, Purpose::Fit)?;
        let labels = contents.schema.as_ref().and_then(Schema::classes).unwrap_or_default().to_vec();
        if labels.len() < 2 {
            return Err(bad(&self.data, "a classifier needs a folder of images for each of at least two classes"));
        }
        let reader = reader.schema(contents.schema.clone());
        let validation = self.validation_data.as_ref().map(|path| open(&reader, path, Purpose::Evaluate)?.dataset());
        Ok(Samples { training: contents.dataset()?, validation: validation.transpose()?, labels: Some(labels) })
    }
}

/// The checkpoint's own labels if these are the same, since it then keeps its head.
fn order_labels(labels: Vec<String>, rows: usize, known: &[String]) -> Result<Vec<String>> {
    let lower = |labels: &[String]| BTreeSet::from_iter(labels.iter().map(|label| label.to_lowercase()));
    if labels.len() == known.len() && lower(&labels) == lower(known) {
        return Ok(known.to_vec());
    }
    let number = |label: &String| label.parse::<f64>().ok().filter(|number| number.is_finite());
    let numbers: Option<Vec<_>> = labels.iter().map(number).collect();
    let reason = match numbers {
        _ if labels.len() < 2 => "a classifier needs at least two",
        Some(numbers) if labels.len() > 10 && numbers.iter().any(|number| number.fract() != 0.0) => {
            "they look like scores, and regression is not supported; put them into classes"
        }
        _ => {
            if labels.len() > (rows / 2).max(20) {
                tell(format_args!("warning: {rows} texts have {} different labels; check --label", labels.len()));
            }
            let numbers = labels.iter().filter_map(number).count();
            if let Some(word) = labels.iter().find(|label| number(label).is_none()).filter(|_| numbers >= 2) {
                tell(format_args!("warning: the label {word:?} is not a number as others are, and counts as a class"));
            }
            return Ok(labels);
        }
    };
    Err(Error::new(ErrorKind::Data, format!("the labels {}", some_of(&labels)), reason))
}

fn some_of(labels: &[String]) -> String {
    const SHOWN: usize = 10;
    let shown = format!("{:?}", &labels[..labels.len().min(SHOWN)]);
    if labels.len() > SHOWN { format!("{shown} and {} more", labels.len() - SHOWN) } else { shown }
}

fn bad(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, path.display(), reason)
}
