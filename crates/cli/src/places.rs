//! Where a trained model goes when it must not, or cannot, go where the user said.

use std::path::{Path, PathBuf};

use tinsmith::tensor::Result;
use tinsmith::train::save_or_rescue;

use crate::output::{resolved, tell};

/// `a.keras` with `-2` is `a-2.keras`. A folder's name has no ending.
fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let path = if path.file_name().is_some() { path.into() } else { resolved(path) };
    let ending =
        path.extension().filter(|ending| ["keras", "json"].iter().any(|ours| ending.eq_ignore_ascii_case(ours)));
    let stem = if ending.is_some() { path.file_stem() } else { path.file_name() }.unwrap_or_default();
    let ending = ending.map(|ending| format!(".{}", ending.display())).unwrap_or_default();
    path.with_file_name(format!("{}{suffix}{ending}", stem.display()))
}

/// The name itself, and then the name with `-2`, `-3` and so on.
fn numbered(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let path = path.to_owned();
    [path.clone()].into_iter().chain((2..).map(move |number| with_suffix(&path, &format!("-{number}"))))
}

fn is_free(path: &Path) -> bool {
    !path.exists() || path.read_dir().is_ok_and(|mut entries| entries.next().is_none())
}

/// A name like this one, with a suffix, at which nothing would be lost.
pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    numbered(&with_suffix(path, suffix)).find(|path| is_free(path)).unwrap_or_default()
}

/// `NAME-interrupted`, `NAME-interrupted-2` and so on.
pub fn interrupted(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    numbered(&with_suffix(path, "-interrupted"))
}

/// The place for a result of a run that did not reach its end: the first that is free or that it `may_replace`, of
/// `NAME`, `NAME-interrupted`, `NAME-interrupted-2` and so on.
pub fn for_unfinished(path: &Path, may_replace: impl Fn(&Path) -> bool) -> PathBuf {
    let mut places = [path.to_owned()].into_iter().chain(interrupted(path));
    let place = places.find(|place| is_free(place) || may_replace(place)).unwrap_or_default();
    if place != path {
        tell(format_args!("note: this run did not reach its end, so {} was left as it was", path.display()));
    }
    place
}

/// Saves a model. If its place fails, it goes beside that, or to the current folder, or among the temporary files.
pub fn save_model(path: &Path, save: impl Fn(&Path) -> Result<()>) -> Result<()> {
    let here = PathBuf::from(resolved(path).file_name().unwrap_or_default());
    let spares = [path, &here].map(|path| numbered(path).skip(1).find(|spare| !spare.exists()).unwrap_or_default());
    save_or_rescue(path, spares, save).map(|()| tell(format_args!("saved {}", path.display())))
}
