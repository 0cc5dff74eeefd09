//! Large products of `f32`s by a CBLAS: Accelerate on macOS, which alone reaches Apple's matrix units, or OpenBLAS.
//!
//! The library has threads of its own, so only the calling thread calls it. Ours then run the epilogue on each block
//! of results while it is in the cache. The blocks depend on the shapes alone.

use std::ffi::c_int;

use super::factor::Matrices;
use crate::backend::Engine;
use crate::frame::{Frame, Runnable, Scratch};
use crate::program::{Epilogue, Tasks, Tile};
use crate::simd::Simd;

#[cfg_attr(target_os = "macos", link(name = "Accelerate", kind = "framework"))]
#[cfg_attr(not(target_os = "macos"), link(name = "openblas"))]
unsafe extern "C" {
    fn cblas_sgemm(
        order: c_int,
        a_form: c_int,
        b_form: c_int,
        m: c_int,
        n: c_int,
        k: c_int,
        alpha: f32,
        a: *const f32,
        a_stride: c_int,
        b: *const f32,
        b_stride: c_int,
        beta: f32,
        c: *mut f32,
        c_stride: c_int,
    );
}

const NAME: &str = if cfg!(target_os = "macos") { "Accelerate" } else { "OpenBLAS" };
const ROW_MAJOR: c_int = 101;
const AS_IT_IS: c_int = 111;
const TRANSPOSED: c_int = 112;

/// A product is worth a call if it has this many multiply-adds, and no side thinner than a matrix unit's tile.
const MIN_WORK: usize = 1 << 20;
const MIN_SIDE: usize = 16;
/// A block of results takes at most 4 MiB.
const MAX_RESULTS: usize = 1 << 20;
const MAX_COLUMNS: usize = 2048;

pub(super) struct Blas {
    a: Matrices,
    b: Matrices,
    /// For each factor, its form and its stride, in the library's terms.
    forms: [(c_int, c_int); 2],
    batches: usize,
    /// The size of a block.
    rows: usize,
    columns: usize,
    epilogue: Epilogue,
}

impl Blas {
    /// How the library would take the factors, if it can and that should pay. Portable code does without it.
    pub fn forms(a: &Matrices, b: &Matrices, engine: &Engine) -> Option<[(c_int, c_int); 2]> {
        let is_large =
            a.lines.min(b.lines).min(a.depth) >= MIN_SIDE && (a.lines * b.lines).saturating_mul(a.depth) >= MIN_WORK;
        if !is_large || a.dtype().is_narrow() || b.dtype().is_narrow() || engine.simd == Simd::Portable {
            return None;
        }
        Some([form([a.lines, a.depth], [a.by_line, a.by_depth])?, form([b.depth, b.lines], [b.by_depth, b.by_line])?])
    }

    pub fn new(a: Matrices, b: Matrices, forms: [(c_int, c_int); 2], batches: usize, epilogue: Epilogue) -> Self {
        let evenly = |size: usize, most: usize| size.div_ceil(size.div_ceil(most));
        let columns = evenly(b.lines, MAX_COLUMNS);
        Self { rows: evenly(a.lines, MAX_RESULTS / columns), columns, a, b, forms, batches, epilogue }
    }

    /// # Safety
    /// The frame is the kernel's, and the block lies in the result and is no larger than `self`'s.
    unsafe fn block(&self, frame: &Frame<'_>, block: &Tile) {
        let Tile { batch, row, rows, column, columns } = *block;
        // SAFETY: no task is running, so the first thread's scratch memory is free.
        let direct = unsafe { self.epilogue.start(frame, frame.per_thread.0) }.destination(block);
        let direct = direct.filter(|&(_, stride)| stride >= columns);
        let (out, stride) = direct.unwrap_or((frame.shared.cast(), columns));
        let (a, b) = (self.a.at(frame, batch, row, 0).start.cast(), self.b.at(frame, batch, column, 0).start.cast());
        let [(a_form, a_stride), (b_form, b_stride)] = self.forms;
        // Every size and stride is within one buffer, which has at most `i32::MAX` elements.
        let [m, n, k, c_stride] = [rows, columns, self.a.depth, stride].map(|size| size as c_int);
        // SAFETY: the factors are floats in these forms, and `out` has room for the block, apart from both.
        unsafe { cblas_sgemm(ROW_MAJOR, a_form, b_form, m, n, k, 1.0, a, a_stride, b, b_stride, 0.0, out, c_stride) };
        if direct.is_some() {
            return;
        }
        let tasks = Tasks::new(rows, columns * self.epilogue.cost(), frame.threads.count());
        // SAFETY: each task has its own rows of the block, which is complete.
        frame.each_task(tasks.count, &|task, scratch| unsafe {
            let own = tasks.units(task);
            let part = Tile { row: row + own.start, rows: own.len(), ..*block };
            self.epilogue.start(frame, scratch).finish(&part, frame.shared.add(own.start * columns).cast(), columns);
        });
    }
}

/// A matrix's form and stride, unless it skips, repeats, overlaps or runs backwards.
fn form([rows, columns]: [usize; 2], strides: [isize; 2]) -> Option<(c_int, c_int)> {
    match strides {
        [stride, 1] if stride >= columns as isize => Some((AS_IT_IS, stride.try_into().ok()?)),
        [1, stride] if stride >= rows as isize => Some((TRANSPOSED, stride.try_into().ok()?)),
        _ => None,
    }
}

impl Runnable for Blas {
    fn scratch(&self) -> Scratch {
        Scratch { shared: self.rows * self.columns, per_thread: self.epilogue.words() }
    }

    fn variant(&self) -> &'static str {
        NAME
    }

    unsafe fn run(&self, frame: &Frame<'_>) {
        let (m, n) = (self.a.lines, self.b.lines);
        for batch in 0..self.batches {
            for row in (0..m).step_by(self.rows) {
                for column in (0..n).step_by(self.columns) {
                    let (rows, columns) = (self.rows.min(m - row), self.columns.min(n - column));
                    // SAFETY: the frame is the kernel's, and the block lies in the result.
                    unsafe { self.block(frame, &Tile { batch, row, rows, column, columns }) };
                }
            }
        }
    }
}
