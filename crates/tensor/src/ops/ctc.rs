//! The loss of connectionist temporal classification.

use crate::{DType, Result, Tensor};

/// The log-probability of what cannot happen. It is Keras's, and finite so that gradients are too.
const IMPOSSIBLE: f32 = -1e5;

impl Tensor {
    /// The CTC loss of each sequence, as `f32`, for logits `[batch, steps, classes]` and `i32` labels `[batch, length]`.
    ///
    /// Only the first `label_lengths` labels and `logit_lengths` steps of a sequence count, and `blank` is the class
    /// that stands for no label. As in Keras, labels that need more steps than there are give a loss of about 10⁵.
    /// A label or a length that is out of range is an error at the next read.
    #[track_caller]
    pub fn ctc_loss(&self, labels: &Self, label_lengths: &Self, logit_lengths: &Self, blank: usize) -> Result<Self> {
        let name = "ctc_loss";
        let (&[batch, steps, classes], &[rows, length]) = (self.shape(), labels.shape()) else {
            let reason =
                format!("logits must be [batch, steps, classes], and labels {:?} [batch, length]", labels.shape());
            return Err(self.misfit(name, reason));
        };
        if rows != batch || label_lengths.shape() != [batch] || logit_lengths.shape() != [batch] {
            return Err(self.misfit(name, format!("the labels and both lengths must be given for {batch} sequences")));
        }
        if blank >= classes {
            return Err(self.misfit(name, format!("the blank, {blank}, is not among its {classes} classes")));
        }
        for operand in [labels, label_lengths, logit_lengths] {
            self.same_device(name, operand)?;
        }
        let label_lengths = label_lengths.in_range(name, "label length", length + 1)?.expand_dims(1)?;
        let logit_lengths = logit_lengths.in_range(name, "logit length", steps + 1)?.expand_dims(1)?;
        let counts = Self::positions(&self.device, &[length]).less(&label_lengths)?;
        let labels = counts.select(labels, blank as i32)?.in_range(name, "label", classes)?;

        // A path's states are the labels, with a blank before each and after the last.
        let states = 2 * length + 1;
        let symbols =
            labels.expand_dims(2)?.pad([(0, 0), (0, 0), (1, 0)], blank as i32)?.reshape([batch, 2 * length])?;
        let symbols = symbols.pad([(0, 0), (0, 1)], blank as i32)?;
        let may_skip = symbols.not_equal(symbols.delayed(2, blank as i32))?;
        let wanted = symbols.expand_dims(1)?.broadcast_to([batch, steps, states])?;
        let emissions = self.cast(DType::F32)?.log_softmax(2)?.take_along_axis(&wanted, 2)?;

        // The log-probability of all the paths that are in each state.
        let places = symbols.positions_along(1);
        let mut paths = places.equal(0)?.select(0.0, IMPOSSIBLE)?;
        for (step, emission) in emissions.unstack(1)?.into_iter().enumerate() {
            let skipping = may_skip.select(paths.delayed(2, IMPOSSIBLE), IMPOSSIBLE)?;
            let arriving = Self::stack([&paths, &paths.delayed(1, IMPOSSIBLE)?, &skipping], 2)?.logsumexp(2)?;
            paths = logit_lengths.greater(step as i32)?.select(arriving + emission, &paths)?;
        }
        let last = (label_lengths * 2)?;
        let is_final = (places.equal(&last)? | places.equal(&last - 1))?;
        is_final.select(&paths, f32::NEG_INFINITY)?.logsumexp(1)? * -1.0
    }

    /// A matrix with its columns moved to the right, and `fill` in those that were left.
    #[track_caller]
    fn delayed(&self, by: usize, fill: impl crate::Operand) -> Result<Self> {
        self.pad([(0, 0), (by, 0)], fill)?.slice(1, ..self.shape()[1])
    }
}
