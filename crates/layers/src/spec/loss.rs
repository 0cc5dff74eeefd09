//! The losses that a file may name.

use tinsmith_formats::{Config, Configured, FromValue, Spec, Value};
use tinsmith_tensor::Result;

use crate::loss::*;

type Reader = fn(&mut Config<'_>) -> Result<Box<dyn Loss>>;

/// Each class, and then the strings that stand for it with its defaults.
const LOSSES: &[(&[&str], Reader)] = &[
    (&["BinaryCrossentropy", "binary_crossentropy", "bce", "BCE"], read::<BinaryCrossentropy>),
    (&["BinaryFocalCrossentropy", "binary_focal_crossentropy"], read::<BinaryFocalCrossentropy>),
    (&["CategoricalCrossentropy", "categorical_crossentropy"], read::<CategoricalCrossentropy>),
    (&["CategoricalFocalCrossentropy", "categorical_focal_crossentropy"], read::<CategoricalFocalCrossentropy>),
    (&["CategoricalHinge", "categorical_hinge"], read::<CategoricalHinge>),
    (&["CosineSimilarity", "cosine_similarity"], read::<CosineSimilarity>),
    (&["Hinge", "hinge"], read::<Hinge>),
    (&["Huber", "huber"], read::<Huber>),
    (&["KLDivergence", "kl_divergence", "kld", "KLD"], read::<KLDivergence>),
    (&["LogCosh", "log_cosh"], read::<LogCosh>),
    (&["MeanAbsoluteError", "mean_absolute_error", "mae", "MAE"], read::<MeanAbsoluteError>),
    (
        &["MeanAbsolutePercentageError", "mean_absolute_percentage_error", "mape", "MAPE"],
        read::<MeanAbsolutePercentageError>,
    ),
    (&["MeanSquaredError", "mean_squared_error", "mse", "MSE"], read::<MeanSquaredError>),
    (
        &["MeanSquaredLogarithmicError", "mean_squared_logarithmic_error", "msle", "MSLE"],
        read::<MeanSquaredLogarithmicError>,
    ),
    (&["Poisson", "poisson"], read::<Poisson>),
    (&["SparseCategoricalCrossentropy", "sparse_categorical_crossentropy"], read::<SparseCategoricalCrossentropy>),
    (&["SquaredHinge", "squared_hinge"], read::<SquaredHinge>),
];

/// Internal: the classes of the losses that a file may name.
#[doc(hidden)]
pub fn loss_classes() -> impl Iterator<Item = &'static str> {
    LOSSES.iter().map(|(names, _)| names[0])
}

fn read<L: Loss + Configured + 'static>(config: &mut Config<'_>) -> Result<Box<dyn Loss>> {
    Ok(Box::new(L::from_config(config)?))
}

/// Internal: the loss that Keras's `compile` would make of a string or a spec.
#[doc(hidden)]
pub fn loss_from_value(value: &Value) -> Result<Box<dyn Loss>> {
    let spec = value.as_str().map_or_else(|| Spec::from_value(value), |name| Ok(Spec::new(name)))?;
    match LOSSES.iter().find(|(names, _)| names.contains(&spec.class_name())) {
        Some((_, read)) => spec.read(read),
        None => Err(spec.unsupported("loss").into()),
    }
}
