//! Attention in blocks that stay in the cache.
//!
//! A block of scores is held transposed, a row for each key and a lane for each query. So the softmax needs no sums
//! across a vector, and keys and values are left factors, which need no packing.

mod backward;
mod forward;
mod single;
mod weights;

use std::ops::Range;

use tinsmith_graph::attention::{FEW_QUERIES, HIDING_BIAS, Scalars, Sizes, mask_and_keys};
use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::View;
use tinsmith_graph::layout::Layout;

use self::weights::Dropout;
use super::scratch::{Carver, Matrix, blocks, multiply};
use crate::backend::Engine;
use crate::frame::{Elements, Frame, Runnable};
use crate::simd::{Simd, transfer};

/// The most queries and keys in a block.
const QUERIES: usize = 64;
const KEYS: usize = 96;
/// The multiplications that are worth a task.
const TASK_WORK: usize = 1 << 19;

pub(crate) fn forward(inputs: &[View], args: &[Arg], outputs: &[View], engine: &Engine) -> Box<dyn Runnable> {
    let problem = Problem::new(inputs, &inputs[3..], args, outputs, engine);
    if problem.sizes.queries <= FEW_QUERIES {
        Box::new(single::Single(problem))
    } else {
        Box::new(forward::Forward(problem))
    }
}

pub(crate) fn backward(inputs: &[View], args: &[Arg], outputs: &[View], engine: &Engine) -> Box<dyn Runnable> {
    Box::new(backward::Backward(Problem::new(inputs, &inputs[5..], args, outputs, engine)))
}

struct Problem {
    sizes: Sizes,
    inputs: Vec<View>,
    mask: Option<View>,
    random_keys: Option<View>,
    args: Vec<Arg>,
    outputs: Vec<View>,
    simd: Simd,
}

/// Some neighbouring tokens of one head.
#[derive(Clone)]
struct Tokens {
    batch: usize,
    head: usize,
    range: Range<usize>,
}

impl Problem {
    fn new(inputs: &[View], rest: &[View], args: &[Arg], outputs: &[View], engine: &Engine) -> Self {
        let [mask, random_keys] = mask_and_keys(rest).map(|view| view.cloned());
        Self {
            sizes: Sizes::of([0, 1, 2].map(|index| &inputs[index].layout.shape[..])),
            inputs: inputs.to_vec(),
            mask,
            random_keys,
            args: args.to_vec(),
            outputs: outputs.to_vec(),
            simd: engine.simd,
        }
    }

    /// # Safety
    /// The frame is the kernel's.
    unsafe fn scalars(&self, frame: &Frame<'_>) -> Scalars {
        let given = Scalars::read(frame.args, &self.args);
        // SAFETY: the view has two packed words.
        let stored = self.random_keys.as_ref().map(|keys| unsafe { frame.view(keys).start.cast::<[u32; 2]>().read() });
        Scalars { random_keys: stored.unwrap_or(given.random_keys), ..given }
    }

    /// The most multiplications.
    fn work(&self) -> usize {
        self.sizes.scores().into_iter().fold(self.sizes.depth + self.sizes.value_depth, usize::saturating_mul)
    }

    /// Calls `work` for each of `count` parts of the whole, with scratch memory.
    fn each_part(&self, frame: &Frame<'_>, count: usize, work: &(dyn Fn(usize, *mut u32) + Sync)) {
        let tasks = (self.work() / TASK_WORK).clamp(1, count);
        frame.each_task(tasks, &|task, scratch| (task..count).step_by(tasks).for_each(|part| work(part, scratch)));
    }

    /// The blocks of keys that some of these queries may see.
    fn keys_for(&self, queries: &Tokens, scalars: &Scalars) -> impl Iterator<Item = Tokens> {
        let (batch, head) = (queries.batch, queries.head / self.sizes.group());
        let end = self.sizes.keys.min(scalars.offset + queries.range.end);
        blocks(end, KEYS).map(move |range| Tokens { batch, head, range })
    }

    fn dropout(&self, queries: &Tokens, keys: &Tokens, scalars: Scalars) -> Dropout {
        let row = (queries.batch * self.sizes.heads + queries.head) * self.sizes.queries + queries.range.start;
        Dropout { first_row: row as u32, first_key: keys.range.start as u32, scalars }
    }

