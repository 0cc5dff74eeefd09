//! Whether a device is sound, how long to wait for it, and the faults that tests inject.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tinsmith_graph::{Error, Result};

use crate::patience::Patience;

/// Internal: something that can go wrong on a device, to make it happen in a test.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The next submission is thrown away without a word, as by the macOS watchdog.
    LostSubmission,
    /// So are the uploads that go with the next submission, while its kernels run.
    LostUploads,
    /// The driver resets the device.
    LostDevice,
    /// Each wait for a submission takes this long.
    Slow(Duration),
    /// A call that submits work never returns.
    HungDriver,
    /// A call that submits work panics.
    Panic,
    /// No more memory can be allocated.
    FullMemory,
    /// The compiler refuses every shader.
    BadShader,
    /// The compiler never returns.
    HungCompiler,
}

/// Clones are of the same device.
#[derive(Clone, Debug)]
pub(crate) struct Health(Arc<State>);

#[derive(Debug)]
struct State {
    /// The first thing that went wrong. After it, nothing on the device can be trusted.
    failure: OnceLock<Error>,
    patience: Mutex<Patience>,
    /// Goes up for as long as the device's thread is not stuck.
    pulse: AtomicU64,
    injected: Mutex<Option<Fault>>,
}

impl Health {
    pub fn new(patience: Patience) -> Self {
        let (failure, pulse, injected) = Default::default();
        Self(Arc::new(State { failure, patience: Mutex::new(patience), pulse, injected }))
    }

    /// Records a failure, and returns the first.
    pub fn fail(&self, error: Error) -> Error {
        self.0.failure.get_or_init(|| error).clone()
    }

    pub fn check(&self) -> Result<()> {
        self.0.failure.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    pub fn patience(&self) -> Patience {
        *self.0.patience.lock()
    }

    pub fn set_patience(&self, patience: Patience) {
        *self.0.patience.lock() = patience;
    }

    pub fn beat(&self) {
        self.0.pulse.fetch_add(1, Ordering::Relaxed);
    }

    /// Waits for something that the device's thread does, for as long as the device is sound and the thread has a
    /// pulse. See [`Patience::wait`].
    pub fn wait_for_thread<T>(&self, mut attempt: impl FnMut(Duration) -> Option<T>) -> Result<T> {
        let patience = self.patience();
        loop {
            let pulse = self.0.pulse.load(Ordering::Relaxed);
            match patience.wait(|slice| self.check().map(|()| attempt(slice)).transpose()) {
                Some(outcome) => return outcome,
                None if self.0.pulse.load(Ordering::Relaxed) != pulse => {}
                None => return Err(self.fail(patience.lost("a call to the driver"))),
            }
        }
    }

    pub fn inject(&self, fault: Option<Fault>) {
        *self.0.injected.lock() = fault;
    }

    pub fn injected(&self) -> Option<Fault> {
        *self.0.injected.lock()
    }
}

/// What a hung driver does to the thread that called it.
pub(crate) fn hang() -> ! {
    loop {
        std::thread::park();
    }
}
