//! The elements behind a tensor, which may not have been computed yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tinsmith_graph::backend::Buffer;
use tinsmith_graph::graph::ValueId;

use super::fault::IndexChecks;
use super::queue::Queue;
use crate::{Device, Error, ErrorKind, Result};

pub(crate) struct Value {
    pub elements: usize,
    /// While it is pending: its id in its queue, and that queue's address, so that the queue knows it without a lock.
    id: ValueId,
    pending_in: AtomicUsize,
    /// Whether the check for NaN has let it pass as an overflow of a scaled gradient.
    pub(super) is_scaled_overflow: AtomicBool,
    /// Lock a queue before this, never after.
    pub(super) state: Mutex<State>,
}

#[derive(Clone)]
pub(super) enum State {
    Pending(Arc<Queue>),
    Ready {
        buffer: Buffer,
        /// Set if it depends on an index that may yet prove bad.
        checks: Option<Arc<IndexChecks>>,
        /// Another value may have the same buffer, and no plan may overwrite it while one does.
        aliased: bool,
    },
    Failed(Error),
}

impl Value {
    pub(super) fn ready(buffer: Buffer, elements: usize) -> Arc<Self> {
        let state = Mutex::new(State::Ready { buffer, checks: None, aliased: false });
        Arc::new(Self { elements, id: 0, pending_in: AtomicUsize::new(0), is_scaled_overflow: false.into(), state })
    }

    /// A result of `queue`. `spare` is one that the queue made earlier and that nothing needed, which is cheaper to
    /// use again than a new one is to allocate.
    #[inline]
    pub(super) fn pending(queue: &Arc<Queue>, id: ValueId, elements: usize, spare: Option<Arc<Self>>) -> Arc<Self> {
        if let Some(mut spare) = spare
            && let Some(value) = Arc::get_mut(&mut spare)
        {
            (value.id, value.elements) = (id, elements);
            return spare;
        }
        let pending_in = AtomicUsize::new(Arc::as_ptr(queue) as usize);
        Arc::new(Self {
            elements,
            id,
            pending_in,
            is_scaled_overflow: false.into(),
            state: Mutex::new(State::Pending(queue.clone())),
        })
    }

    #[inline]
    pub(super) fn id_in(&self, queue: &Queue) -> Option<ValueId> {
        // Only a thread that holds the queue's lock changes it, and only to 0.
        (self.pending_in.load(Ordering::Relaxed) == std::ptr::from_ref(queue) as usize).then_some(self.id)
    }

    pub(super) fn resolve(&self, state: State) {
        *self.state.lock() = state;
        self.pending_in.store(0, Ordering::Relaxed);
    }

    /// Whether it depends on an index that `ours` has yet to check. `None` if it must be [settled](Self::settle).
    pub(super) fn is_doubtful_to(&self, ours: &Queue) -> Option<bool> {
        match &*self.state.lock() {
            State::Ready { checks: None, .. } => Some(false),
            State::Ready { checks: Some(checks), .. } if checks.is_open_in(ours) => Some(true),
            State::Ready { .. } | State::Pending(_) | State::Failed(_) => None,
        }
    }

    /// Makes it usable from the queue `ours`: runs the other thread's work that makes it, and learns if it is spoiled.
    pub(super) fn settle(&self, ours: &Arc<Queue>, device: &Device) -> Result<()> {
        let mut state = self.state.lock();
        if let State::Pending(producer) = &*state
            && !Arc::ptr_eq(producer, ours)
        {
            let producer = producer.clone();
            drop(state);
            producer.flush_for_another_thread(device);
            state = self.state.lock();
        }
        if let State::Ready { checks, .. } = &mut *state
            && let Some(verdict) = checks.as_ref().and_then(|checks| checks.verdict_for(ours, device))
        {
            match verdict {
                Ok(()) => *checks = None,
                Err(error) => *state = State::Failed(error),
            }
        }
        match &*state {
            State::Failed(error) => Err(error.clone()),
            State::Pending(..) | State::Ready { .. } => Ok(()),
        }
    }

    pub(super) fn buffer(&self) -> Result<Buffer> {
        match &*self.state.lock() {
            State::Ready { buffer, .. } => Ok(buffer.clone()),
            State::Failed(error) => Err(error.clone()),
            State::Pending(..) => Err(Error::new(ErrorKind::Device, "read", "the work for this tensor did not run")),
        }
    }

    pub(super) fn shares_its_buffer(&self) -> bool {
        matches!(&*self.state.lock(), State::Ready { aliased: true, buffer, .. } if Arc::strong_count(buffer) > 1)
    }

    pub(super) fn is_pending(&self) -> bool {
        self.pending_in.load(Ordering::Relaxed) != 0
    }

    pub fn is_spoiled(&self) -> bool {
        matches!(*self.state.lock(), State::Failed(_))
    }

    pub(super) fn is_certain(&self) -> bool {
        !self.is_pending() && matches!(*self.state.lock(), State::Ready { checks: None, .. })
    }
}
