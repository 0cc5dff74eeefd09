//! What each kind of model is fine-tuned on.

use std::path::{Path, PathBuf};

use tinsmith::data::{Schema, TextTable};
use tinsmith::finetune::{Examples, labelled_texts, running_text, scored_texts, separate_texts};
use tinsmith::models::{Pretrained, ProblemType, Tokenizer};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use super::conversations;
use super::labels::{Labels, Problem, Targets};
use crate::data::{Reading, open, texts, texts_as_written, tokens};
use crate::options::at_least_one;
use crate::output::{tell, tell_notes};

const BLOCK_LENGTH: usize = 256;
/// More images than fill so many bytes stay in their files.
const IMAGE_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Sources {
    /// For BERT and its kin, a table of texts and labels (CSV, TSV, JSON Lines, Parquet or .xlsx); for a language model,
    /// JSON Lines of messages or of prompt and completion, a text file or a table; for ResNet or ViT, a folder with a folder of images for each class
    #[arg(long, value_name = "FILE")]
    pub data: PathBuf,
    /// Data of the same kind to score after each epoch
    #[arg(long, value_name = "FILE")]
    validation_data: Option<PathBuf>,
    /// The table's column of texts. Give it twice for pairs [default: text, sentence, or the only one with words]
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// The table's column of labels. Repeat it for a column for each label or number [default: label, target or class]
    #[arg(long, value_name = "COLUMN")]
    label: Vec<String>,
    /// What the table's labels stand for [default: what they look like]
    #[arg(long, value_enum, value_name = "KIND")]
    problem: Option<Problem>,
    /// The most tokens in a sample [default: all that the model takes, or for a language model 256 of a text and 2048 of
    /// a conversation]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    max_length: Option<usize>,
    /// Join each prompt and its completion as they are, with no chat template
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    reading: Reading,
}

pub struct Samples {
    pub training: Dataset,
    pub validation: Option<Dataset>,
    /// A classifier's.
    pub labels: Option<Labels>,
}

impl Sources {
    pub fn table(&self, source: &Pretrained) -> Result<Samples> {
        if self.raw {
            return Err(Error::new(ErrorKind::Argument, "--raw", "it is for a language model"));
        }
        let tokenizer = self.max_length.into_iter().try_fold(source.tokenizer()?, Tokenizer::with_max_length)?;
        let (mut table, columns) = self.labelled(&self.data)?;
        let labels = Labels::learn(&mut table, &columns, self.problem, source)?;
        tell_notes(&self.data, table.notes());
        let targets = labels.targets(&table, &columns)?;
        labels.review(&targets, &columns).map_err(|error| error.within(self.data.display()))?;
        let dataset = |table: &TextTable, targets: Targets, path: &Path, is_sorted: bool| {
            let texts = tokens(table, &self.text, &tokenizer)?;
            if let cut @ 1.. = texts.iter().filter(|text| text.truncated).count() {
                tell_notes(path, &[format!("texts that were cut to {} tokens: {cut}", tokenizer.max_length())]);
            }
            let mut rows = Vec::from_iter(texts.into_iter().enumerate());
            if is_sorted {
                rows.sort_by_key(|(_, text)| text.ids.len());
            }
            let (order, texts): (Vec<_>, Vec<_>) = rows.into_iter().unzip();
            let order = order.into_iter();
            match targets {
                Targets::Classes(all) => labelled_texts(&tokenizer, &texts, &Vec::from_iter(order.map(|row| all[row]))),
                Targets::Values(all) => scored_texts(&tokenizer, &texts, &Vec::from_iter(order.map(|row| &all[row]))),
            }
        };
        let validation = self.validation_data.as_ref().map(|path| {
            let (table, columns) = self.labelled(path)?;
            tell_notes(path, table.notes());
            // It is scored in order, and so needs the least padding.
            dataset(&table, labels.targets(&table, &columns)?, path, true)
        });
        let (validation, training) = (validation.transpose()?, dataset(&table, targets, &self.data, false)?);
        Ok(Samples { training, validation, labels: Some(labels) })
    }

