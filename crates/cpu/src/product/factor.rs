//! The operands of a product, and packing them into the order in which the inner loop reads them.

use std::mem::MaybeUninit;
use std::ops::Range;

use tinsmith_graph::DType;
use tinsmith_graph::kernel::View;
use tinsmith_graph::layout::displacement;

use super::micro::ROWS;
use crate::frame::{Elements, Frame};
use crate::simd::lanes::LANES;
use crate::simd::{Routine, Simd, Target, transfer};

/// The most of the depth that is packed at a time.
pub(super) const MAX_DEPTH: usize = 384;

/// A part of a factor. Its *lines* are the left factor's rows or the right factor's columns, and its *depth* is the
/// axis that is summed over.
pub(super) struct Part {
    pub batch: usize,
    pub lines: Range<usize>,
    pub depth: Range<usize>,
}

/// Floats at regular strides.
#[derive(Clone, Copy)]
pub(super) struct Strided {
    pub start: *const f32,
    pub by_line: isize,
    pub by_depth: isize,
}

/// One side of a product.
pub(super) trait Factor: Send + Sync {
    /// Where the part lies, if it is in memory as `f32`.
    fn in_place(&self, frame: &Frame<'_>, part: &Part) -> Option<Strided>;

    /// Copies the part to panels of `width` lines, each laid out as `[depth, width]`. What the last panel has beyond
    /// the part's lines may hold anything: it reaches no result.
    ///
    /// # Safety
    /// The frame is the kernel's, the part lies in the factor and is at most [`MAX_DEPTH`] deep, and `out` has room
    /// for the panels and eight floats more.
    unsafe fn pack(&self, frame: &Frame<'_>, part: &Part, width: usize, out: *mut f32);
}

/// The left side of a product, which the inner loop can read at any strides.
pub(super) trait Left: Send + Sync {
    /// Where to read the part, which is copied to `out` unless it can be read where it lies. The strides hold within
    /// each strip of [`ROWS`] lines. The strip that begins at line `n` lies `n` times the second result further on.
    ///
    /// # Safety
    /// As for [`Factor::pack`], with panels of [`ROWS`] lines.
    unsafe fn strips(&self, frame: &Frame<'_>, part: &Part, read_once: bool, out: *mut f32) -> (Strided, isize);
}

impl<F: Factor> Left for F {
    unsafe fn strips(&self, frame: &Frame<'_>, part: &Part, read_once: bool, out: *mut f32) -> (Strided, isize) {
        if let Some(a) = self.in_place(frame, part).filter(|a| read_once || a.by_depth.abs() <= LANES as isize) {
            return (a, a.by_line);
        }
        // SAFETY: as the caller promises.
        unsafe { self.pack(frame, part, ROWS, out) };
        (Strided { start: out, by_line: 1, by_depth: ROWS as isize }, part.depth.len() as isize)
    }
}

/// A batch of matrices with any strides.
pub(super) struct Matrices {
    view: View,
    simd: Simd,
    pub lines: usize,
    pub depth: usize,
    pub by_line: isize,
    pub by_depth: isize,
}

impl Matrices {
    pub fn left(view: &View, simd: Simd) -> Self {
        let last = view.layout.shape.len() - 1;
        Self::new(view, simd, last - 1, last)
    }

    pub fn right(view: &View, simd: Simd) -> Self {
        let last = view.layout.shape.len() - 1;
        Self::new(view, simd, last, last - 1)
    }

    fn new(view: &View, simd: Simd, line_axis: usize, depth_axis: usize) -> Self {
        let (shape, strides) = (&view.layout.shape, &view.layout.strides);
        let (lines, depth) = (shape[line_axis], shape[depth_axis]);
        Self { view: view.clone(), simd, lines, depth, by_line: strides[line_axis], by_depth: strides[depth_axis] }
    }

    pub fn dtype(&self) -> DType {
        self.view.dtype
    }

    /// A part of the depth, as a factor of its own.
    pub fn narrowed(&self, depth: Range<usize>) -> Self {
        let mut view = self.view.clone();
        view.layout.offset = view.layout.offset.wrapping_add_signed(depth.start as isize * self.by_depth);
        Self { view, depth: depth.len(), ..*self }
    }

    pub fn at(&self, frame: &Frame<'_>, batch: usize, line: usize, depth: usize) -> Elements {
        let (layout, axes) = (&self.view.layout, self.view.layout.shape.len() - 2);
        let matrix = displacement(batch, &layout.shape[..axes], &layout.strides[..axes]);
        frame.view(&self.view).offset(matrix + line as isize * self.by_line + depth as isize * self.by_depth)
    }
}

impl Factor for Matrices {
    fn in_place(&self, frame: &Frame<'_>, part: &Part) -> Option<Strided> {
        let first = self.at(frame, part.batch, part.lines.start, part.depth.start);
        (!first.is_narrow()).then_some(Strided {
            start: first.start.cast(),
            by_line: self.by_line,
            by_depth: self.by_depth,
        })
    }

    unsafe fn pack(&self, frame: &Frame<'_>, part: &Part, width: usize, out: *mut f32) {
        let (lines, depth) = (part.lines.len(), part.depth.len());
        let (pack, by_panel) = (self.simd.pick::<Packing>(), width * depth);
        if let Some(from) = self.in_place(frame, part) {
            // SAFETY: as the caller promises.
            return unsafe { pack(&Pack { from, lines, depth, width, by_panel, out }) };
        }
        // Narrow elements are widened a few runs of memory at a time, and packed from there.
        let first = self.at(frame, part.batch, part.lines.start, part.depth.start);
        let mut wide = MaybeUninit::<Runs>::uninit();
        let (start, apart) = (wide.as_mut_ptr().cast::<f32>(), MAX_DEPTH as isize);
        let widen = |line: usize, step: usize, [by_run, along]: [isize; 2], [runs, len]: [usize; 2]| {
            let first = first.offset(line as isize * self.by_line + step as isize * self.by_depth);
            for run in 0..runs {
                let (from, to) = (first.offset(run as isize * by_run), start.wrapping_add(run * MAX_DEPTH));
                if along == 1 {
                    transfer::prefetch(self.simd, from.offset(RUNS as isize * by_run), len);
                }
                // SAFETY: the runs lie in the part, and fit.
                unsafe { transfer::read(self.simd, from, along, to.cast(), len) };
            }
        };
        if self.by_depth == 1 {
            let (from, most) = (Strided { start, by_line: apart, by_depth: 1 }, width.min(RUNS));
            for line in (0..lines).step_by(most) {
                let (lines, out) = (most.min(lines - line), out.wrapping_add(line / width * by_panel + line % width));
                widen(line, 0, [self.by_line, 1], [lines, depth]);
                // SAFETY: these lines have been widened, and lie in one panel.
                unsafe { pack(&Pack { from, lines, depth, width, by_panel, out }) };
            }
            return;
        }
        let (from, most) = (Strided { start, by_line: 1, by_depth: apart }, MAX_DEPTH / width * width);
        for line in (0..lines).step_by(most) {
            for step in (0..depth).step_by(RUNS) {
                let (lines, depth) = (most.min(lines - line), RUNS.min(depth - step));
                let out = out.wrapping_add(line / width * by_panel + step * width);
                widen(line, step, [self.by_depth, self.by_line], [depth, lines]);
                // SAFETY: these steps have been widened, and lie in the panels.
                unsafe { pack(&Pack { from, lines, depth, width, by_panel, out }) };
            }
        }
    }
}

/// As many as are transposed at a time.
const RUNS: usize = 8;

#[repr(C, align(64))]
struct Runs([[f32; MAX_DEPTH]; RUNS]);

/// As for [`Factor::pack`]. `width` is [`ROWS`] or two vectors.
struct Pack {
    from: Strided,
    lines: usize,
    depth: usize,
    width: usize,
    by_panel: usize,
    out: *mut f32,
}

struct Packing;

impl Routine for Packing {
    type Args = Pack;

    #[inline(always)]
    unsafe fn run<T: Target>(&Pack { from, lines, depth, width, by_panel, out }: &Pack) {
        let source = |line: usize, step: usize| {
            from.start.wrapping_offset(line as isize * from.by_line + step as isize * from.by_depth)
        };
        let place = |line: usize, step: usize| out.wrapping_add(line / width * by_panel + step * width + line % width);
        // The lines and the depth that the fast paths cover.
        let (mut done_lines, mut done_depth) = (0, depth);
        // SAFETY: every element that is read lies in the part, and every place in a panel.
        unsafe {
            if from.by_line == 1 {
                let panels = lines / width;
                done_lines = panels * width;
                for step in 0..depth {
                    let (mut from, mut to) = (source(0, step), out.add(step * width));
                    for _ in 0..panels {
                        if width == ROWS {
                            *to.cast::<[f32; ROWS]>() = *from.cast();
                        } else {
                            T::store(to, T::load(from));
                            T::store(to.add(T::WIDTH), T::load(from.add(T::WIDTH)));
                        }
                        (from, to) = (from.wrapping_add(width), to.wrapping_add(by_panel));
                    }
                }
            } else if from.by_depth == 1 && width.is_multiple_of(8) {
                (done_lines, done_depth) = (lines / 8 * 8, depth / 8 * 8);
                for line in (0..done_lines).step_by(8) {
                    let to = place(line, 0);
                    for step in (0..done_depth).step_by(8) {
                        T::transpose(source(line, step), from.by_line, to.add(step * width), width as isize);
                    }
                }
            }
            for line in if done_depth == depth { done_lines } else { 0 }..lines {
                let to = place(line, 0);
                for step in if line < done_lines { done_depth } else { 0 }..depth {
                    *to.add(step * width) = *source(line, step);
                }
            }
        }
    }
}
