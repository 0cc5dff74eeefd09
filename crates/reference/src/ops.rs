//! Each primitive operation, written as its definition.

use ndarray::{Array1, Array3, ArrayD, ArrayView1, Axis};
use tinsmith_graph::attention::Scalars;
use tinsmith_graph::func::Func;
use tinsmith_graph::graph::{Node, Operand};
use tinsmith_graph::op::{Fixed, Op, Product, Reducer};

use crate::func::apply;
use crate::{Memory, attention, recurrence, window};

pub fn run(node: &Node, operands: &[Operand], memory: &Memory<'_>, fault: &mut [f64]) -> Vec<ArrayD<f64>> {
    let arrays: Vec<_> = operands.iter().map(|operand| memory.read(operand)).collect();
    let dtype = operands[0].dtype;
    let combine = |func, a, b| apply(func, dtype, [a, b, 0.0], &mut []);
    let result = match &node.op {
        &Op::Map(func) => {
            let [a, b, c] = [0, 1, 2].map(|n| flat(arrays.get(n).unwrap_or(&arrays[0])));
            Array1::from_shape_fn(a.len(), |n| apply(func, dtype, [a[n], b[n], c[n]], fault)).into_dyn()
        }
        Op::Gather { stride } => {
            let indices = flat(&arrays[1]);
            memory.read_beyond(&operands[0], |n| indices[n] as isize * stride)
        }
        Op::Reduce { reducer, split } => {
            let func = match reducer {
                Reducer::Sum => Func::Add,
                Reducer::Prod => Func::Mul,
                Reducer::Max => Func::Max,
                Reducer::Min => Func::Min,
            };
            let fold = |lane: ArrayView1<f64>| fold_halves(lane, &|a, b| combine(func, a, b));
            cube(&arrays[0], [split.outer, split.extent, split.inner]).map_axis(Axis(1), fold).into_dyn()
        }
        &Op::Concat { axis } => {
            let views: Vec<_> = arrays.iter().map(|array| array.view()).collect();
            ndarray::concatenate(Axis(axis), &views).expect("shapes were checked")
        }
        Op::Update { offset } => {
            let mut before = offset + flat(&arrays[2])[0] as usize;
            let mut result = arrays[0].clone();
            let mut block = result.view_mut();
            for (axis, &size) in node.shape.iter().enumerate().rev() {
                let start = before % size;
                block.slice_axis_inplace(Axis(axis), (start..start + arrays[1].shape()[axis]).into());
                before /= size;
            }
            block.assign(&arrays[1]);
            result
        }
        Op::Product(op @ Product::Matmul) => {
            let [batch, rows, columns] = op.grid(&node.shape);
            let depth = arrays[0].len() / (batch * rows);
            let (a, b) = (cube(&arrays[0], [batch, rows, depth]), cube(&arrays[1], [batch, depth, columns]));
            let mut result = Array3::zeros([batch, rows, columns]);
            for ((a, b), mut matrix) in a.outer_iter().zip(b.outer_iter()).zip(result.outer_iter_mut()) {
                matrix.assign(&a.dot(&b));
            }
            result.into_dyn()
        }
        Op::Product(Product::Conv(direction, conv)) => window::conv(*direction, conv, &arrays[0], &arrays[1]),
        Op::Fixed(Fixed::MaxPool(pool)) => return window::max_pool(pool, &arrays[0]),
        Op::Fixed(Fixed::Unpool(pool)) => window::unpool(pool, &arrays[0], &arrays[1]),
        &Op::Fixed(Fixed::ArgSort { descending }) => {
            let mut orders = arrays[0].clone();
            for mut row in orders.rows_mut() {
                let rising = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
                let mut order: Vec<usize> = (0..row.len()).collect();
                order.sort_by(|&i, &j| if descending { rising(row[j], row[i]) } else { rising(row[i], row[j]) });
                row.iter_mut().zip(order).for_each(|(cell, index)| *cell = index as f64);
            }
            orders
        }
        Op::Fixed(op @ (Fixed::Attention { .. } | Fixed::AttentionGradients { .. })) => {
            let args: Vec<_> = operands.iter().filter_map(Operand::arg).collect();
            let pass = if matches!(op, Fixed::Attention { .. }) { attention::forward } else { attention::backward };
            let (mut stored, mut scalars) = (arrays.len() - args.len(), Scalars::read(memory.args, &args));
            if operands[stored - 1].dtype.is_integer() {
                stored -= 1;
                scalars.random_keys = [0, 1].map(|half| (flat(&arrays[stored])[half] as i32).cast_unsigned());
            }
            return pass(&arrays[..stored], operands[stored - 1].dtype.is_float(), scalars);
        }
        Op::Fixed(Fixed::Recurrence(op)) => return recurrence::run(op, &arrays),
        Op::Fixed(Fixed::CumSum) => {
            let mut sums = arrays[0].clone();
            sums.accumulate_axis_inplace(Axis(1), |&before, here| *here = combine(Func::Add, before, *here));
            sums
        }
        Op::Fixed(Fixed::ScatterAdd { .. }) => {
            let mut table = ArrayD::zeros(&node.shape[..]);
            for (index, &update) in arrays[0].indexed_iter() {
                let cell = &mut table[[index[0], arrays[1][&index] as usize, index[2]]];
                *cell = combine(Func::Add, *cell, update);
            }
            table
        }
    };
    vec![result]
}

fn flat(array: &ArrayD<f64>) -> &[f64] {
    array.as_slice().expect("operands are read in row-major order")
}

/// Half by half, so that a long sum is still exact enough for finite differences.
fn fold_halves(lane: ArrayView1<f64>, combine: &impl Fn(f64, f64) -> f64) -> f64 {
    if lane.len() <= 16 {
        return lane.iter().skip(1).fold(lane[0], |a, &b| combine(a, b));
    }
    let (left, right) = lane.split_at(Axis(0), lane.len() / 2);
    combine(fold_halves(left, combine), fold_halves(right, combine))
}

pub fn cube(array: &ArrayD<f64>, shape: [usize; 3]) -> Array3<f64> {
    array.to_shape(shape).expect("shapes were checked").into_owned()
}
