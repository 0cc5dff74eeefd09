//! Layers that crop, repeat or reorder a sample's axes. As in Keras, they do not pass a mask on.

use tinsmith_formats::{Config, Configured, Spec, configured};
use tinsmith_tensor::{Module, PerAxis, Result, Tensor, Visitor, impl_module};

use crate::options::{require, require_count, require_image, sample_shape};
use crate::reshaping::Margins;
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked};

/// Cuts the ends off `[batch, steps, channels]`.
pub type Cropping1D = Cropping<1>;
/// Cuts the edges off `[batch, height, width, channels]`.
pub type Cropping2D = Cropping<2>;
/// Cuts the edges off `[batch, depth, height, width, channels]`.
pub type Cropping3D = Cropping<3>;

/// Cuts elements off both ends of each of `RANK` spatial axes.
#[derive(Clone, Debug)]
pub struct Cropping<const RANK: usize>(Margins<RANK>);

impl<const RANK: usize> Cropping<RANK> {
    /// A layer that cuts this many off both ends.
    pub fn new(cropping: impl Into<PerAxis>) -> Self {
        Self(Margins::even(cropping.into()))
    }

    /// A layer that cuts `(start, end)` elements off each axis.
    pub fn uneven(cropping: [(usize, usize); RANK]) -> Self {
        Self(Margins::uneven(cropping))
    }
}

impl<const RANK: usize> Module for Cropping<RANK> {
    fn visit(&self, _: &mut Visitor) {}
}

impl<const RANK: usize> Configured for Cropping<RANK> {
    fn to_spec(&self) -> std::io::Result<Spec> {
        self.0.to_spec("Cropping", "cropping")
    }

    fn from_config(config: &mut Config<'_>) -> std::io::Result<Self> {
        Margins::from_config(config, "cropping").map(Self)
    }
}

impl<const RANK: usize> Layer for Cropping<RANK> {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        require_image(sample_shape(x), RANK)?;
        let mut y = x.clone();
        for (axis, (start, end)) in (1..).zip(self.0.pairs("cropping")?) {
            let size = x.shape()[axis];
            require(
                start.saturating_add(end) < size,
                "cropping",
                format_args!("it leaves nothing of {:?}", x.shape()),
            )?;
            y = y.slice(axis, start..size - end)?;
        }
        Ok(y.with_mask(None))
    }

    fn kind(&self) -> String {
        format!("cropping{RANK}d")
    }
}

/// Reorders a sample's axes.
#[derive(Clone, Debug)]
pub struct Permute {
    dims: Vec<usize>,
}

impl_module!(Permute {});

impl Permute {
    /// A layer that puts the axes in this order. They count from 1, since the batch axis stays first.
    pub fn new(dims: impl Into<Vec<usize>>) -> Self {
        Self { dims: dims.into() }
    }
}

configured! {
    Permute as "keras.layers.Permute", from Self::new([1]);
    required { dims }
}

impl Layer for Permute {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        Ok(x.permute([&[0], &self.dims[..]].concat())?.with_mask(None))
    }
}

/// Turns `[batch, features]` into `[batch, n, features]`.
#[derive(Clone, Debug)]
pub struct RepeatVector {
    n: usize,
}

impl_module!(RepeatVector {});

impl RepeatVector {
    /// A layer that gives this many steps.
    pub fn new(n: usize) -> Self {
        Self { n }
    }
}

configured! {
    RepeatVector as "keras.layers.RepeatVector", from Self::new(0);
    required { n }
}

impl Layer for RepeatVector {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, _: &mut Context) -> Result<Tensor> {
        require_count("n", self.n)?;
        require(x.rank() == 2, "input", format_args!("a sample must be [features], not {:?}", sample_shape(x)))?;
        Ok(x.expand_dims(1)?.broadcast_to([x.dim(0)?, self.n, x.dim(1)?])?.with_mask(None))
    }
}
