//! What a checkpoint's safetensors files hold.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;
use safetensors::{Dtype, SafeTensors};
use tinsmith_layers::tensor::{DType, Error, ErrorKind, Result};

use super::dither::{BASE_QUANTIZATION, parse_base};
use super::files::{Files, unreadable};
use super::stored::Stored;

pub(super) const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

const FLOATS: [(DType, Dtype); 3] = [(DType::F32, Dtype::F32), (DType::F16, Dtype::F16), (DType::BF16, Dtype::BF16)];

/// Every tensor of the one file, or of the shards.
pub(super) fn list(files: &Files) -> Result<Vec<Stored>> {
    if let Some(path) = files.find(WEIGHTS)? {
        return list_file(&path).map_err(|error| error.within(WEIGHTS));
    }
    let Some(index) = files.json(INDEX)? else {
        return Err(files.missing(WEIGHTS, "; weights in other forms, such as pytorch_model.bin, are not read"));
    };
    let places = index.get("weight_map").and_then(|map| map.as_object());
    let shards: Option<BTreeSet<_>> = places.and_then(|map| map.values().map(|shard| shard.as_str()).collect());
    let shards = shards.ok_or_else(|| Error::new(ErrorKind::Data, INDEX, "its `weight_map` must name files"))?;
    let mut all = Vec::new();
    for shard in shards {
        all.extend(list_file(&files.need(shard)?).map_err(|error| error.within(shard))?);
    }
    Ok(all)
}

/// A file's tensors.
pub(super) fn list_file(path: &Path) -> Result<Vec<Stored>> {
    let file = Arc::new(File::open(path).map_err(unreadable)?);
    // This touches the header alone, and checks that the tensors cover the rest exactly.
    let header = SafeTensors::read_metadata(&map(&file).map_err(unreadable)?);
    let (header_bytes, header) =
        header.map_err(|error| Error::new(ErrorKind::Data, "it is damaged, cut short or not safetensors", error))?;
    let base = header.metadata().as_ref().and_then(|all| all.get(BASE_QUANTIZATION));
    let base = base.map(|name| parse_base(name)).transpose()?;
    let tensors = BTreeMap::from_iter(header.tensors()).into_iter().map(|(name, info)| {
        let start = (size_of::<u64>() + header_bytes + info.data_offsets.0) as u64;
        let dtype = FLOATS.iter().find(|float| float.1 == info.dtype).map(|float| float.0);
        let dtype = dtype.ok_or_else(|| format!("its type, {}, is not supported, only F32, F16 and BF16", info.dtype));
        Stored { name, shape: info.shape.clone(), dtype, file: file.clone(), start, interleaved: None, base }
    });
    Ok(tensors.collect())
}

#[expect(unsafe_code, reason = "the system's call to map a file")]
fn map(file: &File) -> io::Result<Mmap> {
    // SAFETY: the map is only read, as plain bytes, and for a moment. It is sound unless the file is changed in place
    // meanwhile, and checkpoints are replaced by renaming.
    unsafe { Mmap::map(file) }
}

/// What safetensors calls a type in which weights are saved.
pub(super) fn file_type(dtype: DType) -> Result<Dtype> {
    let found = FLOATS.iter().find(|float| float.0 == dtype).map(|float| float.1);
    found.ok_or_else(|| Error::new(ErrorKind::DType, WEIGHTS, format!("weights are floats, not {dtype}")))
}
