//! Reading the mask that travels with a tensor.

use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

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
