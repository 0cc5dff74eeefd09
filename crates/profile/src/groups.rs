//! Kernels added up for people: a repeated block's as one, and a layer's as one.

use std::collections::BTreeMap;

use crate::log::ratio;
use crate::{Kernel, Pass};

/// `blocks/3/up` becomes `blocks/*/up`.
pub(crate) fn without_numbers(path: &str) -> String {
    let part = |part: &str| match part.split_at(part.find([':', ' ']).unwrap_or(part.len())) {
        (number, rest) if number.parse::<usize>().is_ok() => format!("*{rest}"),
        _ => part.to_owned(),
    };
    Vec::from_iter(path.split('/').map(part)).join("/")
}

/// A device's kernels, with those that differ only in their blocks' numbers as one. The costliest come first.
pub(crate) fn by_kind(kernels: &[Kernel], device: usize) -> Vec<Kernel> {
    let mut kinds = BTreeMap::<_, Kernel>::new();
    for kernel in kernels.iter().filter(|kernel| kernel.device == device) {
        let layer = without_numbers(&kernel.layer);
        let add = |sum: &mut Kernel| {
            let total_ms = sum.total_ms + kernel.total_ms;
            let mean = |a: f64, b: f64| ratio(a * sum.total_ms + b * kernel.total_ms, total_ms);
            (sum.gflops, sum.gb_per_s) = (mean(sum.gflops, kernel.gflops), mean(sum.gb_per_s, kernel.gb_per_s));
            (sum.calls, sum.total_ms, sum.share) = (sum.calls + kernel.calls, total_ms, sum.share + kernel.share);
            sum.layer.clone_from(&layer);
        };
        kinds.entry((&kernel.name, layer.clone(), kernel.pass)).and_modify(add).or_insert_with(|| kernel.clone());
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by(|a, b| b.total_ms.total_cmp(&a.total_ms));
    kinds
}

/// Each layer's share of a device's time in the forward pass, the backward pass and the update. The costliest come first.
pub(crate) fn by_layer(kernels: &[Kernel], device: usize) -> Vec<(String, [f64; 3])> {
    let mut layers = BTreeMap::<_, [f64; 3]>::new();
    for kernel in kernels.iter().filter(|kernel| kernel.device == device) {
        let pass = [Pass::Forward, Pass::Backward].iter().position(|&pass| pass == kernel.pass).unwrap_or(2);
        layers.entry(without_numbers(&kernel.layer)).or_default()[pass] += kernel.share;
    }
    let mut layers = Vec::from_iter(layers);
    layers.sort_by(|(_, a), (_, b)| b.iter().sum::<f64>().total_cmp(&a.iter().sum()));
    layers
}
