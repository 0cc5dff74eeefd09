//! safetensors.

use half::{bf16, f16};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use super::{Array, Arrays, Values, narrowed};
use crate::{Result, invalid, within};

/// The library checks that the arrays cover the file exactly, before anything is allocated for them.
pub(super) fn decode(bytes: &[u8]) -> Result<Arrays> {
    let file =
        SafeTensors::deserialize(bytes).map_err(|error| invalid(format_args!("it is not safetensors: {error}")))?;
    let read = |(name, view): (&str, TensorView<'_>)| {
        let values = values(view.dtype(), view.data()).map_err(|error| within(name, error))?;
        Ok((name.to_owned(), Array { shape: view.shape().to_vec(), values }))
    };
    file.iter().map(read).collect()
}

fn values(dtype: Dtype, bytes: &[u8]) -> Result<Values> {
    fn each<const N: usize, T>(bytes: &[u8], convert: impl Fn([u8; N]) -> T) -> Vec<T> {
        bytes.as_chunks().0.iter().copied().map(convert).collect()
    }
    Ok(match dtype {
        Dtype::F32 => Values::F32(each(bytes, f32::from_le_bytes)),
        Dtype::F64 => Values::F32(each(bytes, |bytes| f64::from_le_bytes(bytes) as f32)),
        Dtype::F16 => Values::F32(each(bytes, |bytes| f16::from_le_bytes(bytes).to_f32())),
        Dtype::BF16 => Values::F32(each(bytes, |bytes| bf16::from_le_bytes(bytes).to_f32())),
        Dtype::I32 => Values::I32(each(bytes, i32::from_le_bytes)),
        Dtype::I64 => narrowed(each(bytes, i64::from_le_bytes))?,
        Dtype::U8 | Dtype::BOOL => Values::I32(each(bytes, |[byte]| byte.into())),
        other => return Err(invalid(format_args!("its type, {other}, is not supported"))),
    })
}

pub(super) fn encode(arrays: &Arrays) -> Result<Vec<u8>> {
    const { assert!(cfg!(target_endian = "little")) };
    let mut views = Vec::new();
    for (name, array) in arrays {
        let (dtype, bytes) = match &array.values {
            Values::F32(values) => (Dtype::F32, bytemuck::cast_slice(values)),
            Values::I32(values) => (Dtype::I32, bytemuck::cast_slice(values)),
        };
        views.push((
            name,
            TensorView::new(dtype, array.shape.clone(), bytes).map_err(|error| within(name, invalid(error)))?,
        ));
    }
    safetensors::serialize(views, None).map_err(invalid)
}
