//! Internal: lets a function that runs twice see the same parameters both times.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::record::Finally;
use crate::{Param, Tensor};

/// What each parameter held when it was first read within [`scope`](Self::scope).
#[derive(Clone, Default)]
pub struct Snapshot(Rc<RefCell<FxHashMap<Param, Tensor>>>);

thread_local!(static OPEN: RefCell<Vec<Snapshot>> = const { RefCell::new(Vec::new()) });

impl Snapshot {
    /// One in which these parameters hold these tensors.
    pub fn of(values: impl IntoIterator<Item = (Param, Tensor)>) -> Self {
        Self(Rc::new(RefCell::new(values.into_iter().collect())))
    }

    /// Runs `work`, in which [`Param::value`] answers from this snapshot.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        OPEN.with_borrow_mut(|open| open.push(self.clone()));
        let _pop = Finally(|| drop(OPEN.with_borrow_mut(Vec::pop)));
        work()
    }
}

/// Replaces what a parameter holds now with what this thread should see of it.
pub(crate) fn see(param: &Param, latest: &mut Tensor) {
    OPEN.with_borrow(|open| {
        for Snapshot(values) in open {
            *latest = values.borrow_mut().entry(param.clone()).or_insert_with(|| latest.clone()).clone();
        }
    });
}
