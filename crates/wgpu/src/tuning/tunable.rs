//! An open GPU's tuning, as its callers see it.

use std::time::Duration;

use tinsmith_graph::Result;
use tinsmith_graph::tuning::{Progress, Tunable, Tuned};

use super::{DISCRETE, measure};
use crate::Gpu;

impl Tunable for Gpu {
    fn tuning(&self) -> String {
        self.opened.tunings.write(self.target().tuning)
    }

    fn adopt(&self, tuning: &str) -> Result<()> {
        *self.tuning.lock() = self.opened.tunings.read(tuning)?;
        self.safeguards.iter().for_each(|safeguards| safeguards.self_tests.forget_cases());
        Ok(())
    }

    fn tune(&self, limit: Duration, progress: Progress<'_>) -> Result<Tuned> {
        measure::tune(&self.opened, &measure::candidates(&self.opened), limit, progress)
    }
}

#[doc(hidden)]
impl Gpu {
    /// Internal: the row that was tuned by hand on an H100, with that card's cores.
    pub fn hand_tuning(&self) -> String {
        self.opened.tunings.write(&DISCRETE)
    }

    /// Internal: the row that `tune` starts from.
    pub fn starting_tuning(&self) -> String {
        self.opened.tunings.write(self.opened.tunings.start)
    }
}
