//! An image and a filter as the factors of a matrix product, whose batches are the groups.

use std::ops::Range;

use tinsmith_graph::kernel::View;
use tinsmith_graph::layout::Layout;
use tinsmith_graph::window::Conv;

use crate::frame::Frame;
use crate::product::factor::{Factor, Left, Matrices, Part, Strided};
use crate::simd::{Routine, Simd, Target};
use crate::sweep::Sweep;
use crate::widened::Widened;

/// What lies under the window at each row of a sweep: for each tap, one group's channels.
pub(super) struct Patches {
    pub source: Widened,
    pub sweep: Sweep,
    /// The source's channels, and those in a group.
    pub channels: usize,
    pub group: usize,
    /// If the rows are what is summed over, the first of them.
    pub summed_from: Option<usize>,
    pub simd: Simd,
}

impl Left for Patches {
    unsafe fn strips(&self, frame: &Frame<'_>, part: &Part, _: bool, out: *mut f32) -> (Strided, isize) {
        let (rows, elements) = match self.summed_from {
            Some(first) => (first + part.depth.start..first + part.depth.end, part.lines.clone()),
            None => (part.lines.clone(), part.depth.clone()),
        };
        let (source, len) = (self.source.start(frame).wrapping_add(part.batch * self.group), elements.len() as isize);
        // SAFETY: as the caller promises.
        unsafe { self.simd.pick::<Gathering>()(&Gather { patches: self, source, rows, elements, out }) };
        let (by_line, by_depth) = if self.summed_from.is_some() { (1, len) } else { (len, 1) };
        (Strided { start: out, by_line, by_depth }, by_line)
    }
}

/// Copies some elements of some patches to `out`, patch after patch.
struct Gather {
    patches: *const Patches,
    source: *const f32,
    rows: Range<usize>,
    elements: Range<usize>,
    out: *mut f32,
}

struct Gathering;

impl Routine for Gathering {
    type Args = Gather;

    #[inline(always)]
    unsafe fn run<T: Target>(&Gather { patches, source, ref rows, ref elements, out }: &Gather) {
        // SAFETY: the runs lie in the source, and `out` has room for the rows.
        unsafe {
            let &Patches { ref sweep, channels, group, .. } = &*patches;
            let (by_pixel, by_row) = (sweep.source_step() * channels, elements.len());
            sweep.each_run(
                rows.clone(),
                elements.start / group..elements.end.div_ceil(group),
                #[inline(always)]
                |run| {
                    let first = elements.start.max(run.tap * group);
                    let len = elements.end.min((run.tap + 1) * group) - first;
                    let to = |row: usize| out.wrapping_add(row * by_row + first - elements.start);
                    for row in (run.rows.start..run.inside.start).chain(run.inside.end..run.rows.end) {
                        to(row).write_bytes(0, len);
                    }
                    let from = source.wrapping_add(run.source * channels + first - run.tap * group);
                    copy((from, by_pixel), (to(run.inside.start), by_row), run.inside.len(), len);
                },
            );
        }
    }
}

/// Copies `count` rows of `len` floats, with a stride on each side. They are too short to pay for a call each.
#[inline(always)]
unsafe fn copy(from: (*const f32, usize), to: (*mut f32, usize), count: usize, len: usize) {
    // SAFETY: the caller passes such rows, and no piece is longer than a row.
    unsafe {
        match len {
            32.. => copy_in_pieces::<32>(from, to, count, len),
            16.. => copy_in_pieces::<16>(from, to, count, len),
            8.. => copy_in_pieces::<8>(from, to, count, len),
            4.. => copy_in_pieces::<4>(from, to, count, len),
            2.. => copy_in_pieces::<2>(from, to, count, len),
            _ => copy_in_pieces::<1>(from, to, count, len),
        }
    }
}

/// The last piece of a row may overlap the one before.
#[inline(always)]
unsafe fn copy_in_pieces<const N: usize>(from: (*const f32, usize), to: (*mut f32, usize), count: usize, len: usize) {
    for at in (0..len).step_by(N).map(|at| at.min(len - N)) {
        for row in 0..count {
            // SAFETY: the caller passes rows of at least `N`.
            unsafe { *to.0.add(row * to.1 + at).cast::<[f32; N]>() = *from.0.add(row * from.1 + at).cast() };
        }
    }
}

/// The filter's taps that a sweep uses, one below another.
pub(super) struct Weights {
    /// One for each group and tap of the window.
    matrices: Matrices,
    window_taps: usize,
    taps: Vec<usize>,
}

impl Weights {
    /// The depth of each tap is a group's input channels, or its output channels if `backward`.
    pub fn new(conv: &Conv, filter: &View, sweep: &Sweep, backward: bool, simd: Simd) -> Self {
        let (ins, outs) = (conv.in_channels / conv.groups, conv.out_channels / conv.groups);
        let (window_taps, by_input) = (conv.window.tap_count(), conv.out_channels);
        let layout = Layout {
            shape: [conv.groups, window_taps, ins, outs].into(),
            strides: [outs, ins * by_input, by_input, 1].map(|stride| stride as isize).into(),
            offset: filter.layout.offset,
        };
        let view = View { layout, ..filter.clone() };
        let matrices = if backward { Matrices::left(&view, simd) } else { Matrices::right(&view, simd) };
        Self { matrices, window_taps, taps: sweep.window_taps() }
    }
}

impl Factor for Weights {
    fn in_place(&self, _: &Frame<'_>, _: &Part) -> Option<Strided> {
        None
    }

    unsafe fn pack(&self, frame: &Frame<'_>, part: &Part, width: usize, out: *mut f32) {
        let (each, depth) = (self.matrices.depth, &part.depth);
        for line in part.lines.clone().step_by(width) {
            for tap in depth.start / each..depth.end.div_ceil(each) {
                let (start, end) = (depth.start.max(tap * each), depth.end.min((tap + 1) * each));
                let piece = Part {
                    batch: part.batch * self.window_taps + self.taps[tap],
                    lines: line..part.lines.end.min(line + width),
                    depth: start - tap * each..end - tap * each,
                };
                let at = (line - part.lines.start) * depth.len() + (start - depth.start) * width;
                // SAFETY: the piece lies in one matrix and one panel. Whatever it writes past its end, the next mends.
                unsafe { self.matrices.pack(frame, &piece, width, out.add(at)) };
            }
        }
    }
}
