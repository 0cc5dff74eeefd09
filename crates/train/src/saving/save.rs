//! Writing a `.keras` file.

use std::fmt;
use std::panic::Location;
use std::path::Path;

use tinsmith_formats::files::{Archive, Extras};
use tinsmith_formats::{Saving, Value};
use tinsmith_layers::{Layer, Precision, model_to_value};
use tinsmith_ranks as ranks;
use tinsmith_tensor::{Error, ErrorKind, Param, Result};

use super::rescue::in_temporary_folder;
use super::weights::{OPTIMIZER, extension, keras_paths, to_array, to_arrays};
use super::{compile, save_or_rescue, save_weights, versions};
use crate::Trainer;
use crate::trainer::Compiled;

/// The note that marks the model of a run which did not reach its end. It holds `true`.
const UNFINISHED: (&str, u64) = ("tinsmith/unfinished", 1);

/// Saves a model of stock layers as a `.keras` file that Keras 3 loads. [`Trainer::save`] adds the optimizer, the
/// loss and the metrics, and [`SavedModel::save`](crate::SavedModel::save) keeps all that a loaded model came with.
/// For a model with layers of your own, use [`save_weights`].
#[track_caller]
pub fn save_model(model: &dyn Layer, path: impl AsRef<Path>) -> Result<()> {
    Save::new(model).write(path)
}

impl Trainer {
    /// Saves a model with this trainer's settings and its optimizer's state, so that Keras or
    /// [`load_model`](crate::load_model) can carry on training it.
    ///
    /// If the trainer has taken steps and the file cannot be written, the model goes to a new folder among the system's
    /// temporary files, and the error says where. If a `.keras` file cannot hold it, its weights go there. [`Save`]
    /// writes nowhere else than it is told to.
    #[track_caller]
    pub fn save(&self, model: &dyn Layer, path: impl AsRef<Path>) -> Result<()> {
        let (save, here) = (|path: &Path| Save::new(model).trainer(self).write(path), Location::caller());
        if !(ranks::is_first() && self.optimizer().iterations().is_ok_and(|steps| steps > 0)) {
            return save(path.as_ref()).map_err(|error| error.at(here));
        }
        let _saving = Saving::start();
        let error = match save_or_rescue(path, [], save) {
            Err(error) if error.kind() != ErrorKind::Io => error.at(here),
            outcome => return outcome.map_err(|error| error.at(here)),
        };
        match in_temporary_folder("model.safetensors", |path| save_weights(model, path)) {
            Some(spare) => Err(error.within(format_args!("the weights were saved as {} instead", spare.display()))),
            None => Err(error),
        }
    }
}

/// A `.keras` file that has not been written yet.
#[must_use = "nothing is saved until `write` is called"]
pub struct Save<'a> {
    model: &'a dyn Layer,
    compiled: Option<&'a Compiled>,
    precision: Precision,
    extras: Extras,
}

impl<'a> Save<'a> {
    /// A file with just the model.
    pub fn new(model: &'a dyn Layer) -> Self {
        Self { model, compiled: None, precision: Precision::F32, extras: Extras::default() }
    }

    /// Adds a trainer's settings, precision, optimizer's state and data's schema.
    pub fn trainer(self, trainer: &'a Trainer) -> Self {
        self.compiled(&trainer.compiled)
    }

    pub(crate) fn compiled(self, compiled: &'a Compiled) -> Self {
        Self { compiled: Some(compiled), precision: compiled.precision, ..self }
    }

    /// What the layers are to compute in. By default, `f32`.
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// Adds notes, which Keras ignores.
    pub fn extras(self, extras: Extras) -> Self {
        Self { extras, ..self }
    }

    /// Internal: marks the model as that of a run which did not reach its end, or not.
    #[doc(hidden)]
    pub fn unfinished(mut self, is_unfinished: bool) -> Self {
        if is_unfinished {
            self.extras.insert(UNFINISHED.0, UNFINISHED.1, Value::Bool(true));
        }
        self
    }

    /// Internal: whether this is a file with that mark.
    #[doc(hidden)]
    pub fn is_unfinished(path: &Path) -> bool {
        Archive::read(path).is_ok_and(|archive| matches!(archive.extras.get(UNFINISHED.0, UNFINISHED.1), Ok(Some(_))))
    }

    /// Writes the file whole or not at all. Its name must end in `.keras`, or Keras would not open it.
    /// Under MPI, only rank 0 writes.
    #[track_caller]
    pub fn write(self, path: impl AsRef<Path>) -> Result<()> {
        let (path, here) = (path.as_ref(), Location::caller());
        if extension(path) != "keras" {
            return Err(Error::new(ErrorKind::Argument, path.display(), "the name must end in .keras"));
        }
        if !ranks::is_first() {
            return Ok(());
        }
        let _saving = Saving::start();
        Ok(self.archive().map_err(|error| error.within(path.display()).at(here))?.write(path)?)
    }

    fn archive(self) -> Result<Archive> {
        let mut archive =
            Archive::new(model_to_value(self.model, self.precision)?, to_arrays(&keras_paths(self.model))?);
        if let Some(compiled) = self.compiled {
            archive.extras = compiled.extras.clone();
            // It was about the run that saved the file which this trainer came from.
            archive.extras.remove(UNFINISHED.0);
            let trainable: Vec<_> = self.model.params().into_iter().filter(Param::is_trainable).collect();
            let (optimizer, state) = compiled.optimizer.to_saved(&trainable)?;
            archive.config["compile_config"] = compile::write(compiled, self.model, &optimizer)?;
            for (group, variables) in [("", state.outer), ("inner_optimizer/", state.inner)] {
                for (at, variable) in variables.iter().enumerate() {
                    archive.weights.insert(format!("{OPTIMIZER}{group}vars/{at}"), to_array(variable)?);
                }
            }
        }
        archive.extras.extend(self.extras);
        versions::record(&mut archive.config, &mut archive.extras);
        Ok(archive)
    }
}

impl fmt::Debug for Save<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Save").field("precision", &self.precision).field("extras", &self.extras).finish_non_exhaustive()
    }
}
