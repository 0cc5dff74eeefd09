//! Reading a header.

use std::collections::BTreeSet;
use std::io::Read;

use super::value::{ARRAY, TEXT};
use super::{ElementType, Header, MAGIC, Metadata, Number, TensorInfo, Value, alignment};
use crate::{Result, invalid, within};

/// The largest tokenizers take a tenth of this.
const MOST_HEADER_BYTES: u64 = 128 << 20;
/// Of keys, and of tensors.
const MOST_ENTRIES: usize = 1 << 16;
const MOST_NAME_BYTES: usize = 1024;
const MOST_AXES: u32 = 4;

impl Header {
    /// Reads the start of a file that has `length` bytes in all. Each tensor then lies within the file, apart from the others.
    pub fn read(file: impl Read, length: u64) -> Result<Self> {
        let mut reader = Reader { file, length, position: 0 };
        reader.version()?;
        // A tensor takes at least 24 bytes of the header, and a key with its value 13.
        let (tensor_count, key_count) = (reader.entries("tensors", 24)?, reader.entries("keys", 13)?);
        let mut metadata = Metadata::new();
        for _ in 0..key_count {
            let key = reader.name()?;
            let value = reader.value().map_err(|error| within(format_args!("`{key}`"), error))?;
            if metadata.insert(key.clone(), value).is_some() {
                return Err(invalid(format_args!("`{key}`: it is given twice")));
            }
        }
        let mut tensors = Vec::new();
        for _ in 0..tensor_count {
            let name = reader.name()?;
            tensors.push(reader.tensor(&name).map_err(|error| within(format_args!("tensor `{name}`"), error))?);
        }
        place(&mut tensors, alignment(&metadata)?, reader.position, length)?;
        Ok(Self { metadata, tensors })
    }
}

/// Checks the tensors' offsets, which count from the aligned end of the header, and makes them count from the file's start.
fn place(tensors: &mut [TensorInfo], alignment: u64, header_end: u64, length: u64) -> Result<()> {
    let (first, mut names) = (header_end.next_multiple_of(alignment), BTreeSet::new());
    let (mut in_order, mut free) = (Vec::from_iter(tensors), first);
    in_order.sort_by_key(|tensor| (tensor.start, !tensor.shape.contains(&0)));
    for tensor in in_order {
        let bytes = tensor.bytes().map_err(|error| within(format_args!("tensor `{}`", tensor.name), error))?;
        let start = first.saturating_add(tensor.start);
        let reason = if !names.insert(tensor.name.clone()) {
            "it is stored twice".into()
        } else if !tensor.start.is_multiple_of(alignment) {
            format!("its offset, {}, is not a multiple of {alignment}", tensor.start)
        } else if start < free {
            "it overlaps another".into()
        } else if start.saturating_add(bytes) > length {
            format!("it ends beyond the file's {length} bytes, so the file is cut short or damaged")
        } else {
            (tensor.start, free) = (start, start + bytes);
            continue;
        };
        return Err(invalid(format_args!("tensor `{}`: {reason}", tensor.name)));
    }
    Ok(())
}

struct Reader<R> {
    file: R,
    length: u64,
    position: u64,
}

impl<R: Read> Reader<R> {
    fn require_room(&self, bytes: u64) -> Result<()> {
        match self.position.saturating_add(bytes) {
            end if end > self.length => Err(invalid(format_args!(
                "the header claims more than the file's {} bytes, so the file is cut short or damaged",
                self.length
            ))),
            end if end > MOST_HEADER_BYTES => {
                Err(invalid(format_args!("the header claims more than {} MiB", MOST_HEADER_BYTES >> 20)))
            }
            _ => Ok(()),
        }
    }

    fn fill(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.require_room(bytes.len() as u64)?;
        self.position += bytes.len() as u64;
        self.file.read_exact(bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// The number of things that follow, each of which takes at least so many bytes.
    fn count(&mut self, least_bytes: usize) -> Result<usize> {
        let count = self.u64()?;
        self.require_room(count.saturating_mul(least_bytes as u64)).map(|()| count as usize)
    }

    /// `length` has been checked.
    fn bytes(&mut self, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.fill(&mut bytes).map(|()| bytes)
    }

    fn version(&mut self) -> Result<()> {
        if self.length < 4 || self.array()? != *MAGIC {
            return Err(invalid("it is not a GGUF file"));
        }
        match self.u32()? {
            2 | 3 => Ok(()),
            version if (1..=3).contains(&version.swap_bytes()) => Err(invalid("big-endian files are not supported")),
            version => Err(invalid(format_args!("version {version} of GGUF is not supported, only 2 and 3"))),
        }
    }

    fn entries(&mut self, what: &str, least_bytes: usize) -> Result<usize> {
        match self.count(least_bytes)? {
            count if count <= MOST_ENTRIES => Ok(count),
            count => Err(invalid(format_args!("it claims {count} {what}, and at most {MOST_ENTRIES} are read"))),
        }
    }

    fn text(&mut self) -> Result<String> {
        let length = self.count(1)?;
        String::from_utf8(self.bytes(length)?).map_err(|_| invalid("a string is not UTF-8"))
    }

    /// Errors show names, so one must be fit to print.
    fn name(&mut self) -> Result<String> {
        let name = self.text()?;
        match name.len() <= MOST_NAME_BYTES && !name.contains(char::is_control) {
            true => Ok(name),
            false => Err(invalid("a name is too long or has control characters, so the file is damaged")),
        }
    }

    fn value(&mut self) -> Result<Value> {
        let number =
            |code| Number::from_code(code).ok_or_else(|| invalid(format_args!("its type, {code}, is unknown")));
        match self.u32()? {
            TEXT => self.text().map(Value::Text),
            ARRAY => match self.u32()? {
                ARRAY => Err(invalid("arrays within arrays are not supported")),
                TEXT => (0..self.count(8)?).map(|_| self.text()).collect::<Result<_>>().map(Value::Texts),
                code => {
                    let number = number(code)?;
                    let count = self.count(number.size())?;
                    Ok(Value::Numbers(number, self.bytes(count * number.size())?))
                }
            },
            code => number(code).and_then(|number| Ok(Value::Number(number, self.bytes(number.size())?))),
        }
    }

    fn tensor(&mut self, name: &str) -> Result<TensorInfo> {
        let axes = self.u32()?;
        if axes > MOST_AXES {
            return Err(invalid(format_args!("it claims {axes} axes, and there can be {MOST_AXES}")));
        }
        let size = |_| usize::try_from(self.u64()?).map_err(invalid);
        let mut shape = (0..axes).map(size).collect::<Result<Vec<_>>>()?;
        shape.reverse();
        let code = self.u32()?;
        let element_type = ElementType::all().find(|known| known.code == code);
        let element_type = element_type.ok_or_else(|| invalid(format_args!("its type, {code}, is unknown")))?;
        Ok(TensorInfo { name: name.into(), shape, element_type, start: self.u64()? })
    }
}
