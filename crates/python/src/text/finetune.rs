//! Fine-tuning of a language model on examples, or of a classifier on texts with labels.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use tinsmith::data::{Dataset, TextTable};
use tinsmith::finetune::{Example, Examples, FineTuner, held_for_training, labelled_texts};
use tinsmith::layers::{Precision, set_seed};
use tinsmith::models::{Architecture, BertClassifier, LanguageModel, ModelKind, Pretrained, ProblemType, Tokenizer};
use tinsmith::tensor::{self as engine, Error, ErrorKind};
use tinsmith::train::callbacks::{Callback, Run};
use tinsmith::train::{Fit, save_or_rescue};

use super::{by_keyword, check_signals, choose_device, refusal, warn, with_changes};
use crate::error::Result;

/// A language model's samples are long.
const SAMPLES_A_BATCH: usize = 8;

/// For a language model, lines of JSON and no labels. For a classifier, texts and the name of each one's label.
type Data = (Vec<String>, Option<Vec<String>>);

/// Each score after each epoch.
type Scores = BTreeMap<String, Vec<f64>>;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub struct Settings {
    out: PathBuf,
    lora: Option<usize>,
    quantize: Option<i64>,
    adapter: Option<PathBuf>,
    /// By default, only for a GGUF file.
    saves_adapter: Option<bool>,
    epochs: usize,
    batch_size: Option<usize>,
    learning_rate: Option<f64>,
    max_length: Option<usize>,
    raw: bool,
    precision: String,
    seed: Option<u64>,
    device: Option<String>,
    verbose: bool,
}

#[pyfunction]
pub fn finetune(
    py: Python<'_>,
    model: PathBuf,
    training: Data,
    validation: Option<Data>,
    settings: &Bound<'_, PyAny>,
) -> Result<Scores> {
    let settings: Settings = settings.extract().map_err(|error| by_keyword(py, error))?;
    let data = [("data", Some(&training)), ("validation_data", validation.as_ref())];
    let data = Vec::from_iter(data.into_iter().filter_map(|(name, data)| Some((name, data?))));
    Ok(py.detach(|| {
        let source = with_changes(Pretrained::open(model)?, settings.quantize, settings.adapter.as_deref())?;
        match (source.kind(), &training.1) {
            (ModelKind::LanguageModel, None) => settings.language_model(source, &data),
            (ModelKind::TextEncoder, Some(_)) => settings.classifier(source, &data),
            (ModelKind::LanguageModel, Some(_)) => Err(refusal("labels", "a language model takes none")),
            (ModelKind::TextEncoder, None) => Err(refusal("labels", "an encoder such as BERT needs one for each text")),
            _ => Err(refusal("the model", "it must be a language model such as Llama, or an encoder such as BERT")),
        }
    })?)
}

impl Settings {
    fn language_model(&self, source: Pretrained, data: &[(&str, &Data)]) -> engine::Result<Scores> {
        let tokenizer = source.tokenizer()?;
        let length = self.max_length.unwrap_or(tokenizer.max_length().min(Examples::USUAL_LENGTH));
        let tokenizer = tokenizer.with_max_length(length)?;
        let template = if self.raw { None } else { source.chat_template(&tokenizer)? };
        let dataset = |&(name, (lines, _)): &(&str, &Data)| {
            let mut examples = Examples::new(&source, &tokenizer, template.clone())?;
            for (at, line) in lines.iter().enumerate() {
                let added = Example::from_json(line).and_then(|example| examples.add(&example));
                added.map_err(|error| error.within(format_args!("{name}[{at}]")))?;
            }
            examples.notes().iter().try_for_each(|note| warn(&format!("{name}: {note}")))?;
            examples.dataset().map_err(|error| error.within(name))
        };
        let datasets = data.iter().map(dataset).collect::<engine::Result<Vec<_>>>()?;
        self.train::<LanguageModel>(source, &datasets, Some(SAMPLES_A_BATCH))
    }

