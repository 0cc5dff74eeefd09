//! The layers that a file may name.

use tinsmith_formats::{Config, Configured, Spec, Value};
use tinsmith_tensor::Result;

use crate::Layer;

type Reader = fn(&mut Config<'_>) -> Result<Box<dyn Layer>>;

/// Each type here has the name of Keras's class.
macro_rules! table {
    ($($layer:ident),* $(,)?) => { &[$((stringify!($layer), read::<crate::$layer>)),*] };
}

const LAYERS: &[(&str, Reader)] = table![
    // Core
    Activation, Dense,   // Regularization
    Dropout, // Reshaping
    Flatten,
];

fn read<L: Layer + Configured + 'static>(config: &mut Config<'_>) -> Result<Box<dyn Layer>> {
    Ok(Box::new(L::from_config(config)?))
}

/// Internal: the layer that a spec describes, with no weights yet.
#[doc(hidden)]
pub fn layer_from_spec(spec: &Spec) -> Result<Box<dyn Layer>> {
    let Some((_, read)) = LAYERS.iter().find(|(class, _)| *class == spec.class_name()) else {
        return Err(spec.unsupported("layer").into());
    };
    spec.read(|config| {
        // The model that holds the layer reads these.
        ["name", "trainable", "dtype"].into_iter().for_each(|option| config.harmless(option));
        for option in config.unread() {
            if option.ends_with("_regularizer") || option.ends_with("_constraint") {
                config.only(option, Value::Null)?;
            }
        }
        read(config)
    })
}
