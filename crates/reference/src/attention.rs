//! Attention and its gradients, one query at a time.

use ndarray::{Array1, ArrayD, ArrayView1, s};
use tinsmith_graph::attention::{HIDING_BIAS, Scalars, Sizes, draw};

/// `arrays` are the operands that are in memory. `is_bias` says what a mask is, if there is one.
pub fn forward(arrays: &[ArrayD<f64>], is_bias: bool, scalars: Scalars) -> Vec<ArrayD<f64>> {
    let problem = Problem::new(arrays, arrays.get(3), is_bias, scalars);
    let Sizes { batch, queries, heads, .. } = problem.sizes;
    let mut result = ArrayD::zeros(&problem.sizes.result()[..]);
    let mut statistics = ArrayD::zeros(&[batch, queries, heads, 2][..]);
    for at @ [b, q, h] in problem.rows() {
        let most = problem.seen(at).map(|(_, product, _)| product).fold(f64::NEG_INFINITY, f64::max);
        let total: f64 = problem.seen(at).map(|(_, product, _)| problem.power(product, most)).sum();
        for (k, product, kept) in problem.seen(at) {
            let weight = problem.power(product, most) / total * kept;
            result.slice_mut(s![b, q, h, ..]).scaled_add(weight, &line(&arrays[2], problem.key_of(at, k)));
        }
        if total != 0.0 {
            statistics.slice_mut(s![b, q, h, ..]).assign(&Array1::from(vec![most, 1.0 / total]));
        }
    }
    vec![result, statistics]
}

pub fn backward(arrays: &[ArrayD<f64>], is_bias: bool, scalars: Scalars) -> Vec<ArrayD<f64>> {
    let problem = Problem::new(arrays, arrays.get(5), is_bias, scalars);
    let [query, key, value, gradient, statistics] = [0, 1, 2, 3, 4].map(|index| &arrays[index]);
    let mut gradients = vec![query, key, value].into_iter().map(|x| ArrayD::zeros(x.shape())).collect::<Vec<_>>();
    let mut add = |which: usize, [b, token, head]: [usize; 3], factor: f64, line: ArrayView1<f64>| {
        gradients[which].slice_mut(s![b, token, head, ..]).scaled_add(factor, &line);
    };
    for at in problem.rows() {
        let [most, inverse, mean] = [0, 1, 2].map(|index| line(statistics, at)[index]);
        for (k, product, kept) in problem.seen(at) {
            let (other, probability) = (problem.key_of(at, k), problem.power(product, most) * inverse);
            let slope = probability * (kept * line(gradient, at).dot(&line(value, other)) - mean);
            add(0, at, slope * f64::from(scalars.scale), line(key, other));
            add(1, other, slope * f64::from(scalars.scale), line(query, at));
            add(2, other, probability * kept, line(gradient, at));
        }
    }
    gradients
}

fn line(array: &ArrayD<f64>, [batch, token, head]: [usize; 3]) -> ArrayView1<'_, f64> {
    array.slice(s![batch, token, head, ..])
}

struct Problem<'a> {
    arrays: &'a [ArrayD<f64>],
    mask: Option<&'a ArrayD<f64>>,
    is_bias: bool,
    scalars: Scalars,
    sizes: Sizes,
}

impl<'a> Problem<'a> {
    fn new(arrays: &'a [ArrayD<f64>], mask: Option<&'a ArrayD<f64>>, is_bias: bool, scalars: Scalars) -> Self {
        Self { arrays, mask, is_bias, scalars, sizes: Sizes::of([0, 1, 2].map(|index| arrays[index].shape())) }
    }

    /// Every `[batch, query, head]`.
    fn rows(&self) -> impl Iterator<Item = [usize; 3]> {
        ndarray::indices((self.sizes.batch, self.sizes.queries, self.sizes.heads)).into_iter().map(Into::into)
    }

    fn key_of(&self, [batch, _, head]: [usize; 3], key: usize) -> [usize; 3] {
        [batch, key, head / self.sizes.group()]
    }

    /// Each key that a query sees, with their product and what dropout multiplies its probability by.
    fn seen(&self, at @ [b, q, h]: [usize; 3]) -> impl Iterator<Item = (usize, f64, f64)> {
        let Scalars { offset, rate, random_keys, .. } = self.scalars;
        let row = (b * self.sizes.heads + h) * self.sizes.queries + q;
        let bias = move |k: usize| match self.mask.map(|mask| mask[[b, h, q, k]]) {
            Some(bias) if self.is_bias => bias,
            Some(0.0) => f64::NEG_INFINITY,
            _ => 0.0,
        };
        let visible = move |&k: &usize| k <= offset + q && (bias(k) > HIDING_BIAS.into() || bias(k).is_nan());
        (0..self.sizes.keys).filter(visible).map(move |k| {
            let product = line(&self.arrays[0], at).dot(&line(&self.arrays[1], self.key_of(at, k))) + bias(k);
            let dropped = draw(row as u32, k as u32, random_keys) < rate;
            (k, product, if dropped { 0.0 } else { self.scalars.gain().into() })
        })
    }

    fn power(&self, product: f64, most: f64) -> f64 {
        ((product - most) * f64::from(self.scalars.scale)).exp()
    }
}
