//! `Normalization` layers that come to a run without statistics, and would do nothing.

use tinsmith_layers::Unadapted;
use tinsmith_tensor::Result;

use super::{Run, distributed};
use crate::progress::warn;

/// Adapts them to the training data where that is safe, and warns of the others.
pub(super) fn adapt(run: &mut Run<'_>) -> Result<()> {
    let layers = Unadapted::find(run.model())?;
    if layers.is_empty() {
        return Ok(());
    }
    let steps = run.optimizers().iter().map(|optimizer| optimizer.iterations()).sum::<Result<usize>>()?;
    let leave = |layer: &Unadapted, reason: &str| {
        warn(&format!("the Normalization layer `{}` was never adapted, and changes nothing: {reason}", layer.path));
    };
    let model = match run.objective {
        Some(objective) if steps == 0 => objective.model,
        objective => {
            let reason = objective.map_or("call its `adapt`", |_| "the weights have been trained with it as it is");
            layers.iter().for_each(|layer| leave(layer, reason));
            return Ok(());
        }
    };
    let (frozen, free): (Vec<_>, Vec<_>) = layers.iter().partition(|layer| layer.is_frozen());
    frozen.into_iter().for_each(|layer| leave(layer, "it is frozen"));
    let (inputs, batch_size) = (run.data.inputs(), run.settings.batch_size);
    let adapted = run.device().scope(|| Unadapted::adapt(&free, model, || inputs.batches(batch_size)))?;
    for (layer, is_adapted) in free.into_iter().zip(adapted) {
        match is_adapted {
            true => run.note(format!("Adapted the Normalization layer `{}` to the training data.", layer.path)),
            false => leave(layer, "it inverts, or the inputs never reach it; call its `adapt`"),
        }
    }
    run.device().flush()?;
    // Devices may round differently, and all ranks must hold the same statistics.
    distributed::align(run)
}
