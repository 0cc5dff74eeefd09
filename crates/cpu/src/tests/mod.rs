//! Kernels built by hand, so that every walk and tiling is reached, against a point-by-point evaluation in `f64`.
//!
//! Each runs poisoned, with every instruction set that this processor has, and must give the same bits on one thread
//! and on three.

mod convolutions;
mod functions;
mod naive;
mod products;
mod programs;
mod quantized;
mod runs;

use std::collections::BTreeMap;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tinsmith_graph::backend::{Backend, Download, Executable, HostData};
use tinsmith_graph::func::Func;
use tinsmith_graph::kernel::{Access, Expr, Instr, Kernel, Program, Reg, SlotId, Store, View, Walk};
use tinsmith_graph::layout::{Dims, Layout};
use tinsmith_graph::op::Reducer;
use tinsmith_graph::plan::{Plan, Step};
use tinsmith_graph::{Class, DType};

use crate::executable::Compiled;
use crate::simd::Simd;
use crate::{Cpu, CpuOptions};

/// Buffers, and a program in the making.
struct Case {
    rng: Xoshiro256PlusPlus,
    slots: Vec<(DType, Vec<f64>)>,
    /// What each quantized slot's numbers were decoded from.
    blocks: BTreeMap<SlotId, HostData>,
    args: Vec<u32>,
    program: Program,
}

