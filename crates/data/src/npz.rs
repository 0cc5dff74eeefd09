//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{BufReader, BufWriter, Seek, SeekFrom, Write};
use std::panic::Location;
use std::path::{Path, PathBuf};

use tinsmith_formats::write_atomically;
use tinsmith_tensor::ndarray::ArrayD;
use tinsmith_tensor::{Error, ErrorKind, Result};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::Array;
use crate::bytes::{exactly, unreadable};
use crate::npy::{self, Place};
use crate::reader::STREAM_ABOVE;

/// Reads one array of an `.npz` file, compressed or not, by the rules of [`npy::read`].
///
/// [`Reader`](crate::Reader) reads a file's inputs and targets together.
#[track_caller]
pub fn read(path: impl AsRef<Path>, name: &str) -> Result<Array> {
    let (path, here) = (path.as_ref(), Location::caller());
    let array = Archive::open(path).and_then(|mut archive| archive.read(name, STREAM_ABOVE));
    array.map_err(|error| error.within(path.display()).at(here))
}

/// Writes arrays by name, as NumPy's `savez` would. The file is replaced whole, or else left as it was.
#[track_caller]
pub fn write<'a>(path: impl AsRef<Path>, arrays: impl IntoIterator<Item = (&'a str, &'a ArrayD<f32>)>) -> Result<()> {
    Ok(write_atomically(path.as_ref(), |file| {
        let (mut zip, stored) =
            (ZipWriter::new(file), SimpleFileOptions::default().compression_method(CompressionMethod::Stored));
        for (name, array) in arrays {
            zip.start_file(format!("{name}.npy"), stored.large_file(array.len() >= 1 << 29))?;
            let mut entry = BufWriter::new(&mut zip);
            npy::encode(&mut entry, array)?;
            entry.flush()?;
        }
        zip.finish()?;
        Ok(())
    })?)
}

pub(crate) struct Archive {
    path: PathBuf,
    zip: ZipArchive<BufReader<File>>,
    /// The arrays' names, in the archive's order.
    pub names: Vec<String>,
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || File::open(path).map_err(unreadable);
        let mut zip = ZipArchive::new(BufReader::new(open()?)).map_err(broken)?;
        check_index(&mut zip, &mut open()?)?;
        let mut names = Vec::new();
        for name in zip.file_names() {
            let name = name.map_err(broken)?;
            let Some(name) = name.strip_suffix(".npy") else {
                return Err(Error::new(ErrorKind::Data, "not an .npz file", format!("{name:?} in it is not an array")));
            };
            names.push(name.to_owned());
        }
        Ok(Self { path: path.into(), zip, names })
    }

    pub fn read(&mut self, name: &str, stream_above: u64) -> Result<Array> {
        let Some(index) = self.names.iter().position(|ours| ours == name) else {
            return Err(Error::new(ErrorKind::Data, format!("no array {name:?}"), format!("it has {:?}", self.names)));
        };
        let array = self.zip.by_index(index).map_err(broken).and_then(|mut entry| {
            let is_plain = entry.compression() == CompressionMethod::Stored && entry.size() == entry.compressed_size();
            let place = entry.data_start().filter(|_| is_plain).map(|start| {
                let name = format!("{}: array {name:?}", self.path.display());
                Place { path: &self.path, name, start, has_checksum: true }
            });
            let length = entry.size();
            npy::parse(&mut entry, length, place, stream_above)
        });
        array.map_err(|error| error.within(format!("array {name:?}")))
    }
}

/// No checksum covers the index, where damage could hide an array such as the weights. So each name must be the one
/// that is written before its array, and the arrays must fill the file.
fn check_index(zip: &mut ZipArchive<BufReader<File>>, file: &mut File) -> Result<()> {
    /// An array's sizes may be written after it, in up to this many bytes.
    const MAX_TRAILER: u64 = 24;
    let damaged = || Error::new(ErrorKind::Data, "corrupt", "its index does not match its arrays");
    let mut end = zip.offset();
    for index in 0..zip.len() {
        let entry = zip.by_index_raw(index).map_err(broken)?;
        // The name's length is at byte 26 of the entry's header, and the name at byte 30.
        file.seek(SeekFrom::Start(entry.header_start().saturating_add(26))).map_err(unreadable)?;
        let (name, local) = (entry.name_raw(), exactly(file, 4 + entry.name_raw().len(), "array's name")?);
        if local[..2] != (name.len() as u16).to_le_bytes() || local[4..] != *name {
            return Err(damaged());
        }
        end = end.max(entry.data_start().unwrap_or(0).saturating_add(entry.compressed_size()));
    }
    if end.saturating_add(MAX_TRAILER) < zip.central_directory_start() { Err(damaged()) } else { Ok(()) }
}

fn broken(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => unreadable(error),
        error => Error::new(ErrorKind::Data, "not a whole .npz file", error),
    }
}
