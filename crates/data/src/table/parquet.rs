//! Parquet files, a column at a time.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use parquet::basic::{CompressionCodec, ConvertedType, Encoding, LogicalType, TimeUnit};
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader};
use parquet::data_type::DataType;
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescriptor;
use tinsmith_tensor::{Error, Result};

use super::cell::spell;
use super::date::spelled;
use super::grid::{Cells, Grid, check_size};
use super::message::bad;
use crate::bytes::unreadable;

const ROWS_AT_A_TIME: usize = 4096;

pub(super) fn read(path: &Path, notes: &mut Vec<String>) -> Result<Grid> {
    let file = Arc::new(File::open(path).map_err(unreadable)?);
    let metadata = ParquetMetaDataReader::new().parse_and_finish(&*file).map_err(broken)?;
    let (schema, groups) = (metadata.file_metadata().schema_descr(), metadata.row_groups());
    let size = |claimed: i64| usize::try_from(claimed).unwrap_or(usize::MAX);
    let rows = groups.iter().map(|group| size(group.num_rows())).fold(0, usize::saturating_add);
    let chunks = groups.iter().flat_map(|group| group.columns()).filter(|chunk| is_flat(chunk.column_descr()));
    let unpacked = chunks.map(|chunk| size(chunk.uncompressed_size())).fold(0, usize::saturating_add);
    check_size(rows, schema.num_columns().max(1), unpacked)?;

    let (mut columns, mut bytes) = (Vec::<Cells>::new(), 0);
    for (leaf, kind) in schema.columns().iter().enumerate() {
        if leaf > 0 && schema.get_column_root_idx(leaf) == schema.get_column_root_idx(leaf - 1) {
            continue;
        }
        let mut column = Cells::named(schema.get_column_root(leaf).name());
        if !is_flat(kind) {
            let fix = "give each value a column of its own";
            column.problem = Some(format!("it holds lists or records; {fix}"));
            column.pad(rows)?;
        }
        for group in groups.iter().filter(|_| is_flat(kind)) {
            let (before, count) = (column.len(), size(group.num_rows()));
            let chunk = group.columns().get(leaf).ok_or_else(|| broken("a row group lacks a column"))?;
            let reader = get_column_reader(kind.clone(), pages(&file, chunk, count)?);
            Chunk { kind, column: &mut column, rows: count, other_bytes: bytes }.read(reader)?;
            if column.len() != before + count {
                return Err(broken("a column has not as many rows as the file says"));
            }
        }
        bytes += column.bytes();
        columns.push(column);
    }
    // pandas stores an index last, but writes it first in every other format.
    let index = pandas_index(&metadata);
    columns.sort_by_key(|column| !index.contains(&column.name));
    Grid::new(columns, (1..=rows as u32).collect(), notes)
}

fn is_flat(kind: &ColumnDescriptor) -> bool {
    kind.max_rep_level() == 0 && kind.path().parts().len() == 1
}

fn pandas_index(metadata: &ParquetMetaData) -> Vec<String> {
    let mut pairs = metadata.file_metadata().key_value_metadata().into_iter().flatten();
    let json = pairs.find(|pair| pair.key == "pandas").and_then(|pair| pair.value.as_deref());
    let json: serde_json::Value = json.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
    json["index_columns"].as_array().into_iter().flatten().filter_map(|name| Some(name.as_str()?.to_owned())).collect()
}

fn broken(error: impl std::fmt::Display) -> Error {
    bad("not a readable Parquet file", error)
}

