//! What each kind of model is fine-tuned on.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use tinsmith::data::{Schema, TextTable};
use tinsmith::finetune::{labelled_texts, running_text};
use tinsmith::models::{Pretrained, Tokenizer, Tokens};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::data::lines;
use crate::data::open;
use crate::options::at_least_one;
use crate::output::{ending, tell};

const BLOCK_LENGTH: usize = 256;
const LABEL_NAMES: [&str; 4] = ["label", "labels", "target", "class"];
/// More images than fill so many bytes stay in their files.
const IMAGE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Sources {
    /// For BERT and its kin, a CSV or TSV table of texts and labels; for a language model, a text file; for ResNet,
    /// a folder with a folder of images for each class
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
        let rows = self.rows(&self.data, &tokenizer)?;
        let labels = order_labels(rows.iter().map(|row| &*row.1), source.labels());
        let labels = labels.map_err(|error| error.within(self.data.display()))?;
        tell(format_args!("{} texts with {} labels: {}", rows.len(), labels.len(), some_of(&labels)));
        let classes = BTreeMap::from_iter(labels.iter().zip(0..));
        let dataset = |rows: Vec<(Tokens, String)>, path: &Path| {
            let unknown = |label| bad(path, format!("the label {label:?} is not among {}", some_of(&labels)));
            let numbers = rows.iter().map(|(_, label)| classes.get(label).copied().ok_or_else(|| unknown(label)));
            let numbers = numbers.collect::<Result<Vec<_>>>()?;
            labelled_texts(&tokenizer, &Vec::from_iter(rows.into_iter().map(|row| row.0)), &numbers)
        };
        let validation = self.validation_data.as_ref().map(|path| {
            let mut rows = self.rows(path, &tokenizer)?;
            // It is scored in order, and so needs the least padding.
            rows.sort_by_key(|(text, _)| text.ids.len());
            dataset(rows, path)
        });
        Ok(Samples { training: dataset(rows, &self.data)?, validation: validation.transpose()?, labels: Some(labels) })
    }

    fn rows(&self, path: &Path, tokenizer: &Tokenizer) -> Result<Vec<(Tokens, String)>> {
        let table = TextTable::open(path)?;
        table.notes().iter().for_each(|note| tell(format_args!("note: {}: {note}", path.display())));
        let usual = || LABEL_NAMES.into_iter().find(|name| table.column(name).is_ok());
        let labels = match self.label.as_deref().or_else(usual) {
            Some(name) => table.column(name),
            None => table.column(LABEL_NAMES[0]).map_err(|error| error.within("--label is needed")),
        }?;
        if let Some(row) = labels.iter().position(|label| label.is_empty()) {
            return Err(bad(path, format!("sample {} has no label; give it one or remove it", row + 1)));
        }
        let (first, second) = match &self.text[..] {
            [] => (table.text_column().map_err(|error| error.within("--text is needed"))?, None),
            [only] => (&**only, None),
            [first, second] => (&**first, Some(table.column(second)?)),
            _ => return Err(Error::new(ErrorKind::Argument, "--text", "a model takes one text or two")),
        };
        let first = table.column(first)?;
        if first == labels {
            return Err(bad(path, "the texts are the labels; name the two columns with --text and --label"));
        }
        let encode = |(row, text): (usize, &&str)| match &second {
            Some(second) => tokenizer.encode_pair(text, second[row]),
            None => tokenizer.encode(text),
        };
        let texts = first.iter().enumerate().map(encode).collect::<Result<Vec<_>>>()?;
        if let cut @ 1.. = texts.iter().filter(|text| text.truncated).count() {
            tell(format_args!(
                "note: {}: texts that were cut to {} tokens: {cut}",
                path.display(),
                tokenizer.max_length()
            ));
        }
        Ok(texts.into_iter().zip(labels.into_iter().map(String::from)).collect())
    }

    pub fn text(&self, source: &Pretrained) -> Result<Samples> {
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
            let text = match self.text.first() {
                Some(column) => TextTable::open(path)?.column(column)?.join("\n") + "\n",
                None if ending(path, &["csv", "tsv"]).is_ok() => {
                    return Err(bad(path, "a language model takes a text file, or the column that --text names"));
                }
                None => lines(path)?.map(|line| Ok(line? + "\n")).collect::<Result<String>>()?,
            };
            running_text(&tokenizer, &text).map_err(|error| error.within(path.display()))
        };
        let (training, validation) = (dataset(&self.data)?, self.validation_data.as_ref().map(dataset).transpose()?);
        tell(format_args!("{} blocks of {} tokens", training.len(), training.x().shape()[1]));
        Ok(Samples { training, validation, labels: None })
    }

    pub fn images(&self, source: &Pretrained) -> Result<Samples> {
        let flags = [
            ("--text", !self.text.is_empty()),
            ("--label", self.label.is_some()),
            ("--max-length", self.max_length.is_some()),
        ];
        if let Some((flag, _)) = flags.iter().find(|(_, is_given)| *is_given) {
            return Err(Error::new(ErrorKind::Argument, flag, "this model takes images"));
        }
        let processor = source.image_processor()?;
        let reader = (Reader::new().stream_above(IMAGE_BYTES))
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

/// The checkpoint's own order if these are its labels, since it then keeps its head; otherwise sorted.
fn order_labels<'a>(cells: impl ExactSizeIterator<Item = &'a str>, known: &[String]) -> Result<Vec<String>> {
    let (rows, found) = (cells.len(), BTreeSet::from_iter(cells));
    if found == known.iter().map(String::as_str).collect() {
        return Ok(known.to_vec());
    }
    let mut labels = Vec::from_iter(found.into_iter().map(String::from));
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
            doubt_about(&labels).inspect(|doubt| tell(format_args!("warning: {doubt}")));
            if numbers.is_some() {
                labels.sort_by(|a, b| number(a).partial_cmp(&number(b)).unwrap_or(a.cmp(b)));
            }
            return Ok(labels);
        }
    };
    Err(Error::new(ErrorKind::Data, format!("the labels {}", some_of(&labels)), reason))
}

/// Each different cell is a class, though some are likely a slip or a missing value.
fn doubt_about(labels: &[String]) -> Option<String> {
    let number = |label: &str| label.parse::<f64>().ok().filter(|number| number.is_finite());
    let mut seen = BTreeMap::new();
    for label in labels {
        let plain = number(label).map_or_else(|| label.trim().to_lowercase(), |number| number.to_string());
        if let Some(twin) = seen.insert(plain, label) {
            return Some(format!("the labels {twin:?} and {label:?} count as two classes"));
        }
    }
    let word = labels.iter().find(|label| number(label).is_none())?;
    let numbers = labels.iter().filter_map(|label| number(label)).count();
    (numbers >= 2).then(|| format!("the label {word:?} is not a number as others are, and counts as a class"))
}

fn some_of(labels: &[String]) -> String {
    const SHOWN: usize = 10;
    let shown = format!("{:?}", &labels[..labels.len().min(SHOWN)]);
    if labels.len() > SHOWN { format!("{shown} and {} more", labels.len() - SHOWN) } else { shown }
}

fn bad(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, path.display(), reason)
}
