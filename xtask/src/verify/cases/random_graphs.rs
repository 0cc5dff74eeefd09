//! Seeded random programs, for the plans that nobody thought of.
//!
//! Which tensors are held and which inputs are dropped is random too, since that decides what fuses and what is
//! overwritten. Every step is smooth and keeps its values near 1, so the usual tolerances hold.

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::prelude::*;

const GRAPHS: u64 = 300;
const GPU_GRAPHS: u64 = 32;
const SIZES: [usize; 9] = [1, 2, 3, 4, 5, 6, 8, 12, 33];
const MOST_ELEMENTS: usize = 40_000;

pub fn cases(cases: &mut Cases) {
    for seed in 0..GRAPHS {
        let mut generator = Generator::seed_from_u64(seed);
        let sizes: Vec<usize> = SIZES.sample(&mut generator, 3).copied().collect();
        let mut input = |rank| {
            let shape: Vec<_> = (0..rank).map(|_| sizes[generator.random_range(0..3)]).collect();
            let input = uniform(shape, -1.0, 1.0);
            if generator.random() { input.dropped() } else { input }
        };
        let inputs = vec![input(2), input(3), input(2), input(1)];
        let case = cases.add_many(&format!("random graph: {seed}"), inputs, Box::new(move |x| program(seed, x)));
        case.measured(Measure::Typical(1.0));
        match seed {
            GPU_GRAPHS.. => case.for_the_planner(),
            _ if seed % 4 == 0 => case.also_unfused().values_only(),
            _ if seed % 4 == 1 => case.native_only(),
            _ => case.native_only().values_only(),
        };
    }
}

fn program(seed: u64, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut builder = Builder { generator: Generator::seed_from_u64(!seed), made: inputs.to_vec() };
    let mut held = Vec::new();
    for _ in 0..builder.generator.random_range(8..28) {
        let result = builder.step()?;
        if result.size() <= MOST_ELEMENTS {
            if builder.generator.random_bool(0.25) {
                held.push(result.clone());
            }
            builder.made.push(result);
        }
    }
    held.extend(builder.made.pop());
    Ok(held)
}

struct Builder {
    generator: Generator,
    made: Vec<Tensor>,
}

impl Builder {
    fn below(&mut self, limit: usize) -> usize {
        self.generator.random_range(0..limit)
    }

    /// Mostly the newest tensor, so that chains form.
    fn pick(&mut self) -> Tensor {
        let index = if self.generator.random_bool(0.6) { self.made.len() - 1 } else { self.below(self.made.len()) };
        self.made[index].clone()
    }

    /// An earlier tensor, brought to a shape: by broadcasting if it can be, and else by repeating and cutting.
    fn fitted(&mut self, shape: &[usize]) -> Result<Tensor> {
        let fitting: Vec<_> = self.made.iter().filter_map(|other| other.broadcast_to(shape).ok()).collect();
        if let Some(other) = fitting.choose(&mut self.generator).filter(|_| self.generator.random_bool(0.8)) {
            return Ok(other.clone());
        }
        let (other, size) = (self.pick().flatten()?, shape.iter().product::<usize>());
        other.broadcast_to([size.div_ceil(other.size()), other.size()])?.flatten()?.slice(0, ..size)?.reshape(shape)
    }

    fn step(&mut self) -> Result<Tensor> {
        let x = self.pick();
        let x = if x.rank() == 0 { x.expand_dims(0)? } else { x };
        let axis = self.below(x.rank());
        let size = x.shape()[axis];
        match self.below(20) {
            0 => self.reshape(&x),
            1 => {
                let mut axes: Vec<_> = (0..x.rank()).collect();
                axes.shuffle(&mut self.generator);
                x.permute(axes)
            }
            2 => x.slice_step(axis, self.below(size).., 1 + self.below(2)),
            3 => x.flip(axis),
            4 if x.rank() < 5 => {
                let mut shape = x.shape().to_vec();
                shape.insert(axis, 2 + self.below(3));
                x.expand_dims(axis)?.broadcast_to(shape)
            }
            5 => x.tanh()?.pow(2 + self.below(2) as i32),
            6 => (x.square()? + 0.5)?.pow(-0.3),
            7 | 8 => {
                let (depth, columns) = (x.dim(-1)?, SIZES[self.below(SIZES.len())]);
                let other = match self.below(2) {
                    0 => self.fitted(&[depth, columns])?,
                    _ => self.fitted(&[columns, depth])?.transpose()?,
                };
                x.matmul(&other)? / depth as f32
            }
            9 => x.mean(axis),
            10 => x.mean(Keep(axis))?.sin() - &x,
            11 => x.softmax(-1),
            12 => x.logsumexp(Keep(axis))? * 0.25,
            13 => Tensor::concat([self.fitted(x.shape())?, x], axis),
            14 => {
                let at: Vec<_> = (0..=self.below(6)).map(|_| self.below(size)).collect();
                x.gather(&Tensor::from_vec(at.clone(), [at.len()])?, axis)
            }
            15 => x.cumsum(axis)? / size as f32,
            16 | 17 => self.fitted(x.shape())?.sin() * &x,
            _ => (self.fitted(x.shape())? - &x)? * 0.6,
        }
    }

    fn reshape(&mut self, x: &Tensor) -> Result<Tensor> {
        let (mut left, mut shape) = (x.size(), Vec::new());
        for _ in 0..self.below(3) {
            let divisors: Vec<_> = (1..=left.min(40)).filter(|&size| left.is_multiple_of(size)).collect();
            shape.push(divisors[self.below(divisors.len())]);
            left /= shape[shape.len() - 1];
        }
        shape.insert(0, left);
        x.reshape(shape)
    }
}