fn pages(file: &Arc<File>, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Box<dyn PageReader>> {
    let length = file.metadata().map_err(unreadable)?.len();
    let start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset());
    if [start, chunk.compressed_size()].iter().any(|&claimed| !u64::try_from(claimed).is_ok_and(|at| at <= length)) {
        return Err(broken("a column lies outside the file"));
    }
    let (mut chunk, is_optional, mut zstd_limit) = (chunk.clone(), chunk.column_descr().max_def_level() > 0, None);
    match chunk.compression_codec() {
        CompressionCodec::ZSTD => {
            zstd_limit = Some(chunk.uncompressed_size() as u64);
            chunk =
                chunk.into_builder().set_compression_codec(CompressionCodec::UNCOMPRESSED).build().map_err(broken)?;
        }
        codec @ (CompressionCodec::BROTLI | CompressionCodec::LZO) => {
            return Err(broken(format!(
                "it is compressed with {codec:?}; save it with Snappy, Zstandard, gzip or LZ4"
            )));
        }
        _ => {}
    }
    let inner = SerializedPageReader::new(file.clone(), &chunk, rows, None).map_err(broken)?;
    Ok(Box::new(Pages { inner, is_optional, zstd_limit }))
}

/// A column's pages. It unpacks Zstandard, which Polars writes and for which the `parquet` crate would need a C library,
/// and refuses a page that is shorter than it claims, at which that crate would panic.
struct Pages {
    inner: SerializedPageReader<File>,
    is_optional: bool,
    /// If they are still packed, the most bytes that one can unpack to.
    zstd_limit: Option<u64>,
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        let Some(mut page) = self.inner.get_next_page()? else { return Ok(None) };
        // The levels say which values are null. Version 2 does not compress them.
        let (buffer, is_packed, plain, least) = match &mut page {
            Page::DataPageV2 { buf, is_compressed, def_levels_byte_len, rep_levels_byte_len, .. } => {
                let levels = *def_levels_byte_len as usize + *rep_levels_byte_len as usize;
                (buf, *is_compressed, levels, levels)
            }
            Page::DataPage { buf, num_values, def_level_encoding, .. } => {
                let is_bits = self.is_optional && *def_level_encoding != Encoding::RLE;
                (buf, true, 0, if is_bits { num_values.div_ceil(8) as usize } else { 0 })
            }
            Page::DictionaryPage { buf, .. } => (buf, true, 0, 0),
        };
        if let Some(limit) = self.zstd_limit.filter(|_| is_packed) {
            let (levels, mut packed) = buffer.split_at(plain.min(buffer.len()));
            let mut bytes = levels.to_vec();
            while !packed.is_empty() && (bytes.len() as u64) < limit {
                let frame = ruzstd::decoding::StreamingDecoder::new(&mut packed);
                let frame = frame.map_err(|error| ParquetError::General(error.to_string()))?;
                frame.take(limit - bytes.len() as u64).read_to_end(&mut bytes)?;
            }
            *buffer = bytes.into();
        }
        if buffer.len() < least { Err(ParquetError::General("a page ends early".into())) } else { Ok(Some(page)) }
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        self.inner.peek_next_page()
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        self.inner.skip_next_page()
    }
}

/// One column's part of a row group.
struct Chunk<'a> {
    kind: &'a ColumnDescriptor,
    column: &'a mut Cells,
    rows: usize,
    /// The text of the columns before it.
    other_bytes: usize,
}

