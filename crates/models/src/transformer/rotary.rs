//! Rotary positions (Su and others, 2021), in which element `i` of a head pairs with element `i + depth / 2`.

use tinsmith_layers::tensor::{Result, Tensor};

use super::TransformerConfig;

/// The cosines and sines for a run of positions, each `[positions, 1, 2, depth / 2]`.
#[derive(Clone, Debug)]
pub(crate) struct Rotation {
    cosines: Tensor,
    /// Negated for the first half of a head.
    sines: Tensor,
}

impl Rotation {
    /// For the first `count` positions. Made on the host, since a GPU's sine of a large angle is coarse.
    pub fn new(config: &TransformerConfig, count: usize) -> Result<Self> {
        let half = config.head_size() / 2;
        let rates = Vec::from_iter((0..half).map(|pair| 1.0 / config.rotary_base.powf(pair as f32 / half as f32)));
        let (mut cosines, mut sines) = (Vec::new(), Vec::new());
        for position in 0..count {
            for sign in [-1.0, 1.0] {
                for rate in &rates {
                    let (sine, cosine) = (position as f32 * rate).sin_cos();
                    cosines.push(cosine);
                    sines.push(sign * sine);
                }
            }
        }
        let shape = [count, 1, 2, half];
        Ok(Self { cosines: Tensor::from_vec(cosines, shape)?, sines: Tensor::from_vec(sines, shape)? })
    }

    pub fn part(&self, start: usize, count: usize) -> Result<Self> {
        let part = |all: &Tensor| all.slice(0, start..start + count);
        Ok(Self { cosines: part(&self.cosines)?, sines: part(&self.sines)? })
    }

    /// Turns `[batch, positions, heads, depth]`.
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let halves = x.reshape([x.dim(0)?, x.dim(1)?, x.dim(2)?, 2, x.dim(3)? / 2])?;
        ((&halves * &self.cosines)? + halves.flip(3)? * &self.sines)?.cast(x.dtype())?.reshape(x.shape())
    }
}
