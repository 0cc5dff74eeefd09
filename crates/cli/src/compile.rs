//! The flags that name a Keras model, and those that stand for its `compile`.

use std::path::{Path, PathBuf};

use serde_json::json;
use tinsmith::prelude::*;
use tinsmith::tensor::{Error, ErrorKind};
use tinsmith::train::SavedModel;

use crate::options::{at_least_one, precision};

#[derive(clap::Args)]
pub struct Model {
    /// A .keras file
    #[arg(value_name = "MODEL")]
    pub path: PathBuf,
    /// Samples in a step
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = at_least_one)]
    pub batch_size: usize,
    /// f32, or mixed or mixed-bf16 to compute in 16 bits. By default, as the model was saved
    #[arg(long, value_parser = precision)]
    precision: Option<Precision>,
}

impl Model {
    pub fn load(&self) -> Result<SavedModel> {
        let mut saved = load_model(&self.path)?;
        saved.precision = self.precision.unwrap_or(saved.precision);
        Ok(saved)
    }
}

#[derive(clap::Args)]
pub struct Compile {
    /// Keras's name for a loss, such as mse, in place of the saved one. A model that was saved uncompiled needs it
    #[arg(long, value_name = "NAME")]
    loss: Option<String>,
    /// Keras's names for metrics, such as accuracy,auc, in place of the saved ones
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    metrics: Vec<String>,
}

impl Compile {
    /// Replaces the settings that were given. As in Keras, the optimizer is RMSprop if there is no other.
    pub fn apply(&self, saved: &mut SavedModel, path: &Path, optimizer: Option<&str>) -> Result<()> {
        let default = (!saved.has_setting("optimizer")).then_some("rmsprop");
        match &self.loss {
            Some(loss) => saved.recompile("loss", json!(loss)),
            None if saved.has_setting("loss") => {}
            None => {
                return Err(Error::new(ErrorKind::Argument, path.display(), "it was saved uncompiled: give --loss"));
            }
        }
        if let Some(optimizer) = optimizer.or(default) {
            saved.recompile("optimizer", json!(optimizer));
        }
        if !self.metrics.is_empty() {
            saved.recompile("metrics", json!(vec![&self.metrics; saved.model.output_names().len()]));
        }
        Ok(())
    }
}
