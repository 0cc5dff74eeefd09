//! Layers that merge several inputs into one. Apply them with [`Symbol::join`](crate::Symbol::join).

use tinsmith_formats::configured;
use tinsmith_tensor::{DType, Error, ErrorKind, Keep, Result, Tensor, impl_module};

use crate::options::{options, require};
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked};

macro_rules! impl_merge_layer {
    () => {
        impl_spec!();

        #[track_caller]
        fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
            Ok(self.forward_all(std::slice::from_ref(x), context)?.swap_remove(0))
        }

        #[track_caller]
        fn forward_all(&self, inputs: &[Tensor], context: &mut Context) -> Result<Vec<Tensor>> {
            require(!inputs.is_empty(), "inputs", "there must be at least one")?;
            let inputs = inputs.iter().map(|x| match x.dtype().is_float() {
                true => Ok(context.cast(x)?.with_mask(x.mask())),
                false => Ok(x.clone()),
            });
            Ok(vec![self.merge(&inputs.collect::<Result<Vec<_>>>()?)?])
        }

        fn signature(&self, inputs: usize) -> crate::model::Signature {
            use crate::model::Argument;
            crate::model::Signature::positional([Argument::List((0..inputs).map(Argument::Tensor).collect())])
        }
    };
}

/// A layer without options, from the function that merges its inputs.
macro_rules! define_elementwise_merges {
    ($($(#[$doc:meta])* $layer:ident: $merge:expr;)*) => {$(
        $(#[$doc])*
        ///
        /// Inputs with fewer axes gain them after the batch axis. If all inputs have masks, a step is padding where
        /// it is so in all of them.
        #[derive(Clone, Debug, Default)]
        #[non_exhaustive]
        pub struct $layer;

        impl_module!($layer {});
        configured! { $layer as concat!("keras.layers.", stringify!($layer)), from Self; }

        impl $layer {
            /// The layer.
            pub fn new() -> Self {
                Self
            }

            fn merge(&self, inputs: &[Tensor]) -> Result<Tensor> {
                let merge: fn(&[Tensor]) -> Result<Tensor> = $merge;
                Ok(merge(&same_rank(inputs)?)?.with_mask(union_of_masks(inputs)?.as_ref()))
            }
        }

        impl Layer for $layer {
            impl_merge_layer!();
        }
    )*};
}

define_elementwise_merges! {
    /// The sum of the inputs.
    Add: sum;
    /// The first of two inputs less the second.
    Subtract: |inputs| { let [a, b] = two(inputs)?; a - b };
    /// The product of the inputs, in which masked steps take no part.
    Multiply: product;
    /// The mean of the inputs.
    Average: |inputs| sum(inputs)? / inputs.len() as f32;
    /// The greatest of the inputs, in which masked steps take no part.
    Maximum: |inputs| masked_extreme(inputs, |a, b| a.maximum(b));
    /// The least of the inputs, in which masked steps take no part.
    Minimum: |inputs| masked_extreme(inputs, |a, b| a.minimum(b));
}

fn two(inputs: &[Tensor]) -> Result<&[Tensor; 2]> {
    let reason = || format!("there must be two, not {}", inputs.len());
    inputs.try_into().map_err(|_| Error::new(ErrorKind::Argument, "inputs", reason()))
}

fn same_rank(inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let rank = inputs.iter().map(Tensor::rank).max().unwrap_or(0);
    inputs.iter().map(|x| (x.rank()..rank).try_fold(x.clone(), |x, _| x.expand_dims(1))).collect()
}

/// Where any input is not padding, if all have masks.
fn union_of_masks(inputs: &[Tensor]) -> Result<Option<Tensor>> {
    let Some(masks) = inputs.iter().map(Tensor::mask).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let mut others = masks[1..].iter().filter(|mask| mask.id() != masks[0].id());
    others.try_fold(masks[0].clone(), |any, &mask| any | mask).map(Some)
}

fn sum(inputs: &[Tensor]) -> Result<Tensor> {
    inputs[1..].iter().try_fold(inputs[0].clone(), |sum, x| sum + x)
}

fn where_unmasked(mask: Option<&Tensor>, x: &Tensor, otherwise: &Tensor) -> Result<Tensor> {
    mask.map_or_else(|| Ok(x.clone()), |mask| mask.expand_dims(-1)?.select(x, otherwise))
}

fn product(inputs: &[Tensor]) -> Result<Tensor> {
    let factor = |x: &Tensor| where_unmasked(x.mask(), x, &x.ones_like());
    let product = inputs[1..].iter().try_fold(factor(&inputs[0])?, |product, x| product * factor(x))?;
    where_unmasked(union_of_masks(inputs)?.as_ref(), &product, &product.zeros_like())
}

fn masked_extreme(inputs: &[Tensor], choose: fn(&Tensor, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
    inputs[1..].iter().try_fold(inputs[0].clone(), |best, x| {
        let next = where_unmasked(x.mask(), x, &best)?;
        let y = choose(&where_unmasked(best.mask(), &best, &next)?, &next)?;
        Ok(y.with_mask(union_of_masks(&[best, x.clone()])?.as_ref()))
    })
}

/// The inputs side by side along an axis.
#[derive(Clone, Debug)]
pub struct Concatenate {
    axis: isize,
}

impl_module!(Concatenate {});

configured! {
    Concatenate as "keras.layers.Concatenate", from Self::new();
    optional { axis }
}

impl Default for Concatenate {
    fn default() -> Self {
        Self { axis: -1 }
    }
}

impl Concatenate {
    /// The layer.
    pub fn new() -> Self {
        Self::default()
    }

    options! {
        /// The axis, where the batch axis is 0. By default, the last.
        axis: isize => axis;
    }

    fn merge(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let y = Tensor::concat(inputs, self.axis)?;
        if inputs.iter().all(|x| x.mask().is_none()) {
            return Ok(y);
        }
        // A step is real if any of its features is, and an input with no mask is all real.
        let real = |x: &Tensor| match x.mask() {
            Some(mask) => mask.expand_dims(-1),
            None => x.slice(-1, ..1)?.ones_like().cast(DType::Bool),
        };
        let mask = Tensor::concat(inputs.iter().map(real).collect::<Result<Vec<_>>>()?, self.axis)?.any(-1)?;
        Ok(y.with_mask(Some(&mask)))
    }
}

impl Layer for Concatenate {
    impl_merge_layer!();
}

/// For each sample, the products of two inputs summed along one axis of each. It passes no mask on.
#[derive(Clone, Debug)]
pub struct Dot {
    /// One for both inputs, or one for each.
    axes: Vec<isize>,
    normalize: bool,
}

impl_module!(Dot {});

impl tinsmith_formats::Configured for Dot {
    fn to_spec(&self) -> std::io::Result<tinsmith_formats::Spec> {
        let axes = [self.axes[0], self.axes[self.axes.len() - 1]];
        tinsmith_formats::Spec::new("keras.layers.Dot").with("axes", &axes)?.with("normalize", &self.normalize)
    }

    fn from_config(config: &mut tinsmith_formats::Config<'_>) -> std::io::Result<Self> {
        let axes: Vec<_> = config.take("axes")?;
        if !(1..=2).contains(&axes.len()) {
            return Err(config.error("axes", "there must be one or two"));
        }
        Ok(Self { axes, normalize: config.optional("normalize")? == Some(true) })
    }
}

impl Dot {
    /// A layer that sums along this axis of the first input and that of the second, where the batch axis is 0.
    pub fn new(axes: [isize; 2]) -> Self {
        Self { axes: axes.to_vec(), normalize: false }
    }

    options! {
        /// Whether to scale both to length 1 along those axes first, which gives cosines. Off by default.
        normalize: bool => normalize;
    }

    fn merge(&self, inputs: &[Tensor]) -> Result<Tensor> {
        let [a, b] = two(inputs)?;
        let (a, rows) = self.as_rows(a, self.axes[0])?;
        let (b, columns) = self.as_rows(b, self.axes[self.axes.len() - 1])?;
        let shape = [&a.shape()[..1], &rows, &columns].concat();
        a.matmul(&b.swap_axes(1, 2)?)?.reshape(if shape.len() == 1 { vec![shape[0], 1] } else { shape })
    }

    /// `[batch, rows, summed]`, and the sizes that were merged into the rows.
    fn as_rows(&self, x: &Tensor, axis: isize) -> Result<(Tensor, Vec<usize>)> {
        let size = x.dim(axis)?;
        let axis = axis.rem_euclid(x.rank() as isize) as usize;
        require(axis != 0, "axes", "the batch axis cannot be summed")?;
        let mut y = x.permute((0..x.rank()).filter(|&other| other != axis).chain([axis]).collect::<Vec<_>>())?;
        if self.normalize {
            let length = y.cast(DType::F32)?.square()?.sum(Keep(-1))?.maximum(1e-14)?.sqrt()?;
            y = (&y / length)?.cast(if x.dtype().is_float() { x.dtype() } else { DType::F32 })?;
        }
        let rows = y.shape()[1..y.rank() - 1].to_vec();
        Ok((y.reshape([x.dim(0)?, rows.iter().product(), size])?, rows))
    }
}

impl Layer for Dot {
    impl_merge_layer!();
}
