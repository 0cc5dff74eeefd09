//! Group and instance normalization.

use tinsmith_tensor::{Module, Result, Tensor, Visitor};

use super::{Affine, affine_options, resolve};
use crate::options::{options, require, sample_shape};
use crate::{Context, Layer, Setup};

/// Splits the channels into groups, and normalizes each group of each sample over all its positions.
#[derive(Clone, Debug)]
pub struct GroupNormalization {
    /// `None` for one group a channel.
    groups: Option<usize>,
    axis: isize,
    affine: Affine,
}

impl GroupNormalization {
    /// A layer with this many groups, which must divide the channels.
    pub fn new(groups: usize) -> Self {
        Self { groups: Some(groups), ..Self::instance() }
    }

    /// Instance normalization: each channel is a group. In Keras that is `groups=-1`.
    #[doc(alias = "InstanceNormalization")]
    pub fn instance() -> Self {
        Self { groups: None, axis: -1, affine: Affine::default() }
    }

    options! {
        /// The channels' axis, where the batch axis is 0. By default, the last.
        axis: isize => axis;
    }
    affine_options!();

    /// The channels' axis in a batch of such samples, and the sizes that it splits into.
    #[track_caller]
    fn grouping(&self, sample: &[usize]) -> Result<(usize, [usize; 2])> {
        let axis = resolve(&[self.axis], sample.len() + 1)?[0];
        let channels = sample[axis - 1];
        let groups = self.groups.unwrap_or(channels);
        let sound = groups > 0 && channels.is_multiple_of(groups);
        require(sound, "groups", format_args!("{channels} channels do not divide into {groups} groups"))?;
        Ok((axis, [groups, channels / groups]))
    }
}

impl Module for GroupNormalization {
    fn visit(&self, visitor: &mut Visitor) {
        self.affine.visit(visitor);
    }
}

impl Layer for GroupNormalization {
    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.grouping(setup.input_shape())?;
        self.affine.set_up(setup, &[self.axis])
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let (axis, sizes) = self.grouping(sample_shape(x))?;
        let split = |tensor: &Tensor, at: usize| match tensor.shape() {
            [] => Ok(tensor.clone()),
            shape => tensor.reshape([&shape[..at], &sizes, &shape[at + 1..]].concat()),
        };
        let [gamma, beta] = self.affine.factors(x, &[axis])?;
        let within: Vec<_> = (1..=x.rank()).filter(|&other| other != axis).collect();
        let [y, ..] =
            split(x, axis)?.norm(&within[..], &split(&gamma, 0)?, &split(&beta, 0)?, self.affine.epsilon, true)?;
        Ok(context.cast(&y.reshape(x.shape())?)?.with_mask(x.mask()))
    }
}
