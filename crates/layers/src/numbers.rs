//! An option that is a number, or an array of them.

use tinsmith_formats::{FromValue, Result, ToValue, Value, invalid};
use tinsmith_tensor::Tensor;

#[derive(Clone, Debug)]
pub(crate) struct Numbers {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

impl Numbers {
    /// On the device of `x`.
    #[track_caller]
    pub fn beside(&self, x: &Tensor) -> tinsmith_tensor::Result<Tensor> {
        x.device().scope(|| match self.values[..] {
            [one] => Tensor::full(&self.shape, one),
            _ => Tensor::from_vec(self.values.clone(), &self.shape),
        })
    }
}

impl From<f32> for Numbers {
    fn from(value: f32) -> Self {
        Self { shape: Vec::new(), values: vec![value] }
    }
}

impl From<Vec<f32>> for Numbers {
    fn from(values: Vec<f32>) -> Self {
        Self { shape: vec![values.len()], values }
    }
}

impl FromValue for Numbers {
    fn from_value(value: &Value) -> Result<Self> {
        let (shape, items) = flattened(value)?;
        Ok(Self { shape, values: items.into_iter().map(f32::from_value).collect::<Result<_>>()? })
    }
}

impl ToValue for Numbers {
    fn to_value(&self) -> Result<Value> {
        let mut level = self.values.iter().map(f32::to_value).collect::<Result<Vec<_>>>()?;
        for &size in self.shape.iter().rev() {
            level = level.chunks(size.max(1)).map(Value::from).collect();
        }
        level.pop().ok_or_else(|| invalid("it has no numbers"))
    }
}

/// The shape and the items of a number, nested lists or tuples of them, or an array as Keras saves it.
pub(crate) fn flattened(value: &Value) -> Result<(Vec<usize>, Vec<&Value>)> {
    fn plain(value: &Value) -> &Value {
        match value["class_name"].as_str() {
            Some("__numpy__" | "__tensor__") => &value["config"]["value"],
            Some("__tuple__") => &value["config"],
            _ => value,
        }
    }
    let (mut shape, mut level) = (Vec::new(), vec![plain(value)]);
    while let Some(Value::Array(first)) = level.first() {
        shape.push(first.len());
        let rows: Option<Vec<_>> = level.iter().map(|row| row.as_array().filter(|r| r.len() == first.len())).collect();
        level = rows.ok_or_else(|| invalid("its rows differ in length"))?.into_iter().flatten().map(plain).collect();
    }
    Ok((shape, level))
}
