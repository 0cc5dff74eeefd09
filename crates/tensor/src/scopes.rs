//! The scopes that this thread is in: its current device, and what stands between it and its parameters, which may be
//! a capture, the branches of a `cond`, or snapshots.

use std::cell::RefCell;
use std::panic::Location;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::record::Finally;
use crate::runtime::Capture;
use crate::{Device, Param, Tensor};

#[derive(Default)]
pub(crate) struct Scopes {
    /// `None` until a device is made current.
    pub device: Option<Device>,
    pub capture: Option<Box<Capture>>,
    /// What each open branch has assigned, from the outermost.
    pub branches: Vec<Assignments>,
    /// For each of them, its predicate and the value of that for which it is taken.
    pub conditions: Vec<(Tensor, bool)>,
    snapshots: Vec<Snapshot>,
}

thread_local!(static SCOPES: RefCell<Scopes> = const {
    RefCell::new(Scopes { device: None, capture: None, branches: Vec::new(), conditions: Vec::new(), snapshots: Vec::new() })
});

/// `work` must run no operation.
#[inline]
pub(crate) fn with<T>(work: impl FnOnce(&mut Scopes) -> T) -> T {
    SCOPES.with_borrow_mut(work)
}

/// `None` unless this thread is capturing a program. `work` must run no operation.
#[inline]
pub(crate) fn with_capture<T>(work: impl FnOnce(&mut Capture) -> T) -> Option<T> {
    // A random stream may be used while the thread's own variables are being dropped.
    SCOPES.try_with(|scopes| scopes.borrow_mut().capture.as_deref_mut().map(work)).ok()?
}

impl Scopes {
    /// Whether an assignment goes to a capture or a branch, and not to the parameter itself.
    #[inline]
    pub fn defers_assignments(&self) -> bool {
        self.capture.is_some() || !self.branches.is_empty()
    }

    /// Replaces what a parameter holds with what this thread last assigned to it.
    pub fn see_assigned(&mut self, param: &Param, value: &mut Tensor, caller: &'static Location<'static>) {
        if let Some(capture) = &mut self.capture {
            capture.read_param(param, value, caller);
        }
        if let Some(assigned) = self.branches.iter().rev().find_map(|branch| branch.get(param)) {
            *value = assigned.clone();
        }
    }

    /// Replaces what a parameter holds with what this thread should see of it.
    #[inline]
    pub fn see(&mut self, param: &Param, value: &mut Tensor, caller: &'static Location<'static>) {
        if self.defers_assignments() {
            self.see_assigned(param, value, caller);
        }
        for Snapshot(values) in &self.snapshots {
            *value = values.borrow_mut().entry(param.clone()).or_insert_with(|| value.clone()).clone();
        }
    }
}

/// Each parameter's last value, in the order of their first.
#[derive(Default)]
pub(crate) struct Assignments {
    pub in_order: Vec<(Param, Tensor)>,
    places: FxHashMap<Param, usize>,
}

impl Assignments {
    pub fn get(&self, param: &Param) -> Option<&Tensor> {
        Some(&self.in_order[*self.places.get(param)?].1)
    }

    pub fn set(&mut self, param: &Param, value: Tensor) {
        match *self.places.entry(param.clone()).or_insert(self.in_order.len()) {
            place if place < self.in_order.len() => self.in_order[place].1 = value,
            _ => self.in_order.push((param.clone(), value)),
        }
    }
}

/// Internal: what each parameter held when it was first read within [`scope`](Self::scope). It lets a function that
/// runs twice see the same parameters both times.
#[derive(Clone, Default)]
pub struct Snapshot(Rc<RefCell<FxHashMap<Param, Tensor>>>);

impl Snapshot {
    /// One in which these parameters hold these tensors.
    pub fn of(values: impl IntoIterator<Item = (Param, Tensor)>) -> Self {
        Self(Rc::new(RefCell::new(values.into_iter().collect())))
    }

    /// Runs `work`, in which [`Param::value`] answers from this snapshot.
    pub fn scope<T>(&self, work: impl FnOnce() -> T) -> T {
        with(|scopes| scopes.snapshots.push(self.clone()));
        let _pop = Finally(|| drop(with(|scopes| scopes.snapshots.pop())));
        work()
    }
}
