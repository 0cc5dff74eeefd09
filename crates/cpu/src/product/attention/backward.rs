//! The backward pass. One task has all that adds to the gradients of one head's keys, so their order is fixed.

use tinsmith_graph::attention::Sizes;

use super::weights::{Slopes, SlopesArgs};
use super::{Carver, KEYS, Matrix, Problem, QUERIES, Tokens, blocks, multiply};
use crate::frame::{Frame, Runnable, Scratch};
use crate::simd::lanes::LANES;

pub(super) struct Backward(pub Problem);

/// A pair is a block's rows and their transpose.
struct Work {
    queries: [Matrix; 2],
    gradients: [Matrix; 2],
    statistics: [Matrix; 2],
    keys: Matrix,
    values: Matrix,
    scores: Matrix,
    slopes: Matrix,
    /// Transposed, for one block.
    query_sums: Matrix,
    /// For all the keys.
    key_sums: Matrix,
    value_sums: Matrix,
}

impl Work {
    fn new(&Sizes { keys, depth, value_depth, .. }: &Sizes, carver: &mut Carver) -> Self {
        let mut pair = |depth| [carver.matrix(QUERIES, depth), carver.matrix(depth, QUERIES)];
        Self {
            queries: pair(depth),
            gradients: pair(value_depth),
            statistics: pair(3),
            keys: carver.matrix(KEYS, depth),
            values: carver.matrix(KEYS, value_depth),
            scores: carver.matrix(KEYS, QUERIES),
            slopes: carver.matrix(KEYS, QUERIES),
            query_sums: carver.matrix(depth, QUERIES),
            key_sums: carver.matrix(keys, depth),
            value_sums: carver.matrix(keys, value_depth),
        }
    }
}

impl Runnable for Backward {
    fn scratch(&self) -> Scratch {
        let mut carver = Carver::new(std::ptr::null_mut());
        Work::new(&self.0.sizes, &mut carver);
        Scratch { shared: 0, per_thread: carver.words }
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let (problem, sizes) = (&self.0, self.0.sizes);
        // SAFETY: the frame is the kernel's, and the scratch memory and these heads' gradients are this task's.
        problem.each_part(frame, sizes.batch * sizes.kv_heads, &|part, scratch| unsafe {
            let work = Work::new(&sizes, &mut Carver::new(scratch));
            let keys = Tokens { batch: part / sizes.kv_heads, head: part % sizes.kv_heads, range: 0..sizes.keys };
            work.key_sums.clear(sizes.keys);
            work.value_sums.clear(sizes.keys);
            for head in keys.head * sizes.group()..(keys.head + 1) * sizes.group() {
                for range in blocks(sizes.queries, QUERIES) {
                    self.block(frame, &Tokens { batch: keys.batch, head, range }, &work);
                }
            }
            problem.write(frame, 1, &problem.inputs[1].layout.shape, &keys, work.key_sums);
            problem.write(frame, 2, &problem.inputs[2].layout.shape, &keys, work.value_sums);
        });
    }
}

impl Backward {
    /// Writes these queries' gradients, and adds their share to the keys' and the values'.
    unsafe fn block(&self, frame: &Frame<'_>, queries: &Tokens, work: &Work) {
        let (problem, &Work { scores, slopes, query_sums, .. }) = (&self.0, work);
        let (Sizes { depth, value_depth, .. }, count) = (problem.sizes, queries.range.len());
        // SAFETY: the frame is the kernel's.
        let scalars = unsafe { problem.scalars(frame) };
        // SAFETY: each matrix was made for the largest block that is put in it.
        unsafe {
            for (input, pair) in [(0, work.queries), (3, work.gradients), (4, work.statistics)] {
                problem.read_transposed(frame, input, queries, pair);
            }
            query_sums.clear(depth);
            for keys in problem.keys_for(queries, &scalars) {
                let height = keys.range.len();
                problem.read(frame, 1, &keys, work.keys);
                problem.read(frame, 2, &keys, work.values);
                multiply(problem.simd, work.keys.plain(), work.queries[1], scores, [height, depth, count], false);
                multiply(
                    problem.simd,
                    work.values.plain(),
                    work.gradients[1],
                    slopes,
                    [height, value_depth, count],
                    false,
                );
                problem.hide(frame, queries, &keys, scalars.offset, scores);
                let (groups, dropout) = (count.div_ceil(LANES), problem.dropout(queries, &keys, scalars));
                let statistics = work.statistics[1];
                problem.simd.pick::<Slopes>()(&SlopesArgs { scores, slopes, height, groups, statistics, dropout });

                let [key_sums, value_sums] = [work.key_sums, work.value_sums].map(|x| x.rows_from(keys.range.start));
                multiply(
                    problem.simd,
                    scores.plain(),
                    work.gradients[0],
                    value_sums,
                    [height, count, value_depth],
                    true,
                );
                multiply(problem.simd, slopes.plain(), work.queries[0], key_sums, [height, count, depth], true);
                multiply(problem.simd, work.keys.transposed(), slopes, query_sums, [depth, height, count], true);
            }
            query_sums.transpose_to(work.queries[0], [depth, count]);
            problem.write(frame, 0, &problem.inputs[0].layout.shape, queries, work.queries[0]);
        }
    }
}