    fn classifier(&self, source: Pretrained, data: &[(&str, &Data)]) -> engine::Result<Scores> {
        let tokenizer = self.max_length.into_iter().try_fold(source.tokenizer()?, Tokenizer::with_max_length)?;
        // The labels are read as a table's column is.
        let table = |name: &str, labels: &Option<Vec<String>>| {
            let column = name.replace("data", "labels");
            TextTable::of_list(name, &column, labels.as_deref().unwrap_or_default()).map(|table| (table, column))
        };
        let (mut training, column) = table(data[0].0, &data[0].1.1)?;
        let labels = source.own_labels_or(training.classes(&column)?);
        training.notes().iter().try_for_each(|note| warn(note))?;
        let dataset = |&(name, (texts, names)): &(&str, &Data)| {
            let texts = texts.iter().map(|text| tokenizer.encode(text)).collect::<engine::Result<Vec<_>>>()?;
            if let cut @ 1.. = texts.iter().filter(|text| text.truncated).count() {
                warn(&format!("{name}: texts that were cut to {} tokens: {cut}", tokenizer.max_length()))?;
            }
            let (table, column) = table(name, names)?;
            labelled_texts(&tokenizer, &texts, &table.class_numbers(&column, &labels)?)
        };
        let datasets = data.iter().map(dataset).collect::<engine::Result<Vec<_>>>()?;
        if labels.len() < 2 {
            return Err(refusal("labels", "a classifier needs at least two different labels"));
        }
        let source = source.with_labels(labels)?.with_problem_type(ProblemType::SingleLabel);
        self.train::<BertClassifier>(source, &datasets, None)
    }

    /// On the first data set, with any other for validation.
    fn train<M: Architecture>(
        &self,
        source: Pretrained,
        datasets: &[Dataset],
        usual_batch_size: Option<usize>,
    ) -> engine::Result<Scores> {
        let precision: Precision = self.precision.parse()?;
        let (is_lora, saves_adapter) =
            (self.lora.is_some() || self.adapter.is_some(), self.saves_adapter.unwrap_or(source.is_gguf()));
        let source = held_for_training(source, is_lora, saves_adapter, precision)?;
        if saves_adapter { source.check_save_adapter(&self.out) } else { source.check_save::<M>(&self.out) }?;
        self.seed.into_iter().for_each(set_seed);
        // The loader's notes would only say that a new head needs training.
        let model = choose_device(self.device.as_deref())?.scope(|| source.load::<M>())?.model;
        let mut tuner = FineTuner::new(model).precision(precision);
        tuner = self.batch_size.or(usual_batch_size).into_iter().fold(tuner, FineTuner::batch_size);
        tuner = self.learning_rate.into_iter().fold(tuner, FineTuner::learning_rate);
        tuner = self.lora.into_iter().fold(tuner, FineTuner::lora);
        let fit = datasets[1..].iter().fold(tuner.fit(&datasets[0])?, Fit::validation_data);
        let history = fit.epochs(self.epochs).verbose(self.verbose).interruptible(false).callback(Signals).run()?;

        let model = tuner.finish_unmerged();
        for (path, weight) in model.named_params().into_iter().filter(|(_, weight)| weight.is_trainable()) {
            if !weight.value().is_finite()?.all(..)?.item::<bool>()? {
                let reason = "training made it NaN or infinite, so nothing was saved. Lower the learning rate";
                return Err(Error::new(ErrorKind::NotFinite, path, reason));
            }
        }
        let save = |folder: &Path| match saves_adapter {
            true => source.save_adapter(&model, folder),
            false => source.save(&model, folder),
        };
        save_or_rescue(&self.out, [], save)?;
        let names = ["loss", "accuracy", "val_loss", "val_accuracy"].into_iter();
        Ok(names.filter_map(|name| Some((name.into(), history.get(name).ok()?))).collect())
    }
}

struct Signals;

impl Callback for Signals {
    fn on_batch_end(&mut self, _: &mut Run<'_>) -> engine::Result<()> {
        check_signals()
    }
}