    /// A table of texts, and the names of its columns of labels.
    fn labelled(&self, path: &Path) -> Result<(TextTable, Vec<String>)> {
        let table = self.reading.table(path, self.text.iter().chain(&self.label))?.without_empty_rows()?;
        let columns = match &self.label[..] {
            [] => vec![table.label_column().map_err(|error| error.within("--label is needed"))?.to_owned()],
            names => names.to_vec(),
        };
        let texts = texts(&table, &self.text)?.0;
        for column in columns.iter().filter(|column| !table.has_lists(column)) {
            if table.column(column)? == texts {
                return Err(bad(path, "the texts are the labels; name the two columns with --text and --label"));
            }
        }
        Ok((table, columns))
    }

    pub fn text(&self, source: &Pretrained, as_version_1: bool) -> Result<Samples> {
        let flags = [
            ("--label", !self.label.is_empty()),
            ("--problem", self.problem.is_some()),
            ("--text", self.text.len() > 1),
        ];
        if let Some((flag, _)) = flags.iter().find(|(_, is_given)| *is_given) {
            let reason = "a language model learns to continue one text, and takes no labels or pairs";
            return Err(Error::new(ErrorKind::Argument, flag, reason));
        }
        let tokenizer = source.tokenizer()?;
        let cutting = |usual: usize| {
            tokenizer.clone().with_max_length(self.max_length.unwrap_or(tokenizer.max_length().min(usual)))
        };
        let dataset = |path: &PathBuf| {
            let may_have_answers = self.text.is_empty() && !as_version_1;
            if may_have_answers && let Some(found) = conversations::read(&self.reading, path)? {
                let template = if self.raw { None } else { source.chat_template(&tokenizer)? };
                let examples = Examples::new(source, &cutting(Examples::USUAL_LENGTH)?, template)?;
                return conversations::dataset(examples, found, path);
            }
            let blocks = self.blocks(source, &cutting(BLOCK_LENGTH)?, path, as_version_1)?;
            if *path == self.data {
                tell(format_args!("{} blocks of {} tokens", blocks.len(), blocks.x().shape()[1]));
            }
            Ok(blocks)
        };
        let (training, validation) = (dataset(&self.data)?, self.validation_data.as_ref().map(dataset).transpose()?);
        Ok(Samples { training, validation, labels: None })
    }

    /// A text file, or a table's column.
    fn blocks(&self, source: &Pretrained, tokenizer: &Tokenizer, path: &Path, as_version_1: bool) -> Result<Dataset> {
        let text = if self.reading.is_table(path, &self.text) {
            let table = self.reading.table(path, &self.text)?.without_empty_rows()?;
            tell_notes(path, table.notes());
            // A run that began with a checkpoint of version 1 goes on with the blocks that it had.
            if !as_version_1 {
                let (rows, end) = (texts_as_written(&table, self.text.first())?, source.end_token()?);
                return separate_texts(tokenizer, &rows, end).map_err(|error| error.within(path.display()));
            }
            texts(&table, &self.text)?.0.join("\n") + "\n"
        } else {
            self.reading.lines(path)?.map(|line| Ok(line? + "\n")).collect::<Result<String>>()?
        };
        if !path.is_file() {
            conversations::check_is_plain(&text, path)?;
        }
        running_text(tokenizer, &text).map_err(|error| error.within(path.display()))
    }

    pub fn images(&self, source: &Pretrained, as_version_1: bool) -> Result<Samples> {
        let flags = [
            ("--text", !self.text.is_empty()),
            ("--label", !self.label.is_empty()),
            ("--problem", self.problem.is_some()),
            ("--raw", self.raw),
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
        let labels = Labels { problem_type: ProblemType::SingleLabel, names: labels };
        Ok(Samples { training: contents.dataset()?, validation: validation.transpose()?, labels: Some(labels) })
    }
}

fn bad(path: &Path, reason: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Data, path.display(), reason)
}
