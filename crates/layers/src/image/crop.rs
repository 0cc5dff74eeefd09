//! Cropping images to a size.

use tinsmith_formats::configured;
use tinsmith_tensor::{DType, Interpolation, Result, Tensor, impl_module, watch};

use super::augment;
use crate::options::{require_count, require_image, sample_shape};
use crate::spec::impl_spec;
use crate::{Context, Layer, Masked};

/// Cuts out the middle of each image. Of one that is too small, it enlarges the largest middle of that shape.
#[derive(Clone, Debug)]
pub struct CenterCrop {
    height: usize,
    width: usize,
}

impl_module!(CenterCrop {});

impl CenterCrop {
    /// A layer that gives images of this size.
    pub fn new(height: usize, width: usize) -> Self {
        Self { height, width }
    }
}

configured! {
    CenterCrop as "keras.layers.CenterCrop", from Self::new(0, 0);
    required { height, width }
    only { data_format: "channels_last" }
}

/// In training, cuts out a part at a random place, which is the same for the whole batch. An image that is too
/// small is treated as by [`CenterCrop`].
///
/// As in Keras 3.16, it leaves images as they are outside training. If the later layers need one size, put a
/// `CenterCrop` after it.
#[derive(Clone, Debug)]
pub struct RandomCrop {
    height: usize,
    width: usize,
}

impl_module!(RandomCrop {});

impl RandomCrop {
    /// A layer that gives images of this size.
    pub fn new(height: usize, width: usize) -> Self {
        Self { height, width }
    }
}

configured! {
    RandomCrop as "keras.layers.RandomCrop", from Self::new(0, 0);
    required { height, width }
    only { data_format: "channels_last" }
    harmless { seed }
}

#[track_caller]
fn center(x: &Tensor, [height, width]: [usize; 2]) -> Result<Tensor> {
    require_image(sample_shape(x), 2)?;
    require_count("height", height).and(require_count("width", width))?;
    let (old_height, old_width) = (x.dim(1)?, x.dim(2)?);
    let middle = |rows: usize, columns: usize| {
        let (top, left) = ((old_height - rows) / 2, (old_width - columns) / 2);
        x.slice(1, top..top + rows)?.slice(2, left..left + columns)
    };
    if height <= old_height && width <= old_width {
        return middle(height, width);
    }
    let (rows, columns) = ((old_width * height / width).max(1), (old_height * width / height).max(1));
    middle(rows.min(old_height), columns.min(old_width))?.resize([height, width], Interpolation::Bilinear)
}

impl Layer for CenterCrop {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        Ok(context.cast(&center(x, [self.height, self.width])?)?.with_mask(None))
    }
}

impl Layer for RandomCrop {
    impl_spec!();

    #[track_caller]
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let _line = watch::at_caller();
        let size = [self.height, self.width];
        // The later layers are built for what it gives in training.
        if context.is_trial {
            return Ok(context.cast(&center(x, size)?)?.with_mask(None));
        }
        augment(x, context, |x, random| {
            if self.height > x.dim(1)? || self.width > x.dim(2)? {
                return center(x, size);
            }
            // Drawn on the device, so that each place does not cost a plan of its own.
            (1..).zip(size).try_fold(x.clone(), |y, (axis, size): (usize, _)| {
                let start = random.uniform([1], 0.0, (x.shape()[axis] - size + 1) as f32)?.cast(DType::I32)?;
                y.gather(&(Tensor::arange(size)? + start)?, axis)
            })
        })
    }
}
