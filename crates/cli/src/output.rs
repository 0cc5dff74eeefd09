//! Where results go. A closed pipe is no fault.

use std::fmt::Display;
use std::io::{self, Write, stderr, stdout};
use std::path::{Path, PathBuf};

use tinsmith::tensor::{Error, ErrorKind, Result};
use tinsmith_formats::check_writable;
use tinsmith_ranks as ranks;

/// Prints a result on stdout.
pub fn say(result: impl Display) -> Result<()> {
    if !ranks::is_first() {
        return Ok(());
    }
    match writeln!(stdout(), "{result}") {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(Error::new(ErrorKind::Io, "stdout", error)),
        _ => Ok(()),
    }
}

/// Prints progress or a remark on stderr.
pub fn tell(line: impl Display) {
    if ranks::is_first() {
        _ = writeln!(stderr(), "{line}");
    }
}

/// Passes on what a reader noticed about a file.
pub fn tell_notes(path: &Path, notes: &[String]) {
    notes.iter().for_each(|note| tell(format_args!("note: {}: {note}", path.display())));
}

/// The one name of a file, whether it exists or not.
pub fn resolved(path: &Path) -> PathBuf {
    let path = std::path::absolute(path).unwrap_or(path.into());
    let in_folder = || Some(resolved(path.parent()?).join(path.file_name()?));
    path.canonicalize().ok().or_else(in_folder).unwrap_or_else(|| path.clone())
}

/// Checks, before the work, that a result can be written and would not replace one of the `others`.
pub fn check_destination<'a>(path: &Path, others: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    check_distinct(path, others)?;
    if ranks::is_first() { Ok(check_writable(path)?) } else { Ok(()) }
}

/// Checks that a result would replace none of the `others`, nor a file that is read from one that is a folder.
pub fn check_distinct<'a>(path: &Path, others: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    // A folder of data is never read for files of these kinds, so an earlier result may lie in it.
    let could_be_data =
        path.is_file() && ending(path, &["keras", "csv", "json", "onnx", "gguf", "html", "npz"]).is_err();
    let own = resolved(path);
    let holds = |folder: &Path| {
        let mut entries = folder.read_dir().into_iter().flatten().flatten();
        own.starts_with(resolved(folder))
            || entries.any(|entry| entry.path().is_symlink() && resolved(&entry.path()) == own)
    };
    match others.into_iter().find(|other| resolved(other) == own || could_be_data && holds(other)) {
        Some(other) => {
            let reason = match other.is_dir() {
                true => format!("it would replace a file of the folder {}, which this command reads", other.display()),
                false => "it would replace another file of this command".into(),
            };
            Err(Error::new(ErrorKind::Argument, path.display(), reason))
        }
        None => Ok(()),
    }
}

/// Which of these endings a file's name has.
pub fn ending<'a>(path: &Path, endings: &[&'a str]) -> Result<&'a str> {
    let found = endings.iter().find(|&ending| path.extension().is_some_and(|ours| ours.eq_ignore_ascii_case(ending)));
    let reason = || format!("the name must end in .{}", endings.join(" or ."));
    found.copied().ok_or_else(|| Error::new(ErrorKind::Argument, path.display(), reason()))
}
