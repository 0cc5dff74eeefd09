//! A model's several inputs, or its several targets.

use tinsmith_tensor::{Error, ErrorKind, Result, Tensor};

use crate::batches::Picker;
use crate::{Array, IntoArray};

/// Arrays with the same number of samples, in order and by name: the inputs of a model, or its targets.
#[derive(Clone, Debug, Default)]
pub struct Arrays {
    names: Vec<String>,
    arrays: Vec<Array>,
}

impl Arrays {
    /// No arrays yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an array, under the name of the model's input or output that it is for.
    #[track_caller]
    pub fn with(mut self, name: impl Into<String>, array: impl IntoArray) -> Result<Self> {
        let (name, array) = (name.into(), array.into_array()?);
        if !name.is_empty() && self.get(&name).is_some() {
            return Err(Error::new(ErrorKind::Argument, "arrays", format!("two are named {name:?}")));
        }
        if let Some(first) = self.arrays.first().filter(|first| first.len() != array.len()) {
            let (ours, theirs) = (first.shape(), array.shape());
            let reason = format!("{} {ours:?} and {name} {theirs:?} differ in their number of samples", self.names[0]);
            return Err(Error::new(ErrorKind::Shape, "arrays", reason));
        }
        self.names.push(name);
        self.arrays.push(array);
        Ok(self)
    }

    /// The arrays, in order.
    pub fn as_slice(&self) -> &[Array] {
        &self.arrays
    }

    /// Their names, in order. An array that was given none has an empty one.
    pub fn names(&self) -> &[String] {
        &self.names
    }

    /// The array with this name.
    pub fn get(&self, name: &str) -> Option<&Array> {
        self.names.iter().position(|ours| ours == name).map(|at| &self.arrays[at])
    }

    /// The number of samples in each array.
    pub fn samples(&self) -> usize {
        self.arrays.first().map_or(0, Array::len)
    }

    /// The arrays in the order of a model's input or output names, which must be just the names that they have.
    /// A lone array, or arrays without names, need only be as many as the names.
    #[track_caller]
    pub fn in_order(&self, names: &[impl AsRef<str>]) -> Result<Self> {
        let names: Vec<_> = names.iter().map(|name| name.as_ref().to_owned()).collect();
        let arrays = match self.arrays.len() == 1 || self.names.iter().all(String::is_empty) {
            true => Some(self.arrays.clone()),
            false => names.iter().map(|name| self.get(name).cloned()).collect(),
        };
        match arrays {
            Some(arrays) if names.len() == self.arrays.len() => Ok(Self { names, arrays }),
            _ => {
                let theirs = match self.names.iter().all(String::is_empty) {
                    true => format!("{} without a name", self.names.len()),
                    false => format!("{:?}", self.names),
                };
                let reason = format!("the model needs the arrays {names:?}, but the data has {theirs}");
                Err(Error::new(ErrorKind::Argument, "data set", reason))
            }
        }
    }

    /// One pass through the samples in their order, with a tensor for each array on the current device.
    /// It ends after its first error.
    #[track_caller]
    pub fn batches(&self, batch_size: usize) -> impl ExactSizeIterator<Item = Result<Vec<Tensor>>> + use<> {
        self.batches_from(batch_size, 0)
    }

    /// Internal: the same, from this batch on.
    #[doc(hidden)]
    #[track_caller]
    pub fn batches_from(
        &self,
        batch_size: usize,
        batch: usize,
    ) -> impl ExactSizeIterator<Item = Result<Vec<Tensor>>> + use<> {
        Picker::new(self.arrays.clone(), batch_size).start_at(batch)
    }

    pub(crate) fn map(&self, change: impl FnMut(&Array) -> Array) -> Self {
        Self { names: self.names.clone(), arrays: self.arrays.iter().map(change).collect() }
    }
}

/// One array in [any form](IntoArray), pairs of a name and an array as in `[("a", a), ("b", b)]`, or [`Arrays`].
pub trait IntoArrays {
    /// The arrays, on the host.
    #[track_caller]
    fn into_arrays(self) -> Result<Arrays>;
}

impl<T: IntoArray> IntoArrays for T {
    fn into_arrays(self) -> Result<Arrays> {
        Arrays::new().with("", self)
    }
}

impl<T: IntoArray, const N: usize> IntoArrays for [(&str, T); N] {
    fn into_arrays(self) -> Result<Arrays> {
        let mut arrays = Arrays::new();
        for (name, array) in self {
            arrays = arrays.with(name, array)?;
        }
        Ok(arrays)
    }
}

impl IntoArrays for Arrays {
    fn into_arrays(self) -> Result<Arrays> {
        Ok(self)
    }
}

impl IntoArrays for &Arrays {
    fn into_arrays(self) -> Result<Arrays> {
        Ok(self.clone())
    }
}
