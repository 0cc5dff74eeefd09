//! Attention: a tiled forward pass, two tiled backward kernels, and a forward pass for a few queries.

mod frame;
mod single;
mod tiled;

use tinsmith_graph::attention::{FEW_QUERIES, Sizes};
use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::View;

use super::Lowered;

/// As in `attention.wgsl`.
const PANEL: usize = 64;

#[derive(Clone, Copy)]
struct Problem<'v> {
    sizes: Sizes,
    inputs: &'v [View],
    mask: Option<&'v View>,
    args: &'v [Arg],
    dropout: bool,
}

impl<'v> Problem<'v> {
    fn new(inputs: &'v [View], mask: Option<&'v View>, args: &'v [Arg], dropout: bool) -> Self {
        Self { sizes: Sizes::of([0, 1, 2].map(|index| &inputs[index].layout.shape[..])), inputs, mask, args, dropout }
    }
}

pub(super) fn forward(lowered: &mut Lowered<'_>, inputs: &[View], args: &[Arg], outputs: &[View], dropout: bool) {
    let problem = Problem::new(inputs, inputs.get(3), args, dropout);
    if problem.sizes.queries <= FEW_QUERIES {
        single::lower(lowered, problem, outputs);
    } else {
        tiled::lower(lowered, problem, tiled::Pass::Forward, outputs);
    }
}

/// Each gradient is summed by the workgroup that owns it, so both kernels compute the scores.
pub(super) fn backward(lowered: &mut Lowered<'_>, inputs: &[View], args: &[Arg], outputs: &[View], dropout: bool) {
    let problem = Problem::new(inputs, inputs.get(5), args, dropout);
    tiled::lower(lowered, problem, tiled::Pass::Queries, outputs);
    tiled::lower(lowered, problem, tiled::Pass::Keys, outputs);
}
