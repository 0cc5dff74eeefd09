//! Reading a `.keras` file.

use std::panic::Location;
use std::path::{Path, PathBuf};
use std::{fmt, io};

use tinsmith_formats::Value;
use tinsmith_formats::files::{Archive, Array, Arrays, Extras};
use tinsmith_layers::{Precision, SharedLayer, model_from_value, unsupported_layers};
use tinsmith_optim::SavedState;
use tinsmith_tensor::{Error, ErrorKind, Module, Param, Result, Tensor};

use super::weights::{OPTIMIZER, fill, keras_paths, to_tensor};
use super::{compile, versions};
use crate::placement::home;
use crate::{Save, Trainer};

/// What [`load_model`] read.
#[non_exhaustive]
pub struct SavedModel {
    /// The model, with its weights.
    pub model: SharedLayer,
    /// What its layers compute in. The [`trainer`](Self::trainer) has it already; `predict` must be told.
    pub precision: Precision,
    /// The notes that were saved with it.
    pub extras: Extras,
    pub(super) path: PathBuf,
    pub(super) compile_config: Value,
    optimizer_state: Arrays,
    /// The weights that the state is for, whatever has been frozen or thawed since.
    trainable: Vec<Param>,
}

/// Reads a `.keras` file that Keras 3 or [`save_model`](crate::save_model) wrote, onto the current device.
///
/// A layer or an option that is not supported is an error that names it. Nothing in the file is executed.
///
/// ```
/// use tinsmith_train::layers::{Dense, Layer, MeanSquaredError, Sequential};
/// use tinsmith_train::optim::Adam;
/// use tinsmith_train::{Trainer, load_model};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("model.keras");
/// let model = Sequential::new([3]).add(Dense::new(2)).build()?;
/// Trainer::new(Adam::new(0.5), MeanSquaredError::default()).save(&model, &path)?;
///
/// let saved = load_model(&path)?;
/// assert_eq!(saved.model.summary().total_params(), 8);
/// assert_eq!(saved.trainer()?.optimizer().learning_rate(), 0.5);
/// # Ok::<(), tinsmith_train::tensor::Error>(())
/// ```
#[track_caller]
pub fn load_model(path: impl AsRef<Path>) -> Result<SavedModel> {
    let (path, here) = (path.as_ref(), Location::caller());
    let archive = match Archive::read(path) {
        // The layers say more than the path of one of their weights does.
        Err(error)
            if error.kind() == io::ErrorKind::Unsupported
                && let Some(layers) = unsupported_layers(&Archive::read_config(path)?, 0) =>
        {
            return Err(layers.within(path.display()).at(here));
        }
        archive => archive?,
    };
    SavedModel::new(archive, path).map_err(|error| error.within(path.display()).at(here))
}

impl SavedModel {
    fn new(mut archive: Archive, path: &Path) -> Result<Self> {
        versions::interpret(&mut archive)?;
        let Archive { config, mut weights, extras, .. } = archive;
        let (model, precision) = model_from_value(&config, weights.values().map(Array::size).sum())?;
        fill(&model, &keras_paths(&model), &mut weights)?;
        let trainable = model.params().into_iter().filter(Param::is_trainable).collect();
        let compile_config = config["compile_config"].clone();
        Ok(Self { model, precision, extras, path: path.into(), compile_config, optimizer_state: weights, trainable })
    }

    /// Whether it was saved with an optimizer and a loss.
    pub fn is_compiled(&self) -> bool {
        self.has_setting("optimizer") && self.has_setting("loss")
    }

    /// Saves it again with all that was read: its precision, its notes, and its compile settings and their state.
    /// After training, use [`Trainer::save`], which has the newer state.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let trainer = self.is_compiled().then(|| self.trainer()).transpose()?;
        trainer
            .iter()
            .fold(Save::new(&self.model), Save::trainer)
            .precision(self.precision)
            .extras(self.extras.clone())
            .write(path)
    }

    /// Internal: whether it was saved with one of the settings of Keras's `compile`.
    #[doc(hidden)]
    pub fn has_setting(&self, setting: &str) -> bool {
        !self.compile_config[setting].is_null()
    }

    /// Internal: replaces one of the settings of Keras's `compile`. A new optimizer has no state.
    #[doc(hidden)]
    pub fn recompile(&mut self, setting: &str, value: Value) {
        if !self.compile_config.is_object() {
            self.compile_config = Value::Object(Default::default());
        }
        self.compile_config[setting] = value;
        if setting == "optimizer" {
            self.optimizer_state.clear();
        }
    }

    /// A trainer with the saved optimizer and its state, loss and metrics, which carries on where they stopped.
    ///
    /// They are not looked at until now, so a model whose loss is not supported can still predict, or have another.
    #[track_caller]
    pub fn trainer(&self) -> Result<Trainer> {
        let here = Location::caller();
        let make = || {
            if !self.is_compiled() {
                return Err(Error::new(ErrorKind::Data, "model", "it was saved without an optimizer and a loss"));
            }
            let state = SavedState { outer: self.variables("")?, inner: self.variables("inner_optimizer/")? };
            let mut trainer = compile::read(&self.compile_config, &self.model, &self.trainable, &state)?;
            trainer.compiled.extras = self.extras.clone();
            Ok(trainer.precision(self.precision))
        };
        home(&self.model).scope(make).map_err(|error| error.within(self.path.display()).at(here))
    }

    fn variables(&self, group: &str) -> Result<Vec<Tensor>> {
        let prefix = format!("{OPTIMIZER}{group}vars/");
        let count = self.optimizer_state.keys().filter(|path| path.starts_with(&prefix)).count();
        let variable = |at| match self.optimizer_state.get(&format!("{prefix}{at}")) {
            Some(array) => to_tensor(array.clone()),
            None => Err(Error::new(ErrorKind::Data, "optimizer", format!("number {at} of its variables is missing"))),
        };
        (0..count).map(variable).collect()
    }
}

impl fmt::Debug for SavedModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SavedModel").field("path", &self.path).field("model", &self.model).finish_non_exhaustive()
    }
}
