//! From the logits of starts and ends to an answer, as the pipeline of `transformers` 4 chooses it.

use std::collections::HashMap;
use std::ops::Range;

use tinsmith_layers::tensor::Result;

use super::Tokenizer;
use super::passages::{Passage, Span, read_each, softmax};
use crate::QuestionAnswerer;

/// The tokens in a window, and those that two windows share. Models for SQuAD are trained with these.
const MAX_WINDOW: usize = 384;
const MAX_OVERLAP: usize = 128;
const MAX_ANSWER_TOKENS: usize = 15;
/// So many of each window's likeliest spans count.
const CANDIDATES: usize = 12;

impl QuestionAnswerer {
    /// For each question and its context, the whole words of the context that most likely answer it. There is none
    /// if either is empty. It ends at the first error.
    ///
    /// A long context is read in overlapping windows. The score adds up the probabilities of the likeliest spans that
    /// have the answer's words, in every window, and so may pass 1.
    ///
    /// ```
    /// use tinsmith_models::{Pretrained, QuestionAnswerer};
    ///
    /// # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/fixtures/tasks/bert-answers");
    /// let source = Pretrained::open(name)?;
    /// let (tokenizer, model) = (source.tokenizer()?, source.load::<QuestionAnswerer>()?.model);
    /// for answer in model.answers(&tokenizer, [("Who sat?", "The cat sat on the mat.")]) {
    ///     println!("{:?}", answer?.map(|span| span.text));
    /// }
    /// # Ok::<(), tinsmith_models::layers::tensor::Error>(())
    /// ```
    pub fn answers(
        &self,
        tokenizer: &Tokenizer,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> impl Iterator<Item = Result<Option<Span>>> {
        let length = tokenizer.max_length().min(MAX_WINDOW);
        let passages = pairs.into_iter().zip(1..).map(move |((question, context), number): (_, usize)| {
            let (question, context) = (question.as_ref(), context.as_ref());
            let context = if [question, context].iter().any(|text| text.trim().is_empty()) { "" } else { context };
            Passage::new(tokenizer, Some(question), context, [length, MAX_OVERLAP.min(length / 2)])
                .map_err(|error| error.within(format_args!("sample {number}")))
        });
        read_each(tokenizer, self, passages, |passage, logits| {
            let windows = passage.windows.iter().zip(logits);
            likeliest(windows.flat_map(|(window, logits)| candidates(passage, window, logits)))
        })
    }
}

/// A window's likeliest spans, the best first, each widened to whole words.
fn candidates(passage: &Passage, window: &Range<usize>, logits: &[f32]) -> Vec<Span> {
    // The input's first token stands for "no answer here". It takes its share of the probability, and is never chosen.
    let [starts, ends] = [0, 1].map(|side| {
        let places = (0..passage.own.start.min(1)).chain(passage.own.start..passage.own.start + window.len());
        let mut probabilities = softmax(&Vec::from_iter(places.map(|place| logits[2 * place + side])));
        probabilities.split_off(probabilities.len() - window.len())
    });
    let mut spans = Vec::new();
    for (first, start) in starts.iter().enumerate() {
        let lasts = ends.iter().enumerate().skip(first).take(MAX_ANSWER_TOKENS);
        spans.extend(lasts.map(|(last, end)| (window.start + first, window.start + last, start * end)));
    }
    spans.sort_by(|a, b| b.2.total_cmp(&a.2));
    let words = passage.encoding.get_word_ids();
    let widened = |&(first, last, score): &(usize, usize, f32)| {
        let first = window.clone().find(|&token| words[token] == words[first]).unwrap_or(first);
        passage.span(first, window.clone().rfind(|&token| words[token] == words[last]).unwrap_or(last), score)
    };
    spans.iter().take(CANDIDATES).map(widened).collect()
}

/// Spans with the same words are one answer, in the place of the first.
fn likeliest(spans: impl Iterator<Item = Span>) -> Option<Span> {
    let (mut answers, mut places) = (Vec::<Span>::new(), HashMap::new());
    for span in spans {
        let place = *places.entry(span.text.to_lowercase()).or_insert(answers.len());
        match answers.get_mut(place) {
            Some(answer) => answer.score += span.score,
            None => answers.push(span),
        }
    }
    answers.into_iter().reduce(|best, answer| if answer.score > best.score { answer } else { best })
}
