//! What a model takes.

use std::fmt;

use tinsmith_formats::{Config, Configured, Spec, Value, by_name, json, name_of};
use tinsmith_tensor::{ANY, DType, Error, ErrorKind, Result, Tensor, impl_module};

use crate::spec::impl_spec;
use crate::{Context, Layer, Masked};

/// The greatest size of an input's axis that a file may claim.
const MAX_SIZE: usize = 1 << 24;

/// Keras's types, and the ones that hold them here.
pub(crate) const DTYPES: &[(&str, DType)] = &[
    ("float32", DType::F32),
    ("float16", DType::F16),
    ("bfloat16", DType::BF16),
    ("int32", DType::I32),
    ("bool", DType::Bool),
    ("float64", DType::F32),
    ("int64", DType::I32),
    ("int16", DType::I32),
    ("int8", DType::I32),
    ("uint32", DType::I32),
    ("uint16", DType::I32),
    ("uint8", DType::I32),
];

/// One of a model's inputs, from [`Layer::inputs`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Input {
    /// Its name.
    pub name: String,
    /// The shape of one sample, in which a size may be [`ANY`].
    pub shape: Vec<usize>,
    /// The type to which it is converted.
    pub dtype: DType,
}

/// Checks and converts one input.
#[derive(Clone, Debug, Default)]
pub(crate) struct InputLayer {
    /// `None` takes any shape.
    pub shape: Option<Vec<usize>>,
    /// `None` takes any type as it is.
    pub dtype: Option<DType>,
    /// What a file said. A batch of any size is taken all the same.
    pub batch_size: Option<usize>,
}

impl_module!(InputLayer {});

impl InputLayer {
    pub fn batch_shape(&self) -> Option<Vec<Option<usize>>> {
        let sizes = self.shape.as_ref()?.iter().map(|&size| (size != ANY).then_some(size));
        Some([self.batch_size].into_iter().chain(sizes).collect())
    }

    pub fn with_batch_shape(batch_shape: &[Option<usize>]) -> Result<Self, String> {
        match batch_shape {
            [batch_size, sample @ ..] if batch_shape.iter().flatten().all(|&size| size <= MAX_SIZE) => {
                let shape = sample.iter().map(|size| size.unwrap_or(ANY)).collect();
                Ok(Self { shape: Some(shape), dtype: Some(DType::F32), batch_size: *batch_size })
            }
            _ => Err(format!("it needs a batch axis, and no size over the limit of {MAX_SIZE}")),
        }
    }
}

impl Configured for InputLayer {
    fn to_spec(&self) -> std::io::Result<Spec> {
        let dtype = name_of(DTYPES, &self.dtype.unwrap_or(DType::F32))?;
        Spec::new("keras.layers.InputLayer").with("batch_shape", &self.batch_shape())?.with("dtype", &dtype)
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        let layer = Self::with_batch_shape(&config.take::<Vec<_>>("batch_shape")?);
        let layer = layer.map_err(|reason| config.error("batch_shape", reason))?;
        let dtype = by_name(DTYPES, &config.take::<Value>("dtype")?).map_err(|error| config.error("dtype", error))?;
        ["sparse", "ragged", "optional"].into_iter().try_for_each(|option| config.only(option, json!(false)))?;
        config.harmless("name");
        Ok(Self { dtype: Some(dtype), ..layer })
    }
}

impl Layer for InputLayer {
    impl_spec!();

    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        let mut y = x.clone();
        if let Some(expected) = &self.shape {
            // As in Keras, a last axis of size 1 may be missing or extra.
            if x.rank() == expected.len() && expected.ends_with(&[1]) {
                y = x.expand_dims(-1)?;
            } else if x.rank() == expected.len() + 2 && x.shape().ends_with(&[1]) {
                y = x.squeeze(-1)?;
            }
            let fits = |(&wanted, &size)| wanted == ANY || wanted == size;
            if y.rank() != expected.len() + 1 || !expected.iter().zip(&y.shape()[1..]).all(fits) {
                let (shape, expected) = (x.shape(), Shape(expected));
                let reason = format!("{shape:?} is not a batch of samples of shape {expected}");
                return Err(Error::new(ErrorKind::Shape, "input", reason));
            }
        }
        match self.dtype {
            // The precision is for the layers to choose.
            Some(dtype) if dtype != y.dtype() && !(dtype.is_float() && y.dtype().is_float()) => y = y.cast(dtype)?,
            _ if y.rank() == x.rank() => return Ok(y),
            _ => {}
        }
        Ok(y.with_mask(x.mask()))
    }
}

/// Prints [`ANY`] as Keras does.
pub(crate) struct Shape<'a>(pub &'a [usize]);

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes: Vec<_> = self.0.iter().map(|&n| if n == ANY { "None".into() } else { n.to_string() }).collect();
        write!(f, "[{}]", sizes.join(", "))
    }
}
