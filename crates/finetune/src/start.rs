//! What waits until a run begins, since its caller may change its length until then.

use std::sync::{Arc, OnceLock};

use tinsmith_train::callbacks::{Callback, Run};
use tinsmith_train::optim::schedules::{PolynomialDecay, Schedule};
use tinsmith_train::tensor::{Error, ErrorKind, Result, Tensor};

/// A rate that falls in a straight line to 0 over the run's steps.
#[derive(Clone, Default)]
pub(crate) struct LinearDecay(Arc<OnceLock<usize>>);

impl Schedule for LinearDecay {
    fn rate(&self, initial: f64, step: &Tensor) -> Result<Tensor> {
        PolynomialDecay::new(self.0.get().copied().unwrap_or(1)).end_learning_rate(0.0).rate(initial, step)
    }
}

pub(crate) struct BeginRun {
    /// What was chosen.
    pub notes: Vec<String>,
    pub schedule: LinearDecay,
    /// The one that was rehearsed.
    pub batch_size: usize,
}

impl Callback for BeginRun {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        let (batch_size, steps) = run.batch_size_and_steps();
        if batch_size != self.batch_size {
            let reason = "give it to the `FineTuner` before `fit`, which finds how such a batch fits in memory";
            return Err(Error::new(ErrorKind::Argument, "batch_size", reason));
        }
        self.schedule.0.get_or_init(|| steps);
        self.notes.drain(..).for_each(|line| run.note(line));
        Ok(())
    }
}
