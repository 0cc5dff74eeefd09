//! The options of layers that work on spatial axes.

use tinsmith_formats::{Config, Result, Spec, Value, by_name, invalid, json, name_of};
use tinsmith_tensor::{Interpolation, Padding, PerAxis};

const PADDINGS: &[(&str, Padding)] = &[("valid", Padding::Valid), ("same", Padding::Same), ("causal", Padding::Causal)];

pub(crate) const INTERPOLATIONS: &[(&str, Interpolation)] =
    &[("nearest", Interpolation::Nearest), ("bilinear", Interpolation::Bilinear)];

pub(crate) fn channels_last(config: &mut Config<'_>) -> Result<()> {
    config.only("data_format", json!("channels_last"))
}

/// Overwrites a default if the option is there and not null.
pub(crate) fn update_sizes(config: &mut Config<'_>, option: &str, default: &mut PerAxis) -> Result<()> {
    if let Some(sizes) = config.optional::<Vec<usize>>(option)? {
        *default = sizes[..].into();
    }
    Ok(())
}

pub(crate) fn take_sizes(config: &mut Config<'_>, option: &str) -> Result<PerAxis> {
    Ok(config.take::<Vec<usize>>(option)?[..].into())
}

pub(crate) fn sizes(sizes: &PerAxis, rank: usize) -> Result<Vec<usize>> {
    sizes.resolve("a size", rank, 0).map_err(invalid)
}

/// One of the choices in a table.
pub(crate) fn take_choice<T: Clone>(config: &mut Config<'_>, option: &str, table: &[(&str, T)]) -> Result<T> {
    by_name(table, &config.take::<Value>(option)?).map_err(|error| config.error(option, error))
}

pub(crate) fn take_padding(config: &mut Config<'_>) -> Result<Padding> {
    take_choice(config, "padding", PADDINGS)
}

pub(crate) fn with_padding(spec: Spec, padding: &Padding) -> Result<Spec> {
    spec.with("padding", &name_of(PADDINGS, padding)?)
}
