//! Whether a run has left a model worth saving.

use tinsmith::prelude::*;
use tinsmith::train::callbacks::{Callback, Run};

/// The history of a run that has left a model worth saving, which one that Ctrl-C ended has too.
#[derive(Default)]
pub struct Outcome(pub Option<History>);

impl Callback for Outcome {
    /// In mixed precision a loss may overflow and leave the weights sound.
    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        if !run.scores()?.get("loss")?.is_finite() {
            check_weights(run)?;
            run.note(
                "warning: the loss is not finite, so steps were skipped: check the data for NaN and for large values",
            );
        }
        Ok(())
    }

    fn on_train_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        check_weights(run)?;
        self.0 = Some(run.history().clone());
        Ok(())
    }
}

fn check_weights(run: &Run<'_>) -> Result<()> {
    for (path, weight) in run.model().named_params() {
        if !weight.value().cast(DType::F32)?.to_vec::<f32>()?.iter().all(|value| value.is_finite()) {
            let reason = "training made it NaN or infinite, so nothing was saved. Check the data for NaN and for large \
                values, or lower --learning-rate";
            return Err(Error::new(ErrorKind::Data, path, reason));
        }
    }
    Ok(())
}
