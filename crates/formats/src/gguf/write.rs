//! Writing a file, a tensor at a time.

use std::io::{self, Read, Seek, Write};

use super::value::{ARRAY, TEXT};
use super::{Header, MAGIC, Value, alignment};
use crate::{Result, invalid};

const VERSION: u32 = 3;

impl Header {
    /// Writes a file from its start. `elements` writes those of the tensor with an index. Their `start`s are not used.
    pub fn write<W: Write + Seek, E: From<io::Error>>(
        &self,
        file: &mut W,
        mut elements: impl FnMut(usize, &mut W) -> Result<(), E>,
    ) -> Result<(), E> {
        let alignment = alignment(&self.metadata)?;
        let pad = |file: &mut W| {
            let end = file.stream_position()?;
            io::copy(&mut io::repeat(0).take(end.next_multiple_of(alignment) - end), file).map(drop)
        };
        file.write_all(&self.to_bytes(alignment)?)?;
        pad(file)?;
        for (index, tensor) in self.tensors.iter().enumerate() {
            let start = file.stream_position()?;
            elements(index, file)?;
            if file.stream_position()? - start != tensor.bytes()? {
                return Err(invalid(format_args!("tensor `{}`: its elements do not fit its shape", tensor.name)).into());
            }
            pad(file)?;
        }
        Ok(())
    }

    fn to_bytes(&self, alignment: u64) -> Result<Vec<u8>> {
        let mut out = [*MAGIC, VERSION.to_le_bytes()].concat();
        count(&mut out, self.tensors.len());
        count(&mut out, self.metadata.len());
        for (key, it) in &self.metadata {
            text(&mut out, key);
            value(&mut out, it);
        }
        let mut offset = 0u64;
        for tensor in &self.tensors {
            text(&mut out, &tensor.name);
            out.extend((tensor.shape.len() as u32).to_le_bytes());
            tensor.shape.iter().rev().for_each(|&size| count(&mut out, size));
            out.extend(tensor.element_type.code.to_le_bytes());
            out.extend(offset.to_le_bytes());
            offset += tensor.bytes()?.next_multiple_of(alignment);
        }
        Ok(out)
    }
}

fn count(out: &mut Vec<u8>, count: usize) {
    out.extend((count as u64).to_le_bytes());
}

fn text(out: &mut Vec<u8>, text: &str) {
    count(out, text.len());
    out.extend(text.as_bytes());
}

fn value(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::Number(number, bytes) => out.extend((*number as u32).to_le_bytes().iter().chain(bytes)),
        Value::Numbers(number, bytes) => {
            out.extend([ARRAY, *number as u32].map(u32::to_le_bytes).concat());
            count(out, bytes.len() / number.size());
            out.extend(bytes);
        }
        Value::Text(one) => {
            out.extend(TEXT.to_le_bytes());
            text(out, one);
        }
        Value::Texts(all) => {
            out.extend([ARRAY, TEXT].map(u32::to_le_bytes).concat());
            count(out, all.len());
            all.iter().for_each(|one| text(out, one));
        }
    }
}
