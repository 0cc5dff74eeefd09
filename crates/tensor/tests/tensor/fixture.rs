//! Reads the arrays that the scripts in this folder write. Each line is `name | type | shape | elements`.

use std::collections::BTreeMap;

use tinsmith_tensor::{DType, Tensor};

pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Vec<f32>,
}

impl Array {
    /// On the current device.
    pub fn tensor(&self) -> Tensor {
        Tensor::from_vec(self.elements.clone(), &self.shape).unwrap().cast(self.dtype).unwrap()
    }
}

pub fn arrays(text: &str) -> BTreeMap<&str, Array> {
    text.lines().map(parse).collect()
}

fn parse(line: &str) -> (&str, Array) {
    let [name, dtype, shape, elements] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    let dtype = [DType::F32, DType::I32, DType::Bool].into_iter().find(|known| known.to_string() == dtype).unwrap();
    let shape = shape.split_whitespace().map(|size| size.parse().unwrap()).collect();
    (name, Array { dtype, shape, elements: elements.split_whitespace().map(|x| x.parse().unwrap()).collect() })
}
