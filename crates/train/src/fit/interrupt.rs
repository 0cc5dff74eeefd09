//! Ctrl-C. A handler cannot be taken back, so outside a run it does what would have happened without it.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tinsmith_tensor::{Error, ErrorKind, Result};

use super::Settings;
use crate::progress::say;

/// What a shell reports for a process that Ctrl-C ended.
const EXIT_CODE: i32 = 130;

static LISTENERS: AtomicUsize = AtomicUsize::new(0);
static HEARD: AtomicBool = AtomicBool::new(false);

pub(super) struct Listener(());

impl Listener {
    pub fn start(settings: &Settings) -> Result<Option<Self>> {
        static INSTALLED: OnceLock<Result<(), ctrlc::Error>> = OnceLock::new();
        let installed = match settings.interruptible {
            true => INSTALLED.get_or_init(|| ctrlc::set_handler(hear)),
            false if settings.checkpoint.is_some() => INSTALLED.get_or_init(|| ctrlc::try_set_handler(hear)),
            false => return Ok(None),
        };
        match installed {
            Ok(()) => {
                LISTENERS.fetch_add(1, Ordering::SeqCst);
                Ok(Some(Self(())))
            }
            Err(error) if settings.interruptible => Err(Error::new(ErrorKind::Argument, "interruptible", error)),
            // The program has a handler of its own.
            Err(_) => Ok(None),
        }
    }

    pub fn has_heard(&self) -> bool {
        HEARD.load(Ordering::Relaxed)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if LISTENERS.fetch_sub(1, Ordering::SeqCst) == 1 {
            HEARD.store(false, Ordering::SeqCst);
        }
    }
}

fn hear() {
    if LISTENERS.load(Ordering::SeqCst) == 0 || HEARD.swap(true, Ordering::SeqCst) {
        std::process::exit(EXIT_CODE);
    }
    say("\nStopping after this step. Press Ctrl-C again to quit without saving.");
}
