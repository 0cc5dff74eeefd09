//! Arithmetic between symbolic tensors: the `keras.ops` calls that a graph model may hold.

mod elementwise;
mod index;
mod products;
mod shaping;

use tinsmith_formats::{Config, Spec, Value};
use tinsmith_tensor::{Result, Tensor, impl_module};

use super::Arguments;
use crate::layer::snake_case;
use crate::{Context, Layer, Masked};

type Function = Box<dyn Fn(Arguments<'_>) -> Result<Vec<Tensor>> + Send + Sync>;

/// One operation with its options. It has no weights, and as in Keras it passes no mask on.
pub(crate) struct Op {
    spec: Spec,
    function: Function,
}

impl_module!(Op {});

pub(crate) fn is_op(spec: &Spec) -> bool {
    spec.module().starts_with("keras.src.ops") || spec.module().starts_with("keras.ops")
}

impl Op {
    pub fn from_spec(spec: &Spec) -> Result<Self> {
        let function = spec.read(|config| -> Result<_> {
            config.harmless("name");
            // Keras once gave each operation a policy, which it never used.
            if spec.config().get("dtype").is_some_and(Value::is_object) {
                config.harmless("dtype");
            }
            for read in [elementwise::read, shaping::read, products::read] {
                if let Some(function) = read(spec.class_name(), config)? {
                    return Ok(function);
                }
            }
            Err(spec.unsupported("operation").into())
        })?;
        Ok(Self { spec: spec.clone(), function })
    }

    /// One of the operations on two tensors that have no options.
    pub fn binary(spec: Spec) -> Self {
        let unknown = spec.clone();
        let refuse = move |_: Arguments<'_>| Err(unknown.unsupported("operation").into());
        Self { function: elementwise::binary(spec.class_name()).unwrap_or_else(|| Box::new(refuse)), spec }
    }
}

impl Layer for Op {
    fn forward(&self, x: &Tensor, context: &mut Context) -> Result<Tensor> {
        let arguments = Arguments { signature: &self.signature(1), tensors: std::slice::from_ref(x) };
        Ok(self.call(arguments, context)?.swap_remove(0))
    }

    fn call(&self, arguments: Arguments<'_>, _: &mut Context) -> Result<Vec<Tensor>> {
        Ok((self.function)(arguments)?.into_iter().map(|y| y.with_mask(None)).collect())
    }

    fn set_up_for(&mut self, _: Arguments<'_>) -> Result<()> {
        Ok(())
    }

    fn spec(&self) -> Result<Spec> {
        Ok(self.spec.clone())
    }

    fn kind(&self) -> String {
        snake_case(self.spec.class_name())
    }
}

/// An operation on one tensor.
fn unary(function: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static) -> Function {
    Box::new(move |arguments| Ok(vec![function(&arguments.bind(["x"])?[0].tensor()?)?]))
}

/// An `axis` that may be a list, or `None` for all of them.
fn axes(config: &mut Config<'_>) -> Result<impl Fn(&Tensor) -> Vec<isize> + use<>> {
    let axes: Option<Vec<isize>> = config.optional("axis")?;
    Ok(move |x: &Tensor| axes.clone().unwrap_or_else(|| (0..x.rank() as isize).collect()))
}
