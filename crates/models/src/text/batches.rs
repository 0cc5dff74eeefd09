//! Batches of texts of like lengths, padded to few shapes, since each shape costs a plan.

use std::cmp::Reverse;

use tinsmith_layers::Layer;
use tinsmith_layers::tensor::watch::{self, Activity};
use tinsmith_layers::tensor::{Error, ErrorKind, Random, Result, Tensor};

use super::{Tokenizer, Tokens};
use crate::inference_for;

/// So many texts are sorted and predicted at a time, which is what keeps memory flat.
const WINDOW: usize = 4096;
/// The tokens in a batch to predict: enough to fill the device.
const CPU_TOKENS: usize = 2048;
const GPU_TOKENS: usize = 16_384;

impl Tokenizer {
    /// Internal: the length to which [`pad`](Self::pad) brings so many tokens: a multiple of 4, and above 32 one of
    /// four lengths for each doubling.
    #[doc(hidden)]
    pub fn padded_length(&self, tokens: usize) -> usize {
        let step = (tokens.checked_next_power_of_two().unwrap_or(0) / 8).max(4);
        tokens.clamp(1, self.max_length).next_multiple_of(step).min(self.max_length).max(tokens)
    }

    /// A batch as a model's `input_ids`, `attention_mask` and `token_type_ids`: `i32`s `[texts, length]` on the current
    /// device, padded at the end to one of a few lengths.
    #[track_caller]
    pub fn pad<'a>(&self, texts: impl IntoIterator<Item = &'a Tokens>) -> Result<[Tensor; 3]> {
        let texts = Vec::from_iter(texts);
        let length = self.padded_length(texts.iter().map(|text| text.ids.len()).max().unwrap_or(0));
        let [mut ids, mut mask, mut segments] = [self.pad_token, 0, 0].map(|fill| vec![fill; texts.len() * length]);
        for (row, text) in texts.iter().enumerate() {
            for (at, &id) in text.ids.iter().enumerate() {
                let place = row * length + at;
                (ids[place], mask[place], segments[place]) = (id, 1, text.segments.get(at).copied().unwrap_or(0));
            }
        }
        let tensor = |numbers| Tensor::from_vec(numbers, [texts.len(), length]);
        Ok([tensor(ids)?, tensor(mask)?, tensor(segments)?])
    }

    /// The places of the texts in each batch of one pass. Texts of like lengths go together, and one batch may be short.
    /// With a seed, the texts of each length and the batches are in random order; otherwise the longest come first.
    pub fn batches(&self, texts: &[Tokens], batch_size: usize, shuffle: Option<u64>) -> Vec<Vec<usize>> {
        let mut random = shuffle.map(Random::new);
        let mut draw = || random.as_mut().map_or(0, Random::next_u64);
        let mut order = Vec::from_iter(0..texts.len());
        order.sort_by_cached_key(|&text| (Reverse(self.padded_length(texts[text].ids.len())), draw()));
        let mut batches = Vec::from_iter(order.chunks(batch_size.max(1)).map(<[usize]>::to_vec));
        batches.sort_by_cached_key(|_| draw());
        batches
    }

    /// A model's output for each text, in the texts' order, such as a [`SentenceEncoder`](crate::SentenceEncoder)'s
    /// embedding or a [`BertClassifier`](crate::BertClassifier)'s logits. It ends at the first error.
    ///
    /// Texts are taken a few thousand at a time, so memory does not grow with their number. Batches shrink if the
    /// device runs out of it.
    pub fn predict<'a, I: IntoIterator<Item = Result<Tokens>>>(
        &'a self,
        model: &'a dyn Layer,
        texts: I,
    ) -> impl Iterator<Item = Result<Vec<f32>>> + use<'a, I> {
        self.outputs(model, texts, 2)
    }

    /// As `predict`, for a batch's output of this rank. Each text's part of it is flattened.
    pub(super) fn outputs<'a, I: IntoIterator<Item = Result<Tokens>>>(
        &'a self,
        model: &'a dyn Layer,
        texts: I,
        rank: usize,
    ) -> impl Iterator<Item = Result<Vec<f32>>> + use<'a, I> {
        let (mut texts, mut ready) = (Some(texts.into_iter().fuse()), Vec::new().into_iter());
        let mut budget = if inference_for(model).0.is_gpu() { GPU_TOKENS } else { CPU_TOKENS };
        std::iter::from_fn(move || {
            if ready.len() == 0 {
                let waiting = watch::span(Activity::Input);
                let window = texts.as_mut()?.take(WINDOW).collect::<Result<Vec<_>>>();
                drop(waiting);
                match window.and_then(|window| self.predict_window(model, &window, rank, &mut budget)) {
                    Ok(rows) => ready = rows.into_iter(),
                    Err(error) => return texts.take().map(|_| Err(error)),
                }
            }
            ready.next().map(Ok)
        })
    }

    fn predict_window(
        &self,
        model: &dyn Layer,
        texts: &[Tokens],
        rank: usize,
        budget: &mut usize,
    ) -> Result<Vec<Vec<f32>>> {
        let (device, mut context) = inference_for(model);
        let order = self.batches(texts, usize::MAX, None).concat();
        let (mut rest, mut outputs) = (&order[..], Vec::new());
        while let Some(&longest) = rest.first() {
            let length_of = |text: usize| self.padded_length(texts[text].ids.len());
            let room = (*budget / length_of(longest)).max(1);
            // One long text must not have a batch of short ones padded to its length.
            let alike = rest.iter().take(room).take_while(|&&text| 2 * length_of(text) >= length_of(longest));
            let (batch, after) = rest.split_at(alike.count());
            // A batch that is not full is filled up with repeats, to one of few sizes.
            let filled = batch.iter().cycle().take(batch.len().next_power_of_two().min(room));
            let run = || {
                let output = model.forward_all(&self.pad(filled.map(|&text| &texts[text]))?, &mut context)?.pop();
                let reason = "the model must give one vector for each text";
                let output = output.filter(|output| output.rank() == rank && output.size() > 0);
                let output = output.ok_or_else(|| Error::new(ErrorKind::Shape, "predict", reason))?;
                device.flush().map(|()| output)
            };
            match device.scope(run) {
                Ok(output) => {
                    outputs.push((batch, output));
                    rest = after;
                }
                Err(error) if error.kind() == ErrorKind::Memory && room > 1 => *budget /= 2,
                Err(error) => return Err(error),
            }
        }
        let mut rows = vec![Vec::new(); texts.len()];
        for (batch, output) in outputs {
            for (&text, row) in batch.iter().zip(output.to_vec::<f32>()?.chunks(output.size() / output.dim(0)?)) {
                rows[text] = row.into();
            }
        }
        Ok(rows)
    }
}
