//! `tinsmith embed`.

use std::path::PathBuf;

use tinsmith::data::npy;
use tinsmith::models::SentenceEncoder;
use tinsmith::prelude::*;

use crate::data::lines;
use crate::output::{check_destination, ending};
use crate::pretrained::{Model, with_outputs};

#[derive(clap::Args)]
pub struct Arguments {
    /// A text file with a document on each line
    #[arg(long, value_name = "LINES.txt")]
    data: PathBuf,
    /// Where to write the embeddings: a row for each line, empty ones too
    #[arg(long, value_name = "FILE.npy")]
    out: PathBuf,
    #[command(flatten)]
    pub model: Model,
}

pub fn run(Arguments { data, out, model }: &Arguments) -> Result<()> {
    ending(out, &["npy"])?;
    check_destination(out, [&**data])?;
    let texts = lines(data)?;
    // A bad line is found now, and not after an hour's work. A pipe can be read only once.
    let count = || lines(data)?.try_fold(0, |count, line| line.map(|_| count + 1));
    let total = (data.is_file() || data.is_dir()).then(count).transpose()?;
    let source = model.open()?;
    let (tokenizer, model) = (source.tokenizer()?, model.load::<SentenceEncoder>(&source)?);
    let texts = texts.map(|text| tokenizer.encode(&text?));
    with_outputs((&tokenizer, &model), texts, total, |rows| npy::write_rows(out, model.width(), rows).map(drop))
}
