//! What the commands that run a pretrained model share.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Write, stderr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tinsmith::models::{Architecture, Pretrained, Tokenizer, Tokens};
use tinsmith::prelude::*;
use tinsmith::profile::name_layers;
use tinsmith::tensor::{Error, ErrorKind};

use crate::options::Options;
use crate::output::tell;

#[derive(clap::Args)]
pub struct Model {
    /// A Hugging Face name, such as openai-community/gpt2, or a folder with config.json and safetensors
    #[arg(value_name = "MODEL")]
    name: PathBuf,
    /// The type that the weights are held and computed in
    #[arg(long, value_enum, default_value = "f32")]
    precision: Floats,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Floats {
    F32,
    // Without training, mixed precision has no use for its f32 weights.
    #[value(alias = "mixed")]
    F16,
}

impl Model {
    pub fn open(&self) -> Result<Pretrained> {
        Ok(Pretrained::open(&self.name)?.with_f16(self.precision == Floats::F16))
    }

    pub fn precision(&self) -> Precision {
        if self.precision == Floats::F16 { Precision::Mixed } else { Precision::F32 }
    }

    /// Loads it on the device that the flags name, which becomes current, and tells the user what the loader noticed.
    pub fn load<M: Architecture>(&self, source: &Pretrained) -> Result<M> {
        let device = self.options.device()?;
        device.make_current();
        let loaded = source.load::<M>()?;
        name_layers(&loaded.model);
        loaded.notes.iter().for_each(|note| tell(format_args!("note: {}: {note}", self.name.display())));
        tell(format_args!("Running on the {device}"));
        Ok(loaded.model)
    }
}

/// A text file's lines, empty ones too, read as they are asked for.
pub fn lines(path: &Path) -> Result<impl Iterator<Item = Result<String>>> {
    let unreadable = move |error| Error::new(ErrorKind::Io, path.display(), format!("cannot read it: {error}"));
    let mut lines = BufReader::new(File::open(path).map_err(unreadable)?).split(b'\n').zip(1u64..).peekable();
    let text = move |line: io::Result<Vec<u8>>, number: u64, is_alone: bool| {
        let bad = |reason: String| Error::new(ErrorKind::Data, path.display(), reason);
        let line = String::from_utf8(line.map_err(unreadable)?);
        let line = line.map_err(|_| bad(format!("line {number} is not text in UTF-8")))?;
        let line = line.strip_prefix('\u{feff}').filter(|_| number == 1).unwrap_or(&line);
        match line.strip_suffix('\r').unwrap_or(line) {
            all if is_alone && all.contains('\r') => {
                Err(bad("its lines end in carriage returns alone; save it with Unix or Windows line ends".into()))
            }
            line => Ok(line.to_owned()),
        }
    };
    Ok(std::iter::from_fn(move || {
        let (line, number) = lines.next()?;
        Some(text(line, number, number == 1 && lines.peek().is_none()))
    }))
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

/// Counts a model's outputs on stderr: in one changing line on a terminal, and at the end anywhere.
pub struct Progress {
    noun: &'static str,
    done: usize,
    total: Option<usize>,
    started: Instant,
    shown: Option<Instant>,
}

impl Progress {
    pub fn new(noun: &'static str, total: Option<usize>) -> Self {
        let now = Instant::now();
        Self { noun, done: 0, total, started: now, shown: stderr().is_terminal().then_some(now) }
    }

    /// Passes on one sample's output, unless it is not finite.
    pub fn count<T: AsRef<[f32]>>(&mut self, output: T) -> Result<T> {
        self.done += 1;
        if !output.as_ref().iter().all(|value| value.is_finite()) {
            let reason = "its output is not finite: the weights are damaged, or the model overflows in f16";
            return Err(Error::new(ErrorKind::Data, format!("sample {}", self.done), reason));
        }
        if self.shown.is_some_and(|shown| shown.elapsed() >= Duration::from_millis(100)) {
            let total = self.total.map(|total| format!("/{total}")).unwrap_or_default();
            _ = write!(stderr(), "{}{total} {}\r", self.done, self.noun);
            self.shown = Some(Instant::now());
        }
        Ok(output)
    }

    pub fn finish(self) {
        tell_rate(self.done, self.noun, self.started);
    }
}

pub fn tell_rate(count: usize, noun: impl Display, started: Instant) {
    let seconds = started.elapsed().as_secs_f64();
    tell(format_args!("{count} {noun} - {seconds:.1} s - {:.1} {noun}/s", count as f64 / seconds.max(1e-9)));
}
