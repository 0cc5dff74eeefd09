//! A checkpoint's bytes: a first line that names the format and its version, each array's 32-bit numbers, JSON that
//! lists the arrays and holds the rest, the JSON's length in 64 bits, and a CRC-32C of all before it. Numbers are
//! little-endian. Arrays are written one at a time, so a large model needs no second copy in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;

use crc32c::{Crc32cReader, Crc32cWriter};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tinsmith_formats::files::{Array, MAX_JSON_BYTES, Values};
use tinsmith_formats::{invalid, write_atomically};
use tinsmith_tensor::Result;

const FORMAT: &str = "tinsmith checkpoint ";
/// Version 1 has the same layout, with less in its JSON.
const VERSION: u8 = 2;
const TRAILER: u64 = 12;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Index<T> {
    state: T,
    arrays: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    name: String,
    shape: Vec<usize>,
    is_float: bool,
}

/// Writes the file whole or not at all.
pub(super) fn write(
    path: &Path,
    state: &impl Serialize,
    arrays: impl Iterator<Item = Result<(String, Array)>>,
) -> Result<()> {
    let mut cause = None;
    let outcome = write_atomically(path, |file| {
        let (mut file, mut entries) = (Crc32cWriter::new(file), Vec::new());
        writeln!(file, "{FORMAT}{VERSION}")?;
        for array in arrays {
            let (name, Array { shape, values }) = array.map_err(|error| invalid(cause.insert(error).message()))?;
            file.write_all(&values.to_le_bytes())?;
            entries.push(Entry { name, shape, is_float: matches!(values, Values::F32(_)) });
        }
        let json = serde_json::to_vec(&Index { state, arrays: entries })?;
        if json.len() as u64 > MAX_JSON_BYTES {
            return Err(invalid(format_args!("its history is more than the limit of {MAX_JSON_BYTES} bytes")));
        }
        file.write_all(&json)?;
        file.write_all(&(json.len() as u64).to_le_bytes())?;
        let checksum = file.crc32c();
        file.write_all(&checksum.to_le_bytes())
    });
    outcome.map_err(|error| cause.unwrap_or_else(|| error.into()))
}

/// An open checkpoint whose checksum is right.
pub(super) struct Stored {
    pub version: u8,
    file: BufReader<File>,
    /// Each with where it starts.
    entries: BTreeMap<String, (Entry, u64)>,
}

impl Stored {
    pub fn open<T: DeserializeOwned>(path: &Path) -> io::Result<(T, Self)> {
        let mut file = BufReader::new(File::open(path)?);
        let (size, mut first) = (file.get_ref().metadata()?.len(), Vec::new());
        file.by_ref().take(64).read_until(b'\n', &mut first)?;
        let version = match first.strip_prefix(FORMAT.as_bytes()) {
            None => return Err(invalid("it is not a checkpoint")),
            Some(&[digit, b'\n']) if (b'1'..=b'0' + VERSION).contains(&digit) => digit - b'0',
            Some(version) => {
                let version = version.trim_ascii().escape_ascii();
                return Err(invalid(format_args!("it has version {version}, which this Tinsmith does not read")));
            }
        };
        let damaged = || invalid("it is damaged");
        let body = size.checked_sub(TRAILER + first.len() as u64).ok_or_else(damaged)?;
        file.rewind()?;
        let mut summed = Crc32cReader::new(file.by_ref().take(size - 4));
        io::copy(&mut summed, &mut io::sink())?;
        let checksum = summed.crc32c();
        file.seek(SeekFrom::Start(size - TRAILER))?;
        let length = u64::from_le_bytes(bytes(&mut file)?);
        if u32::from_le_bytes(bytes(&mut file)?) != checksum || length > body.min(MAX_JSON_BYTES) {
            return Err(damaged());
        }
        let end = file.seek(SeekFrom::Start(size - TRAILER - length))?;
        let Index { state, arrays } = serde_json::from_reader(file.by_ref().take(length)).map_err(invalid)?;
        let (mut entries, mut start) = (BTreeMap::new(), first.len() as u64);
        for entry in arrays {
            let size = entry.shape.iter().try_fold(4u64, |size, &axis| size.checked_mul(axis as u64));
            let next = size.and_then(|size| size.checked_add(start)).filter(|&next| next <= end).ok_or_else(damaged)?;
            entries.insert(entry.name.clone(), (entry, start));
            start = next;
        }
        Ok((state, Self { version, file, entries }))
    }

    pub fn shape(&self, name: &str) -> Option<&[usize]> {
        Some(&self.entries.get(name)?.0.shape)
    }

    /// How many arrays have names that start so.
    pub fn count(&self, prefix: &str) -> usize {
        self.entries.keys().filter(|name| name.starts_with(prefix)).count()
    }

    pub fn read(&mut self, name: &str) -> io::Result<Array> {
        let (Entry { shape, is_float, .. }, start) =
            self.entries.get(name).cloned().ok_or_else(|| invalid(format_args!("it has no `{name}`")))?;
        let mut bytes = vec![0; 4 * shape.iter().product::<usize>()];
        self.file.seek(SeekFrom::Start(start))?;
        self.file.read_exact(&mut bytes)?;
        Ok(Array { shape, values: from_bytes(&bytes, is_float) })
    }
}

pub(super) fn from_bytes(bytes: &[u8], is_float: bool) -> Values {
    let words = bytes.as_chunks().0.iter().copied();
    match is_float {
        true => Values::F32(words.map(f32::from_le_bytes).collect()),
        false => Values::I32(words.map(i32::from_le_bytes).collect()),
    }
}

fn bytes<const N: usize>(file: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact(&mut bytes).map(|()| bytes)
}
