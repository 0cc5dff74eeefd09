//! Maps and reductions.

use super::*;
use Class::{Float, Int};
use DType::{F16, F32, I32};

impl Case {
    /// A float from any kind of source, which may repeat along any groups.
    fn leaf(&mut self) -> Reg {
        let (dtype, repeats) = (self.pick(&[F32, F32, F16]), [0; 3].map(|_| self.rng.random_bool(0.3)));
        let access = self.access(dtype, repeats);
        match self.rng.random_range(0..8) {
            0 => self.scalar(0.75f32.to_bits(), Float),
            1 => {
                let position = self.push(Expr::Position(access.walk), Int, false);
                let float = self.apply(Func::Cast(F32), Float, &[position]);
                self.apply(Func::Sin, Float, &[float])
            }
            2 | 3 => {
                let stride = self.slots[access.slot].1.len();
                let table = Access { slot: self.slot(dtype, 3 * stride), ..access };
                let repeats = [0; 3].map(|_| self.rng.random_bool(0.5));
                let indices = self.access(I32, repeats);
                let index = self.load(&indices);
                self.push(Expr::Gather { table, index, stride: stride as isize }, Float, false)
            }
            _ => self.load(&access),
        }
    }

    /// Adds random instructions, and returns every float among them.
    pub fn expression(&mut self, mut floats: Vec<Reg>) -> Vec<Reg> {
        (0..self.rng.random_range(1..4)).for_each(|_| floats.push(self.leaf()));
        for _ in 0..self.rng.random_range(0..6) {
            let func = self.pick(&[Func::Add, Func::Sub, Func::Mul, Func::Max, Func::Tanh, Func::Copy, Func::Commit]);
            let operands = [floats[floats.len() - 1], self.pick(&floats)];
            floats.push(self.apply(func, Float, &operands[..func.arity()]));
        }
        floats
    }

    pub fn store_some(&mut self, floats: &[Reg]) {
        for value in [floats[floats.len() - 1], self.pick(floats)] {
            let dtype = self.pick(&[F32, F32, F16]);
            self.store(value, dtype, false);
        }
    }
}

#[test]
fn random_maps() {
    let shapes: [[&[usize]; 2]; 11] = [
        [&[1], &[1]],
        [&[1], &[16]],
        [&[1], &[1100]],
        [&[300], &[2]],
        [&[130], &[10]],
        [&[600], &[1]],
        [&[40], &[48]],
        [&[3], &[1024]],
        [&[3, 5, 7], &[9]],
        [&[4, 8], &[32]],
        [&[33], &[530]],
    ];
    for seed in 0..330 {
        let [rows, columns] = shapes[seed % shapes.len()];
        let mut case = Case::new(seed as u64, [&[1], rows, columns]);
        let floats = case.expression(Vec::new());
        case.store_some(&floats);
        case.check(&Kernel::Map(case.program.clone()), 1e-5);
    }
}

/// Adam's update in place, which is three idioms, and again with each value in between stored, so that it is none.
#[test]
fn idioms_change_no_bits() {
    for size in [5, 1100, 33_001] {
        let results = [false, true].map(|stores_all| {
            let mut case = Case::new(size as u64, [&[1], &[1], &[size]]);
            let places = [0; 4].map(|_| {
                let view = case.packed(F32, &[1, 1, size]);
                case.access_of(view)
            });
            case.slots[2].1.iter_mut().for_each(|square| *square = square.abs());
            let [weight, mean, square, gradient] = places.each_ref().map(|place| case.load(place));
            let [share, rate, epsilon] = [0.1f32, 0.01, 1e-3].map(|number| case.scalar(number.to_bits(), Float));
            let first = case.program.instrs.len();
            let mut apply = |func, operands: &[Reg]| case.apply(func, Float, operands);
            let squared = apply(Func::Mul, &[gradient, gradient]);
            let [mean, square] = [(mean, gradient), (square, squared)].map(|(old, new)| {
                let gap = apply(Func::Sub, &[new, old]);
                let part = apply(Func::Mul, &[share, gap]);
                apply(Func::Add, &[old, part])
            });
            let (step, root) = (apply(Func::Mul, &[mean, rate]), apply(Func::Sqrt, &[square]));
            let divisor = apply(Func::Add, &[root, epsilon]);
            let step = apply(Func::Div, &[step, divisor]);
            let weight = apply(Func::Sub, &[weight, step]);
            for (value, to) in [weight, mean, square].into_iter().zip(places) {
                case.program.stores.push(Store { value, to, per_row: false });
            }
            (first..weight).filter(|_| stores_all).for_each(|value| _ = case.store(value, F32, false));
            let kernel = Kernel::Map(case.program.clone());
            case.check(&kernel, 1e-5);
            Vec::from_iter(case.results(&kernel).into_iter().map(|slots| slots[..3].to_vec()))
        });
        assert!(results[0] == results[1], "{size} elements");
    }
}

