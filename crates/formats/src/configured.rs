//! Types that turn into a spec and back.

use crate::{Config, Result, Spec};

/// A type that Keras has too. [`configured!`](crate::configured) writes both directions from one list of options.
#[doc(hidden)]
pub trait Configured: Sized {
    /// What Keras would save.
    fn to_spec(&self) -> Result<Spec>;

    /// The object with these options, for [`Spec::read`].
    fn from_config(config: &mut Config<'_>) -> Result<Self>;
}

/// Internal: implements [`Configured`]. Reading accounts for every option, so none is ignored silently.
///
/// ```
/// use tinsmith_formats::{Configured, configured, json};
///
/// #[derive(Debug, Default)]
/// struct Dropout { rate: f32 }
///
/// configured! {
///     Dropout as "keras.layers.Dropout", from Self::default();
///     required { rate }
///     only { noise_shape: null }
///     harmless { seed }
/// }
///
/// let spec = Dropout { rate: 0.25 }.to_spec()?.with("seed", &7)?;
/// assert_eq!(spec.read(Dropout::from_config)?.rate, 0.25);
///
/// let error = spec.with("noise_shape", &json!([1, 4]))?.read(Dropout::from_config).unwrap_err();
/// assert_eq!(error.to_string(), "Dropout: option `noise_shape`: [1,4] is not supported, only null");
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// After the class comes a value that has Keras's defaults, and then any of these lists, in this order:
///
/// - `required`: options that must be there, each as `name` or `name: path.to.field`.
/// - `optional`: the same, for options that keep their default when they are missing.
/// - `only`: `name: json`, for options that are supported only at Keras's default.
/// - `harmless`: options that change no result.
///
/// A generic type starts with its parameters: `impl[const N: usize] Conv<N> as format!("keras.layers.Conv{N}D"), …`.
#[doc(hidden)]
#[macro_export]
macro_rules! configured {
    (
        impl[$($generics:tt)*] $type:ty as $class:expr, from $start:expr;
        $(required { $($required:ident $(: $($required_path:tt).+)?),* $(,)? })?
        $(optional { $($optional:ident $(: $($optional_path:tt).+)?),* $(,)? })?
        $(only { $($only:ident: $default:tt),* $(,)? })?
        $(harmless { $($harmless:ident),* $(,)? })?
    ) => {
        impl<$($generics)*> $crate::Configured for $type {
            #[allow(clippy::needless_question_mark)]
            fn to_spec(&self) -> $crate::Result<$crate::Spec> {
                Ok($crate::Spec::new($class)
                    $($(.with(stringify!($required), &$crate::field!(self, $required $(: $($required_path).+)?))?)*)?
                    $($(.with(stringify!($optional), &$crate::field!(self, $optional $(: $($optional_path).+)?))?)*)?)
            }

            #[allow(unused_mut, unused_variables, clippy::field_reassign_with_default)]
            fn from_config(config: &mut $crate::Config<'_>) -> $crate::Result<Self> {
                let mut this: Self = $start;
                $($($crate::field!(this, $required $(: $($required_path).+)?) = config.take(stringify!($required))?;)*)?
                $($(config.update(
                    stringify!($optional),
                    &mut $crate::field!(this, $optional $(: $($optional_path).+)?),
                )?;)*)?
                $($(config.only(stringify!($only), $crate::json!($default))?;)*)?
                $($(config.harmless(stringify!($harmless));)*)?
                Ok(this)
            }
        }
    };
    ($type:ty as $($rest:tt)*) => { $crate::configured!(impl[] $type as $($rest)*); };
}

#[doc(hidden)]
#[macro_export]
macro_rules! field {
    ($this:ident, $name:ident) => { $this.$name };
    ($this:ident, $name:ident: $($path:tt).+) => { $this.$($path).+ };
}