    /// Reads a row for each token from an input.
    ///
    /// # Safety
    /// The frame is the kernel's, the input has these tokens, and `to` has room for them.
    unsafe fn read(&self, frame: &Frame<'_>, input: usize, tokens: &Tokens, to: Matrix) {
        let Layout { shape, strides, .. } = &self.inputs[input].layout;
        let first = element(frame, &self.inputs[input], [tokens.batch, tokens.range.start, tokens.head]);
        for row in 0..tokens.range.len() {
            let from = first.offset(row as isize * strides[1]);
            // SAFETY: as the caller promises.
            unsafe { transfer::read(self.simd, from, 1, to.at(row, 0).cast(), shape[3]) };
        }
    }

    /// An input's rows where they lie, if they are whole vectors of `f32`, and otherwise as read to `spare`.
    ///
    /// # Safety
    /// As for [`read`](Self::read). The result is only read.
    unsafe fn rows(&self, frame: &Frame<'_>, input: usize, tokens: &Tokens, spare: Matrix) -> Matrix {
        let view @ View { dtype, layout, .. } = &self.inputs[input];
        if let Ok(stride) = usize::try_from(layout.strides[1])
            && !dtype.is_narrow()
            && layout.shape[3].is_multiple_of(self.simd.width())
        {
            let first = element(frame, view, [tokens.batch, tokens.range.start, tokens.head]);
            return Matrix { start: first.start.cast(), stride };
        }
        // SAFETY: as the caller promises.
        unsafe { self.read(frame, input, tokens, spare) };
        spare
    }

    /// Reads an input's rows to `rows`, and their transpose to `columns`, with zeros in the lanes that are left.
    ///
    /// # Safety
    /// As for [`read`](Self::read), with room in both.
    unsafe fn read_transposed(&self, frame: &Frame<'_>, input: usize, tokens: &Tokens, [rows, columns]: [Matrix; 2]) {
        let depth = self.inputs[input].layout.shape[3];
        // SAFETY: as the caller promises.
        unsafe {
            self.read(frame, input, tokens, rows);
            if tokens.range.len() < QUERIES {
                columns.clear(depth);
            }
            rows.transpose_to(columns, [tokens.range.len(), depth]);
        }
    }

    /// Writes a row for each token to an output, which is `[batch, all_tokens, heads, depth]`.
    ///
    /// # Safety
    /// The frame is the kernel's, and these tokens of the output are the caller's.
    unsafe fn write(&self, frame: &Frame<'_>, output: usize, shape: &[usize], tokens: &Tokens, from: Matrix) {
        for (row, token) in tokens.range.clone().enumerate() {
            let at = ((tokens.batch * shape[1] + token) * shape[2] + tokens.head) * shape[3];
            let to = frame.view(&self.outputs[output]).offset(at as isize);
            // SAFETY: as the caller promises.
            unsafe { transfer::write(self.simd, from.at(row, 0).cast(), to, 1, shape[3]) };
        }
    }

    /// Sets the scores of the keys that a query may not see to -inf, and adds the bias to the others.
    ///
    /// # Safety
    /// The frame is the kernel's, and `scores` is `[keys, queries]`.
    unsafe fn hide(&self, frame: &Frame<'_>, queries: &Tokens, keys: &Tokens, offset: usize, scores: Matrix) {
        let Range { start: first, end } = queries.range;
        for (row, key) in keys.range.clone().enumerate() {
            // SAFETY: as the caller promises.
            let scores = unsafe { std::slice::from_raw_parts_mut(scores.at(row, 0), end - first) };
            let hidden = key.saturating_sub(offset).clamp(first, end) - first;
            scores[..hidden].fill(f32::NEG_INFINITY);
            let Some(mask) = &self.mask else { continue };
            let [by_query, by_key] = [2, 3].map(|axis| mask.layout.strides[axis]);
            let entries = element(frame, mask, [queries.batch, queries.head, first]).offset(key as isize * by_key);
            // SAFETY: the mask has the shape of the scores.
            let entry = |query: usize| unsafe { *entries.start.cast::<u32>().offset(query as isize * by_query) };
            if mask.dtype.is_float() {
                for (query, score) in scores.iter_mut().enumerate().skip(hidden) {
                    let bias = f32::from_bits(entry(query));
                    *score = if bias <= HIDING_BIAS { f32::NEG_INFINITY } else { *score + bias };
                }
                continue;
            }
            let is_hidden = |query: usize| entry(query) == 0;
            if by_query != 0 || is_hidden(0) {
                let masked = scores.iter_mut().enumerate().filter(|&(query, _)| is_hidden(query));
                masked.for_each(|(_, score)| *score = f32::NEG_INFINITY);
            }
        }
    }
}

/// The first element at these places along the first three axes.
fn element(frame: &Frame<'_>, view: &View, at: [usize; 3]) -> Elements {
    frame.view(view).offset(at.iter().zip(&view.layout.strides).map(|(&at, stride)| at as isize * stride).sum())
}