impl Case {
    fn new(seed: u64, domain: [&[usize]; 3]) -> Self {
        let program = Program { domain: domain.map(Dims::from_slice), instrs: Vec::new(), stores: Vec::new() };
        Self {
            rng: Xoshiro256PlusPlus::seed_from_u64(seed),
            slots: Vec::new(),
            blocks: BTreeMap::new(),
            args: Vec::new(),
            program,
        }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())]
    }

    /// Floats from -1 to 1, or integers from 0 to 2.
    fn slot(&mut self, dtype: DType, elements: usize) -> SlotId {
        if dtype.is_quantized() {
            let blocks = HostData::scrambled(dtype, elements, || self.rng.random());
            self.slots.push((dtype, blocks.numbers().collect()));
            self.blocks.insert(self.slots.len() - 1, blocks);
            return self.slots.len() - 1;
        }
        let mut draw =
            || if dtype.is_float() { self.rng.random_range(-1.0..1.0) } else { self.rng.random_range(0.0..3.0) };
        let values = (0..elements).map(|_| naive::round(dtype, draw())).collect();
        self.slots.push((dtype, values));
        self.slots.len() - 1
    }

    fn packed(&mut self, dtype: DType, shape: &[usize]) -> View {
        View { slot: self.slot(dtype, shape.iter().product()), dtype, layout: Layout::packed(shape), shift: None }
    }

    /// A view of a new buffer that may be permuted, padded, reversed and shifted, and repeats along some axes.
    fn view(&mut self, dtype: DType, shape: &[usize], repeats: &[bool]) -> View {
        let mut order: Vec<usize> = (0..shape.len()).rev().collect();
        if self.rng.random_bool(0.4) {
            order.swap(0, self.rng.random_range(0..shape.len()));
        }
        let (mut layout, mut span) = (Layout::repeated(shape), self.pick(&[1, 1, 1, 1, 1, 2]));
        for axis in order.into_iter().filter(|&axis| shape[axis] > 1 && !repeats[axis]) {
            let backwards = self.rng.random_bool(0.1);
            layout.strides[axis] = if backwards { -(span as isize) } else { span as isize };
            layout.offset += if backwards { span * (shape[axis] - 1) } else { 0 };
            span *= shape[axis] + self.pick(&[0, 0, 0, 3]);
        }
        let shift = self.rng.random_bool(0.2).then(|| self.argument(4));
        View { slot: self.slot(dtype, span + 4), dtype, layout, shift }
    }

    fn argument(&mut self, word: u32) -> usize {
        self.args.push(word);
        self.args.len() - 1
    }

    fn access_of(&self, View { slot, dtype, layout, shift }: View) -> Access {
        let mut strides = layout.strides.iter().copied();
        let strides = self.program.domain.each_ref().map(|axes| strides.by_ref().take(axes.len()).collect());
        Access { slot, dtype, walk: Walk { offset: layout.offset, shift, strides } }
    }

    /// A random view over the domain that repeats along whole groups.
    fn access(&mut self, dtype: DType, repeats: [bool; 3]) -> Access {
        let axes = self
            .program
            .domain
            .iter()
            .zip(repeats)
            .flat_map(|(axes, repeat)| axes.iter().map(move |&size| (size, repeat)));
        let (shape, repeats): (Vec<_>, Vec<_>) = axes.unzip();
        let view = self.view(dtype, &shape, &repeats);
        self.access_of(view)
    }

    fn push(&mut self, expr: Expr, class: Class, per_row: bool) -> Reg {
        let pass = expr.operands().iter().map(|&reg| self.program.instrs[reg].pass).max().unwrap_or(0);
        let pass = pass + usize::from(matches!(expr, Expr::Reduce(..)));
        self.program.instrs.push(Instr { expr, class, per_row, pass });
        self.program.instrs.len() - 1
    }

    fn scalar(&mut self, word: u32, class: Class) -> Reg {
        let arg = self.argument(word);
        self.push(Expr::Arg(arg), class, false)
    }

    fn load(&mut self, access: &Access) -> Reg {
        self.push(Expr::Load(access.clone()), access.dtype.class(), false)
    }

    fn apply(&mut self, func: Func, class: Class, operands: &[Reg]) -> Reg {
        let per_row = operands.iter().all(|&reg| self.program.instrs[reg].per_row);
        self.push(Expr::Apply(func, [0, 1, 2].map(|i| *operands.get(i).unwrap_or(&operands[0]))), class, per_row)
    }

    fn reduce(&mut self, reducer: Reducer, operand: Reg) -> Reg {
        self.push(Expr::Reduce(reducer, operand), self.program.instrs[operand].class, true)
    }

    fn store(&mut self, value: Reg, dtype: DType, per_row: bool) -> SlotId {
        let to = self.access(dtype, [false, per_row, false]);
        self.program.stores.push(Store { value, to, per_row });
        self.slots.len() - 1
    }

    /// Every slot is an input that is taken over, so that what the kernel must leave alone is compared too.
    fn plan(&self, kernel: &Kernel) -> Plan {
        let bytes = |(dtype, values): &(DType, Vec<f64>)| dtype.bytes(values.len());
        Plan {
            slots: self.slots.iter().map(bytes).collect(),
            inputs: self.slots.len(),
            steps: vec![Step { kernels: vec![kernel.clone()] }],
            outputs: (0..self.slots.len()).collect(),
        }
    }

    /// The slots after a run, and then the fault record.
    fn run(&self, kernel: &Kernel, cpu: &Cpu) -> Vec<Vec<f64>> {
        let upload = |(slot, (dtype, values)): (SlotId, &(DType, Vec<f64>))| {
            let numbers = || HostData::from_numbers(*dtype, values.iter().copied());
            cpu.upload(self.blocks.get(&slot).cloned().unwrap_or_else(numbers)).unwrap()
        };
        let record = (DType::I32, vec![0.0; 4]);
        let inputs = Vec::from_iter(self.slots.iter().enumerate().map(upload));
        let fault = upload((inputs.len(), &record));
        let outputs = Compiled::new(&self.plan(kernel), &cpu.engine).unwrap().run(&inputs, &self.args, &fault).unwrap();
        let parts = outputs.iter().zip(&self.slots).chain([(&fault, &record)]);
        let parts = parts.map(|(buffer, (dtype, values))| Download { buffer, dtype: *dtype, range: 0..values.len() });
        let widen = |data: HostData| data.numbers().collect();
        cpu.download(&parts.collect::<Vec<_>>()).unwrap().into_iter().map(widen).collect()
    }

    /// The results for each instruction set.
    fn results(&self, kernel: &Kernel) -> Vec<Vec<Vec<f64>>> {
        let with = |simd| {
            let run =
                |threads| self.run(kernel, &Cpu::with_simd(&CpuOptions::default().threads(threads).poison(true), simd));
            let [one, three] = [1, 3].map(run);
            let same = one.iter().flatten().zip(three.iter().flatten()).all(|(a, b)| a.to_bits() == b.to_bits());
            assert!(same, "{simd:?}: threads change the result of {kernel:?}");
            one
        };
        Simd::available().into_iter().map(with).collect()
    }

    /// The tolerance is relative for values above 1.
    fn check(&self, kernel: &Kernel, tolerance: f64) {
        let expected = naive::run(kernel, &self.slots, &self.args);
        for results in self.results(kernel) {
            for (slot, (got, expected)) in results.iter().zip(&expected).enumerate() {
                let tolerance = tolerance + if self.slots[slot].0 == DType::F16 { 1e-3 } else { 0.0 };
                for (at, (&got, &expected)) in got.iter().zip(expected).enumerate() {
                    let close = (got - expected).abs() <= tolerance * expected.abs().max(1.0);
                    assert!(
                        close || (got.is_nan() && expected.is_nan()),
                        "{slot}[{at}] is {got}, not {expected}: {kernel:?}"
                    );
                }
            }
        }
    }
}
