//! Attention: a tiled forward pass, two tiled backward kernels, and a forward pass for a few queries.

mod frame;
mod matrices;
pub(super) mod prologue;
mod registers;
mod shallow;
mod single;

use std::fmt;

use tinsmith_graph::attention::{FEW_QUERIES, Sizes, mask_and_keys};
use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::{Kernel, View};

use super::Lowered;
use super::shader::Shader;
use frame::{forward_results, operand, result};

/// As in `attention.wgsl`.
const PANEL: usize = 64;

#[derive(Clone, Copy)]
struct Problem<'v> {
    sizes: Sizes,
    inputs: &'v [View],
    mask: Option<&'v View>,
    random_keys: Option<&'v View>,
    args: &'v [Arg],
    dropout: bool,
}

impl<'v> Problem<'v> {
    fn new(inputs: &'v [View], rest: &'v [View], args: &'v [Arg], dropout: bool) -> Self {
        let [mask, random_keys] = mask_and_keys(rest);
        Self {
            sizes: Sizes::of([0, 1, 2].map(|index| &inputs[index].layout.shape[..])),
            inputs,
            mask,
            random_keys,
            args,
            dropout,
        }
    }
}

/// What a tiled kernel makes: the result, the queries' gradient, or the keys' and the values'.
#[derive(Clone, Copy, PartialEq)]
enum Pass {
    Forward,
    Queries,
    Keys,
}

impl Pass {
    /// The tokens that its workgroups own, their heads, and the tokens that each walks through.
    fn walk(self, sizes: &Sizes) -> [usize; 3] {
        match self {
            Self::Forward | Self::Queries => [sizes.queries, sizes.heads, sizes.keys],
            Self::Keys => [sizes.keys, sizes.kv_heads, sizes.queries * sizes.group()],
        }
    }

    /// The operands that it multiplies.
    fn operands(self, problem: Problem<'_>) -> impl Iterator<Item = (&'static str, &View)> {
        let all = ["query", "key", "value", "gradient"].into_iter().zip(problem.inputs);
        all.take(if self == Self::Forward { 3 } else { 4 })
    }

    /// Defines the functions that reach its results and the statistics.
    fn results(self, shader: &mut Shader<'_>, problem: Problem<'_>, outputs: &[View]) -> String {
        let Problem { sizes, inputs, .. } = problem;
        let gradients: &[_] = match self {
            Self::Forward => return forward_results(shader, &sizes, sizes.queries, outputs),
            Self::Queries => &[("result", 0)],
            Self::Keys => &[("keys", 1), ("values", 2)],
        };
        let stores = gradients.iter().map(|&(name, at)| result(shader, name, &outputs[at], &inputs[at].layout.shape));
        stores.collect::<String>() + &operand(shader, "statistics", &inputs[4])
    }
}

impl fmt::Display for Pass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(["forward", "queries", "keys"][*self as usize])
    }
}

fn tiled(lowered: &mut Lowered<'_>, problem: Problem<'_>, pass: Pass, outputs: &[View]) {
    match matrices::Fitted::choose(lowered.target, problem, pass) {
        Some(fitted) => fitted.lower(lowered, problem, pass, outputs),
        None if shallow::suits(lowered.target, problem, pass) => shallow::lower(lowered, problem, pass, outputs),
        None => registers::lower(lowered, problem, pass, outputs),
    }
}

/// `maps` are from [`prologue::find`].
pub(super) fn forward(
    lowered: &mut Lowered<'_>,
    inputs: &[View],
    args: &[Arg],
    outputs: &[View],
    dropout: bool,
    maps: &[Kernel],
) {
    let problem = Problem::new(inputs, &inputs[3..], args, dropout);
    if problem.sizes.queries <= FEW_QUERIES {
        single::lower(lowered, problem, outputs, maps);
    } else {
        tiled(lowered, problem, Pass::Forward, outputs);
    }
}

/// Each gradient is summed by the workgroup that owns it, so both kernels compute the scores.
pub(super) fn backward(lowered: &mut Lowered<'_>, inputs: &[View], args: &[Arg], outputs: &[View], dropout: bool) {
    let problem = Problem::new(inputs, &inputs[5..], args, dropout);
    tiled(lowered, problem, Pass::Queries, outputs);
    tiled(lowered, problem, Pass::Keys, outputs);
}
