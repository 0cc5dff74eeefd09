//! The `tinsmith` command as an executable of its own.

use std::env::{args_os, current_exe};
use std::process::ExitCode;

fn main() -> ExitCode {
    let launcher = current_exe().map(|path| path.into_os_string());
    tinsmith_cli::main(launcher.into_iter().collect(), args_os().skip(1)).into()
}
