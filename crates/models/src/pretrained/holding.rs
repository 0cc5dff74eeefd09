//! The type in which each weight is held.

use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result};

use super::names::WeightMapping;
use super::stored::Stored;
use super::{ModelKind, Pretrained};

/// The elements that share a scale, in the types that a checkpoint can be quantized to.
pub(super) const BLOCK: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Holding {
    /// For what is not quantized. Without it, each matrix keeps the type that it is stored in.
    pub floats: Option<DType>,
    /// What the blocks' matrices of floats are rounded to.
    pub quantization: Option<DType>,
    /// Whether `floats` is `F32` by the user's choice.
    pub needs_f32: bool,
}

impl Holding {
    pub fn dtype(self, mapping: &WeightMapping, stored: DType) -> DType {
        let quantized = self.quantization.filter(|_| mapping.inputs().is_some_and(|it| it.is_multiple_of(BLOCK)));
        match (quantized, &*mapping.layer) {
            _ if mapping.is_norm => DType::F32,
            _ if mapping.shape.len() == 1 => self.floats.unwrap_or(DType::F32),
            _ if stored.is_quantized() => stored,
            // A model loses more by rounding these two than by any other.
            (Some(_), "tokens" | "head") => DType::Q8_0,
            (Some(dtype), layer) if layer.starts_with("blocks/") => dtype,
            _ => self.floats.unwrap_or(stored),
        }
    }
}

/// The type in which tensors are joined into one weight. `Q4_K_M` files give the values more bits than the queries and
/// the keys, and `Q8_0` holds either almost exactly.
pub(super) fn common_type(parts: &[Stored]) -> Result<DType> {
    let dtypes = parts.iter().map(Stored::dtype).collect::<Result<Vec<_>>>()?;
    Ok(match dtypes.iter().find(|&&dtype| dtype != dtypes[0]) {
        None => dtypes[0],
        Some(_) if dtypes.iter().any(|dtype| dtype.is_quantized()) => DType::Q8_0,
        Some(_) => DType::F32,
    })
}

impl Pretrained {
    /// The type to hold the weights in: `F32` by default, or a 16-bit float for inference. Norms keep their few in `f32`,
    /// and quantized weights stay so. With `F32`, a GPU [generates](crate::LanguageModel::generate) in `f32` even from those.
    #[track_caller]
    pub fn with_dtype(mut self, dtype: DType) -> Result<Self> {
        if !dtype.is_float() || dtype.is_quantized() {
            let reason = format!("it takes f32, f16 or bf16, not {dtype}");
            return Err(Error::new(ErrorKind::Argument, "with_dtype", reason));
        }
        (self.holding.floats, self.holding.needs_f32) = (Some(dtype), dtype == DType::F32);
        Ok(self)
    }

    /// Holds each matrix in the type that it is stored in, which is the default for a GGUF file. A checkpoint of 16 bits
    /// then takes half the memory of `f32`, and loses nothing.
    #[must_use]
    pub fn with_stored_dtype(mut self) -> Self {
        (self.holding.floats, self.holding.needs_f32) = (None, false);
        self
    }

    /// Rounds a language model's matrices to `Q4_0` or `Q8_0` as it loads. The table of tokens and the head get `Q8_0`.
    /// A matrix stays as it is if it is quantized already, or if its inputs are no multiple of 32.
    #[track_caller]
    pub fn with_quantization(mut self, dtype: DType) -> Result<Self> {
        let reason = match dtype {
            _ if self.kind() != ModelKind::LanguageModel => {
                "only a language model such as Llama or GPT-2 can be quantized".into()
            }
            DType::Q4_0 | DType::Q8_0 => {
                self.holding.quantization = Some(dtype);
                return Ok(self);
            }
            _ => format!("it must be q4_0 or q8_0, not {dtype}"),
        };
        Err(Error::new(ErrorKind::Argument, "quantization", reason))
    }

    /// Internal: whether it is to be quantized as it loads.
    #[doc(hidden)]
    pub fn quantizes(&self) -> bool {
        self.holding().quantization.is_some()
    }

    /// An adapter has learned the rounding of the base that it was trained on, so by default it gets that base.
    pub(super) fn holding(&self) -> Holding {
        let trained_on = self.adapter.as_ref().and_then(|adapter| adapter.base_quantization);
        Holding { quantization: self.holding.quantization.or(trained_on), ..self.holding }
    }
}
