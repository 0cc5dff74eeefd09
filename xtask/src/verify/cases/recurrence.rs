//! LSTMs and GRUs over whole sequences.

use tinsmith_tensor::record::{GatedCell, RecurrentPass};

use super::prelude::*;
use crate::verify::case::Case;

/// The sums, the kernel and the first state, and then a mask and the factors of dropout.
fn inputs(cell: GatedCell, [batch, steps, units]: [usize; 3]) -> [Input; 5] {
    let (kernel, state) = ([units, cell.gates() * units], [cell.states(), batch, units]);
    let dropout = integers([batch, cell.gates(), units], 0..3);
    [normal([batch, steps, 4 * units]), normal(kernel), normal(state), bools([batch, steps]), dropout]
}

/// The weights are as small as an initializer makes them, or rounding errors would grow from step to step.
fn pass(
    cell: GatedCell,
    reverse: bool,
    is_masked: bool,
    [sums, kernel, state, mask, dropout]: [&Tensor; 5],
) -> Result<[Tensor; 2]> {
    let (mask, dropout) = (is_masked.then(|| mask.clone()), is_masked.then(|| dropout.cast(F32)).transpose()?);
    let kernel = (kernel * (0.5 / (kernel.dim(0)? as f32).sqrt()))?;
    RecurrentPass { cell, reverse, mask, dropout }.run([sums, &kernel, state])
}

fn add(cases: &mut Cases, cell: GatedCell, sizes: [usize; 3], is_masked: bool) -> &mut Case {
    let name = format!("{}: {}", cell.name(), if is_masked { "reversed, with masks" } else { "plain" });
    cases.add(name, inputs(cell, sizes), move |x| pass(cell, is_masked, is_masked, x))
}

pub fn cases(cases: &mut Cases) {
    for (cell, widest) in [(GatedCell::Lstm, 180), (GatedCell::Gru, 208)] {
        for is_masked in [false, true] {
            add(cases, cell, [3, 4, 5], is_masked).second_order();
            // A workgroup takes one, two or four samples, by the size of the batch and of the GPU.
            for sizes in [[1, 1, 1], [2, 3, widest], [13, 5, 70], [150, 2, 33], [301, 3, 64]] {
                add(cases, cell, sizes, is_masked).native_only();
            }
            // A GPU shares these among its workgroups.
            add(cases, cell, [19, 3, widest + 2], is_masked);
            add(cases, cell, [1, 2, 320], is_masked).native_only();
        }
        // A software GPU cuts the first into several dispatches, and any GPU the second.
        add(cases, cell, [2, 700, 6], true).native_only();
        add(cases, cell, [2, 20_000, 16], true).long();
        cases.add(format!("{}: both directions", cell.name()), inputs(cell, [5, 6, 12]), move |x| {
            let ([ahead, _], [back, last]) = (pass(cell, false, true, x)?, pass(cell, true, false, x)?);
            Ok([Tensor::concat([ahead, back], 2)?, last])
        });
        cases.add(
            format!("{}: views", cell.name()),
            inputs(cell, [3, 4, 8]).map(|x| x.seen(View::Shifted)),
            move |x| {
                let [outputs, last] = pass(cell, false, true, x)?;
                Ok([outputs.flip(1)?.transpose()?, last.sum(0)?])
            },
        );
    }
}
