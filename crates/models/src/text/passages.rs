//! Texts in which a model is to find spans. A long one is read in overlapping windows, so none of it is left out.

use std::iter::{from_fn, once, successors};
use std::ops::Range;

use tinsmith_layers::Layer;
use tinsmith_layers::tensor::watch::{self, Activity};
use tinsmith_layers::tensor::{Error, ErrorKind, Result};

use super::{Tokenizer, Tokens, failure};

/// So many passages are read at a time, which keeps memory flat.
const TOGETHER: usize = 1024;

/// A part of a text that a model has picked out.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Span {
    /// The number of characters before it. These are `char`s and not bytes, as in Python.
    pub start: usize,
    /// The number of characters up to its end.
    pub end: usize,
    /// Those characters, as the text has them.
    pub text: String,
    /// How sure the model is of it.
    pub score: f32,
}

/// A text's tokens with their places in it, after those of any question.
pub(super) struct Passage {
    text: String,
    /// The byte at which each character starts, and then the text's length.
    boundaries: Vec<usize>,
    pub encoding: tokenizers::Encoding,
    /// The tokens that are the text's own. The others go before and after each window.
    pub own: Range<usize>,
    /// Parts of `own`. A text with no tokens has none.
    pub windows: Vec<Range<usize>>,
}

impl Passage {
    /// Its windows have at most `length` tokens in all, and each repeats the last `overlap` of the one before.
    pub fn new(
        tokenizer: &Tokenizer,
        question: Option<&str>,
        text: &str,
        [length, overlap]: [usize; 2],
    ) -> Result<Self> {
        let encoding = match question {
            Some(question) => tokenizer.inner.encode_char_offsets((question, text), true),
            None => tokenizer.inner.encode_char_offsets(text, true),
        };
        let encoding = encoding.map_err(failure)?;
        let (sequences, ours) = (encoding.get_sequence_ids(), Some(usize::from(question.is_some())));
        let first = sequences.iter().position(|&sequence| sequence == ours).unwrap_or(0);
        let own = first..first + sequences.iter().filter(|&&sequence| sequence == ours).count();
        let room = length.saturating_sub(encoding.len() - own.len());
        if room == 0 && !own.is_empty() {
            let reason = format!("it leaves no room for the context among {length} tokens; shorten it");
            return Err(Error::new(ErrorKind::Data, "the question", reason));
        }
        let overlap = if overlap < room { overlap } else { room / 2 };
        let from = |start: usize| start..own.end.min(start + room);
        let next = |last: &Range<usize>| (last.end < own.end).then(|| from(last.end - overlap));
        let windows = successors((!own.is_empty()).then(|| from(own.start)), next).collect();
        let boundaries = text.char_indices().map(|(at, _)| at).chain(once(text.len())).collect();
        Ok(Self { text: text.into(), boundaries, encoding, own, windows })
    }

    /// From the start of one token to the end of another.
    pub fn span(&self, first: usize, last: usize, score: f32) -> Span {
        let offsets = self.encoding.get_offsets();
        let end = offsets[last].1.min(self.boundaries.len() - 1);
        let start = offsets[first].0.min(end);
        Span { start, end, text: self.text[self.boundaries[start]..self.boundaries[end]].into(), score }
    }

    fn input(&self, window: &Range<usize>) -> Tokens {
        let around = |all: &[u32]| [&all[..self.own.start], &all[window.clone()], &all[self.own.end..]].concat();
        Tokens {
            ids: around(self.encoding.get_ids()),
            segments: around(self.encoding.get_type_ids()),
            truncated: false,
        }
    }
}

/// What `decode` makes of each passage and the logits of each of its windows, in order. It ends at the first error.
/// A window's logits are a row for each token of its input, padding included.
pub(super) fn read_each<T>(
    tokenizer: &Tokenizer,
    model: &dyn Layer,
    passages: impl Iterator<Item = Result<Passage>>,
    decode: impl Fn(&Passage, &[Vec<f32>]) -> T,
) -> impl Iterator<Item = Result<T>> {
    let (mut passages, mut done) = (passages.fuse(), 0);
    let mut read_some = move || {
        let waiting = watch::span(Activity::Input);
        let some = passages.by_ref().take(TOGETHER).collect::<Result<Vec<_>>>()?;
        drop(waiting);
        let inputs = some.iter().flat_map(|passage| passage.windows.iter().map(|window| Ok(passage.input(window))));
        let (mut outputs, mut results) = (tokenizer.outputs(model, inputs, 3), Vec::new());
        for passage in &some {
            let logits = outputs.by_ref().take(passage.windows.len()).collect::<Result<Vec<_>>>()?;
            done += 1;
            if !logits.iter().flatten().all(|logit| logit.is_finite()) {
                let reason = "its logits are not finite: the weights are damaged, or the model overflows in f16";
                return Err(Error::new(ErrorKind::Data, format!("sample {done}"), reason));
            }
            results.push(decode(passage, &logits));
        }
        Ok(results)
    };
    let (mut ready, mut has_failed) = (Vec::new().into_iter(), false);
    from_fn(move || {
        if ready.len() == 0 && !has_failed {
            match read_some() {
                Ok(results) => ready = results.into_iter(),
                Err(error) => {
                    has_failed = true;
                    return Some(Err(error));
                }
            }
        }
        ready.next().map(Ok)
    })
}

pub(super) fn softmax(logits: &[f32]) -> Vec<f32> {
    let greatest = logits.iter().copied().fold(f32::MIN, f32::max);
    let powers = Vec::from_iter(logits.iter().map(|logit| (logit - greatest).exp()));
    let sum: f32 = powers.iter().sum();
    powers.into_iter().map(|power| power / sum).collect()
}
