//! A loaded model that answers or continues each prompt.

use std::path::PathBuf;

use pyo3::prelude::*;
use tinsmith::models::{
    Chat, ChatTemplate, Generation, LanguageModel, ModelKind, Pretrained, Sampling, Stop, T5, Tokenizer,
};
use tinsmith::tensor as engine;

use super::{by_keyword, check_signals, choose_device, load, refusal, warn, with_changes, with_precision};
use crate::error::Result;

#[pyclass(module = "tinsmith", frozen)]
pub struct Generator {
    tokenizer: Tokenizer,
    model: Model,
}

enum Model {
    Chat(Box<LanguageModel>, Box<ChatTemplate>),
    Plain(Box<LanguageModel>),
    T5(Box<T5>),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings {
    system: Option<String>,
    max_new_tokens: usize,
    temperature: Option<f32>,
    top_k: Option<usize>,
    top_p: Option<f32>,
    repetition_penalty: f32,
    seed: u64,
}

#[pymethods]
impl Generator {
    #[new]
    fn new(
        py: Python<'_>,
        model: PathBuf,
        adapter: Option<PathBuf>,
        quantize: Option<i64>,
        raw: bool,
        precision: Option<&str>,
        device: Option<&str>,
    ) -> Result<Self> {
        Ok(py.detach(|| -> engine::Result<Self> {
            let (device, source) = (choose_device(device)?, Pretrained::open(model)?);
            let source = with_precision(with_changes(source, quantize, adapter.as_deref())?, precision)?;
            if source.kind() == ModelKind::EncoderDecoder {
                return Ok(Self {
                    tokenizer: source.tokenizer()?,
                    model: Model::T5(Box::new(load(&source, &device)?)),
                });
            }
            let (tokenizer, model) = source.tokenizer_beside(|| load(&source, &device).map(Box::new))?;
            let model = match if raw { None } else { source.chat_template(&tokenizer)? } {
                Some(template) => Model::Chat(model, template.into()),
                None => Model::Plain(model),
            };
            Ok(Self { tokenizer, model })
        })?)
    }

    fn generate(&self, py: Python<'_>, prompts: Vec<String>, settings: &Bound<'_, PyAny>) -> Result<Vec<String>> {
        let settings: Settings = settings.extract().map_err(|error| by_keyword(py, error))?;
        Ok(py.detach(|| self.texts(&prompts, &settings))?)
    }
}

impl Generator {
    fn texts(&self, prompts: &[String], settings: &Settings) -> engine::Result<Vec<String>> {
        let &Settings { max_new_tokens, temperature, top_k, top_p, repetition_penalty, seed, .. } = settings;
        let sampling = Sampling::from_options(temperature, top_k, top_p).repetition_penalty(repetition_penalty);
        sampling.check()?;
        if settings.system.is_some() && !matches!(self.model, Model::Chat(..)) {
            return Err(refusal("system", "it needs a model with a chat template, and not `raw`"));
        }
        let (mut texts, mut stops) = (Vec::new(), Vec::new());
        for (prompt, at) in prompts.iter().zip(0..) {
            let made = self.text(prompt, settings, &sampling.clone().seed(seed.wrapping_add(at)));
            let (text, stop) = made.map_err(|error| error.within(format_args!("prompts[{at}]")))?;
            texts.push(text);
            stops.extend(stop);
        }
        let count = |wanted| stops.iter().filter(|&&stop| stop == wanted).count();
        if let full @ 1.. = count(Stop::ContextFull) {
            warn(&format!("texts that stopped early, since the model's context was full: {full}"))?;
        }
        // A text that is only continued has no end of its own to miss.
        if let (cut @ 1.., Model::Chat(..)) = (count(Stop::MaxNewTokens), &self.model) {
            warn(&format!("answers that were cut at max_new_tokens={max_new_tokens}: {cut}"))?;
        }
        Ok(texts)
    }

    fn text(&self, prompt: &str, settings: &Settings, sampling: &Sampling) -> engine::Result<(String, Option<Stop>)> {
        let most = settings.max_new_tokens;
        let follow = |before: &[u32], mut generation: Generation<'_>| {
            let tokens = generation.by_ref().map(|token| check_signals().and(token));
            let text = self.tokenizer.stream(before, tokens).collect::<engine::Result<_>>()?;
            Ok((text, generation.stop()))
        };
        match &self.model {
            Model::Chat(model, template) => {
                let mut chat = settings.system.iter().fold(Chat::new(model, template), Chat::system);
                chat.reply(prompt, most, sampling, |_| check_signals()).map(|reply| (reply.text, Some(reply.stop)))
            }
            Model::Plain(model) => {
                let tokens = self.tokenizer.encode_whole(prompt)?;
                follow(&tokens, model.generate(&tokens, most, sampling)?)
            }
            Model::T5(model) => follow(&[], model.generate(&self.tokenizer.encode_whole(prompt)?, most, sampling)?),
        }
    }
}
