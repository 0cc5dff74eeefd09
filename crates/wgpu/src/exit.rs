//! Lets the process exit while another thread is inside the GPU's driver.
//!
//! `exit` runs the destructors of the driver's globals, and a thread that is opening a device, compiling or running
//! shaders then crashes. So ours is made the first of the exit handlers. If the driver is idle, it keeps other threads
//! out and lets the rest run. If not, it ends the process there and then, with the status that was asked for.
//!
//! A host program, such as an interpreter, can say that it sees to this itself. Then no handler is installed.
//!
//! This is for Linux with glibc. Windows stops other threads before it unloads anything, and Metal compiles in
//! another process.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::health::hang;

/// How many are using the driver, and two flags in the top bits.
static USERS: AtomicUsize = AtomicUsize::new(0);
const EXITING: usize = 1 << (usize::BITS - 1);
const HOST_SEES_TO_IT: usize = EXITING >> 1;
const COUNT: usize = HOST_SEES_TO_IT - 1;

/// Internal: no exit handler is installed from now on, and one that has been does nothing.
pub fn leave_exit_to_host() {
    USERS.fetch_or(HOST_SEES_TO_IT, Ordering::SeqCst);
}

/// Internal: waits for a moment at which no thread is in the driver, and keeps them all out from then on.
pub fn close_driver(patience: Duration) -> bool {
    let start = Instant::now();
    let close_if_idle = |users| (users & COUNT == 0).then_some(users | EXITING);
    while USERS.fetch_update(Ordering::SeqCst, Ordering::SeqCst, close_if_idle).is_err() {
        if start.elapsed() > patience {
            return false;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    true
}

/// Held while the driver is at work for us, on any thread.
pub(crate) struct InDriver(());

impl InDriver {
    /// Never returns once the process is exiting.
    pub fn enter() -> Self {
        if USERS.fetch_add(1, Ordering::SeqCst) & EXITING != 0 {
            hang();
        }
        Self(())
    }
}

impl Drop for InDriver {
    fn drop(&mut self) {
        USERS.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Puts our handler before those that exist so far. The main thread does this by itself as it exits, so this serves
/// an exit from any other.
pub(crate) fn go_first() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::register();
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod glibc {
    use std::ffi::{c_int, c_void};
    use std::ptr::null_mut;
    use std::sync::atomic::Ordering;

    use super::{COUNT, EXITING, HOST_SEES_TO_IT, USERS};

    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        fn fflush(stream: *mut c_void) -> c_int;
        safe fn _exit(status: c_int) -> !;
    }

    pub fn register() {
        let users = USERS.load(Ordering::SeqCst);
        if users & HOST_SEES_TO_IT == 0 {
            // SAFETY: the handler has the type that `on_exit` asks for, and ignores its argument.
            unsafe { on_exit(handler, null_mut()) };
        }
    }

    extern "C" fn handler(status: c_int, _: *mut c_void) {
        if USERS.load(Ordering::SeqCst) & HOST_SEES_TO_IT != 0 {
            return;
        }
        let users = USERS.fetch_or(EXITING, Ordering::SeqCst);
        if users & EXITING == 0 && users & COUNT != 0 {
            // SAFETY: a null stream means all of C's open streams.
            unsafe { fflush(null_mut()) };
            _exit(status);
        }
    }

    /// Handlers run last in, first out, and a driver adds more as it goes. But a thread's own destructors run before
    /// any of them, so one that is registered from there is the first.
    struct Registrar;

    impl Drop for Registrar {
        fn drop(&mut self) {
            register();
        }
    }

    thread_local!(static REGISTRAR: Registrar = const { Registrar });

    /// The main thread need never call this crate, so it gets its destructor as the program is loaded.
    // SAFETY: the function uses nothing that has to be set up before `main`.
    #[unsafe(link_section = ".init_array")]
    #[used]
    static AT_LOAD: extern "C" fn() = {
        extern "C" fn at_load() {
            REGISTRAR.with(|_| {});
        }
        at_load
    };
}
