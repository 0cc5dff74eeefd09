//! How a window slides over an image: strides, dilation and padding, by Keras's rules.

use tinsmith_graph::layout::MAX_ELEMENTS;
use tinsmith_graph::window::Window;

/// One number for every spatial axis, as `2`, or one for each, as `[2, 1]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PerAxis(smallvec::SmallVec<[usize; 3]>);

impl From<usize> for PerAxis {
    fn from(number: usize) -> Self {
        Self::from([number])
    }
}

impl<const N: usize> From<[usize; N]> for PerAxis {
    fn from(numbers: [usize; N]) -> Self {
        Self::from(&numbers[..])
    }
}

impl From<&[usize]> for PerAxis {
    fn from(numbers: &[usize]) -> Self {
        Self(numbers.into())
    }
}

impl PerAxis {
    /// One number for each of `rank` axes, none less than `least`. The error names the setting.
    #[doc(hidden)]
    pub fn resolve(&self, setting: &str, rank: usize, least: usize) -> Result<Vec<usize>, String> {
        let numbers = &self.0[..];
        if numbers.iter().any(|number| !(least..=MAX_ELEMENTS).contains(number)) {
            return Err(format!("{setting} {numbers:?} must be from {least} to {MAX_ELEMENTS}"));
        }
        match numbers {
            &[number] => Ok(vec![number; rank]),
            _ if numbers.len() == rank => Ok(numbers.to_vec()),
            _ => Err(format!("{setting} {numbers:?} must be one number, or one for each of the {rank} spatial axes")),
        }
    }
}

/// The zeros around an image. Pooling ignores them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Padding {
    /// None.
    #[default]
    Valid,
    /// Enough for `ceil(size / stride)` outputs, with any odd one after.
    Same,
    /// All before, so that no output sees a later input.
    Causal,
    /// `(before, after)` for each spatial axis.
    Explicit(Vec<(usize, usize)>),
}

/// The settings of a convolution. The default is Keras's: stride 1, no dilation, no padding and one group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sliding {
    strides: PerAxis,
    dilation: PerAxis,
    pub(super) padding: Padding,
    output_padding: Option<PerAxis>,
    pub(super) groups: usize,
}

impl Default for Sliding {
    fn default() -> Self {
        Self { strides: 1.into(), dilation: 1.into(), padding: Padding::Valid, output_padding: None, groups: 1 }
    }
}

impl Sliding {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// How far the window moves from one output to the next.
    #[must_use]
    pub fn strides(self, strides: impl Into<PerAxis>) -> Self {
        Self { strides: strides.into(), ..self }
    }

    /// How far apart the window's taps are.
    #[must_use]
    pub fn dilation_rate(self, rate: impl Into<PerAxis>) -> Self {
        Self { dilation: rate.into(), ..self }
    }

    /// The zeros around the image.
    #[must_use]
    pub fn padding(self, padding: Padding) -> Self {
        Self { padding, ..self }
    }

    /// For a transposed convolution only: what to add after its output, less than the stride.
    #[must_use]
    pub fn output_padding(self, widths: impl Into<PerAxis>) -> Self {
        Self { output_padding: Some(widths.into()), ..self }
    }

    /// Splits the channels into this many groups, each convolved apart.
    #[must_use]
    pub fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    /// The window over an image of these sizes. The error is the rule that was broken.
    pub(super) fn over(&self, image: &[usize], taps: &[usize]) -> Result<Window, String> {
        if self.output_padding.is_some() {
            return Err("only a transposed convolution takes an output padding".into());
        }
        self.window(taps, |axis, stride, span| {
            let size = image[axis];
            let (before, after) = match &self.padding {
                Padding::Valid => (0, 0),
                Padding::Causal => (span - 1, 0),
                Padding::Explicit(widths) => widths[axis],
                Padding::Same => {
                    let total = (size.div_ceil(stride).saturating_sub(1) * stride + span).saturating_sub(size);
                    (total / 2, total - total / 2)
                }
            };
            match (size + before + after).checked_sub(span) {
                Some(room) if size > 0 => Ok([size, room / stride + 1, before]),
                _ => Err(format!("a window that spans {span} does not fit spatial axis {axis}, of size {size}")),
            }
        })
    }

    /// The window whose outputs have these sizes, for a transposed convolution.
    pub(super) fn under(&self, response: &[usize], taps: &[usize]) -> Result<Window, String> {
        let extras = self.output_padding.as_ref().map(|widths| widths.resolve("output_padding", taps.len(), 0));
        let extras = extras.transpose()?;
        self.window(taps, |axis, stride, span| {
            let extra = extras.as_ref().map(|extras| extras[axis]);
            if let Some(extra) = extra.filter(|&extra| extra >= stride) {
                return Err(format!("output_padding {extra} must be less than the stride, {stride}"));
            }
            // What is cut from, and added to, the span that all the windows cover.
            let (before, cut, added) = match (&self.padding, extra) {
                (Padding::Valid, _) => (0, 0, extra.unwrap_or(stride.saturating_sub(span))),
                (Padding::Same, None) => (span.saturating_sub(stride) / 2, span, stride),
                (Padding::Same, Some(extra)) => ((span / 2 * 2).saturating_sub(extra) / 2, span / 2 * 2, extra),
                (Padding::Explicit(widths), _) => (widths[axis].0, widths[axis].0 + widths[axis].1, extra.unwrap_or(0)),
                (Padding::Causal, _) => return Err("a transposed convolution has no causal padding".into()),
            };
            match response[axis].checked_sub(1).and_then(|last| (last * stride + span + added).checked_sub(cut)) {
                Some(size) if size > 0 => Ok([size, response[axis], before]),
                _ => Err(format!("nothing is left of spatial axis {axis}")),
            }
        })
    }

    /// `place` gives an axis's `[input, output, before]` from its number, its stride and the window's span.
    fn window(
        &self,
        taps: &[usize],
        place: impl Fn(usize, usize, usize) -> Result<[usize; 3], String>,
    ) -> Result<Window, String> {
        let rank = taps.len();
        let taps = PerAxis::from(taps).resolve("the window's size", rank, 1)?;
        let strides = self.strides.resolve("strides", rank, 1)?;
        let dilation = self.dilation.resolve("dilation_rate", rank, 1)?;
        if let Padding::Explicit(widths) = &self.padding
            && (widths.len() != rank || widths.iter().any(|&(before, after)| before.max(after) > MAX_ELEMENTS))
        {
            return Err(format!("padding {widths:?} must give a sensible pair for each of the {rank} spatial axes"));
        }
        let ones = [1; 3];
        let mut window = Window { input: ones, output: ones, taps: ones, stride: ones, dilation: ones, before: [0; 3] };
        for (axis, at) in (3 - rank..3).enumerate() {
            let span = (taps[axis] - 1) * dilation[axis] + 1;
            [window.input[at], window.output[at], window.before[at]] = place(axis, strides[axis], span)?;
            (window.taps[at], window.stride[at], window.dilation[at]) = (taps[axis], strides[axis], dilation[axis]);
            if window.output[at].saturating_mul(strides[axis]).saturating_add(span) > MAX_ELEMENTS {
                return Err(format!("the window reaches past {MAX_ELEMENTS} along spatial axis {axis}"));
            }
        }
        Ok(window)
    }
}
