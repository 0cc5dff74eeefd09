//! How a checkpoint is held while it is fine-tuned.

use tinsmith_models::{ModelKind, Pretrained};
use tinsmith_train::layers::Precision;
use tinsmith_train::tensor::{Error, ErrorKind, Result};

/// Internal: sets a checkpoint to load in the least memory that a run with these settings allows.
#[doc(hidden)]
pub fn held_for_training(
    source: Pretrained,
    is_lora: bool,
    saves_adapter: bool,
    precision: Precision,
) -> Result<Pretrained> {
    if !is_lora && (source.is_gguf() || source.quantizes()) {
        let reason = "a quantized model or a GGUF file trains only with LoRA, such as `--lora 8`";
        return Err(Error::new(ErrorKind::Argument, "the model", reason));
    }
    match precision {
        _ if !is_lora || source.kind() != ModelKind::LanguageModel => Ok(source),
        // The base is neither trained nor saved, so it needs no more digits than the layers compute with.
        Precision::Mixed | Precision::MixedBF16 if saves_adapter => source.with_dtype(precision.compute_dtype()),
        _ => Ok(source.with_stored_dtype()),
    }
}
