//! The verdicts of earlier runs: a file for each adapter, driver and version of ours, with a line for each verdict.
//!
//! It is only a cache. A line that is missing or damaged costs its test again, and so does a file that cannot be written.

use std::fs::{self, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;

use crate::warnings::Refusal;

/// `None` if the kernel passed.
pub(super) type Verdict = Option<Refusal>;

const PASSED: &str = "passed";

/// Another release of Rust may hash in another way, which only makes the tests run again.
pub(super) fn fingerprint(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub(super) struct Store(Option<PathBuf>);

impl Store {
    pub fn new(cache_folder: Option<&Path>, identity: &str) -> Self {
        Self(cache_folder.map(|folder| folder.join("self-tests").join(format!("{:016x}.tsv", fingerprint(identity)))))
    }

    /// By the fingerprint of each test's shaders.
    pub fn read(&self) -> FxHashMap<u64, Verdict> {
        let bytes = self.0.as_ref().and_then(|path| fs::read(path).ok()).unwrap_or_default();
        String::from_utf8_lossy(&bytes).lines().filter_map(parse).collect()
    }

    /// One write, so that the lines of processes that run at once stay whole.
    pub fn add(&self, shaders: u64, kernel: &str, verdict: &Verdict) {
        let Some(path) = &self.0 else { return };
        let fields =
            format!("{shaders:016x}\t{kernel}\t{}", verdict.as_ref().map_or(PASSED, |refusal| &refusal.reason));
        // The line break comes first, in case the file ends in half a line.
        let line = format!("\n{fields}\t{:016x}", fingerprint(&fields));
        _ = path.parent().map(fs::create_dir_all);
        _ = OpenOptions::new()
            .create(true)
            .append(true)
            .open(path)
            .and_then(|mut file| file.write_all(line.as_bytes()));
    }
}

fn parse(line: &str) -> Option<(u64, Verdict)> {
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    let (fields, _) =
        line.rsplit_once('\t').filter(|&(fields, checksum)| number(checksum) == Some(fingerprint(fields)))?;
    let [shaders, kernel, verdict] = fields.split('\t').collect::<Vec<_>>()[..] else { return None };
    Some((number(shaders)?, (verdict != PASSED).then(|| Refusal { kernel: kernel.into(), reason: verdict.into() })))
}
