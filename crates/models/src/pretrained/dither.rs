//! Quantizing weights that were quantized once before, and then changed a little.
//!
//! Such a weight lies close to a code, and rounding it to the nearest would undo the change. Noise as wide as a step
//! spreads the weights between the codes again, so that each moves to the next code with a chance in proportion to its change.

use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result};

use super::holding::BLOCK;

/// The key in a safetensors file's metadata that names the type in which the base was held while it was tuned.
pub(super) const BASE_QUANTIZATION: &str = "base_quantization";

/// The type that this key names.
pub(super) fn parse_base(name: &str) -> Result<DType> {
    let dtype = DType::quantized().find(|dtype| dtype.to_string() == name);
    dtype.ok_or_else(|| Error::new(ErrorKind::Data, BASE_QUANTIZATION, format!("{name:.40?} is not supported")))
}

/// What to record for weights that had an `earlier` base and now have a `later` one. Eight bits keep them close to a
/// coarser type's codes.
pub(super) fn latest_base(earlier: Option<DType>, later: Option<DType>) -> Option<DType> {
    if later == Some(DType::Q8_0) { earlier.or(later) } else { later.or(earlier) }
}

/// Prepares whole blocks of weights, which lie close to the codes of `base`, to be rounded to `dtype`. The noise depends
/// on a block's numbers alone, so a model gets the same in every run and from every file.
pub(super) fn dither(weights: &mut [f32], base: Option<DType>, dtype: DType) {
    let Some(base) = base.filter(|_| dtype.is_quantized()) else { return };
    let steps = steps(base).max(steps(dtype));
    for block in weights.chunks_mut(BLOCK) {
        let largest = block.iter().fold(0.0f32, |largest, weight| largest.max(weight.abs()));
        // The largest sets the block's scale, so it stays as it is, and stays the largest.
        let (limit, mut state) = (largest.next_down(), u64::from(largest.to_bits()));
        for weight in block.iter_mut().filter(|weight| weight.abs() < largest) {
            state = (state ^ (state >> 29) ^ u64::from(weight.to_bits())).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let share = (state >> 40) as f32 / (1 << 24) as f32 - 0.5;
            *weight = (*weight + share * largest / steps).clamp(-limit, limit);
        }
    }
}

/// From zero to a block's largest weight. A type with an offset has its codes anywhere between those of the types that we
/// round to, and needs no more noise than `Q8_0` does.
fn steps(dtype: DType) -> f32 {
    match dtype {
        DType::Q4_0 => 8.0,
        DType::Q5_0 => 16.0,
        DType::Q6_K => 32.0,
        _ => 127.0,
    }
}
