//! Pooling in one, two and three dimensions, channels last.

use tinsmith_graph::layout::Dims;
use tinsmith_graph::op::{Fixed, Op};
use tinsmith_graph::window::{Conv, Direction, Pool};

use super::conv::image_shape;
use crate::create::count;
use crate::record::{Call, WindowOp, note, noted, summarized};
use crate::{DType, Keep, Padding, PerAxis, Result, Sliding, Tensor, runtime, watch};

/// A window may have this many taps over any image. Each costs memory, even if it never meets a pixel.
const ANY_WINDOW: usize = 1 << 16;
/// Each window of an uneven split is an operation of its own.
const MAX_UNEVEN_WINDOWS: usize = 4096;

impl Tensor {
    /// The greatest element of each window of `[batch, size.., channels]`. The first of equals gets the gradient.
    #[track_caller]
    pub fn max_pool(&self, size: impl Into<PerAxis>, strides: impl Into<PerAxis>, padding: Padding) -> Result<Self> {
        let sliding = Sliding::new().strides(strides).padding(padding);
        let (pool, shape) = self.pooling("max_pool", &size.into(), &sliding)?;
        if self.size() == 0 {
            return self.reshape(shape);
        }
        let (op, results) = (Fixed::MaxPool(Box::new(pool.clone())), [(self.dtype, &shape[..]), (DType::I32, &shape)]);
        let mut outputs = runtime::push_many(Op::Fixed(op), &[self.packed()?.input()], &results)?;
        note(Call::MaxPool(&pool), &[self], &outputs);
        Ok(summarized(
            Call::Windowed(WindowOp::MaxPool, &pool.window, &sliding.padding),
            &[self],
            outputs.swap_remove(0),
        ))
    }

    /// The mean of each window of `[batch, size.., channels]`. Padding does not count towards it.
    #[track_caller]
    pub fn average_pool(
        &self,
        size: impl Into<PerAxis>,
        strides: impl Into<PerAxis>,
        padding: Padding,
    ) -> Result<Self> {
        let unpadded = padding == Padding::Valid;
        let sliding = Sliding::new().strides(strides).padding(padding);
        let (Pool { batch, window, channels }, shape) = self.pooling("average_pool", &size.into(), &sliding)?;
        // A depthwise convolution with equal weights. They are a power of two, exact in halves, so no sum overflows.
        let taps = window.tap_count();
        let weight = 1.0 / taps.next_power_of_two().min(1 << 14) as f32;
        let sums = |image: &Self, batch, channels: usize, shape: &[usize]| {
            let groups = channels.max(1);
            let conv = Conv { batch, window: window.clone(), in_channels: channels, out_channels: channels, groups };
            let filter = image.constant(weight.to_bits(), image.dtype, &[taps, 1, channels]);
            image.convolve(&filter, Direction::Response, &conv, shape)
        };
        count("average_pool", &[taps, channels])?;
        let total = sums(self, batch, channels, &shape)?;
        let call = Call::Windowed(WindowOp::AveragePool, &window, &sliding.padding);
        if unpadded {
            return Ok(summarized(call, &[self], (total / (taps as f32 * weight))?));
        }
        let [input, output] = [window.input, window.output].map(|sizes| image_shape(1, &sizes, self.rank() - 2, 1));
        let counts = sums(&self.constant(1f32.to_bits(), DType::F32, &input), 1, 1, &output)?;
        Ok(summarized(call, &[self], (total / counts)?.cast(self.dtype)?))
    }

    /// The means of windows that split the spatial axes of `[batch, size.., channels]` into `sizes` as evenly as they
    /// can, and overlap where they must.
    #[track_caller]
    pub fn adaptive_average_pool(&self, sizes: impl AsRef<[usize]>) -> Result<Self> {
        self.adaptive_pool("adaptive_average_pool", sizes.as_ref(), Self::mean)
    }

    /// The maxima of the windows of [`adaptive_average_pool`](Self::adaptive_average_pool).
    #[track_caller]
    pub fn adaptive_max_pool(&self, sizes: impl AsRef<[usize]>) -> Result<Self> {
        self.adaptive_pool("adaptive_max_pool", sizes.as_ref(), Self::max)
    }

    #[track_caller]
    fn adaptive_pool(
        &self,
        name: &str,
        sizes: &[usize],
        reduce: fn(&Self, Keep<usize>) -> Result<Self>,
    ) -> Result<Self> {
        let _line = watch::at_caller();
        self.has_spatial_axes(name, sizes)?;
        let mut image = self.clone();
        for (axis, &new) in (1..).zip(sizes) {
            let (old, shape) = (image.shape()[axis], image.shape());
            image = if old.is_multiple_of(new) {
                let windows = image.reshape([&shape[..axis], &[new, old / new], &shape[axis + 1..]].concat())?;
                reduce(&windows, Keep(axis + 1))?.squeeze(axis + 1)?
            } else if new <= MAX_UNEVEN_WINDOWS {
                let mut windows = Vec::new();
                for at in 0..new {
                    let window = image.slice(axis, at * old / new..((at + 1) * old).div_ceil(new))?;
                    windows.push(reduce(&window, Keep(axis))?);
                }
                Self::concat(windows, axis)?
            } else {
                return Err(
                    self.misfit(name, format!("above {MAX_UNEVEN_WINDOWS}, a size must divide the input's {old}"))
                );
            };
        }
        Ok(image)
    }

    /// An image of `shape`: zeros, plus each of these values at the place that max pooling took it from.
    #[doc(hidden)]
    #[track_caller]
    pub fn unpool(&self, places: &Self, pool: &Pool, shape: &[usize]) -> Result<Self> {
        let op = Op::Fixed(Fixed::Unpool(Box::new(pool.clone())));
        let image = runtime::push(op, &[self.packed()?.input(), places.input()], self.dtype, shape)?;
        Ok(noted(Call::Unpool, &[self, places], image))
    }

    /// The pooling, and its result's shape.
    #[track_caller]
    fn pooling(&self, name: &str, size: &PerAxis, sliding: &Sliding) -> Result<(Pool, Dims)> {
        if !self.dtype.is_float() {
            return Err(self.mistyped(name, "floats"));
        }
        let (&[batch, ref sizes @ .., channels], 3..=5) = (self.shape(), self.rank()) else {
            return Err(self.misfit(name, "it must be [batch, size.., channels], with 1 to 3 spatial axes"));
        };
        let window = match size.resolve("the pool's size", sizes.len(), 1).and_then(|taps| sliding.over(sizes, &taps)) {
            Ok(window) => window,
            Err(rule) => return Err(self.misfit(name, rule)),
        };
        let misses = |axis: usize| {
            let last_start = (window.output[axis] - 1) * window.stride[axis];
            window.before[axis] >= window.taps[axis] || last_start >= window.before[axis] + window.input[axis]
        };
        if (0..3).any(misses) {
            return Err(self.misfit(name, "some window holds nothing but padding"));
        }
        let shape = image_shape(batch, &window.output, sizes.len(), channels);
        if count(name, &window.taps)? > window.inputs().saturating_mul(8).max(ANY_WINDOW) {
            return Err(self.misfit(name, "the window is far larger than the image"));
        }
        count(name, &shape)?;
        Ok((Pool { batch, window, channels }, shape))
    }
}
