//! What the text models share: their settings, their embeddings and their block.

mod block;
mod config;
mod cross;
mod decoder;
mod relative;
mod rotary;

use tinsmith_layers::tensor::{Error, ErrorKind, Result, Tensor};
use tinsmith_layers::{Context, Embedding};

pub(crate) use block::{Block, KvCache, Norm, Projection};
pub(crate) use config::Family;
pub use config::TransformerConfig;
pub(crate) use cross::CrossAttention;
pub(crate) use decoder::{DecoderConfig, Naming};
pub(crate) use relative::{Buckets, OffsetBias, RelativePositions};
pub(crate) use rotary::{Rotary, Rotation, Scaling};

/// The length of each sequence in a batch of tokens, if the model takes that many.
pub(crate) fn length_of(tokens: &Tensor, max_length: usize) -> Result<usize> {
    let reason = match *tokens.shape() {
        [_, length] if length <= max_length => return Ok(length),
        [_, length] => format!("there are {length} in a sequence, but the model takes at most {max_length}"),
        _ => format!("{:?} is not [batch, length]", tokens.shape()),
    };
    Err(Error::new(ErrorKind::Shape, "tokens", reason))
}

/// The vectors of `count` positions from `start` on. A new start costs no new plan.
pub(crate) fn positions(table: &Embedding, start: usize, count: usize, context: &Context) -> Result<Tensor> {
    context.cast(&table.embeddings()?.value().slice(0, start..start + count)?)
}
