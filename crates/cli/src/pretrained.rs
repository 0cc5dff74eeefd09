//! What the commands that run a pretrained model share.

use std::path::PathBuf;

use tinsmith::models::{Architecture, ModelKind, Pretrained, Tokenizer, Tokens};
use tinsmith::prelude::*;
use tinsmith::profile::name_layers;

use crate::options::Options;
use crate::output::{tell, tell_notes};
use crate::progress::Progress;

#[derive(clap::Args)]
pub struct Model {
    /// A Hugging Face name, such as openai-community/gpt2, a folder with config.json and safetensors, or a GGUF file
    #[arg(value_name = "MODEL")]
    name: PathBuf,
    /// The type that the weights are held in. With f32, every device computes in it too [default: f32, or for a language
    /// model the type that each is stored in]
    #[arg(long, value_enum)]
    precision: Option<Floats>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Floats {
    F32,
    // Without training, mixed precision has no use for its f32 weights.
    #[value(alias = "mixed")]
    F16,
    Bf16,
}

impl Floats {
    fn dtype(self) -> DType {
        match self {
            Self::F32 => DType::F32,
            Self::F16 => DType::F16,
            Self::Bf16 => DType::BF16,
        }
    }
}

impl Model {
    pub fn open(&self) -> Result<Pretrained> {
        let source = Pretrained::open(&self.name)?;
        match self.precision {
            Some(floats) => source.with_dtype(floats.dtype()),
            None if source.kind() == ModelKind::LanguageModel => Ok(source.with_stored_dtype()),
            None => Ok(source),
        }
    }

    pub fn precision(&self) -> Precision {
        Precision::computing_in(self.precision.map_or(DType::F32, Floats::dtype))
    }

    /// Loads it on the device that the flags name, which becomes current, and tells the user what the loader noticed.
    pub fn load<M: Architecture>(&self, source: &Pretrained) -> Result<M> {
        let device = self.options.device()?;
        device.make_current();
        let loaded = source.load::<M>()?;
        name_layers(&loaded.model);
        tell_notes(&self.name, &loaded.notes);
        tell(format_args!("Running on the {device}"));
        Ok(loaded.model)
    }
}

/// Shows `take` the model's output for each text, in order, and tells the user how it goes.
pub fn with_outputs(
    (tokenizer, model): (&Tokenizer, &dyn Layer),
    texts: impl Iterator<Item = Result<Tokens>>,
    total: Option<usize>,
    take: impl FnOnce(&mut dyn Iterator<Item = Result<Vec<f32>>>) -> Result<()>,
) -> Result<()> {
    let (mut cut, mut progress) = (0, Progress::new("texts", total));
    let texts = texts.inspect(|text| cut += usize::from(text.as_ref().is_ok_and(|text| text.truncated)));
    take(&mut tokenizer.predict(model, texts).map(|row| progress.count(row?)))?;
    progress.finish();
    if cut > 0 {
        tell(format_args!("note: texts that were cut to the model's {} tokens: {cut}", tokenizer.max_length()));
    }
    Ok(())
}
