//! Internal: notices that the process has forked. A child has none of its parent's threads, so it would wait for ever
//! on a device that the parent had opened.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{Error, ErrorKind, Result};

/// How many forks lie between the first process and this one.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process in which something was opened.
#[derive(Clone, Copy, Debug)]
pub struct Process(usize);

impl Process {
    pub fn current() -> Self {
        #[cfg(unix)]
        count_forks();
        Self(FORKS.load(Ordering::Relaxed))
    }

    #[inline]
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Ordering::Relaxed)
    }

    #[inline]
    #[track_caller]
    pub fn check(self) -> Result<()> {
        let reason = "it was opened before this process was forked, and cannot be used in the child: \
            start child processes afresh (Python calls that `spawn`), or fork before the first tensor is made";
        if self.is_current() { Ok(()) } else { Err(Error::new(ErrorKind::Device, "device", reason)) }
    }
}

/// Asking for the process's id at every step would cost a system call.
#[cfg(unix)]
#[allow(unsafe_code)]
fn count_forks() {
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
    }
    static REGISTERED: std::sync::Once = std::sync::Once::new();
    // SAFETY: the handler only changes an atomic, which is allowed between a fork and an exec.
    REGISTERED.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}
