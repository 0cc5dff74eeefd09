//! From each token's label to entities, as the strategy `simple` of `transformers` groups them.

use tinsmith_layers::tensor::Result;

use super::Tokenizer;
use super::passages::{Passage, Span, read_each, softmax};
use crate::TokenClassifier;

/// The label of a token that is in no entity.
const OUTSIDE: &str = "O";
const MAX_OVERLAP: usize = 128;

/// A run of tokens with one label.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entity {
    /// Where it is. The score is the mean of its tokens' probabilities.
    pub span: Span,
    /// Such as `PER`, for tokens that are `B-PER` and `I-PER`.
    pub label: String,
}

/// A token's likeliest label.
struct Labelled<'a> {
    token: usize,
    label: &'a str,
    probability: f32,
}

impl TokenClassifier {
    /// Each text's entities, in order. It ends at the first error.
    ///
    /// Neighbouring tokens with the same label are one entity, unless the second is marked `B-`. A text that is too long
    /// for the model is read in windows that overlap by a quarter, or by 128 tokens if that is less.
    ///
    /// ```
    /// use tinsmith_models::{Pretrained, TokenClassifier};
    ///
    /// # let name = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/fixtures/tasks/bert-tokens");
    /// let source = Pretrained::open(name)?;
    /// let (tokenizer, model) = (source.tokenizer()?, source.load::<TokenClassifier>()?.model);
    /// for entities in model.entities(&tokenizer, ["The cat sat on the mat."]) {
    ///     entities?.iter().for_each(|entity| println!("{}: {}", entity.label, entity.span.text));
    /// }
    /// # Ok::<(), tinsmith_models::layers::tensor::Error>(())
    /// ```
    pub fn entities(
        &self,
        tokenizer: &Tokenizer,
        texts: impl IntoIterator<Item: AsRef<str>>,
    ) -> impl Iterator<Item = Result<Vec<Entity>>> {
        let window = [tokenizer.max_length(), MAX_OVERLAP.min(tokenizer.max_length() / 4)];
        let passages = texts.into_iter().map(move |text| Passage::new(tokenizer, None, text.as_ref(), window));
        read_each(tokenizer, self, passages, |passage, logits| {
            let mut entities = Vec::new();
            for (window, logits) in passage.windows.iter().zip(logits) {
                let rows = logits.chunks(self.labels().len()).skip(passage.own.start);
                let tokens = Vec::from_iter(window.clone().zip(rows).map(|(token, row)| self.likeliest(token, row)));
                entities.extend(grouped(passage, &tokens));
            }
            if passage.windows.len() > 1 { without_overlaps(entities) } else { entities }
        })
    }

    fn likeliest(&self, token: usize, logits: &[f32]) -> Labelled<'_> {
        let best = (0..logits.len()).fold(0, |best, class| if logits[class] > logits[best] { class } else { best });
        Labelled { token, label: &self.labels()[best], probability: softmax(logits)[best] }
    }
}

fn grouped(passage: &Passage, tokens: &[Labelled<'_>]) -> Vec<Entity> {
    fn kind(label: &str) -> &str {
        label.strip_prefix("B-").or_else(|| label.strip_prefix("I-")).unwrap_or(label)
    }
    let runs = tokens.chunk_by(|last, next| kind(last.label) == kind(next.label) && !next.label.starts_with("B-"));
    let entity = |run: &[Labelled<'_>]| {
        let label = run[0].label.split_once('-').map_or(run[0].label, |(_, kind)| kind);
        let score = run.iter().map(|token| token.probability).sum::<f32>() / run.len() as f32;
        let span = || passage.span(run[0].token, run[run.len() - 1].token, score);
        (label != OUTSIDE).then(|| Entity { span: span(), label: label.into() })
    };
    runs.filter_map(entity).collect()
}

/// Where two windows found something in the same place, the longer is kept, since the other may have been cut off.
fn without_overlaps(mut entities: Vec<Entity>) -> Vec<Entity> {
    entities.sort_by_key(|entity| entity.span.start);
    let merit = |entity: &Entity| (entity.span.end - entity.span.start, entity.span.score);
    let mut kept: Vec<Entity> = Vec::new();
    for entity in entities {
        match kept.last_mut().filter(|last| entity.span.start < last.span.end) {
            Some(last) if merit(&entity) > merit(last) => *last = entity,
            Some(_) => {}
            None => kept.push(entity),
        }
    }
    kept
}
