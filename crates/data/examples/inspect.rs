//! Shows what a model would be given from a file or folder: `cargo run --example inspect PATH [LABEL [TRAINING]]`.
//!
//! With `TRAINING`, it reads `PATH` as a model that was trained on that other table would.

use std::process::ExitCode;

use tinsmith_data::tensor::{DType, Result};
use tinsmith_data::{Purpose, Reader};

/// How many numbers of each array are shown.
const SHOWN: usize = 200;

fn inspect(path: &str, label: Option<&String>, training: Option<&String>) -> Result<()> {
    let reader = label.into_iter().fold(Reader::new(), Reader::label);
    let schema =
        training.map(|training| reader.open(training, Purpose::Fit)).transpose()?.and_then(|found| found.schema);
    let contents = reader.schema(schema).open(path, Purpose::Fit)?;
    contents.notes.iter().for_each(|note| eprintln!("note: {note}"));
    for (role, arrays) in [("input", &contents.inputs), ("target", &contents.targets)] {
        for (name, array) in arrays.names().iter().zip(arrays.as_slice()) {
            let rows = SHOWN.div_ceil(array.shape()[1..].iter().product()).min(array.len());
            let values = array.rows(0..rows)?.cast(DType::F32)?.to_vec::<f32>()?;
            println!("{role} {name} {:?}: {:?}", array.shape(), &values[..values.len().min(SHOWN)]);
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let Some(path) = arguments.first().filter(|_| arguments.len() <= 3) else {
        eprintln!("usage: inspect PATH [LABEL [TRAINING]]");
        return ExitCode::FAILURE;
    };
    match inspect(path, arguments.get(1), arguments.get(2)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", error.message());
            ExitCode::FAILURE
        }
    }
}
