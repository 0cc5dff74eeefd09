//! `tinsmith predict`.

use std::path::PathBuf;

use tinsmith::data::{Predictions, npy, npz};
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind, ndarray::Axis};

use crate::compile::Model;
use crate::data::{Data, blame, check_companions, open};
use crate::options::Options;
use crate::output::{check_destination, ending};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    model: Model,
    #[command(flatten)]
    data: Data,
    /// Where to write the outputs: an .npy file, a .csv table, or an .npz file with an array for each output
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// Fixes the draws of a model that is random even in inference. Without it, each run differs
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    pub options: Options,
}

pub fn run(Arguments { model, data, out, seed, .. }: &Arguments) -> Result<()> {
    let format = ending(out, &["npy", "csv", "npz"])?;
    check_destination(out, [&*data.data, &model.path])?;
    check_companions(out, &data.data)?;
    seed.iter().copied().for_each(set_seed);
    let saved = model.load()?;
    let names = distinct(saved.model.output_names());
    if format == "npy" && names.len() > 1 {
        let reason = format!("an .npy file holds one array, but the model has the outputs {names:?}: use .npz or .csv");
        return Err(Error::new(ErrorKind::Argument, out.display(), reason));
    }
    let reader = data.reader(saved.reader()?);
    let classes = reader.known_classes()?.unwrap_or_default();
    let contents = open(&reader, &data.data, Purpose::Predict)?;
    let prediction = predict(&saved.model, &contents.inputs).batch_size(model.batch_size).precision(saved.precision);
    let mut outputs = prediction.run_all().map_err(|error| blame(error, &data.data))?;
    for output in outputs.iter_mut().filter(|output| output.shape().first() == Some(&contents.inputs.samples())) {
        contents.empty_rows.iter().for_each(|&row| output.index_axis_mut(Axis(0), row).fill(f32::NAN));
    }
    let named = names.iter().map(String::as_str).zip(&outputs);
    match format {
        "npy" => npy::write(out, &outputs[0]),
        "npz" => npz::write(out, named),
        _ => {
            let table = Predictions::new().classes(classes).files(&contents.files);
            let table = saved.threshold().into_iter().fold(table, Predictions::threshold);
            named.fold(table, |table, (name, values)| table.output(name, values)).write(out)
        }
    }
}

/// A layer's outputs all have its name, so the later ones get a number.
fn distinct(mut names: Vec<String>) -> Vec<String> {
    for at in 0..names.len() {
        if names[..at].contains(&names[at]) {
            let numbered = (1..).map(|number| format!("{}_{number}", names[at])).find(|name| !names.contains(name));
            names[at] = numbered.unwrap_or_default();
        }
    }
    names
}
