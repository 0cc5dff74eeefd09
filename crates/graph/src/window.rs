//! Internal: the geometry of convolution and pooling.

/// A window that slides over three spatial axes. With fewer, the leading ones have size 1.
///
/// Along each axis, tap `t` of the window at output `o` lies on input `o * stride + t * dilation - before`.
/// Taps that fall outside the input do not count. Inputs that no tap reaches may exist.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window {
    pub input: [usize; 3],
    pub output: [usize; 3],
    pub taps: [usize; 3],
    pub stride: [usize; 3],
    pub dilation: [usize; 3],
    pub before: [usize; 3],
}

/// A convolution as Keras has it (a cross-correlation), channels last. It relates three packed arrays:
///
/// - the image, `[batch, input.., in_channels]`;
/// - the filter, `[taps.., in_channels / groups, out_channels]`;
/// - the response, `[batch, output.., out_channels]`.
///
/// Each group is a run of neighbouring channels on both sides. It is depthwise if `groups == in_channels`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub batch: usize,
    pub window: Window,
    pub in_channels: usize,
    pub out_channels: usize,
    pub groups: usize,
}

/// Which of a convolution's three arrays to compute from the other two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Direction {
    /// `(image, filter)` to the response: the forward pass.
    Response,
    /// `(response, filter)` to the image: the input's gradient, and a transposed convolution.
    Image,
    /// `(image, response)` to the filter: the filter's gradient.
    Filter,
}

/// Pooling of a packed image `[batch, input.., channels]` to `[batch, output.., channels]`.
/// Every window has at least one tap inside the image, and no dilation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pool {
    pub batch: usize,
    pub window: Window,
    pub channels: usize,
}

impl Window {
    pub fn inputs(&self) -> usize {
        self.input.iter().product()
    }

    pub fn outputs(&self) -> usize {
        self.output.iter().product()
    }

    pub fn tap_count(&self) -> usize {
        self.taps.iter().product()
    }
}

impl Conv {
    /// The array that `direction` computes, as `[rows, channels]`.
    pub fn matrix(&self, direction: Direction) -> [usize; 2] {
        match direction {
            Direction::Response => [self.batch * self.window.outputs(), self.out_channels],
            Direction::Image => [self.batch * self.window.inputs(), self.in_channels],
            Direction::Filter => [self.window.tap_count() * self.in_channels / self.groups, self.out_channels],
        }
    }
}
