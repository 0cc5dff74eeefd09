//! Initializers as Keras's specs.

use tinsmith_formats::{Config, FromValue, Result, Spec, ToValue, Value, by_name, name_of};

use crate::Initializer::{self, *};
use crate::layer::snake_case;
use crate::{Distribution, Fan};

/// Each class, with Keras's defaults.
const CLASSES: &[(&str, Initializer)] = &[
    ("Zeros", Zeros),
    ("Ones", Ones),
    ("Constant", Constant(0.0)),
    ("Identity", Identity { gain: 1.0 }),
    ("RandomUniform", RandomUniform { minval: -0.05, maxval: 0.05 }),
    ("RandomNormal", RandomNormal { mean: 0.0, stddev: 0.05 }),
    ("TruncatedNormal", TruncatedNormal { mean: 0.0, stddev: 0.05 }),
    ("VarianceScaling", VarianceScaling { scale: 1.0, mode: Fan::In, distribution: Distribution::TruncatedNormal }),
    ("GlorotUniform", GlorotUniform),
    ("GlorotNormal", GlorotNormal),
    ("HeUniform", HeUniform),
    ("HeNormal", HeNormal),
    ("LecunUniform", LecunUniform),
    ("LecunNormal", LecunNormal),
    ("Orthogonal", Orthogonal { gain: 1.0 }),
    ("IdentityInitializer", Identity { gain: 1.0 }),
    ("OrthogonalInitializer", Orthogonal { gain: 1.0 }),
];

const FANS: &[(&str, Fan)] = &[("fan_in", Fan::In), ("fan_out", Fan::Out), ("fan_avg", Fan::Average)];

const DISTRIBUTIONS: &[(&str, Distribution)] = &[
    ("uniform", Distribution::Uniform),
    ("truncated_normal", Distribution::TruncatedNormal),
    ("normal", Distribution::TruncatedNormal),
    ("untruncated_normal", Distribution::UntruncatedNormal),
];

impl FromValue for Initializer {
    fn from_value(value: &Value) -> Result<Self> {
        let spec = value.as_str().map_or_else(|| Spec::from_value(value), |name| Ok(Spec::new(name)))?;
        let name = spec.class_name();
        match CLASSES.iter().find(|(class, _)| *class == name || snake_case(class) == name) {
            Some(&(_, initializer)) => spec.read(|config| with_options(initializer, config)),
            None => Err(spec.unsupported("initializer")),
        }
    }
}

fn with_options(mut initializer: Initializer, config: &mut Config<'_>) -> Result<Initializer> {
    // These only decide the first weights, which the file replaces.
    ["seed", "input_axes", "output_axes"].into_iter().for_each(|option| config.harmless(option));
    match &mut initializer {
        Constant(value) => config.update("value", value)?,
        Identity { gain } | Orthogonal { gain } => config.update("gain", gain)?,
        RandomUniform { minval, maxval } => config.update("minval", minval).and(config.update("maxval", maxval))?,
        RandomNormal { mean, stddev } | TruncatedNormal { mean, stddev } => {
            config.update("mean", mean).and(config.update("stddev", stddev))?;
        }
        VarianceScaling { scale, mode, distribution } => {
            config.update("scale", scale)?;
            config.update("mode", mode).and(config.update("distribution", distribution))?;
        }
        _ => {}
    }
    Ok(initializer)
}

impl ToValue for Initializer {
    fn to_value(&self) -> Result<Value> {
        let class = |name: &str| Spec::new(format!("keras.initializers.{name}"));
        match self {
            Constant(value) => class("Constant").with("value", value)?,
            Identity { gain } => class("Identity").with("gain", gain)?,
            Orthogonal { gain } => class("Orthogonal").with("gain", gain)?,
            RandomUniform { minval, maxval } => {
                class("RandomUniform").with("minval", minval)?.with("maxval", maxval)?
            }
            RandomNormal { mean, stddev } => class("RandomNormal").with("mean", mean)?.with("stddev", stddev)?,
            TruncatedNormal { mean, stddev } => class("TruncatedNormal").with("mean", mean)?.with("stddev", stddev)?,
            VarianceScaling { scale, mode, distribution } => {
                class("VarianceScaling").with("scale", scale)?.with("mode", mode)?.with("distribution", distribution)?
            }
            plain => class(&String::from_value(&name_of(CLASSES, plain)?)?),
        }
        .to_value()
    }
}

impl FromValue for Fan {
    fn from_value(value: &Value) -> Result<Self> {
        by_name(FANS, value)
    }
}

impl ToValue for Fan {
    fn to_value(&self) -> Result<Value> {
        name_of(FANS, self)
    }
}

impl FromValue for Distribution {
    fn from_value(value: &Value) -> Result<Self> {
        by_name(DISTRIBUTIONS, value)
    }
}

impl ToValue for Distribution {
    fn to_value(&self) -> Result<Value> {
        name_of(DISTRIBUTIONS, self)
    }
}
