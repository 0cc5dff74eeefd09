//! `tinsmith classify`.

mod spans;

use std::path::PathBuf;

use tinsmith::data::{Predictions, TextTable};
use tinsmith::models::{
    Architecture, BertClassifier, ModelKind, Pretrained, ProblemType, ResNet, TextTask, Tokenizer, Tokens, ViT,
};
use tinsmith::ndarray::Axis;
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};

use crate::data::{Reading, open, tokens};
use crate::output::{check_destination, ending, tell_notes};
use crate::pretrained::{Model, with_outputs};
use crate::progress::Progress;

const IMAGES_A_BATCH: usize = 16;

const MODEL: &str = "A Hugging Face name, such as dslim/bert-base-NER, or a folder with config.json and safetensors";

#[derive(clap::Args)]
#[command(mut_arg("name", |it| it.help(MODEL)))]
pub struct Arguments {
    /// A table (CSV, TSV, JSON Lines, Parquet or .xlsx), or a .txt file with a text on each line; for ResNet or ViT, an image or a folder of them
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Where to write each sample's score for each label, and the predicted label; or, for a model that finds spans,
    /// a row for each entity or answer
    #[arg(long, value_name = "FILE.csv")]
    out: PathBuf,
    /// The table's column of texts. Give it twice for a model that takes pairs,
    /// such as a question and its context [default: text, sentence, or the only one with words]
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub model: Model,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    ending(&arguments.out, &["csv"])?;
    check_destination(&arguments.out, [&*arguments.data])?;
    let (source, mut logits) = (arguments.model.open()?, Vec::new());
    let files = match (source.kind(), source.text_task()) {
        (_, Some(TextTask::TokenClassification)) => return arguments.entities(&source),
        (_, Some(TextTask::QuestionAnswering)) => return arguments.answers(&source),
        (ModelKind::ImageClassifier, _) => arguments.images::<ResNet>(&source, &mut logits)?,
        (ModelKind::VisionTransformer, _) => arguments.images::<ViT>(&source, &mut logits)?,
        _ => arguments.texts(&source, &mut logits).map(|()| Vec::new())?,
    };
    let labels = source.labels();
    let shape = [logits.len() / labels.len(), labels.len()];
    let scores =
        Device::cpu().scope(|| source.score_activation().apply(&Tensor::from_vec(logits, shape)?)?.to_array())?;
    let (table, problem_type) = (Predictions::new().files(&files), source.problem_type());
    if problem_type == ProblemType::Regression && labels.len() > 1 {
        let columns = Vec::from_iter(scores.axis_iter(Axis(1)).map(|column| column.to_owned()));
        return labels
            .iter()
            .zip(&columns)
            .fold(table, |table, (name, column)| table.output(name, column))
            .write(&arguments.out);
    }
    table
        .output("score", &scores)
        .classes(labels)
        .multi_label(problem_type == ProblemType::MultiLabel)
        .write(&arguments.out)
}

impl Arguments {
    fn texts(&self, source: &Pretrained, logits: &mut Vec<f32>) -> Result<()> {
        let tokenizer = source.tokenizer()?;
        let texts = tinsmith::profile::waiting_for_input(|| self.read_texts(&tokenizer))?;
        let (model, total) = (self.model.load::<BertClassifier>(source)?, Some(texts.len()));
        with_outputs((&tokenizer, &model), texts.into_iter().map(Ok), total, |rows| {
            for row in rows {
                logits.extend(row?);
            }
            Ok(())
        })
    }

    fn read_texts(&self, tokenizer: &Tokenizer) -> Result<Vec<Tokens>> {
        if self.is_lines() {
            return self.reading.lines(&self.data)?.map(|line| tokenizer.encode(&line?)).collect();
        }
        tokens(&self.table(&self.text)?, &self.text, tokenizer)
    }

    /// Whether the data is a text on each line, and not a table.
    fn is_lines(&self) -> bool {
        ending(&self.data, &["txt"]).is_ok() && !self.reading.is_table(&self.data, &self.text)
    }

    fn table(&self, columns: &[String]) -> Result<TextTable> {
        self.reading.table(&self.data, columns).inspect(|table| tell_notes(&self.data, table.notes()))
    }

    /// Returns each image's file.
    fn images<M: Architecture>(&self, source: &Pretrained, logits: &mut Vec<f32>) -> Result<Vec<String>> {
        if !self.text.is_empty() {
            return Err(Error::new(ErrorKind::Argument, "--text", "this model takes images"));
        }
        let processor = source.image_processor()?;
        let reader = (Reader::new().stream_above(0))
            .prepare_images(processor.shape(), move |pixels, height, width| processor.prepare(pixels, height, width));
        let contents = open(&reader, &self.data, Purpose::Predict)?;
        let model = self.model.load::<M>(source)?;
        let mut progress = Progress::new("images", Some(contents.files.len()));
        for batch in contents.inputs.batches(IMAGES_A_BATCH) {
            let output = model.forward_all(&batch?, &mut Context::inference().precision(self.model.precision()))?;
            for row in output[0].to_vec::<f32>()?.chunks(source.labels().len()) {
                logits.extend(progress.count(row)?);
            }
        }
        progress.finish();
        Ok(contents.files)
    }
}
