//! An array that stays in its file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use parking_lot::Mutex;
use tinsmith_tensor::Result;

use super::{Header, to_row_major};
use crate::bytes::unreadable;
use crate::values::{Stream, Values};

pub(super) struct Streamed {
    /// What errors call it.
    pub name: String,
    pub file: Mutex<File>,
    /// Where the elements start in the file.
    pub start: u64,
    pub header: Header,
}

impl Streamed {
    fn fetch(&self, rows: &[usize]) -> Result<Values> {
        let Header { shape, is_fortran, dtype, .. } = &self.header;
        let width: usize = shape[1..].iter().product();
        // In Fortran order, each element of a sample is in a column of its own.
        let (columns, row_bytes) = if *is_fortran { (width, dtype.size) } else { (1, width * dtype.size) };
        let (mut file, mut bytes, mut values) = (self.file.lock(), Vec::new(), dtype.empty());
        for column in 0..columns {
            for run in rows.chunk_by(|&row, &next| row + 1 == next) {
                let at = (column as u64 * shape[0] as u64 + run[0] as u64) * row_bytes as u64;
                bytes.resize(run.len() * row_bytes, 0);
                file.seek(SeekFrom::Start(self.start + at)).map_err(unreadable)?;
                file.read_exact(&mut bytes).map_err(unreadable)?;
                dtype.decode(&mut bytes, &mut values)?;
            }
        }
        Ok(if *is_fortran { to_row_major(&values, &[&[rows.len()], &shape[1..]].concat()) } else { values })
    }
}

impl Stream for Streamed {
    fn read(&self, rows: &[usize]) -> Result<Values> {
        self.fetch(rows).map_err(|error| error.within(&self.name))
    }
}
