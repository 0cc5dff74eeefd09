//! One pass through some batches, which may change device between two of them.

use tinsmith_tensor::record::Snapshot;
use tinsmith_tensor::{Device, Error, ErrorKind, Module, Result};

use crate::placement::Placement;
use crate::progress::Progress;

/// The work of `fit`, `evaluate` or `predict`. Its device is the current one in every method but `move_to`.
pub(crate) trait Pass {
    type Batch;

    /// The batches from this one on.
    fn batches(&self, from: usize) -> impl Iterator<Item = Result<Self::Batch>> + use<Self>;

    /// Queues a batch's work.
    fn step(&mut self, batch: Self::Batch) -> Result<()>;

    /// Follows each step, with the number so far. False ends the pass.
    fn after_step(&mut self, done: usize, placement: &Placement, progress: &Progress) -> Result<bool>;

    /// The scores so far, for the bar.
    fn status(&self) -> Result<String>;

    /// Takes all its state to a device.
    fn move_to(&mut self, device: &Device) -> Result<()>;

    /// Goes back to how it was before the last move, since that or the step after it has failed.
    fn undo(&mut self);
}

/// Runs a pass from one of its `steps` on, and says how many are then done.
pub(crate) fn drive(
    pass: &mut impl Pass,
    placement: &mut Placement,
    progress: &mut Progress,
    (mut done, steps): (usize, usize),
) -> Result<usize> {
    let mut goes_on = true;
    while goes_on && done < steps {
        let device = placement.device().clone();
        placement.start_clock(steps);
        let next = device.scope(|| {
            for batch in pass.batches(done) {
                progress.note(placement.take_report());
                let outcome = batch.and_then(|batch| pass.step(batch)).and_then(|()| device.flush());
                if let Some(home) = placement.recover_from_step(outcome)? {
                    pass.undo();
                    return Ok(Some(home));
                }
                done += 1;
                goes_on = pass.after_step(done, placement, progress)?;
                progress.step(done, || pass.status())?;
                let next = placement.after_step(done == steps)?;
                if next.is_some() || !goes_on {
                    return Ok(next);
                }
            }
            Result::<_>::Ok(None)
        })?;
        if let Some(next) = next
            && let Some(home) = placement.recover_from_move(pass.move_to(&next))?
        {
            pass.undo();
            pass.move_to(&home)?;
        }
    }
    progress.note(placement.take_report());
    Ok(done)
}

/// Copies of a model's weights on another device, which only this thread sees: others may be using the model.
#[derive(Default)]
pub(crate) struct Copies(Option<Snapshot>);

impl Copies {
    pub fn on(device: &Device, model: &dyn Module) -> Result<Self> {
        let mut params = model.params();
        params.retain(|param| param.value().device() != device);
        let copies = params.iter().map(|param| Ok((param.clone(), param.value().to_device(device)?)));
        Ok(Self((!params.is_empty()).then_some(Snapshot::of(copies.collect::<Result<Vec<_>>>()?))))
    }

    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some(snapshot) => snapshot.scope(work),
            None => work(),
        }
    }
}

/// The number of batches in a pass.
pub(crate) fn count_steps(samples: usize, batch_size: usize) -> Result<usize> {
    match batch_size {
        0 => Err(Error::new(ErrorKind::Argument, "batch_size", "must be at least 1")),
        _ => Ok(samples.div_ceil(batch_size)),
    }
}
