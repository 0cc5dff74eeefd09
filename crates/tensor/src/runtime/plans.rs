//! A device's compiled plans, by the structure of their queues.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_graph::backend::{Backend, Executable};

use super::sketch::Sketch;
use crate::Result;

/// The least recently used plans go when either bound is passed.
const MAX_PLANS: usize = 256;
const MAX_NODES: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct Plans(Mutex<Cache>);

#[derive(Default)]
struct Cache {
    /// Each plan, with the time of its last use.
    plans: FxHashMap<Sketch, (Arc<dyn Executable>, u64)>,
    clock: u64,
    made: u64,
}

impl Plans {
    pub fn made(&self) -> u64 {
        self.0.lock().made
    }

    pub(super) fn get(&self, sketch: &Sketch, backend: &dyn Backend) -> Result<Arc<dyn Executable>> {
        let mut cache = self.0.lock();
        cache.clock += 1;
        let now = cache.clock;
        if let Some((plan, used)) = cache.plans.get_mut(sketch) {
            *used = now;
            return Ok(plan.clone());
        }
        // Compiling is slow, and other threads have plans to run meanwhile.
        drop(cache);
        let plan: Arc<dyn Executable> = backend.compile(&sketch.to_graph())?.into();
        let mut cache = self.0.lock();
        cache.made += 1;
        cache.make_room(sketch.ops.len());
        cache.plans.insert(sketch.clone(), (plan.clone(), now));
        Ok(plan)
    }
}

impl Cache {
    fn make_room(&mut self, nodes: usize) {
        let held = |cache: &Self| cache.plans.keys().map(|sketch| sketch.ops.len()).sum::<usize>();
        while self.plans.len() >= MAX_PLANS || held(self) + nodes > MAX_NODES {
            let Some(oldest) = self.plans.values().map(|&(_, used)| used).min() else { break };
            self.plans.retain(|_, &mut (_, used)| used != oldest);
        }
    }
}
