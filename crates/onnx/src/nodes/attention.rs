//! Attention, as two products around a softmax.

use tinsmith_layers::tensor::{DType, Result};

use crate::builder::{Builder, Name};
use crate::proto::{FLOAT, int};
use crate::recording::Id;
use crate::sizes::cannot_follow_size;

impl Builder<'_> {
    pub(super) fn attention(&mut self, inputs: &[Id], offset: Option<usize>, scale: f32) -> Result<Name> {
        let query = self.permuted(inputs[0], &[0, 2, 1, 3])?;
        let key = self.for_each_head(inputs[0], inputs[1], &[0, 2, 3, 1])?;
        let value = self.for_each_head(inputs[0], inputs[2], &[0, 2, 1, 3])?;
        let products = self.op("MatMul", &[&query, &key]);
        let mut scores = self.with_float("Mul", &products, scale);

        let mut visible = inputs.get(3).map(|&mask| self.permuted(mask, &[0, 1, 2, 3])).transpose()?;
        if let Some(offset) = offset {
            let (queries, keys) = (self.range(self.shape_of(inputs[0])[1])?, self.range(self.shape_of(inputs[1])[1])?);
            let queries = self.with_ints("Unsqueeze", &queries, &[1]);
            let last = self.with_ints("Add", &queries, &[offset.min(i32::MAX as usize) as i64]);
            let earlier = self.op("LessOrEqual", &[&keys, &last]);
            visible = Some(visible.map_or(earlier.clone(), |mask| self.op("And", &[&mask, &earlier])));
        }
        if let Some(visible) = &visible {
            let lowest = self.scalar(f32::MIN, DType::F32);
            scores = self.op("Where", &[visible, &scores, &lowest]);
        }
        let weights = self.node("Softmax", &[&scores], [int("axis", 3)]);
        let mut result = self.op("MatMul", &[&weights, &value]);
        // A query that may see no key gives zeros. Only a mask can hide them all.
        if let Some(visible) = visible.filter(|_| inputs.len() > 3) {
            let visible = self.cast(&visible, FLOAT);
            let sees = self.with_ints("ReduceMax", &visible, &[3]);
            result = self.op("Mul", &[&result, &sees]);
        }
        Ok(self.transpose(&result, &[0, 2, 1, 3]))
    }

    /// Keys or values in an order that has the heads second, repeated for the query's heads that share them.
    fn for_each_head(&mut self, query: Id, shared: Id, order: &[usize]) -> Result<Name> {
        let (name, counts) = (self.permuted(shared, order)?, [query, shared].map(|id| self.shape_of(id)[2]));
        match counts.map(|count| count.fixed()) {
            _ if counts[0] == counts[1] => Ok(name),
            [Some(heads), Some(fewer)] => {
                let indices = self.ints(&Vec::from_iter((0..heads).map(|head| head / (heads / fewer))));
                Ok(self.node("Gather", &[&name, &indices], [int("axis", 1)]))
            }
            _ => Err(cannot_follow_size("attention", "the number of heads")),
        }
    }
}
