//! Waits that end, and panics that become errors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::sync_channel;
use std::time::Duration;

use tinsmith_graph::{Error, Result};

use crate::adapter::device_error;
use crate::exit::InDriver;
use crate::metal::autorelease;

/// How long to wait for one thing that should take a moment: a submission, a shader, opening a device.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patience(pub Duration);

impl Patience {
    pub const HARDWARE: Self = Self(Duration::from_secs(120));
    /// A software adapter on a busy machine can take minutes over one shader or one dispatch.
    pub const SOFTWARE: Self = Self(Duration::from_secs(3600));

    /// Calls `attempt`, which waits for as long as it is told, until it gives something or patience runs out.
    ///
    /// Attempts are counted and the clock is not read, so time that the process spends suspended is not held
    /// against the driver.
    pub fn wait<T>(self, mut attempt: impl FnMut(Duration) -> Option<T>) -> Option<T> {
        const ATTEMPTS: u32 = 100;
        (0..ATTEMPTS).find_map(|_| attempt(self.0 / ATTEMPTS))
    }

    pub fn lost(self, what: &str) -> Error {
        device_error(format!("{what} did not finish within {} s", self.0.as_secs_f32()))
    }

    /// Does `work` on a thread of its own, which is left behind if the driver never lets it go.
    pub fn watch<T: Send + 'static>(self, what: &str, work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
        let (reply, answer) = sync_channel(1);
        std::thread::Builder::new()
            .name("tinsmith-driver".into())
            .spawn(move || _ = reply.send(in_driver(work)))
            .map_err(|error| device_error(format!("no thread could be started for {what}: {error}")))?;
        self.wait(|slice| answer.recv_timeout(slice).ok()).unwrap_or_else(|| Err(self.lost(what)))
    }
}

/// Does work that calls the driver. wgpu panics over some failures, such as a wait on a lost device.
pub(crate) fn in_driver<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _in_driver = InDriver::enter();
    autorelease(|| catch_unwind(AssertUnwindSafe(work))).unwrap_or_else(|panic| {
        let reason = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(device_error(format!("the driver failed: {}", reason.unwrap_or("no reason was given"))))
    })
}
