//! Internal: Ctrl-C, SIGTERM and SIGHUP, which stop a run after its step, and never cut a save short.
//!
//! Nothing is installed until a run or the command asks. A handler cannot be taken back, so outside a run it does what
//! would have happened without it, once any save has ended.

use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tinsmith_formats::Saving;
use tinsmith_tensor::{Error, ErrorKind, Result};

use crate::progress::say;

/// SIGINT, on every system.
const CTRL_C: i32 = 2;

/// A signal that is sent both to a process and to its group comes twice within this time.
const ECHO: Duration = Duration::from_millis(100);

struct State {
    /// The signals that have our handler.
    taken: Vec<i32>,
    listeners: usize,
    /// The signal that is stopping the runs, or that stopped the last one.
    heard: Option<(i32, Instant)>,
}

static STATE: Mutex<State> = Mutex::new(State { taken: Vec::new(), listeners: 0, heard: None });

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// For a program that is Tinsmith's own: has every signal wait for a save, and a file that is too large be an error.
pub fn install() -> Result<()> {
    #[cfg(unix)]
    signal_hook::flag::register(libc::SIGXFSZ, std::sync::Arc::default()).map_err(refused)?;
    take(&mut state().taken, false).map_err(refused)
}

/// The status that a shell gives a process which died of the signal that stopped the last run.
pub fn exit_status() -> u8 {
    128 + state().heard.map_or(CTRL_C, |(signal, _)| signal) as u8
}

fn refused(error: io::Error) -> Error {
    Error::new(ErrorKind::Io, "cannot handle signals", error)
}

/// While one exists, a signal asks the runs to stop, and does not end the process.
pub(crate) struct Listener(());

impl Listener {
    /// Unless it `insists`, it leaves alone each signal that the program handles itself.
    pub fn start(insists: bool) -> Result<Self> {
        let mut state = state();
        take(&mut state.taken, insists).map_err(refused)?;
        if state.listeners == 0 {
            state.heard = None;
        }
        state.listeners += 1;
        Ok(Self(()))
    }

    pub fn has_heard(&self) -> bool {
        state().heard.is_some()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        state().listeners -= 1;
    }
}

/// `is_fatal` says whether the signal would have ended the process.
fn hear(signal: i32, is_fatal: bool) {
    let mut state = state();
    let ends = match (state.listeners, state.heard) {
        (_, Some((_, time))) if time.elapsed() < ECHO => false,
        (0, _) => is_fatal,
        // A terminal that closes, or a scheduler, may repeat itself. Only a person means "now".
        (_, Some(_)) => signal == CTRL_C,
        (_, None) => {
            state.heard = Some((signal, Instant::now()));
            drop(state);
            let advice = if signal == CTRL_C { " Press Ctrl-C again to quit without saving." } else { "" };
            return say(&format!("\nStopping after this step.{advice}"));
        }
    };
    drop(state);
    if ends {
        Saving::after_all(|| {
            // A container's first process cannot die of a signal that it raises.
            #[cfg(unix)]
            if std::process::id() != 1 {
                _ = signal_hook::low_level::emulate_default_handler(signal);
            }
            std::process::exit(128 + signal);
        });
    }
}

#[cfg(unix)]
fn take(taken: &mut Vec<i32>, insists: bool) -> io::Result<()> {
    let mut new = Vec::new();
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(|signal| !taken.contains(signal)) {
        match handler_of(signal)? {
            libc::SIG_DFL => new.push((signal, true)),
            // Under `nohup` a run must outlive its terminal.
            libc::SIG_IGN if signal != libc::SIGINT => {}
            _ => new.extend(insists.then_some((signal, false))),
        }
    }
    if new.is_empty() {
        return Ok(());
    }
    let mut signals = signal_hook::iterator::Signals::new(new.iter().map(|&(signal, _)| signal))?;
    taken.extend(new.iter().map(|&(signal, _)| signal));
    let listen = move || signals.forever().for_each(|signal| hear(signal, new.contains(&(signal, true))));
    std::thread::Builder::new().name("signals".into()).spawn(listen).map(drop)
}

#[cfg(unix)]
#[allow(unsafe_code)]
fn handler_of(signal: i32) -> io::Result<libc::sighandler_t> {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only writes the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        match libc::sigaction(signal, std::ptr::null(), &mut action) {
            0 => Ok(action.sa_sigaction),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

#[cfg(not(unix))]
fn take(taken: &mut Vec<i32>, insists: bool) -> io::Result<()> {
    if taken.is_empty() {
        match ctrlc::try_set_handler(|| hear(CTRL_C, true)) {
            Ok(()) => taken.push(CTRL_C),
            Err(error) if insists => return Err(io::Error::other(error)),
            // The program has a handler of its own.
            Err(_) => {}
        }
    }
    Ok(())
}
