//! Convolution in one, two and three dimensions, channels last.

use std::borrow::Cow;

use tinsmith_graph::layout::Dims;
use tinsmith_graph::op::{Op, Product};
use tinsmith_graph::window::{Conv, Direction};

use super::operand::common_type;
use crate::create::count;
use crate::record::{Call, WindowOp, noted, summarized};
use crate::{Error, ErrorKind, Result, Sliding, Tensor, runtime};

/// `[batch, sizes.., channels]`, from the last `rank` of a window's three sizes.
pub(super) fn image_shape(batch: usize, sizes: &[usize; 3], rank: usize, channels: usize) -> Dims {
    [batch].into_iter().chain(sizes[3 - rank..].iter().copied()).chain([channels]).collect()
}

impl Tensor {
    /// Convolves `[batch, size.., channels]`, of one to three spatial axes, with a kernel
    /// `[taps.., channels / groups, filters]`. As in Keras, the kernel is not flipped.
    #[track_caller]
    pub fn conv(&self, kernel: &Self, sliding: &Sliding) -> Result<Self> {
        self.slide("conv", kernel, sliding, Direction::Response)
    }

    /// Convolves each channel apart, with a kernel `[taps.., channels, multiplier]`.
    #[track_caller]
    pub fn depthwise_conv(&self, kernel: &Self, sliding: &Sliding) -> Result<Self> {
        let name = "depthwise_conv";
        match (self.shape(), kernel.shape()) {
            (&[.., channels], &[ref taps @ .., given, multiplier]) if given == channels && sliding.groups == 1 => {
                let grouped = kernel.reshape([taps, &[1, channels * multiplier]].concat())?;
                self.slide(name, &grouped, &sliding.clone().groups(channels), Direction::Response)
            }
            (_, kernel) => Err(self
                .misfit(name, format!("the kernel {kernel:?} must be [taps.., channels, multiplier], with no groups"))),
        }
    }

    /// The transpose of a convolution, which enlarges `[batch, size.., channels]` by the strides, with a kernel
    /// `[taps.., filters / groups, channels]`.
    #[track_caller]
    pub fn conv_transpose(&self, kernel: &Self, sliding: &Sliding) -> Result<Self> {
        self.slide("conv_transpose", kernel, sliding, Direction::Image)
    }

    #[track_caller]
    fn slide(&self, name: &str, kernel: &Self, sliding: &Sliding, direction: Direction) -> Result<Self> {
        self.same_device(name, kernel)?;
        if let Some(operand) = [self, kernel].into_iter().find(|operand| !operand.dtype.is_float()) {
            return Err(operand.mistyped(name, "floats"));
        }
        let conv = match describe(self.shape(), kernel.shape(), sliding, direction) {
            Ok(conv) => conv,
            Err(rule) => {
                let reason = format!("{:?} with the kernel {:?}: {rule}", self.shape(), kernel.shape());
                return Err(Error::new(ErrorKind::Shape, name, reason));
            }
        };
        let dtype = common_type(self.dtype, kernel.dtype);
        let (x, kernel, window) = (self.as_type(dtype)?, kernel.as_type(dtype)?, &conv.window);
        let (groups, rank) = (conv.groups, self.rank() - 2);
        let y = if direction == Direction::Image {
            x.convolve(&kernel, direction, &conv, &image_shape(conv.batch, &window.input, rank, conv.in_channels))
        } else if window.taps == [1; 3] && window.stride == [1; 3] && window.input == window.output && groups == 1 {
            x.matmul(&kernel.reshape([conv.in_channels, conv.out_channels])?)
        } else {
            x.convolve(&kernel, direction, &conv, &image_shape(conv.batch, &window.output, rank, conv.out_channels))
        };
        let op =
            if direction == Direction::Image { WindowOp::ConvTranspose { groups } } else { WindowOp::Conv { groups } };
        Ok(summarized(Call::Windowed(op, window, &sliding.padding), &[&x, &kernel], y?))
    }

    /// Internal: the same elements as a convolution reads them, so that several convolutions can share one copy.
    #[doc(hidden)]
    #[track_caller]
    pub fn contiguous(&self) -> Result<Self> {
        Ok(match self.packed()? {
            Cow::Borrowed(_) => self.clone(),
            Cow::Owned(copy) => noted(Call::Identity, &[self], copy),
        })
    }

    /// One of a convolution's three arrays, in `shape`, from the other two.
    #[doc(hidden)]
    #[track_caller]
    pub fn convolve(&self, other: &Self, direction: Direction, conv: &Conv, shape: &[usize]) -> Result<Self> {
        let result = if count("conv", shape)? == 0 || self.size() == 0 || other.size() == 0 {
            self.constant(0, self.dtype, shape)
        } else {
            let op = Op::Product(Product::Conv(direction, Box::new(conv.clone())));
            runtime::push(op, &[self.packed()?.input(), other.packed()?.input()], self.dtype, shape)?
        };
        Ok(noted(Call::Conv(direction, conv), &[self, other], result))
    }
}

fn describe(x: &[usize], kernel: &[usize], sliding: &Sliding, direction: Direction) -> Result<Conv, String> {
    let (&[batch, ref sizes @ .., channels], &[ref taps @ .., per_group, out_channels]) = (x, kernel) else {
        return Err("both need a spatial axis and two more".into());
    };
    if !(1..=3).contains(&sizes.len()) || taps.len() != sizes.len() {
        return Err("both need the same number of spatial axes, from 1 to 3, and two more".into());
    }
    let groups = sliding.groups;
    if groups == 0 || !out_channels.is_multiple_of(groups) {
        return Err(format!("the kernel's last size, {out_channels}, does not divide into {groups} groups"));
    }
    let in_channels = per_group.saturating_mul(groups);
    let (expected, window) = match direction {
        Direction::Image => (out_channels, sliding.under(sizes, taps)?),
        Direction::Response | Direction::Filter => (in_channels, sliding.over(sizes, taps)?),
    };
    if channels != expected {
        return Err(format!("the input has {channels} channels, but the kernel takes {expected}"));
    }
    Ok(Conv { batch, window, in_channels, out_channels, groups })
}
