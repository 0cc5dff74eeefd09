//! A stack of layers.

use std::fmt;
use std::panic::Location;

use tinsmith_tensor::record::paused;
use tinsmith_tensor::{Device, Error, ErrorKind, Module, Result, Tensor, Visitor};

use crate::{Context, Layer, Setup};

/// Layers that run one after another. Each learns its input's shape in [`build`](Self::build).
///
/// `Sequential::default()` has no input shape, and takes it from the model to which it is added.
#[derive(Default)]
pub struct Sequential {
    input_shape: Option<Vec<usize>>,
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    layer: Box<dyn Layer>,
    added_at: &'static Location<'static>,
}

impl Entry {
    fn blame(&self, error: Error, line: &'static Location<'static>) -> Error {
        self.layer.blame(error.within(&self.name), line)
    }
}

impl Sequential {
    /// A model for samples of this shape: no batch axis.
    pub fn new(input_shape: impl AsRef<[usize]>) -> Self {
        Self { input_shape: Some(input_shape.as_ref().to_vec()), entries: Vec::new() }
    }

    /// Appends a layer, named as Keras would name it: `dense`, `dense_1` and so on.
    #[must_use]
    #[track_caller]
    #[expect(clippy::should_implement_trait, reason = "it is Keras's word")]
    pub fn add(self, layer: impl Layer + 'static) -> Self {
        let kind = layer.kind();
        let (mut name, mut number) = (kind.clone(), 0);
        while self.entries.iter().any(|entry| entry.name == name) {
            number += 1;
            name = format!("{kind}_{number}");
        }
        self.add_named(name, layer)
    }

    /// Appends a layer under a name, which errors and the paths of its weights use.
    #[must_use]
    #[track_caller]
    pub fn add_named(mut self, name: impl Into<String>, layer: impl Layer + 'static) -> Self {
        self.entries.push(Entry { name: name.into(), layer: Box::new(layer), added_at: Location::caller() });
        self
    }

    /// Checks that the layers fit together, and creates their weights on the current device.
    /// An error names the layer, and the line that added it.
    #[track_caller]
    pub fn build(mut self) -> Result<Self> {
        let Some(input_shape) = self.input_shape.clone() else {
            return Err(Error::new(ErrorKind::Shape, "build", "the model has no input shape: use `Sequential::new`"));
        };
        self.set_up(&mut Setup::new(&input_shape))?;
        Ok(self)
    }
}

impl Module for Sequential {
    fn visit(&self, visitor: &mut Visitor) {
        self.entries.iter().for_each(|entry| visitor.field(&entry.name, &entry.layer));
    }
}

impl Layer for Sequential {
    #[track_caller]
    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        for (at, Entry { name, added_at, .. }) in self.entries.iter().enumerate() {
            if name.is_empty() || name.contains('/') || self.entries[..at].iter().any(|other| other.name == *name) {
                let reason = "a layer's name must be unique in its model, not empty, and free of `/`";
                return Err(Error::new(ErrorKind::Argument, format!("`{name}`"), reason).at(added_at));
            }
        }
        let mut x = Tensor::zeros([&[1], setup.input_shape()].concat())?;
        for entry in &mut self.entries {
            let ready = entry.layer.set_up(&mut Setup::new(x.shape().get(1..).unwrap_or_default()));
            let output = ready.and_then(|()| paused(|| entry.layer.forward(&x, &mut Context::inference().replay())));
            x = output.map_err(|error| entry.blame(error, entry.added_at))?;
        }
        // With its result dropped the trial pass is dead, and this clears it from the queue without running it.
        drop(x);
        Device::current().flush()
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        if let Some(expected) = &self.input_shape
            && x.shape().get(1..) != Some(expected)
        {
            let reason = format!("{:?} is not a batch of samples of shape {expected:?}", x.shape());
            return Err(Error::new(ErrorKind::Shape, "input", reason));
        }
        let here = Location::caller();
        (self.entries.iter())
            .try_fold(x.clone(), |x, entry| entry.layer.forward(&x, context).map_err(|error| entry.blame(error, here)))
    }
}

impl fmt::Debug for Sequential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.entries.iter().map(|entry| &entry.name).collect();
        f.debug_struct("Sequential").field("input_shape", &self.input_shape).field("layers", &names).finish()
    }
}