#[test]
fn random_reductions() {
    let domains: [[&[usize]; 3]; 14] = [
        [&[1], &[2], &[1]],
        [&[70], &[10], &[1]],
        [&[3, 4], &[5, 7], &[1]],
        [&[3], &[2048], &[1]],
        [&[20], &[2049], &[1]],
        [&[1], &[37, 901], &[1]],
        [&[1], &[32], &[10]],
        [&[2], &[500], &[2]],
        [&[1], &[33], &[128]],
        [&[2, 2], &[17], &[3, 200]],
        [&[1], &[70], &[513]],
        [&[2], &[9000], &[3]],
        [&[5], &[2], &[16]],
        [&[1], &[272], &[32]],
    ];
    for seed in 0..210 {
        let mut case = Case::new(seed as u64, domains[seed % domains.len()]);
        let [_, extent, inner] = case.program.sizes();
        let mut floats = case.expression(Vec::new());
        for _ in 0..case.rng.random_range(1..4) {
            let (reducer, operand) = (case.pick(&[Reducer::Sum, Reducer::Max, Reducer::Min]), case.pick(&floats));
            let total = case.reduce(reducer, operand);
            let scale = case.scalar(if reducer == Reducer::Sum { 1.0 / extent as f32 } else { 1.0 }.to_bits(), Float);
            let scaled = case.apply(Func::Mul, Float, &[total, scale]);
            case.store(scaled, F32, true);
            if inner == 1 && case.rng.random_bool(0.5) {
                floats = vec![case.apply(Func::Sub, Float, &[floats[0], scaled])];
            }
        }
        if case.rng.random_bool(0.5) {
            case.store_some(&floats);
        }
        case.check(&Kernel::Reduce(case.program.clone()), 1e-5);
    }
}

#[test]
fn a_softmax_may_overwrite_its_input() {
    for extent in [10, 1024, 5000] {
        let mut case = Case::new(1, [&[7], &[extent], &[1]]);
        let view = case.packed(F32, &[7, extent, 1]);
        let logits = case.access_of(view);
        let x = case.load(&logits);
        let largest = case.reduce(Reducer::Max, x);
        let shifted = case.apply(Func::Sub, Float, &[x, largest]);
        let exp = case.apply(Func::Exp, Float, &[shifted]);
        let sum = case.reduce(Reducer::Sum, exp);
        let value = case.apply(Func::Div, Float, &[exp, sum]);
        case.program.stores.push(Store { value, to: logits, per_row: false });
        case.check(&Kernel::Reduce(case.program.clone()), 1e-6 / extent as f64);
    }
}

#[test]
fn two_buffers_may_trade_places() {
    let mut case = Case::new(2, [&[1], &[1], &[2048]]);
    let views = [0; 2].map(|_| case.packed(F32, &[1, 1, 2048]));
    let places = views.map(|view| case.access_of(view));
    let [a, b] = places.each_ref().map(|place| case.load(place));
    let values = [case.apply(Func::Commit, Float, &[b, a]), case.apply(Func::Copy, Float, &[a])];
    case.program.stores.extend(values.into_iter().zip(places).map(|(value, to)| Store { value, to, per_row: false }));
    case.check(&Kernel::Map(case.program.clone()), 0.0);
}

