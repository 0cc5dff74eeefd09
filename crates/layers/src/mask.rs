//! What travels with a tensor from layer to layer: its mask, and the logits that it was made from.

use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

/// What layers attach to a tensor.
#[derive(Clone, Default)]
struct Notes {
    mask: Option<Tensor>,
    logits: Option<Logits>,
}

#[derive(Clone)]
struct Logits {
    values: Tensor,
    activation: OutputActivation,
    /// The id of the probabilities. A gradient's input gets a copy of the notes under another id, and a loss must not
    /// reach behind that.
    of: u64,
}

/// Gives a [`Tensor`] a mask for padded sequences. The prelude brings it into scope.
///
/// As in Keras, a mask travels with the tensor. Layers that keep the steps pass it on; recurrent, attention and
/// averaging layers and losses heed it. Tensor operations ignore it, and a new tensor has none.
pub trait Masked {
    /// Which steps of a batch of sequences are real and not padding, if a layer has said so: bools, in this tensor's
    /// shape less its last axis.
    fn mask(&self) -> Option<&Tensor>;

    /// This tensor with another [`mask`](Self::mask), or none. A layer of your own passes its input's on with
    /// `y.with_mask(x.mask())`.
    #[must_use]
    fn with_mask(self, mask: Option<&Tensor>) -> Tensor;
}

impl Masked for Tensor {
    #[inline]
    fn mask(&self) -> Option<&Tensor> {
        self.attachment::<Notes>()?.mask.as_ref()
    }

    #[inline]
    fn with_mask(self, mask: Option<&Tensor>) -> Tensor {
        if mask.is_none() && self.mask().is_none() {
            return self;
        }
        let logits = self.attachment::<Notes>().and_then(|notes| notes.logits.clone());
        self.with_attachment(Notes { mask: mask.cloned(), logits })
    }
}

/// Internal: an activation that turns logits into probabilities.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputActivation {
    /// Along the last axis, to `f32`s.
    Softmax,
    /// Of each element.
    Sigmoid,
}

impl OutputActivation {
    /// The probabilities, which remember their logits so that a cross-entropy can use those and lose no precision.
    #[track_caller]
    pub(crate) fn apply(self, logits: &Tensor) -> Result<Tensor> {
        let probabilities = match self {
            Self::Softmax => logits.cast(DType::F32)?.softmax(-1)?,
            Self::Sigmoid => logits.sigmoid()?,
        };
        let logits = Logits { values: logits.clone(), activation: self, of: probabilities.id() };
        Ok(probabilities.with_attachment(Notes { mask: None, logits: Some(logits) }))
    }

    /// The logits, if these probabilities came straight from this activation.
    pub fn logits_of(self, probabilities: &Tensor) -> Option<&Tensor> {
        let logits = probabilities.attachment::<Notes>()?.logits.as_ref()?;
        (logits.activation == self && logits.of == probabilities.id()).then_some(&logits.values)
    }
}

/// The mask of `x`, if it has one, checked to be bools in the shape of `x` less its last axis.
#[track_caller]
pub(crate) fn of_steps(x: &Tensor) -> Result<Option<&Tensor>> {
    let Some(mask) = x.mask() else { return Ok(None) };
    if mask.dtype() != DType::Bool || x.shape().split_last().is_none_or(|(_, steps)| steps != mask.shape()) {
        let (shape, dtype, input) = (mask.shape(), mask.dtype(), x.shape());
        let reason = format!("it must be bools in the shape of {input:?} less its last axis, not {shape:?} {dtype}");
        return Err(Error::new(ErrorKind::Shape, "mask", reason));
    }
    Ok(Some(mask))
}

/// As [`of_steps`], with a last axis of size 1, so that it broadcasts to `x`.
#[track_caller]
pub(crate) fn along_features(x: &Tensor) -> Result<Option<Tensor>> {
    of_steps(x)?.map(|mask| mask.expand_dims(-1)).transpose()
}
