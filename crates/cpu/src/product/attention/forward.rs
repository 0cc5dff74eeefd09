//! The forward pass: each block of queries goes through the keys once, rescaling its sums as their maximum grows.

use tinsmith_graph::attention::Sizes;

use super::weights::{Soften, SoftenArgs};
use super::{Carver, KEYS, Matrix, Problem, QUERIES, Tokens, multiply};
use crate::frame::{Frame, Runnable, Scratch};
use crate::simd::lanes::LANES;

pub(super) struct Forward(pub Problem);

struct Work {
    /// Any operand's rows, on their way in or out.
    rows: Matrix,
    queries: Matrix,
    scores: Matrix,
    sums: Matrix,
    /// Two rows: the largest product so far, and the sum of the powers.
    running: Matrix,
}

impl Work {
    fn new(sizes: &Sizes, carver: &mut Carver) -> Self {
        Self {
            rows: carver.matrix(KEYS.max(QUERIES), sizes.depth.max(sizes.value_depth)),
            queries: carver.matrix(sizes.depth, QUERIES),
            scores: carver.matrix(KEYS, QUERIES),
            sums: carver.matrix(sizes.value_depth, QUERIES),
            running: carver.matrix(2, QUERIES),
        }
    }
}

impl Runnable for Forward {
    fn scratch(&self) -> Scratch {
        let mut carver = Carver::new(std::ptr::null_mut());
        Work::new(&self.0.sizes, &mut carver);
        Scratch { shared: 0, per_thread: carver.words }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let Sizes { batch, queries, heads, .. } = self.0.sizes;
        let blocks = queries.div_ceil(QUERIES);
        self.0.each_part(frame, batch * heads * blocks, &|part, scratch| {
            // Later queries see more keys, so they go first.
            let (line, first) = (part / blocks, (blocks - 1 - part % blocks) * QUERIES);
            let tokens = Tokens { batch: line / heads, head: line % heads, range: first..queries.min(first + QUERIES) };
            // SAFETY: the frame is the kernel's, and the scratch memory and these queries' results are this task's.
            unsafe { self.attend(frame, &tokens, &Work::new(&self.0.sizes, &mut Carver::new(scratch))) };
        });
    }
}

impl Forward {
    unsafe fn attend(&self, frame: &Frame<'_>, queries: &Tokens, work: &Work) {
        let (problem, &Work { rows, scores, sums, running, .. }) = (&self.0, work);
        let (sizes @ Sizes { depth, value_depth, .. }, count) = (problem.sizes, queries.range.len());
        // SAFETY: the frame is the kernel's.
        let scalars = unsafe { problem.scalars(frame) };
        // SAFETY: each matrix was made for the largest block that is put in it.
        unsafe {
            problem.read_transposed(frame, 0, queries, [rows, work.queries]);
            sums.clear(value_depth);
            running.clear(2);
            std::slice::from_raw_parts_mut(running.start, QUERIES).fill(f32::MIN);
            for keys in problem.keys_for(queries, &scalars) {
                let height = keys.range.len();
                problem.read(frame, 1, &keys, rows);
                multiply(problem.simd, rows.plain(), work.queries, scores, [height, depth, count], false);
                problem.hide(frame, queries, &keys, scalars.offset, scores);
                let (groups, dropout) = (count.div_ceil(LANES), problem.dropout(queries, &keys, scalars));
                problem.simd.pick::<Soften>()(&SoftenArgs {
                    scores,
                    height,
                    groups,
                    running,
                    sums,
                    value_depth,
                    dropout,
                });
                problem.read(frame, 2, &keys, rows);
                multiply(problem.simd, rows.transposed(), scores, sums, [value_depth, height, count], true);
            }

            sums.transpose_to(rows, [value_depth, count]);
            for query in 0..count {
                let total = running.at(1, query);
                *total = if *total == 0.0 { 0.0 } else { 1.0 / *total };
                let factor = *total * scalars.gain();
                std::slice::from_raw_parts_mut(rows.at(query, 0), value_depth).iter_mut().for_each(|x| *x *= factor);
            }
            problem.write(frame, 0, &sizes.result(), queries, rows);
            running.transpose_to(rows, [2, count]);
            problem.write(frame, 1, &[sizes.batch, sizes.queries, sizes.heads, 2], queries, rows);
        }
    }
}