#[test]
fn sums_of_millions_stay_accurate() {
    for inner in [1, 3, 600] {
        let extent = 30_000_000 / inner;
        let mut case = Case::new(3, [&[1], &[extent], &[inner]]);
        let tenth = case.scalar(0.1f32.to_bits(), Float);
        let sum = case.reduce(Reducer::Sum, tenth);
        let view = case.packed(F32, &[1, 1, inner]);
        let mut to = case.access_of(view);
        to.walk.strides[1][0] = 0;
        case.program.stores.push(Store { value: sum, to, per_row: true });
        for results in case.results(&Kernel::Reduce(case.program.clone())) {
            assert!(results[0].iter().all(|sum| (sum / (0.1 * extent as f64) - 1.0).abs() < 3e-6), "{results:?}");
        }
    }
}

#[test]
fn every_reducer_on_integers_and_on_nan() {
    for [outer, extent, inner] in [[9, 17, 1], [2, 17, 20], [2, 3000, 1], [1, 700, 5]] {
        for (dtype, reducer) in [I32, F32]
            .into_iter()
            .flat_map(|dtype| [Reducer::Sum, Reducer::Prod, Reducer::Max, Reducer::Min].map(|reducer| (dtype, reducer)))
        {
            let mut case = Case::new(4, [&[outer], &[extent], &[inner]]);
            let view = case.packed(dtype, &[outer, extent, inner]);
            for (at, value) in case.slots[view.slot].1.iter_mut().enumerate() {
                *value = if at % 251 == 7 {
                    2.0
                } else if at % 3 == 0 {
                    -1.0
                } else {
                    1.0
                };
            }
            case.slots[view.slot].1[5] = if dtype == F32 { f64::NAN } else { 3.0 };
            let x = case.load(&case.access_of(view));
            let total = case.reduce(reducer, x);
            case.store(total, dtype, true);
            case.check(&Kernel::Reduce(case.program.clone()), 0.0);
        }
    }
}

#[test]
fn the_first_bad_index_is_reported_and_becomes_zero() {
    let mut case = Case::new(5, [&[1], &[1], &[200_000]]);
    let views = [0; 2].map(|_| case.packed(I32, &[1, 1, 200_000]));
    let [from, to] = views.map(|view| case.access_of(view));
    let mut expected = case.slots[0].1.clone();
    for (at, index) in [(60_000, 3.0), (70_000, -1.0), (140_000, 9.0)] {
        (case.slots[0].1[at], expected[at]) = (index, 0.0);
    }
    let operands = [case.load(&from), case.scalar(3, Int), case.scalar(8, Int)];
    let value = case.apply(Func::Check, Int, &operands);
    case.program.stores.push(Store { value, to, per_row: false });
    for results in case.results(&Kernel::Map(case.program.clone())) {
        assert!(results[1] == expected);
        assert_eq!(results[2], [8.0, 3.0, 3.0, 0.0]);
    }
}

#[test]
fn random_updates_in_place_read_the_old_values() {
    for seed in 0..300 {
        let mut case = Case::new(seed, [&[1], &[1], &[1100]]);
        let views = [0; 3].map(|_| case.packed(F32, &[1, 1, 1100]));
        let places = views.map(|view| case.access_of(view));
        let mut floats = vec![case.load(&places[0])];
        for _ in 0..8 {
            let (func, operands) =
                (case.pick(&[Func::Add, Func::Mul, Func::Commit]), [0; 2].map(|_| case.pick(&floats)));
            let place = case.pick(&[0, 1, 2, 3, 3, 3, 3]);
            floats.push(if place < 3 { case.load(&places[place]) } else { case.apply(func, Float, &operands) });
        }
        for to in places {
            let value = case.pick(&floats);
            case.program.stores.push(Store { value, to, per_row: false });
        }
        case.check(&Kernel::Map(case.program.clone()), 1e-5);
    }
}
