//! `tinsmith export`.

use std::path::PathBuf;

use tinsmith::models::{
    Architecture, Bert, BertClassifier, LanguageModel, ModelKind, Pretrained, QuestionAnswerer, ResNet,
    SentenceEncoder, TextTask, TokenClassifier, ViT,
};
use tinsmith::onnx::Export;
use tinsmith::prelude::*;
use tinsmith::tensor::{Detail, Error, ErrorKind};

use crate::language::Changes;
use crate::output::{check_destination, ending, tell, tell_notes};

#[derive(clap::Args)]
pub struct Arguments {
    /// A .keras file, a Hugging Face name, a folder with config.json and safetensors, or a GGUF file
    model: PathBuf,
    /// Where to write it: FILE.onnx, or for a language model FILE.gguf, which llama.cpp runs
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    #[command(flatten)]
    changes: Changes,
    /// A sample's shape, such as 128 or any,any,3, for the input of that name or else for all. By default, the model's
    #[arg(long, value_name = "[INPUT=]SIZES", value_parser = parse_shape)]
    shape: Vec<Shape>,
    /// The only batch size that the file takes. By default it takes any
    #[arg(long, value_name = "N")]
    batch_size: Option<usize>,
}

#[derive(Clone)]
struct Shape {
    input: Option<String>,
    sizes: Vec<usize>,
}

fn parse_shape(text: &str) -> Result<Shape, String> {
    let (input, sizes) = text.rsplit_once('=').map_or((None, text), |(input, sizes)| (Some(input.into()), sizes));
    let size = |size: &str| match size.trim() {
        "any" => Ok(ANY),
        size => size.parse::<u32>().map(|size| size as usize).map_err(|_| format!("`{size}` is not a size or `any`")),
    };
    Ok(Shape { input, sizes: sizes.split(',').map(size).collect::<Result<_, _>>()? })
}

/// A name, a sample's shape and a type.
type Input = (String, Vec<usize>, DType);

pub fn run(arguments: &Arguments) -> Result<()> {
    let is_gguf = ending(&arguments.out, &["onnx", "gguf"])? == "gguf";
    arguments.check_flags(is_gguf)?;
    check_destination(&arguments.out, [&*arguments.model])?;
    if is_gguf {
        let notes = arguments.changes.apply(Pretrained::open(&arguments.model)?)?.export_gguf(&arguments.out)?;
        tell_notes(&arguments.model, &notes);
        tell(format_args!("Wrote {}", arguments.out.display()));
        return Ok(());
    }
    if ending(&arguments.model, &["gguf"]).is_ok() && !arguments.model.is_dir() {
        let reason = "a GGUF file cannot be exported to ONNX; name the checkpoint that it was made from";
        return Err(Error::new(ErrorKind::Argument, arguments.model.display(), reason));
    }
    // Nothing is computed, so a GPU would only cost time.
    Device::cpu().make_current();
    if arguments.model.is_file() || (ending(&arguments.model, &["keras"]).is_ok() && !arguments.model.is_dir()) {
        let model = load_model(&arguments.model)?.model;
        let inputs = model.inputs().into_iter().map(|input| (input.name, input.shape, input.dtype)).collect();
        return arguments.write(Export::new(&model), inputs);
    }
    let source = Pretrained::open(&arguments.model)?;
    let is_for = |task| source.text_task() == Some(task);
    match source.kind() {
        ModelKind::ImageClassifier => arguments.pretrained::<ResNet>(&source, "logits"),
        ModelKind::VisionTransformer => arguments.pretrained::<ViT>(&source, "logits"),
        ModelKind::EncoderDecoder => {
            Err(Error::new(ErrorKind::Argument, arguments.model.display(), "a T5 cannot be exported"))
        }
        ModelKind::LanguageModel => arguments.pretrained::<LanguageModel>(&source, "logits"),
        _ if is_for(TextTask::SequenceClassification) => arguments.pretrained::<BertClassifier>(&source, "logits"),
        _ if is_for(TextTask::TokenClassification) => arguments.pretrained::<TokenClassifier>(&source, "logits"),
        _ if is_for(TextTask::QuestionAnswering) => arguments.pretrained::<QuestionAnswerer>(&source, "logits"),
        _ if source.embeds_sentences()? => arguments.pretrained::<SentenceEncoder>(&source, "sentence_embedding"),
        _ => arguments.pretrained::<Bert>(&source, "last_hidden_state"),
    }
}

impl Arguments {
    fn check_flags(&self, is_gguf: bool) -> Result<()> {
        let (flags, format) = match is_gguf {
            true => ([("--shape", !self.shape.is_empty()), ("--batch-size", self.batch_size.is_some())], "an ONNX"),
            false => (
                [("--quantize", self.changes.quantize.is_some()), ("--adapter", self.changes.adapter.is_some())],
                "a GGUF",
            ),
        };
        let misplaced = flags.into_iter().find(|(_, is_given)| *is_given);
        misplaced.map_or(Ok(()), |(flag, _)| {
            Err(Error::new(ErrorKind::Argument, flag, format!("it is only for {format} file")))
        })
    }

    fn pretrained<M: Architecture>(&self, source: &Pretrained, output: &str) -> Result<()> {
        let loaded = source.load::<M>()?;
        tell_notes(&self.model, &loaded.notes);
        let (shape, dtype) = match source.kind() {
            // The first weight is a kernel, `[height, width, channels, filters]`.
            ModelKind::ImageClassifier => (vec![ANY, ANY, loaded.model.params()[0].value().dim(2)?], DType::F32),
            ModelKind::VisionTransformer => (source.image_processor()?.shape().into(), DType::F32),
            _ => (vec![ANY], DType::I32),
        };
        let names = loaded.model.input_names().into_iter().take(if source.has_segments() { 3 } else { 2 });
        let inputs = names.map(|name| (name, shape.clone(), dtype)).collect();
        self.write(Export::new(&loaded.model).output_names([output]), inputs)
    }

    fn write(&self, mut export: Export<'_>, mut inputs: Vec<Input>) -> Result<()> {
        for Shape { input: wanted, sizes } in &self.shape {
            let names: Vec<_> = inputs.iter().map(|input| &input.0).collect();
            if let Some(wanted) = wanted.as_ref().filter(|wanted| !names.contains(wanted)) {
                let reason = format!("the model has no input `{wanted}`, only {names:?}");
                return Err(Error::new(ErrorKind::Argument, "--shape", reason));
            }
            let chosen = inputs.iter_mut().filter(|input| wanted.as_ref().is_none_or(|wanted| *wanted == input.0));
            chosen.for_each(|input| input.1.clone_from(sizes));
        }
        for (name, shape, dtype) in inputs {
            export = export.input(name, shape, dtype);
        }
        self.batch_size.into_iter().fold(export, Export::batch_size).write(&self.out).inspect_err(|error| {
            if matches!(error.detail(), Some(Detail::DynamicAxis)) {
                tell("note: --shape and --batch-size fix the sizes of axes");
            }
        })?;
        tell(format_args!("Wrote {}", self.out.display()));
        Ok(())
    }
}
