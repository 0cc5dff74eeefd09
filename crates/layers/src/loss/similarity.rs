//! Losses for learning embeddings, with the definitions and defaults of TensorFlow Addons.

use tinsmith_tensor::{DType, Error, ErrorKind, Keep, Result, Tensor};

use super::{Loss, Targets, paired};
use crate::options::options;

/// Draws like pairs together, and pushes the others at least a margin apart.
///
/// The predictions are the pairs' distances. A target is 1 for a like pair and 0 for any other.
#[derive(Clone, Debug)]
pub struct ContrastiveLoss {
    margin: f32,
}

impl Default for ContrastiveLoss {
    fn default() -> Self {
        Self::new(1.0)
    }
}

impl ContrastiveLoss {
    /// With this margin. The default is 1.
    pub fn new(margin: f32) -> Self {
        Self { margin }
    }
}

/// For each two embeddings of one class, asks that the nearest one of another class which is farther off be so by
/// a margin. If none is farther off, the farthest stands in.
///
/// The predictions are `[samples, features]` and the targets are class numbers. The loss is the mean over such
/// pairs in the batch, or 0 without any. Work and memory grow with the cube of the batch's size.
#[derive(Clone, Debug)]
pub struct TripletSemiHardLoss {
    margin: f32,
    squared: bool,
}

impl Default for TripletSemiHardLoss {
    fn default() -> Self {
        Self::new(1.0)
    }
}

impl TripletSemiHardLoss {
    /// With this margin. The default is 1.
    pub fn new(margin: f32) -> Self {
        Self { margin, squared: false }
    }

    options! {
        /// Whether the Euclidean distances are squared. Off by default.
        squared: bool => squared;
    }
}

/// For each embedding, asks that the nearest of another class be a margin beyond the farthest of its own.
///
/// The predictions are `[samples, features]` and the targets are class numbers.
#[derive(Clone, Debug)]
pub struct TripletHardLoss {
    margin: f32,
    squared: bool,
    soft: bool,
}

impl Default for TripletHardLoss {
    fn default() -> Self {
        Self::new(1.0)
    }
}

impl TripletHardLoss {
    /// With this margin. The default is 1.
    pub fn new(margin: f32) -> Self {
        Self { margin, squared: false, soft: false }
    }

    options! {
        /// Whether the Euclidean distances are squared. Off by default.
        squared: bool => squared;
        /// Whether a softplus takes the margin's place. Off by default.
        soft: bool => soft;
    }
}

impl Loss for ContrastiveLoss {
    fn targets(&self, _: usize) -> Targets {
        Targets::Shares
    }

    #[track_caller]
    fn per_sample(&self, distances: &Tensor, targets: &Tensor) -> Result<Tensor> {
        let (distances, alike) = paired("contrastive loss", distances, targets)?;
        let lack = (self.margin - &distances)?.maximum(0.0)?;
        ((&alike * distances.square())? + lack.square()? * (1.0 - &alike))?.mean(-1)
    }
}

impl Loss for TripletSemiHardLoss {
    #[track_caller]
    fn per_sample(&self, embeddings: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let Pairs { distances, positive, negative } = Pairs::new(embeddings, labels, self.squared)?;
        // The axes are the anchor, the positive and the negative.
        let to_negatives = distances.expand_dims(1)?;
        let farther = (to_negatives.greater(distances.expand_dims(2)?)? & negative.expand_dims(1))?;
        let nearest_farther = farther.select(&to_negatives, f32::MAX)?.min(-1)?;
        let farthest = negative.select(&distances, 0.0)?.max(Keep(-1))?;
        let chosen = farther.any(-1)?.select(nearest_farther, farthest)?;
        let losses = positive.select(((distances - chosen)? + self.margin)?.maximum(0.0)?, 0.0)?.sum(-1)?;
        let pairs = positive.cast(DType::F32)?.sum(..)?.maximum(1.0)?;
        losses * (labels.size() as f32 / pairs)
    }
}

impl Loss for TripletHardLoss {
    #[track_caller]
    fn per_sample(&self, embeddings: &Tensor, labels: &Tensor) -> Result<Tensor> {
        let Pairs { distances, positive, negative } = Pairs::new(embeddings, labels, self.squared)?;
        let nearest = negative.any(-1)?.select(negative.select(&distances, f32::MAX)?.min(-1)?, distances.max(-1)?)?;
        let gap = (positive.select(&distances, 0.0)?.max(-1)? - nearest)?;
        if self.soft { gap.softplus() } else { (gap + self.margin)?.maximum(0.0) }
    }
}

/// Each is `[samples, samples]`.
struct Pairs {
    distances: Tensor,
    /// Two samples of one class.
    positive: Tensor,
    negative: Tensor,
}

impl Pairs {
    #[track_caller]
    fn new(embeddings: &Tensor, labels: &Tensor, squared: bool) -> Result<Self> {
        let samples = match (embeddings.shape(), labels.shape()) {
            (&[samples, _], &[other] | &[other, 1]) if samples == other => samples,
            (ours, theirs) => {
                let reason = format!("it takes [samples, features] and a label for each, not {ours:?} and {theirs:?}");
                return Err(Error::new(ErrorKind::Shape, "triplet loss", reason));
            }
        };
        let x = embeddings.cast(DType::F32)?;
        let lengths = x.square()?.sum(Keep(-1))?;
        let squares = ((&lengths + lengths.transpose())? - x.matmul(&x.transpose()?)? * 2.0)?;
        let is_self = x.device().scope(|| Tensor::eye(samples))?.greater(0.0)?;
        // The root's slope at 0 is infinite.
        let touch = (squares.less_equal(0.0)? | &is_self)?;
        let apart = if squared { squares } else { touch.select(1.0, &squares)?.sqrt()? };
        let same = labels.reshape([samples, 1])?.equal(labels.reshape([1, samples])?)?;
        Ok(Self { distances: touch.select(0.0, apart)?, positive: (&same & !is_self)?, negative: (!same)? })
    }
}
