//! Activations by Keras's names.

use tinsmith_formats::{Config, Configured, FromValue, Result, Spec, ToValue, Value, by_name, name_of};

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
            Value::Object(_) => Err(Spec::from_value(value)?.unsupported("activation")),
            name => by_name(NAMES, name),
        }
    }
}

impl ToValue for Activation {
    fn to_value(&self) -> Result<Value> {
        name_of(NAMES, self)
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
