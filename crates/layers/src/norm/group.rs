//! Group and instance normalization.

use tinsmith_formats::{FromValue, ToValue, Value, configured, json};
use tinsmith_tensor::{Module, Result, Tensor, Visitor, watch};

use super::{Affine, affine_options, resolve};
use crate::options::{options, require, sample_shape};
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked, Setup};

/// Splits the channels into groups, and normalizes each group of each sample over all its positions.
#[derive(Clone, Debug)]
pub struct GroupNormalization {
    groups: Groups,
    axis: isize,
    affine: Affine,
}

impl GroupNormalization {
    /// A layer with this many groups, which must divide the channels.
    pub fn new(groups: usize) -> Self {
        Self { groups: Groups(Some(groups)), ..Self::instance() }
    }

    /// Instance normalization: each channel is a group. In Keras that is `groups=-1`.
    #[doc(alias = "InstanceNormalization")]
    pub fn instance() -> Self {
        Self { groups: Groups(None), axis: -1, affine: Affine::default() }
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
        let groups = self.groups.0.unwrap_or(channels);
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

/// `None` for one group a channel.
#[derive(Clone, Copy, Debug)]
struct Groups(Option<usize>);

impl FromValue for Groups {
    fn from_value(value: &Value) -> std::io::Result<Self> {
        Ok(Self(if *value == -1 { None } else { Some(usize::from_value(value)?) }))
    }
}

impl ToValue for Groups {
    fn to_value(&self) -> std::io::Result<Value> {
        Ok(self.0.map_or(json!(-1), |groups| json!(groups)))
    }
}

configured! {
    GroupNormalization as "keras.layers.GroupNormalization", from Self::new(32);
    optional {
        groups, axis, epsilon: affine.epsilon, center: affine.center, scale: affine.scale,
        beta_initializer: affine.beta_initializer, gamma_initializer: affine.gamma_initializer,
        beta_regularizer: affine.beta_rules.regularizer, beta_constraint: affine.beta_rules.constraint,
        gamma_regularizer: affine.gamma_rules.regularizer, gamma_constraint: affine.gamma_rules.constraint,
    }
}

impl Layer for GroupNormalization {
    impl_spec!();

    fn set_up(&mut self, setup: &mut Setup) -> Result<()> {
        self.grouping(setup.input_shape())?;
        self.affine.set_up(setup, &[self.axis])
    }

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let (axis, sizes) = self.grouping(sample_shape(x))?;
        let split = |tensor: &Tensor, at: usize| match tensor.shape() {
            [] => Ok(tensor.clone()),
            shape => tensor.reshape([&shape[..at], &sizes, &shape[at + 1..]].concat()),
        };
        let [gamma, beta] = self.affine.factors(x, &[axis])?;
        let within: Vec<_> = (1..=x.rank()).filter(|&other| other != axis).collect();
        let [y, ..] = split(x, axis)?.normalized(
            &within[..],
            &split(&gamma, 0)?,
            &split(&beta, 0)?,
            self.affine.epsilon,
            true,
        )?;
        Ok(context.cast(&y.reshape(x.shape())?)?.with_mask(x.mask()))
    }
}
