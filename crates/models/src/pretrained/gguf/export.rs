//! Writing a GGUF file. Rows go from file to file a band at a time, so no model is loaded.

use std::io::{self, Write};
use std::panic::Location;
use std::path::Path;

use tinsmith_formats::gguf::{Header, Metadata, TensorInfo, Value};
use tinsmith_formats::write_atomically;
use tinsmith_layers::tensor::{DType, Device, Error, ErrorKind, Param, Result};

use super::describe::Description;
use super::{BASE_QUANTIZATION, LONG_ROPE_FACTORS, ROPE_FACTORS, TOKENS, element_type, interleaved};
use crate::lora::Adapter;
use crate::pretrained::architectures::Loadable;
use crate::pretrained::dither::{dither, latest_base};
use crate::pretrained::holding::{BLOCK, Holding};
use crate::pretrained::load::{Located, locate, quantization_note};
use crate::pretrained::stored::{Scratch, Stored, aligned, decode, encode, file_bytes, transpose_rows};
use crate::{LanguageModel, Pretrained};

/// What `general.file_type` calls a file whose weights are mostly of a type.
const FILE_TYPES: [(DType, u32); 5] =
    [(DType::F32, 0), (DType::F16, 1), (DType::Q4_0, 2), (DType::Q8_0, 7), (DType::BF16, 32)];

impl Pretrained {
    /// Writes a language model as a GGUF file that llama.cpp runs, with its tokenizer and its chat template. The file appears
    /// whole or not at all. The result is what the user should be told.
    ///
    /// Each matrix keeps its stored type, unless the model is [quantized](Self::with_quantization). One that an
    /// [adapter](Self::with_adapter) is added to is written in `f32`, since rounding the sum back would erase the adapter.
    #[track_caller]
    pub fn export_gguf(&self, file: impl AsRef<Path>) -> Result<Vec<String>> {
        let (path, here) = (file.as_ref(), Location::caller());
        Device::cpu().scope(|| export(self, path)).map_err(|error| error.at(here))
    }
}

/// A tensor of the new file, and how it is made.
struct Output<'a> {
    name: String,
    stored: &'a Stored,
    /// What the stored numbers are rounded to before anything is added to them.
    base: DType,
    offset: f32,
    /// With the first of its outputs that are this tensor's.
    adapter: Option<(&'a Adapter, usize)>,
    dtype: DType,
    interleaved: Option<usize>,
}

fn export(source: &Pretrained, path: &Path) -> Result<Vec<String>> {
    let mut description = source.blame(describe(source))?;
    let located = source.blame(locate::<LanguageModel>(source))?;
    let adapters = match &source.adapter {
        Some(adapter) => adapter.read(&located.mappings)?,
        None => Vec::new(),
    };
    let outputs = source.blame(outputs(source, &located, &adapters))?;
    let in_type = |dtype| outputs.iter().filter(|it| it.dtype == dtype && it.stored.shape.len() == 2).count();
    let is_changed = outputs.iter().any(|it| it.stored.shape.len() == 2 && it.stored.dtype != Ok(it.dtype));
    let usual = FILE_TYPES.into_iter().max_by_key(|(dtype, _)| in_type(*dtype));
    if let Some((_, code)) = usual.filter(|_| is_changed || source.gguf().is_none()) {
        description.metadata.insert("general.file_type".into(), code.into());
    }
    let bases = Vec::from_iter(outputs.iter().filter(|it| it.could_be_rounded_back()).filter_map(Output::tuned_in));
    let base = bases.iter().max_by_key(|&base| bases.iter().filter(|&other| other == base).count());
    description.metadata.remove(BASE_QUANTIZATION);
    description.metadata.extend(base.map(|base| (BASE_QUANTIZATION.into(), Value::Text(base.to_string()))));
    let factors = description.factors.iter().map(|(name, factors)| info(name, &[factors.len()], DType::F32));
    let tensors = outputs.iter().map(|it| info(&it.name, &it.stored.shape, it.dtype)).chain(factors);
    let header = Header { metadata: description.metadata, tensors: tensors.collect::<Result<_>>()? };

    let mut failure = None;
    let written = write_atomically(path, |file| {
        let outcome = header.write(file, |index, file| match outputs.get(index) {
            Some(output) => output.write(file),
            None => Ok(file.write_all(bytemuck::cast_slice(&description.factors[index - outputs.len()].1))?),
        });
        // The writer takes only errors of its own kind, so ours waits here.
        failure = outcome.err();
        if failure.is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(()) }
    });
    failure.map_or(Ok(()), |error| Err(error.within(path.display())))?;
    written?;
    source.files.adopt();
    let is_rounded_again =
        outputs.iter().any(|it| it.adapter.is_some() && it.base.is_quantized() && it.dtype.is_quantized());
    description.notes.extend(quantization_note(source, &located.weights).filter(|_| !is_rounded_again));
    let merged = Vec::from_iter(outputs.iter().filter(|output| output.adapter.is_some()).map(|output| output.dtype));
    description.notes.extend(merged.first().map(|dtype| match dtype.is_quantized() {
        true => {
            format!("the adapter was added before the weights were rounded to {dtype}, so answers may differ a little")
        }
        false => {
            format!("the {} matrices that the adapter changes are in f32, which rounds none of it away", merged.len())
        }
    }));
    description.notes.extend(base.map(|base| {
        format!(
            "the model was tuned in {base}, and `llama-quantize` can round this file back to the untuned one; \
             `export --quantize` makes a small file that keeps the tuning"
        )
    }));
    Ok(description.notes)
}

