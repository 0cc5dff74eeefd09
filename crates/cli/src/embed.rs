//! `tinsmith embed`.

use std::path::PathBuf;

use tinsmith::data::npy;
use tinsmith::models::SentenceEncoder;
use tinsmith::prelude::*;

use crate::data::{Reading, texts};
use crate::output::{check_destination, ending, tell_notes};
use crate::pretrained::{Model, with_outputs};

const MODEL: &str =
    "A Hugging Face name, such as sentence-transformers/all-MiniLM-L6-v2, or a folder with config.json and safetensors";

#[derive(clap::Args)]
#[command(mut_arg("name", |it| it.help(MODEL)))]
pub struct Arguments {
    /// A text file with a document on each line, or a table (CSV, TSV, JSON Lines, Parquet or .xlsx)
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Where to write the embeddings: a row for each line or row, empty ones too
    #[arg(long, value_name = "FILE.npy")]
    out: PathBuf,
    /// The table's column of texts [default: text, sentence, or the only one with words]
    #[arg(long, value_name = "COLUMN")]
    text: Option<String>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    pub model: Model,
}

pub fn run(Arguments { data, out, text, reading, model }: &Arguments) -> Result<()> {
    ending(out, &["npy"])?;
    check_destination(out, [&**data])?;
    let table = reading.is_table(data, text.as_slice()).then(|| reading.table(data, text)).transpose()?;
    let (total, texts): (_, Box<dyn Iterator<Item = Result<String>>>) = match &table {
        Some(table) => {
            tell_notes(data, table.notes());
            let cells = texts(table, text.as_slice())?.0;
            (Some(cells.len()), Box::new(cells.into_iter().map(|cell| Ok(cell.to_owned()))))
        }
        None => {
            // A bad line is found now, and not after an hour's work. A pipe can be read only once.
            let count = || reading.lines(data)?.try_fold(0, |count, line| line.map(|_| count + 1));
            ((data.is_file() || data.is_dir()).then(count).transpose()?, Box::new(reading.lines(data)?))
        }
    };
    let source = model.open()?;
    let (tokenizer, model) = (source.tokenizer()?, model.load::<SentenceEncoder>(&source)?);
    let texts = texts.map(|text| tokenizer.encode(&text?));
    with_outputs((&tokenizer, &model), texts, total, |rows| npy::write_rows(out, model.width(), rows).map(drop))
}
