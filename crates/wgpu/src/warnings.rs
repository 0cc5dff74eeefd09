//! What the user is told about a kernel that does not work on their GPU.

use std::io::{IsTerminal, Write, stderr};

use parking_lot::Mutex;
use tinsmith_graph::Error;

use crate::adapter::device_error;

/// A compiler may quote a whole shader.
const MOST_CHARACTERS: usize = 400;
const HOW_TO_REPORT: &str = "Please report this to Tinsmith's maintainers, with the output of `tinsmith doctor --json`";

/// Why a kernel cannot be used.
#[derive(Clone, Debug)]
pub(crate) struct Refusal {
    pub kernel: String,
    /// Such as `did not compile: ...`, on one line.
    pub reason: String,
}

impl Refusal {
    pub fn new(kernel: &str, reason: &str) -> Self {
        let line = reason.split_whitespace().collect::<Vec<_>>().join(" ");
        // The complaint may come before the quoted source or after it.
        let excess = line.chars().count().saturating_sub(MOST_CHARACTERS);
        let reason = match excess {
            0 => line,
            _ => {
                let tail: String = line.chars().skip(excess + MOST_CHARACTERS / 2).collect();
                format!("{line:.*} … {tail}", MOST_CHARACTERS / 2)
            }
        };
        Self { kernel: kernel.to_owned(), reason }
    }

    pub fn not_compiled(kernel: &str, words: &Error) -> Self {
        Self::new(kernel, &format!("did not compile: {}", words.message()))
    }

    pub fn into_error(self) -> Error {
        let Self { kernel, reason } = self;
        device_error(format!(
            "the kernel {kernel} {reason}. The device `auto` would leave it to the CPU. {HOW_TO_REPORT}"
        ))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Remedy {
    Plainer,
    Cpu,
}

pub(crate) struct Warnings {
    adapter: String,
    /// Each line, with the first word of its kernel's name.
    printed: Mutex<Vec<(String, Remedy, String)>>,
}

impl Warnings {
    pub fn new(adapter: &str) -> Self {
        Self { adapter: adapter.to_owned(), printed: Mutex::default() }
    }

    /// One line for each remedy and kind of kernel, however many variants fail.
    pub fn print(&self, Refusal { kernel, reason }: &Refusal, remedy: Remedy) {
        let (kind, mut printed) = (kernel.split(['.', ' ']).next().unwrap_or_default(), self.printed.lock());
        if printed.iter().any(|(known, how, _)| known == kind && *how == remedy) {
            return;
        }
        let outcome = match remedy {
            Remedy::Plainer => "A plainer kernel, which may be slower, takes its place",
            Remedy::Cpu => "No plainer kernel works, so the CPU does the work that needs it",
        };
        let line = format!("warning: on {}, the kernel {kernel} {reason}. {outcome}. {HOW_TO_REPORT}", self.adapter);
        // A progress bar may have left the cursor in the middle of a line.
        _ = writeln!(stderr(), "{}{line}", if stderr().is_terminal() { "\n" } else { "" });
        printed.push((kind.to_owned(), remedy, line));
    }

    pub fn printed(&self) -> Vec<String> {
        self.printed.lock().iter().map(|(.., line)| line.clone()).collect()
    }
}
