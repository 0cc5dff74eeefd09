//! Writing to the terminal, where a closed pipe is no fault.

use std::fmt::Display;
use std::io::{self, Write, stdout};

use tinsmith::tensor::{Error, ErrorKind, Result};

/// Prints a result on stdout.
pub fn say(result: impl Display) -> Result<()> {
    match writeln!(stdout(), "{result}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::new(ErrorKind::Io, "stdout", error)),
        _ => Ok(()),
    }
}
