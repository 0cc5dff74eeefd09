//! The forward pass for a few queries, which would leave most lanes of a block idle. Each is taken alone.

use std::slice::{from_raw_parts, from_raw_parts_mut};

use tinsmith_graph::attention::{Sizes, draw};

use super::weights::power;
use super::{Carver, KEYS, Matrix, Problem, Tokens, multiply};
use crate::frame::{Frame, Runnable, Scratch};
use crate::simd::{Routine, Target};

/// The multiplications that are worth a task. Each takes a number from memory, which a block of queries would share.
const TASK_WORK: usize = 1 << 15;

pub(super) struct Single(pub Problem);

/// A block of keys or of values, and a row each for the query, its scores and its result.
fn carve(&Sizes { keys, depth, value_depth, .. }: &Sizes, carver: &mut Carver) -> [Matrix; 4] {
    [(KEYS, depth.max(value_depth)), (1, depth), (1, keys), (1, value_depth)]
        .map(|(rows, columns)| carver.matrix(rows, columns))
}

impl Runnable for Single {
    fn scratch(&self) -> Scratch {
        let mut carver = Carver::new(std::ptr::null_mut());
        carve(&self.0.sizes, &mut carver);
        Scratch { shared: 0, per_thread: carver.words }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let Sizes { batch, queries, heads, .. } = self.0.sizes;
        let rows = batch * heads * queries;
        let tasks = (self.0.work() / TASK_WORK).clamp(1, rows).min(8 * frame.threads.count());
        // Neighbouring heads may have the same keys, so they go to the same thread.
        frame.each_task(tasks, &|task, scratch| {
            for row in task * rows / tasks..(task + 1) * rows / tasks {
                let (line, query) = (row / queries, row % queries);
                let token = Tokens { batch: line / heads, head: line % heads, range: query..query + 1 };
                // SAFETY: the frame is the kernel's, and the scratch memory and this query's results are this task's.
                unsafe { self.attend(frame, row, &token, carve(&self.0.sizes, &mut Carver::new(scratch))) };
            }
        });
    }
}

impl Single {
    unsafe fn attend(&self, frame: &Frame<'_>, row: usize, token: &Tokens, [rows, query, scores, sums]: [Matrix; 4]) {
        let (problem, sizes) = (&self.0, self.0.sizes);
        // SAFETY: the frame is the kernel's.
        let scalars = unsafe { problem.scalars(frame) };
        let column_for = |keys: &Tokens| Matrix { start: scores.at(0, keys.range.start), stride: 1 };
        // SAFETY: each matrix was made for the most that is put in it.
        unsafe {
            problem.read(frame, 0, token, query);
            let mut seen = 0;
            for keys in problem.keys_for(token, &scalars) {
                let rows = problem.rows(frame, 1, &keys, rows);
                problem.simd.pick::<Dots>()(&(rows, query, column_for(&keys), [keys.range.len(), sizes.depth]));
                // One query's keys end where it can see no further.
                if problem.mask.is_some() {
                    problem.hide(frame, token, &keys, scalars.offset, column_for(&keys));
                }
                seen = keys.range.end;
            }
            let most = from_raw_parts(scores.start, seen).iter().copied().fold(f32::MIN, f32::max);
            problem.simd.pick::<Powers>()(&(scores.start, seen, most, scalars.scale));
            let weights = from_raw_parts_mut(scores.start, seen);
            let total: f64 = weights.iter().copied().map(f64::from).sum();
            let inverse = if total == 0.0 { 0.0 } else { total.recip() as f32 };
            for (key, weight) in weights.iter_mut().enumerate() {
                let dropped = scalars.rate > 0.0 && draw(row as u32, key as u32, scalars.random_keys) < scalars.rate;
                *weight *= if dropped { 0.0 } else { inverse * scalars.gain() };
            }

            sums.clear(1);
            for keys in problem.keys_for(token, &scalars) {
                let rows = problem.rows(frame, 2, &keys, rows);
                let sizes = [1, keys.range.len(), sizes.value_depth];
                multiply(problem.simd, column_for(&keys).transposed(), rows, sums, sizes, true);
            }
            problem.write(frame, 0, &sizes.result(), token, sums);
            sums.start.cast::<[f32; 2]>().write([most, inverse]);
            problem.write(frame, 1, &[sizes.batch, sizes.queries, sizes.heads, 2], token, sums);
        }
    }
}

/// `(keys, query, scores, [count, depth])`: each key's product with the query.
struct Dots;

impl Routine for Dots {
    type Args = (Matrix, Matrix, Matrix, [usize; 2]);

    #[inline(always)]
    unsafe fn run<T: Target>(&(keys, query, scores, [count, depth]): &Self::Args) {
        let whole = depth / T::WIDTH * T::WIDTH;
        for key in 0..count {
            // SAFETY: the matrices have these sizes.
            unsafe {
                let mut sums = T::splat(0.0);
                for at in (0..whole).step_by(T::WIDTH) {
                    sums = T::mul_add(T::load(keys.at(key, at)), T::load(query.at(0, at)), sums);
                }
                let rest = (whole..depth).map(|at| *keys.at(key, at) * *query.at(0, at));
                *scores.at(key, 0) = T::sum(sums) + rest.sum::<f32>();
            }
        }
    }
}

/// `(scores, count, most, scale)`: turns the scores into powers.
struct Powers;

impl Routine for Powers {
    type Args = (*mut f32, usize, f32, f32);

    #[inline(always)]
    unsafe fn run<T: Target>(&(scores, count, most, scale): &Self::Args) {
        // SAFETY: there are this many scores.
        for score in unsafe { from_raw_parts_mut(scores, count) } {
            *score = power::<T>(*score, most, scale);
        }
    }
}
