//! A device's compiled plans, by the structure of their queues.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use tinsmith_graph::backend::{Backend, Executable};
use tinsmith_graph::graph::Graph;
use tinsmith_graph::plan::Outline;

use super::finite::Checks;
use super::sketch::Sketch;
use crate::Result;
use crate::watch::{self, Activity};

/// The least recently used plans go when either bound is passed.
const MAX_PLANS: usize = 256;
const MAX_NODES: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct Plans {
    cache: Mutex<Cache>,
    pub(super) checks: Checks,
}

pub(super) struct Plan {
    pub executable: Box<dyn Executable>,
    /// Made when a profile or the check for NaN first needs them.
    graph: OnceLock<Graph>,
    outline: OnceLock<Option<Arc<Outline>>>,
}

impl Plan {
    pub fn graph(&self, sketch: &Sketch) -> &Graph {
        self.graph.get_or_init(|| sketch.to_graph())
    }

    pub fn outline(&self, sketch: &Sketch, backend: &dyn Backend) -> Option<&Arc<Outline>> {
        let make = || {
            let _span = watch::span(Activity::Compile);
            Some(Arc::new(Outline::new(self.graph(sketch), &backend.planner()?)))
        };
        self.outline.get_or_init(make).as_ref()
    }
}

#[derive(Default)]
struct Cache {
    /// Each plan, with the time of its last use.
    plans: FxHashMap<Sketch, (Arc<Plan>, u64)>,
    clock: u64,
    made: u64,
}

impl Plans {
    pub fn made(&self) -> u64 {
        self.cache.lock().made
    }

    pub fn clear(&self) {
        self.cache.lock().plans.clear();
    }

    pub(super) fn get(&self, sketch: &Sketch, backend: &dyn Backend) -> Result<Arc<Plan>> {
        let mut cache = self.cache.lock();
        cache.clock += 1;
        let now = cache.clock;
        if let Some((plan, used)) = cache.plans.get_mut(sketch) {
            *used = now;
            return Ok(plan.clone());
        }
        // Compiling is slow, and other threads have plans to run meanwhile.
        drop(cache);
        let _span = watch::span(Activity::Compile);
        let executable = backend.compile(&sketch.to_graph())?;
        let plan = Arc::new(Plan { executable, graph: OnceLock::new(), outline: OnceLock::new() });
        let mut cache = self.cache.lock();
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
