//! A product with a recurrent layer's kernel, behind dropout masks that last for the whole sequence.

use tinsmith_tensor::{Result, Tensor};

use crate::Context;

/// Blocks of a kernel's columns, each with the dropout mask, if any, for its input.
pub struct Projection(Vec<(Tensor, Option<Tensor>)>);

impl Projection {
    /// With dropout, each of `blocks` parts of the kernel gets a mask of its own, in the shape of `like`.
    #[track_caller]
    pub fn new(kernel: Tensor, rate: f32, blocks: usize, like: &Tensor, context: &mut Context) -> Result<Self> {
        if rate == 0.0 {
            return Ok(Self(vec![(kernel, None)]));
        }
        let masked = |block| Ok((block, Some(like.ones_like().dropout(rate, context.random())?)));
        kernel.split(blocks, 1)?.into_iter().map(masked).collect::<Result<_>>().map(Self)
    }

    /// A whole kernel with a block for each of these masks, if there are any.
    #[track_caller]
    pub fn behind(self, masks: Vec<Tensor>) -> Result<Self> {
        if masks.is_empty() {
            return Ok(self);
        }
        Ok(Self(self.0[0].0.split(masks.len(), 1)?.into_iter().zip(masks.into_iter().map(Some)).collect()))
    }

    /// The blocks' masks along a new second axis, if they have any.
    #[track_caller]
    pub fn masks(&self) -> Result<Option<Tensor>> {
        let masks: Option<Vec<_>> = self.0.iter().map(|(_, mask)| mask.as_ref()).collect();
        masks.map(|masks| Tensor::stack(masks, 1)).transpose()
    }

    #[track_caller]
    pub fn apply(&self, x: &Tensor) -> Result<Tensor> {
        let product = |(block, mask): &(Tensor, Option<Tensor>)| match mask {
            Some(mask) => (x * mask)?.matmul(block),
            None => x.matmul(block),
        };
        match &self.0[..] {
            [whole] => product(whole),
            blocks => Tensor::concat(blocks.iter().map(product).collect::<Result<Vec<_>>>()?, -1),
        }
    }

    /// Splits a projection of this many gates into one for the last gate and, before it, one for the others.
    #[track_caller]
    pub fn split_last_gate(mut self, gates: usize, units: usize) -> Result<Vec<Self>> {
        if let [(whole, None)] = &self.0[..] {
            let blocks = whole.split_sizes([(gates - 1) * units, units], 1)?;
            self.0 = blocks.into_iter().map(|block| (block, None)).collect();
        }
        let last = Self(self.0.split_off(self.0.len() - 1));
        Ok(vec![self, last])
    }
}
