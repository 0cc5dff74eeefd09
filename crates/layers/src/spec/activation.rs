//! Activations by Keras's names.

use tinsmith_formats::{Config, Configured, FromValue, Result, Spec, ToValue, Value, by_name, json, name_of};

use crate::Activation::{self, *};

const NAMES: &[(&str, Activation)] = &[
    ("linear", Linear),
    ("relu", Relu),
    ("relu6", Relu6),
    ("leaky_relu", LeakyRelu),
    ("elu", Elu),
    ("celu", Celu),
    ("selu", Selu),
    ("gelu", Gelu),
    ("silu", Silu),
    ("swish", Silu),
    ("hard_silu", HardSilu),
    ("hard_swish", HardSilu),
    ("mish", Mish),
    ("sigmoid", Sigmoid),
    ("hard_sigmoid", HardSigmoid),
    ("sparse_sigmoid", SparseSigmoid),
    ("log_sigmoid", LogSigmoid),
    ("tanh", Tanh),
    ("hard_tanh", HardTanh),
    ("tanh_shrink", TanhShrink),
    ("hard_shrink", HardShrink),
    ("soft_shrink", SoftShrink),
    ("softplus", Softplus),
    ("sparse_plus", SparsePlus),
    ("squareplus", Squareplus),
    ("softsign", Softsign),
    ("exponential", Exponential),
    ("glu", Glu),
    ("softmax", Softmax),
    ("log_softmax", LogSoftmax),
    ("sparsemax", Sparsemax),
];

impl FromValue for Activation {
    fn from_value(value: &Value) -> Result<Self> {
        match value {
            Value::Null => Ok(Linear),
            Value::Object(_) => of_layer(&Spec::from_value(value)?),
            name => by_name(NAMES, name),
        }
    }
}

/// Keras lets a layer stand for an activation.
fn of_layer(spec: &Spec) -> Result<Activation> {
    spec.read(|config| {
        ["name", "trainable", "dtype"].into_iter().for_each(|option| config.harmless(option));
        match spec.class_name() {
            "Activation" => config.take("activation"),
            "LeakyReLU" => Ok(Leaky { negative_slope: config.take("negative_slope")? }),
            "ELU" => config.only("alpha", json!(1)).map(|()| Elu),
            "Softmax" => config.only("axis", json!(-1)).map(|()| Softmax),
            "ReLU" => {
                config.only("negative_slope", json!(0)).and(config.only("threshold", json!(0)))?;
                match config.optional::<f32>("max_value")? {
                    None => Ok(Relu),
                    Some(6.0) => Ok(Relu6),
                    Some(_) => Err(config.error("max_value", "as an activation, only null and 6 are supported")),
                }
            }
            _ => Err(spec.unsupported("activation")),
        }
    })
}

impl ToValue for Activation {
    fn to_value(&self) -> Result<Value> {
        match *self {
            Leaky { negative_slope } => crate::LeakyReLU::new(negative_slope).to_spec()?.to_value(),
            _ => name_of(NAMES, self),
        }
    }
}

impl Configured for Activation {
    fn to_spec(&self) -> Result<Spec> {
        Spec::new("keras.layers.Activation").with("activation", self)
    }

    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        config.take("activation")
    }
}