fn describe(source: &Pretrained) -> Result<Description> {
    let Some(file) = source.gguf() else {
        let mut description = Description::of(&source.language()?)?;
        description.metadata.insert("general.quantization_version".into(), 2.into());
        description.metadata.extend(crate::text::describe_tokenizer(source, &mut description.notes)?);
        let name = name(source, &description.metadata);
        description.metadata.extend(name.map(|name| ("general.name".into(), Value::Text(name))));
        return Ok(description);
    };
    let mut description = Description::default();
    description.metadata.clone_from(file.metadata());
    description.metadata.remove("general.alignment");
    crate::text::describe_adapters_template(source, &mut description.metadata, &mut description.notes)?;
    for name in LONG_ROPE_FACTORS.into_iter().chain([ROPE_FACTORS]) {
        description.factors.extend(file.tensor(name).map(|it| it.to_floats()).transpose()?.map(|it| (name, it)));
    }
    Ok(description)
}

/// llama.cpp knows Phi-3's tokenizer by the model's name alone, and refuses a model of that name with another tokenizer.
fn name(source: &Pretrained, metadata: &Metadata) -> Option<String> {
    let name = source.name.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next()?;
    let has_its_end = metadata[TOKENS].as_texts()?.iter().any(|token| token == "<|endoftext|>");
    let is_phi3 = has_its_end && crate::text::is_phi3_tokenizer(metadata);
    match (is_phi3, ["phi3", "phi-3"].iter().any(|part| name.to_lowercase().contains(part))) {
        (true, false) => Some(format!("{name} (Phi-3)")),
        (false, true) => None,
        _ => Some(name.into()),
    }
}

fn outputs<'a>(
    source: &Pretrained,
    located: &'a Located<LanguageModel>,
    adapters: &'a [(Param, Adapter)],
) -> Result<Vec<Output<'a>>> {
    let (model, mut outputs) = (&located.model, Vec::new());
    let (asked, holding) = (source.holding.quantization, Holding { floats: None, ..source.holding() });
    for (weight, theirs) in located.weights.iter().zip(model.names().in_gguf().mappings(model)?) {
        let (mapping, mut before) = (&weight.mapping, 0);
        let adapter = Adapter::of(adapters, &mapping.param);
        for (stored, (name, _)) in weight.parts.iter().zip(theirs.parts) {
            let (own, held) = (stored.dtype()?, holding.dtype(mapping, stored.dtype()?));
            let (base, dtype) = match (adapter, asked) {
                (None, _) => (held, held),
                // Floats lie anywhere between two codes, or are dithered to, so rounding keeps the term on average.
                (Some(_), Some(asked)) if held.is_quantized() => (own, asked),
                (Some(_), _) => (held, DType::F32),
            };
            let (adapter, interleaved) = (adapter.map(|it| (it, before)), interleaved(model.config(), &name));
            outputs.push(Output { name, stored, base, offset: mapping.offset, adapter, dtype, interleaved });
            before += stored.shape[0];
        }
    }
    Ok(outputs)
}

fn info(name: &str, shape: &[usize], dtype: DType) -> Result<TensorInfo> {
    let unknown = || Error::new(ErrorKind::DType, name, format!("GGUF has no type {dtype}"));
    Ok(TensorInfo {
        name: name.into(),
        shape: shape.into(),
        element_type: element_type(dtype).ok_or_else(unknown)?,
        start: 0,
    })
}

impl Output<'_> {
    /// Whether it is written more finely than it was tuned, so that rounding it again could undo the tuning.
    fn could_be_rounded_back(&self) -> bool {
        let is_matrix = self.name.starts_with("blk.") && self.stored.shape.len() == 2;
        let is_finer = !self.dtype.is_quantized() || (self.dtype == DType::Q8_0 && self.tuned_in() != Some(self.dtype));
        is_matrix && is_finer && self.stored.width().is_multiple_of(BLOCK)
    }

    /// The quantized type whose codes its numbers lie on or close to, before anything is added to them.
    fn tuned_in(&self) -> Option<DType> {
        latest_base(self.stored.base, Some(self.base).filter(|base| base.is_quantized()))
    }

    fn write(&self, file: &mut impl Write) -> Result<()> {
        let (width, mut scratch, mut words) = (self.stored.width(), Scratch::default(), Vec::new());
        for band in self.stored.bands(self.interleaved.unwrap_or(1)) {
            let size = band.len() * width;
            let mut bytes = aligned(&mut words, file_bytes(self.base, size));
            self.stored.read_band(band.clone(), self.base, bytes, &mut scratch)?;
            if self.adapter.is_some() || self.offset != 0.0 {
                let term = match self.adapter {
                    Some((adapter, first)) => {
                        adapter.term_by_outputs(first + band.start..first + band.end)?.to_vec()?
                    }
                    None => vec![self.offset; size],
                };
                let mut sums = vec![0.0; size];
                decode(bytes, self.base, &mut sums);
                dither(&mut sums, self.tuned_in(), self.dtype);
                sums.iter_mut().zip(&term).for_each(|(sum, term)| *sum += term);
                bytes = aligned(&mut words, file_bytes(self.dtype, size));
                encode(&sums, width, self.dtype, bytes).map_err(|error| self.stored.blame(error))?;
            }
            if let Some(depth) = self.interleaved {
                transpose_rows(bytes, file_bytes(self.dtype, width), [2, depth / 2]);
            }
            file.write_all(bytes)?;
        }
        Ok(())
    }
}
