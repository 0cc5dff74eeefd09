//! When a device's tuning may change. It decides the bits of results, so never during a run.

use std::time::Duration;

use parking_lot::Mutex;
use tinsmith_graph::tuning::{Progress, Tunable, Tuned};

use crate::{Device, Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct Runs(Mutex<State>);

#[derive(Default)]
struct State {
    under_way: usize,
    /// The tuning to change to when the last has ended.
    afterwards: Option<String>,
}

/// Internal: while this lasts, the device's tuning stays as it is.
pub struct TuningKept(Device);

#[doc(hidden)]
impl Device {
    /// Internal: what decides a GPU's choice of tiles, as text for [`Device::keep_tuning_as`].
    pub fn tuning(&self) -> Option<String> {
        self.0.backend.tunable().map(Tunable::tuning)
    }

    /// Internal: for the length of a run.
    pub fn keep_tuning(&self) -> TuningKept {
        self.0.runs.0.lock().under_way += 1;
        TuningKept(self.clone())
    }

    /// Internal: for a run that began with `tuning`. The device has its own again afterwards.
    pub fn keep_tuning_as(&self, tuning: &str) -> Result<TuningKept> {
        let (tunable, mut runs) = (self.tunable()?, self.0.runs.0.lock());
        let own = tunable.tuning();
        if own != tuning {
            if runs.under_way > 0 {
                return Err(Error::new(ErrorKind::Device, "tuning", "another run is using the device with its own"));
            }
            self.adopt(tuning)?;
            runs.afterwards = Some(own);
        }
        runs.under_way += 1;
        Ok(TuningKept(self.clone()))
    }

    /// Internal: measures a GPU's tiles. It uses the result at once, or else when the runs under way have ended.
    pub fn tune(&self, limit: Duration, progress: Progress<'_>) -> Result<Tuned> {
        let tunable = self.tunable()?;
        self.wait()?;
        let tuned = tunable.tune(limit, progress)?;
        let mut runs = self.0.runs.0.lock();
        match runs.under_way {
            0 => self.adopt(&tuned.tuning)?,
            _ => runs.afterwards = Some(tuned.tuning.clone()),
        }
        Ok(tuned)
    }

    fn tunable(&self) -> Result<&dyn Tunable> {
        self.check_process()?;
        self.0
            .backend
            .tunable()
            .ok_or_else(|| Error::new(ErrorKind::Argument, "tuning", "only a GPU has tiles to tune"))
    }

    fn adopt(&self, tuning: &str) -> Result<()> {
        self.tunable()?.adopt(tuning).map(|()| self.0.plans.clear())
    }
}

impl Drop for TuningKept {
    fn drop(&mut self) {
        // In a forked child, a thread that is gone may hold the lock.
        if self.0.check_process().is_err() {
            return;
        }
        let mut runs = self.0.0.runs.0.lock();
        runs.under_way -= 1;
        let is_last = runs.under_way == 0;
        if let Some(tuning) = runs.afterwards.take_if(|_| is_last) {
            // The device wrote it, so it reads it.
            _ = self.0.adopt(&tuning);
        }
    }
}
