//! HDF5, as far as Keras uses it: groups of plain arrays.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::panic::catch_unwind;

use half::{bf16, f16};
use hdf5_pure::{
    DType, Dataset, DatasetBuilder, Datatype, DatatypeByteOrder, File, FileBuilder, FinishedGroup, GroupBuilder, Layout,
};

use super::{Array, Arrays, Values, narrowed};
use crate::{Result, invalid, within};

/// Links between groups may form a loop.
const MAX_DEPTH: usize = 128;
/// No group or array takes fewer bytes of a file.
const LEAST_OBJECT_BYTES: u64 = 32;

pub(super) fn decode(bytes: Vec<u8>) -> Result<Arrays> {
    if !hdf5_pure::is_hdf5_bytes(&bytes) {
        return Err(invalid("it is not an HDF5 file"));
    }
    catch_unwind(|| walk(bytes)).unwrap_or_else(|_| Err(damaged("its structure makes no sense")))
}

fn damaged(reason: impl std::fmt::Display) -> io::Error {
    invalid(format_args!("it is damaged: {reason}"))
}

fn walk(bytes: Vec<u8>) -> Result<Arrays> {
    // Everything that is read is paid for out of the file's own size.
    let mut allowance = bytes.len() as u64;
    let mut spend = |cost: u64| {
        allowance = allowance.checked_sub(cost).ok_or_else(|| damaged("it claims more than its size has room for"))?;
        Ok(())
    };
    let file = File::from_bytes(bytes).map_err(damaged)?;
    let (mut arrays, mut pending) = (Arrays::new(), vec![(String::new(), file.root(), 0)]);
    while let Some((prefix, group, depth)) = pending.pop() {
        if depth > MAX_DEPTH {
            return Err(damaged(format_args!("its groups are nested more than {MAX_DEPTH} deep")));
        }
        for (name, dataset) in group.iter_datasets().map_err(damaged)? {
            let path = format!("{prefix}{name}");
            let array = read(&dataset, &mut spend).map_err(|error| within(&path, error))?;
            arrays.insert(path, array);
        }
        for (name, inner) in group.iter_groups().map_err(damaged)? {
            spend(LEAST_OBJECT_BYTES)?;
            pending.push((format!("{prefix}{name}/"), inner, depth + 1));
        }
    }
    Ok(arrays)
}

fn read(dataset: &Dataset, spend: &mut impl FnMut(u64) -> Result<()>) -> Result<Array> {
    if !matches!(dataset.layout().map_err(damaged)?, Layout::Compact { .. } | Layout::Contiguous { .. }) {
        return Err(invalid("it is compressed, in chunks or in another file, which Keras never does"));
    }
    let (shape, width) = (dataset.shape().map_err(damaged)?, dataset.element_size().map_err(damaged)?);
    spend(shape.iter().fold(width.max(1), |size, &axis| size.saturating_mul(axis)).saturating_add(LEAST_OBJECT_BYTES))?;
    let values = match dataset.dtype().map_err(damaged)? {
        DType::F32 | DType::F64 => Values::F32(dataset.read_f32().map_err(damaged)?),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 | DType::U8 | DType::U16 | DType::U32 => {
            narrowed(dataset.read_i64().map_err(damaged)?)?
        }
        DType::Other(other) if is_half(&other) => {
            let bytes = dataset.read_raw().map_err(damaged)?;
            Values::F32(bytes.as_chunks().0.iter().map(|&half| f16::from_le_bytes(half).to_f32()).collect())
        }
        DType::Other(other) if is_bfloat(&other, dataset) => {
            let bytes = dataset.read_raw().map_err(damaged)?;
            Values::F32(bytes.as_chunks().0.iter().map(|&half| bf16::from_le_bytes(half).to_f32()).collect())
        }
        other => {
            return Err(io::Error::new(io::ErrorKind::Unsupported, format!("its type, {other}, is not supported")));
        }
    };
    let array = Array { shape: shape.into_iter().map(|size| size as usize).collect(), values };
    array.check().map(|()| array)
}

/// HDF5 has no name for `float16`, and describes it by its bits.
fn is_half(datatype: &Datatype) -> bool {
    matches!(datatype, Datatype::FloatingPoint { size: 2, byte_order: DatatypeByteOrder::LittleEndian, layout }
        if (layout.exponent_size, layout.mantissa_size, layout.exponent_bias) == (5, 10, 15))
}

/// Keras stores `bfloat16` as opaque bytes, and names the type in an attribute.
fn is_bfloat(datatype: &Datatype, dataset: &Dataset) -> bool {
    matches!(datatype, Datatype::Opaque { size: 2, .. })
        && dataset.attrs().is_ok_and(|attrs| attrs.get("dtype").and_then(|name| name.as_str()) == Some("bfloat16"))
}

#[derive(Default)]
struct Tree<'a> {
    arrays: Vec<(&'a str, &'a Array)>,
    groups: BTreeMap<&'a str, Tree<'a>>,
}

pub(super) fn encode(arrays: &Arrays, writer: impl Write) -> Result<()> {
    let mut root = Tree::default();
    for (path, array) in arrays {
        array.check().map_err(|error| within(path, error))?;
        let mut parts = path.split('/');
        let name = parts.next_back().unwrap_or_default();
        parts.fold(&mut root, |tree, part| tree.groups.entry(part).or_default()).arrays.push((name, array));
    }
    let mut file = FileBuilder::new();
    root.arrays.iter().for_each(|(name, array)| fill(file.create_dataset(name), array));
    for (name, tree) in &root.groups {
        let group = finished(file.create_group(name), tree);
        file.add_group(group);
    }
    file.finish_to(writer).map_err(io::Error::other)
}

fn finished(mut group: GroupBuilder, tree: &Tree<'_>) -> FinishedGroup {
    tree.arrays.iter().for_each(|(name, array)| fill(group.create_dataset(name), array));
    for (name, tree) in &tree.groups {
        let inner = finished(group.create_group(name), tree);
        group.add_group(inner);
    }
    group.finish()
}

fn fill(dataset: &mut DatasetBuilder, array: &Array) {
    let shape: Vec<_> = array.shape.iter().map(|&size| size as u64).collect();
    match &array.values {
        Values::F32(values) => dataset.with_f32_data(values).with_shape(&shape),
        Values::I32(values) => dataset.with_i32_data(values).with_shape(&shape),
    };
}
