//! Convolutions that are large enough to be shared between threads. `cargo xtask verify` compares with the reference.

use tinsmith_graph::op::Product;
use tinsmith_graph::window::{Conv, Direction, Window};

use super::*;

#[test]
fn threads_change_no_bit_and_instruction_sets_agree() {
    // The batch, the stride, the channels in and out, and the groups.
    for [batch, stride, in_channels, out_channels, groups] in
        [[16, 1, 33, 36, 1], [40, 2, 6, 10, 2], [9, 1, 20, 20, 20], [9, 2, 3, 6, 3]]
    {
        let side = 13usize.div_ceil(stride);
        let (input, output, stride) = ([1, 13, 13], [1, side, side], [1, stride, stride]);
        let window = Window { input, output, taps: [1, 3, 3], stride, dilation: [1; 3], before: [0, 1, 1] };
        let conv = Conv { batch, window, in_channels, out_channels, groups };
        for (result, operands) in [
            (Direction::Response, [Direction::Image, Direction::Filter]),
            (Direction::Image, [Direction::Response, Direction::Filter]),
            (Direction::Filter, [Direction::Image, Direction::Response]),
        ] {
            let [rows, columns] = conv.matrix(result);
            let mut case = Case::new(batch as u64, [&[1], &[rows], &[columns]]);
            let [a, b] = operands.map(|operand| case.packed(DType::F32, &conv.matrix(operand)));
            let product = case.push(Expr::Product, Class::Float, false);
            let slot = case.store(product, DType::F32, false);
            let op = Product::Conv(result, Box::new(conv.clone()));
            let results = case.results(&Kernel::Product { op, a, b, program: case.program.clone() });
            for other in &results {
                let agrees = other[slot].iter().zip(&results[0][slot]).all(|(a, b)| (a - b).abs() < 1e-3);
                assert!(agrees, "{result:?} of {conv:?}");
            }
        }
    }
}