impl Chunk<'_> {
    fn read(self, reader: ColumnReader) -> Result<()> {
        let kind = self.kind;
        match reader {
            ColumnReader::BoolColumnReader(reader) => self.copy(reader, |value| Some(value.to_string())),
            ColumnReader::Int32ColumnReader(reader) => {
                self.copy(reader, |&value| integer(kind, value.into(), (value as u32).into()))
            }
            ColumnReader::Int64ColumnReader(reader) => self.copy(reader, |&value| integer(kind, value, value as u64)),
            ColumnReader::Int96ColumnReader(reader) => self.copy(reader, |value| spelled(value.to_micros(), 1_000_000)),
            ColumnReader::FloatColumnReader(reader) => self.copy(reader, |&value| Some(float(value))),
            ColumnReader::DoubleColumnReader(reader) => self.copy(reader, |&value| Some(float(value))),
            ColumnReader::ByteArrayColumnReader(reader) => self.copy(reader, |value| binary(kind, value.data())),
            ColumnReader::FixedLenByteArrayColumnReader(reader) => {
                self.copy(reader, |value| binary(kind, value.data()))
            }
        }
    }

    fn copy<T: DataType>(self, mut reader: ColumnReaderImpl<T>, text: impl Fn(&T::T) -> Option<String>) -> Result<()> {
        let (mut levels, mut values, mut left) = (Vec::new(), Vec::new(), self.rows);
        let is_text = self.kind.converted_type() == ConvertedType::UTF8;
        while left > 0 {
            levels.clear();
            values.clear();
            let read = reader.read_records(left.min(ROWS_AT_A_TIME), Some(&mut levels), None, &mut values);
            let rows @ 1.. = read.map_err(broken)?.0 else { break };
            let mut values = values.iter();
            for row in 0..rows {
                let is_null = levels.get(row).is_some_and(|&level| level < self.kind.max_def_level());
                let cell = if is_null { Some(String::new()) } else { values.next().and_then(&text) };
                if cell.is_none() && self.column.problem.is_none() {
                    let reason = "it holds something other than numbers, dates or text; store it as one of those";
                    self.column.problem = Some(reason.into());
                }
                let cell = cell.unwrap_or_else(|| "…".into());
                // A dictionary can repeat one long text any number of times.
                check_size(0, 0, self.other_bytes + self.column.bytes() + cell.len())?;
                self.column.has_stored_fraction |= !is_text && cell.contains('.');
                self.column.push(&cell)?;
            }
            left = left.saturating_sub(rows);
        }
        Ok(())
    }
}

fn float<T: Copy + Into<f64> + std::fmt::Display + std::fmt::LowerExp>(value: T) -> String {
    if value.into().is_nan() { String::new() } else { spell(value) }
}

fn integer(kind: &ColumnDescriptor, value: i64, unsigned: u64) -> Option<String> {
    let per_second = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1000,
        TimeUnit::MICROS => 1_000_000,
        TimeUnit::NANOS => 1_000_000_000,
    };
    let time =
        |per_second| Some(spelled(value, per_second)?.split_once(' ').map_or("00:00", |parts| parts.1).to_owned());
    match (kind.logical_type_ref(), kind.converted_type()) {
        (Some(LogicalType::Timestamp(stamp)), _) => spelled(value, per_second(&stamp.unit)),
        (Some(LogicalType::Time(stamp)), _) => time(per_second(&stamp.unit)),
        (_, ConvertedType::TIMESTAMP_MILLIS) => spelled(value, 1000),
        (_, ConvertedType::TIMESTAMP_MICROS) => spelled(value, 1_000_000),
        (_, ConvertedType::TIME_MILLIS) => time(1000),
        (_, ConvertedType::TIME_MICROS) => time(1_000_000),
        (_, ConvertedType::DATE) => spelled(value.checked_mul(86_400)?, 1),
        (_, ConvertedType::DECIMAL) => decimal(kind, value.into()),
        (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Some(unsigned.to_string()),
        _ => Some(value.to_string()),
    }
}

fn decimal(kind: &ColumnDescriptor, digits: i128) -> Option<String> {
    format!("{digits}e-{}", kind.type_scale()).parse::<f64>().ok().map(spell)
}

fn binary(kind: &ColumnDescriptor, bytes: &[u8]) -> Option<String> {
    match (kind.logical_type_ref(), kind.converted_type()) {
        (Some(LogicalType::Float16), _) => Some(float(half::f16::from_le_bytes(bytes.try_into().ok()?).to_f32())),
        (_, ConvertedType::DECIMAL) if bytes.len() <= 16 => {
            let sign = if bytes.first()? & 0x80 == 0 { 0 } else { -1 };
            decimal(kind, bytes.iter().fold(sign, |digits: i128, &byte| digits << 8 | i128::from(byte)))
        }
        (_, ConvertedType::UTF8 | ConvertedType::ENUM | ConvertedType::JSON) | (None, ConvertedType::NONE) => {
            str::from_utf8(bytes).ok().map(str::to_owned)
        }
        _ => None,
    }
}
