//! A run in which no step counts must not pass for one that has trained the model.

use tinsmith_tensor::{Error, ErrorKind, Result};

use super::Run;

/// After so many skipped steps the loss's scale has fallen from any start to its floor, so more would not help.
const HOPELESS: usize = 128;

/// The optimizers' counts before the run's first step. A step that overflows in mixed precision does not raise them.
pub(super) struct Counts {
    given: Vec<usize>,
    /// The same, unless the run has resumed.
    restored: Vec<usize>,
}

impl Counts {
    /// To be called before a checkpoint is restored, so that the steps before a resume count too.
    pub fn before(run: &mut Run<'_>) -> Result<Self> {
        if let Some(weights) = run.data.sample_weight()
            && weights.find(|_, weight| weight != 0.0)?.is_none()
        {
            return Err(Error::new(ErrorKind::Data, "sample or class weights", "all are 0, so no step would count"));
        }
        counts(run).map(|given| Self { restored: given.clone(), given })
    }

    /// To be called once any checkpoint has been restored.
    pub fn restored(self, run: &mut Run<'_>) -> Result<Self> {
        Ok(Self { restored: counts(run)?, ..self })
    }

    /// Fails if none of the `steps` that were taken has counted, once the run `has_ended` or there is no more hope.
    pub fn check(&self, run: &mut Run<'_>, steps: usize, has_ended: bool) -> Result<()> {
        let now = counts(run)?;
        let has_stepped = run.optimizers().iter().any(|optimizer| optimizer.stepped().next().is_some());
        // Whenever the scale grows too far one step is skipped, and that may be all of a run that continues another.
        let is_enough =
            steps >= HOPELESS || has_ended && (steps > 1 || steps == 1 && now.iter().all(|&count| count == 0));
        let reason = if now == self.given && now == self.restored && has_stepped && is_enough {
            let advice = match steps < HOPELESS {
                true => ", or train for longer: the first few steps may go to finding the loss's scale",
                false => "",
            };
            format!(
                "all {steps} were skipped, since their gradients overflowed or were not finite. Check the data for NaN \
                 and for values past f16's 65504. Standardize the inputs, or use the precision f32{advice}"
            )
        } else if let [optimizer] = &run.optimizers()[..]
            && let Some(needed) = optimizer.spec().ok().and_then(|spec| spec.config().get(ACCUMULATION)?.as_u64())
            && has_ended
            && steps > 0
            && (now[0] as u64) < needed
        {
            format!("an update takes {needed} steps (`{ACCUMULATION}`), and there were only {}", now[0])
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Data, "no step changed the weights", reason))
    }
}

const ACCUMULATION: &str = "gradient_accumulation_steps";

fn counts(run: &mut Run<'_>) -> Result<Vec<usize>> {
    run.optimizers().iter().map(|optimizer| optimizer.iterations()).collect()
}
