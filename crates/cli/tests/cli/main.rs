//! The command, run as a user would run it.

mod chat;
mod conversations;
mod demo;
mod doctor;
mod export;
mod finetune;
mod gguf;
mod keras;
#[cfg(unix)]
mod lost_work;
#[cfg(feature = "mpi")]
mod mpi;
mod pretrained;
mod problems;
#[cfg(unix)]
mod signals;
mod steering;
mod t5;
mod tables;
mod tasks;
mod text_ends;
mod tune;

use std::fs;
use std::process::{Command, Output};

use tempfile::TempDir;

/// A folder to run commands in.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The arguments are parted by spaces.
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tinsmith"));
        command.args(line.split(' ')).current_dir(self.0.path()).env_remove("TINSMITH_DEVICE");
        command
    }

    /// The stdout and stderr of a command that must succeed.
    fn run(&self, line: &str) -> (String, String) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let [stdout, stderr] = [stdout, stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(status.success(), "{line}: {stderr}");
        (stdout, stderr)
    }

    /// Runs a command that must fail with one error, which has these words.
    fn refuses(&self, line: &str, words: &str) {
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        let errors: Vec<_> = stderr.lines().filter(|line| line.starts_with("error: ")).collect();
        assert!(matches!(status.code(), Some(1 | 2)) && stdout.is_empty(), "{line}: {status}: {stderr}");
        assert!(matches!(errors[..], [error] if error.contains(words) && !error.contains(".rs:")), "{line}: {stderr}");
    }
}
