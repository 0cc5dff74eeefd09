//! How a graph calls a layer. As in Python, arguments go by position or by keyword, and may be nested.

use std::collections::BTreeMap;

use tinsmith_formats::{FromValue, Value};
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

use super::DTYPES;
use crate::numbers::flattened;

#[derive(Clone, Debug, PartialEq)]
pub enum Argument {
    /// One of the call's tensors, by its place.
    Tensor(usize),
    List(Vec<Argument>),
    Map(BTreeMap<String, Argument>),
    /// Anything that holds none of them.
    Value(Value),
}

impl Argument {
    /// The first `count` tensors: alone if there is one, and otherwise as a list.
    pub fn first(count: usize) -> Self {
        if count == 1 { Self::Tensor(0) } else { Self::List((0..count).map(Self::Tensor).collect()) }
    }

    /// Each leaf's place among the tensors, if it is one.
    pub fn leaves(&self) -> Vec<Option<usize>> {
        match self {
            Self::Tensor(at) => vec![Some(*at)],
            Self::List(items) => items.iter().flat_map(Self::leaves).collect(),
            Self::Map(items) => items.values().flat_map(Self::leaves).collect(),
            Self::Value(_) => vec![None],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Signature {
    pub positional: Vec<Argument>,
    pub keywords: BTreeMap<String, Argument>,
}

impl Signature {
    pub fn positional(arguments: impl IntoIterator<Item = Argument>) -> Self {
        Self { positional: arguments.into_iter().collect(), keywords: BTreeMap::new() }
    }

    pub fn keyword(mut self, name: &str, argument: Argument) -> Self {
        self.keywords.insert(name.into(), argument);
        self
    }

    /// Whether it is one tensor and nothing else.
    pub fn is_plain(&self) -> bool {
        self.positional == [Argument::Tensor(0)] && self.keywords.is_empty()
    }
}

/// One call's arguments.
#[derive(Clone, Copy)]
pub struct Arguments<'a> {
    pub signature: &'a Signature,
    pub tensors: &'a [Tensor],
}

impl<'a> Arguments<'a> {
    /// What was given for each of these parameters. Any other argument is an error, except a `None`, and `training`
    /// and `mask`, which the graph has applied already.
    pub fn bind<const N: usize>(self, names: [&'static str; N]) -> Result<[BoundArgument<'a>; N]> {
        let Signature { positional, keywords } = self.signature;
        let is_given = |argument: &Argument| *argument != Argument::Value(Value::Null);
        if positional.iter().skip(N).any(is_given) {
            let reason = format!("there may be {N}, not {}", positional.len());
            return Err(Error::new(ErrorKind::Argument, "positional arguments", reason));
        }
        let is_known = |name: &str| names.contains(&name) || name == "training" || name == "mask";
        if let Some((name, _)) = keywords.iter().find(|(name, argument)| !is_known(name) && is_given(argument)) {
            return Err(Error::new(ErrorKind::Argument, format!("argument `{name}`"), "it is not supported"));
        }
        Ok(std::array::from_fn(|at| {
            let argument = positional.get(at).or_else(|| keywords.get(names[at])).filter(|argument| is_given(argument));
            BoundArgument { name: names[at], argument, tensors: self.tensors }
        }))
    }
}

/// What was given for one parameter, if anything.
#[derive(Clone, Copy)]
pub struct BoundArgument<'a> {
    name: &'static str,
    pub argument: Option<&'a Argument>,
    tensors: &'a [Tensor],
}

impl BoundArgument<'_> {
    /// Its tensors, in order.
    pub fn tensors(self) -> Result<Vec<Tensor>> {
        let inner = |argument| Self { argument: Some(argument), ..self }.tensors();
        match self.argument {
            None | Some(Argument::Value(Value::Null)) => Ok(Vec::new()),
            Some(Argument::Tensor(at)) => Ok(vec![self.tensors[*at].clone()]),
            Some(Argument::List(items)) => Ok(items.iter().map(inner).collect::<Result<Vec<_>>>()?.concat()),
            Some(Argument::Map(items)) => Ok(items.values().map(inner).collect::<Result<Vec<_>>>()?.concat()),
            Some(Argument::Value(value)) => {
                let made =
                    self.tensors.first().map_or_else(|| constant(value), |x| x.device().scope(|| constant(value)));
                Ok(vec![made.map_err(|error| error.within(format_args!("argument `{}`", self.name)))?])
            }
        }
    }

    /// Its one tensor, if it was given.
    pub fn optional(self) -> Result<Option<Tensor>> {
        let mut tensors = self.tensors()?;
        if tensors.len() > 1 { Err(self.error("it must be one tensor")) } else { Ok(tensors.pop()) }
    }

    /// Its one tensor.
    pub fn tensor(self) -> Result<Tensor> {
        self.optional()?.ok_or_else(|| self.error("it is missing"))
    }

    /// Its value, if it was given, which must not depend on the model's inputs.
    pub fn value<T: FromValue>(self) -> Result<Option<T>> {
        match self.argument {
            None => Ok(None),
            Some(Argument::Value(value)) => T::from_value(value).map(Some).map_err(|error| self.error(error)),
            Some(_) => Err(self.error("a tensor is not supported here")),
        }
    }

    pub fn error(self, reason: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Argument, format!("argument `{}`", self.name), reason)
    }
}

/// A number, nested lists of them, or an array as Keras saves it.
fn constant(value: &Value) -> Result<Tensor> {
    let is_array = matches!(value["class_name"].as_str(), Some("__numpy__" | "__tensor__"));
    let (shape, level) = flattened(value)?;
    let dtype = match () {
        () if is_array => tinsmith_formats::by_name(DTYPES, &value["config"]["dtype"])?,
        () if level.iter().all(|item| item.is_boolean()) => DType::Bool,
        () if level.iter().all(|item| item.is_i64()) => DType::I32,
        () => DType::F32,
    };
    fn tensor<T: tinsmith_tensor::Element + FromValue + Copy>(items: &[&Value], shape: &[usize]) -> Result<Tensor> {
        let values = items.iter().copied().map(T::from_value).collect::<Result<Vec<_>, _>>()?;
        if let [one] = values[..] { Tensor::full(shape, one) } else { Tensor::from_vec(values, shape) }
    }
    match dtype {
        DType::Bool => tensor::<bool>(&level, &shape),
        DType::I32 => tensor::<i32>(&level, &shape),
        _ => tensor::<f32>(&level, &shape),
    }
}
