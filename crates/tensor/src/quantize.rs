//! Rounding floats to a quantized type, which is done on the host.

use tinsmith_graph::blocks::Blocks;

use crate::{DType, Error, ErrorKind, Result, Tensor};

#[track_caller]
pub(crate) fn require_whole_blocks(shape: &[usize], dtype: DType, blocks: Blocks) -> Result<()> {
    if shape.last().is_some_and(|length| length.is_multiple_of(blocks.file_length())) {
        return Ok(());
    }
    let reason = format!("the last axis of {shape:?} must be a multiple of {}", blocks.file_length());
    Err(Error::new(ErrorKind::Shape, format!("a tensor of {dtype}"), reason))
}

/// Internal: appends the blocks of a GGUF file that stand for rows of `length` floats.
#[doc(hidden)]
#[track_caller]
pub fn quantize(values: &[f32], length: usize, dtype: DType, file: &mut Vec<u8>) -> Result<()> {
    let refuse = |kind, reason| Err(Error::new(kind, format!("quantizing to {dtype}"), reason));
    let Some(blocks) = dtype.blocks().filter(|blocks| blocks.is_made_here()) else {
        return refuse(ErrorKind::DType, "only q4_0 and q8_0 can be made from floats");
    };
    require_whole_blocks(&[values.len() / length.max(1), length], dtype, blocks)?;
    file.reserve(values.len() / blocks.file_length() * blocks.file_bytes());
    match blocks.quantize(values, file) {
        true => Ok(()),
        false => refuse(ErrorKind::Data, "a number is not finite, or is too large for its scale to be an f16"),
    }
}

impl Tensor {
    #[track_caller]
    pub(crate) fn from_floats_quantized(values: &[f32], shape: &[usize], dtype: DType) -> Result<Self> {
        let mut file = Vec::new();
        quantize(values, shape.last().copied().unwrap_or(1), dtype, &mut file)?;
        Self::from_bytes(&file, shape, dtype)
    }
}
