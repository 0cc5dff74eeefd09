//! What the stock layers share in taking and checking their options.

use std::fmt::Display;

use tinsmith_tensor::{Error, ErrorKind, PerAxis, Result, Tensor};

/// Builder methods, each `name: Type => field;`.
macro_rules! options {
    ($($(#[$doc:meta])* $name:ident: $type:ty => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        #[must_use]
        pub fn $name(mut self, $name: $type) -> Self {
            self.$($field).+ = $name.into();
            self
        }
    )*};
}
pub(crate) use options;

#[track_caller]
pub(crate) fn require(sound: bool, option: &str, rule: impl Display) -> Result<()> {
    if sound { Ok(()) } else { Err(Error::new(ErrorKind::Argument, option, rule)) }
}

#[track_caller]
pub(crate) fn require_count(option: &str, count: usize) -> Result<()> {
    require((1..=i32::MAX as usize).contains(&count), option, format_args!("must be from 1 to 2³¹ - 1, not {count}"))
}

#[track_caller]
pub(crate) fn require_rate(option: &str, rate: f32) -> Result<()> {
    require((0.0..1.0).contains(&rate), option, format_args!("must be in [0, 1), not {rate}"))
}

#[track_caller]
pub(crate) fn require_not_negative(option: &str, value: f32) -> Result<()> {
    require(value >= 0.0 && value.is_finite(), option, format_args!("must be finite and not negative, not {value}"))
}

/// One number, at least 1, for each of `rank` axes.
#[track_caller]
pub(crate) fn per_axis(option: &str, numbers: &PerAxis, rank: usize) -> Result<Vec<usize>> {
    match numbers.resolve("the value", rank, 1) {
        Ok(numbers) => Ok(numbers),
        Err(rule) => Err(Error::new(ErrorKind::Argument, option, rule)),
    }
}

/// Checks that a sample has `rank` spatial axes and then its channels.
#[track_caller]
pub(crate) fn require_image(sample: &[usize], rank: usize) -> Result<()> {
    if sample.len() == rank + 1 {
        return Ok(());
    }
    let axes = match rank {
        1 => "steps",
        2 => "height, width",
        _ => "depth, height, width",
    };
    Err(Error::new(ErrorKind::Shape, "input", format!("a sample must be [{axes}, channels], not {sample:?}")))
}

/// As Keras saves a shape: `None` for [`ANY`](crate::ANY).
pub(crate) fn known_sizes(shape: &[usize]) -> Vec<Option<usize>> {
    shape.iter().map(|&size| (size != crate::ANY).then_some(size)).collect()
}

/// The shape without its batch axis.
pub(crate) fn sample_shape(batch: &Tensor) -> &[usize] {
    batch.shape().get(1..).unwrap_or_default()
}
