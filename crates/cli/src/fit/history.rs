//! Where `--history` goes when the run did not reach its end.

use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use crate::places::{for_unfinished, interrupted};

type Series = HashMap<String, Vec<Option<f64>>>;

/// The place for the `json` of a run, which replaces only an earlier stage of itself. A history has no mark to say
/// that it is unfinished, so one at `path` is known as such by the unfinished model at `--out` that it was saved with.
pub fn place(path: &Path, json: &str, has_resumed: bool, had_unfinished_model: bool) -> PathBuf {
    let ours: Series = serde_json::from_str(json).unwrap_or_default();
    let is_stage = |other: &Path| {
        let read = || serde_json::from_reader::<_, Series>(BufReader::new(File::open(other).ok()?)).ok();
        let begins_ours =
            |(name, scores): (&String, &Vec<_>)| ours.get(name).is_some_and(|ours| ours.starts_with(scores));
        has_resumed && other.is_file() && read().is_some_and(|theirs| theirs.iter().all(begins_ours))
    };
    // If an earlier stage had to go beside it, then `path` was taken by a finished run.
    let went_beside = interrupted(path).take_while(|other| other.exists()).any(|other| is_stage(&other));
    for_unfinished(path, |other| (other != path || had_unfinished_model && !went_beside) && is_stage(other))
}
