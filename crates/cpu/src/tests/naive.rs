//! Kernels evaluated one point at a time in `f64`, straight from their definition.

use std::ops::Range;

use tinsmith_graph::DType;
use tinsmith_graph::func::Func;
use tinsmith_graph::kernel::{Expr, Kernel, Program, View};
use tinsmith_graph::op::{Fixed, Reducer};

pub fn round(dtype: DType, value: f64) -> f64 {
    match dtype {
        DType::F32 => f64::from(value as f32),
        DType::F16 => half::f16::from_f64(value).to_f64(),
        _ => value.trunc(),
    }
}

/// What the slots hold after the kernel.
pub fn run(kernel: &Kernel, slots: &[(DType, Vec<f64>)], args: &[u32]) -> Vec<Vec<f64>> {
    let before: Vec<Vec<f64>> = slots.iter().map(|(_, values)| values.clone()).collect();
    let read = |view: &View| -> Vec<f64> {
        let shift = view.shift.map_or(0, |arg| args[arg] as usize);
        view.layout.addresses().map(|address| before[view.slot][address + shift]).collect()
    };
    match kernel {
        Kernel::Map(program) | Kernel::Reduce(program) => evaluate(program, &before, args, &|_| f64::NAN),
        Kernel::Product { a, b, program, .. } => {
            let ([_, m, n], k) = (program.sizes(), a.layout.shape[a.layout.shape.len() - 1]);
            let (a, b) = (read(a), read(b));
            let product =
                |[at, i, j]: [usize; 3]| (0..k).map(|p| a[(at * m + i) * k + p] * b[(at * k + p) * n + j]).sum();
            evaluate(program, &before, args, &product)
        }
        Kernel::Fixed { op, inputs, outputs, .. } => {
            let (extent, inner) = (inputs[0].layout.shape[1], inputs[0].layout.shape[2]);
            let mut sums = vec![0.0; outputs[0].layout.elements()];
            let indices = read(&inputs[inputs.len() - 1]);
            for (at, value) in read(&inputs[0]).into_iter().enumerate() {
                match op {
                    Fixed::MaxPool(_) | Fixed::Unpool(_) | Fixed::ArgSort { .. } => unreachable!(),
                    Fixed::CumSum => sums[at] = value + if at / inner % extent > 0 { sums[at - inner] } else { 0.0 },
                    Fixed::Attention { .. } | Fixed::AttentionGradients { .. } | Fixed::Recurrence(_) => unreachable!(),
                    Fixed::ScatterAdd { rows } => {
                        sums[(at / inner / extent * rows + indices[at] as usize) * inner + at % inner] += value;
                    }
                }
            }
            let mut after = before.clone();
            after[outputs[0].slot] = sums;
            after
        }
    }
}

fn evaluate(
    program: &Program,
    before: &[Vec<f64>],
    args: &[u32],
    product: &dyn Fn([usize; 3]) -> f64,
) -> Vec<Vec<f64>> {
    let [outer, middle, inner] = program.sizes();
    let points: Range<usize> = 0..outer * middle * inner;
    let place = |point: usize| [point / inner / middle, point / inner % middle, point % inner];
    let mut regs: Vec<Vec<f64>> = Vec::new();
    for instr in &program.instrs {
        let mut values: Vec<f64> = Vec::new();
        for point in points.clone() {
            let address = |walk: &tinsmith_graph::kernel::Walk| walk.address(&program.domain, place(point), args);
            values.push(match &instr.expr {
                Expr::Arg(arg) => f32::from_bits(args[*arg]).into(),
                Expr::Load(access) => before[access.slot][address(&access.walk)],
                Expr::Position(walk) => address(walk) as f64,
                Expr::Gather { table, index, stride } => {
                    before[table.slot][address(&table.walk).wrapping_add_signed(regs[*index][point] as isize * stride)]
                }
                Expr::Product => product(place(point)),
                Expr::Apply(func, operands) => apply(*func, operands.map(|reg| regs[reg][point])),
                Expr::Reduce(..) if place(point)[1] > 0 => values[point - inner],
                Expr::Reduce(reducer, operand) => {
                    let row = (0..middle).map(|step| regs[*operand][point + step * inner]);
                    let func = match reducer {
                        Reducer::Sum => Func::Add,
                        Reducer::Prod => Func::Mul,
                        Reducer::Max => Func::Max,
                        Reducer::Min => Func::Min,
                    };
                    row.reduce(|a, b| apply(func, [a, b, a])).unwrap()
                }
            });
        }
        regs.push(values);
    }
    let mut after = before.to_vec();
    for store in &program.stores {
        for point in points.clone() {
            after[store.to.slot][store.to.walk.address(&program.domain, place(point), args)] = regs[store.value][point];
        }
    }
    after
}

fn apply(func: Func, [a, b, c]: [f64; 3]) -> f64 {
    match func {
        Func::Copy | Func::Commit | Func::Cast(DType::F32) => a,
        Func::Min | Func::Max if a.is_nan() || b.is_nan() => f64::NAN,
        Func::Add => a + b,
        Func::Sub => a - b,
        Func::Mul => a * b,
        Func::Div => a / b,
        Func::Min => a.min(b),
        Func::Max => a.max(b),
        Func::Sqrt => a.sqrt(),
        Func::Exp => a.exp(),
        Func::Sin => a.sin(),
        Func::Tanh => a.tanh(),
        Func::Select if a != 0.0 => b,
        Func::Select => c,
        _ => unreachable!("no test applies {func:?}"),
    }
}
