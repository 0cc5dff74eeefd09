//! Which pixels a sliding window pairs, as runs along the last spatial axis.
//!
//! Convolution and pooling make each *result* pixel from the *source* pixels under its taps. The result is cut into
//! sweeps, within which every pixel has the same taps and the sources move evenly.

use std::ops::Range;
use std::sync::Arc;

use tinsmith_graph::window::Window;

/// The most parts that an axis is cut into for the sake of its borders.
const MAX_BORDER_PARTS: usize = 5;

/// Evenly spaced positions along one axis of the result.
struct Axis {
    first: usize,
    step: usize,
    count: usize,
    source_step: usize,
    taps: Vec<Tap>,
}

struct Tap {
    index: usize,
    /// Where it lies at the first position, perhaps outside the source.
    source: isize,
    /// The positions at which it lies inside.
    inside: Range<usize>,
}

impl Axis {
    /// `taps` gives each tap's index, and where it lies at the first position in a source of `size`.
    fn new(
        [first, step, count]: [usize; 3],
        source_step: usize,
        size: usize,
        taps: impl Iterator<Item = (usize, isize)>,
    ) -> Self {
        let reaching = |distance: isize| (distance.max(0) as usize).div_ceil(source_step).min(count);
        let taps = taps.map(|(index, source)| Tap {
            index,
            source,
            inside: reaching(-source)..reaching(size as isize - source),
        });
        Self { first, step, count, source_step, taps: taps.collect() }
    }

    /// The outputs, from the inputs.
    fn forward(window: &Window, axis: usize) -> Self {
        let taps = (0..window.taps[axis])
            .map(|tap| (tap, (tap * window.dilation[axis]) as isize - window.before[axis] as isize));
        Self::new([0, 1, window.output[axis]], window.stride[axis], window.input[axis], taps)
    }

    /// The inputs, from the outputs. Inputs a stride apart meet the same taps, and no others.
    fn backward(window: &Window, axis: usize) -> Vec<Self> {
        let (stride, size) = (window.stride[axis], window.input[axis]);
        let phase = |first: usize| {
            let taps = (0..window.taps[axis]).filter_map(|tap| {
                let distance = (first + window.before[axis]) as isize - (tap * window.dilation[axis]) as isize;
                (distance % stride as isize == 0).then_some((tap, distance / stride as isize))
            });
            Self::new([first, stride, (size - first).div_ceil(stride)], 1, window.output[axis], taps)
        };
        (0..stride.min(size)).map(phase).collect()
    }

    fn without_idle_taps(mut self) -> Self {
        self.taps.retain(|tap| !tap.inside.is_empty());
        self
    }

    /// Cut wherever a tap enters or leaves the source, if that makes few parts and saves a twentieth of the work.
    fn without_padding(self, size: usize) -> Vec<Self> {
        let edges = self.taps.iter().flat_map(|tap| [tap.inside.start, tap.inside.end]);
        let mut cuts: Vec<_> = edges.chain([0, self.count]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let useful: usize = self.taps.iter().map(|tap| tap.inside.len()).sum();
        if cuts.len() > MAX_BORDER_PARTS + 1 || 20 * useful >= 19 * self.count * self.taps.len() {
            return vec![self];
        }
        let part = |cut: &[usize]| {
            let taps = self.taps.iter().map(|tap| (tap.index, tap.source + (cut[0] * self.source_step) as isize));
            Self::new([self.first + cut[0] * self.step, self.step, cut[1] - cut[0]], self.source_step, size, taps)
        };
        cuts.windows(2).map(part).collect()
    }
}

/// A grid of result pixels in every image of the batch. Its *rows* are those pixels, in order.
#[derive(Clone)]
pub(crate) struct Sweep {
    axes: [Arc<Axis>; 3],
    batch: usize,
    /// The spatial sizes of the whole result, of the source and of the window.
    result: [usize; 3],
    source: [usize; 3],
    window: [usize; 3],
}

/// Neighbouring rows of a sweep under one tap.
pub(crate) struct Run {
    /// The tap's number in the sweep.
    pub tap: usize,
    /// Counted from the first row that was asked for.
    pub rows: Range<usize>,
    /// Those of the rows at which the tap lies inside the source.
    pub inside: Range<usize>,
    /// The source pixel at the first of those, counted over the whole batch.
    pub source: usize,
}

impl Sweep {
    /// Every output of the window, with every tap.
    pub fn whole(window: &Window, batch: usize) -> Self {
        let axes = [0, 1, 2].map(|axis| Arc::new(Axis::forward(window, axis)));
        Self { axes, batch, result: window.output, source: window.input, window: window.taps }
    }

    /// Sweeps that cover the outputs once, or the inputs if `backward`, each with only the taps that reach the
    /// source. With `borders`, pixels whose taps hang over the edge may get sweeps of their own.
    pub fn cover(window: &Window, batch: usize, backward: bool, borders: bool) -> Vec<Self> {
        let (result, source) = if backward { (window.input, window.output) } else { (window.output, window.input) };
        let [planes, lines, columns]: [Vec<_>; 3] = [0, 1, 2].map(|axis| {
            let phases = if backward { Axis::backward(window, axis) } else { vec![Axis::forward(window, axis)] };
            let parts = |phase: Axis| if borders { phase.without_padding(source[axis]) } else { vec![phase] };
            phases.into_iter().flat_map(parts).map(Axis::without_idle_taps).map(Arc::new).collect()
        });
        let mut sweeps = Vec::new();
        for plane in &planes {
            for line in &lines {
                let axes = columns.iter().map(|column| [plane, line, column].map(Arc::clone));
                sweeps.extend(axes.map(|axes| Self { axes, batch, result, source, window: window.taps }));
            }
        }
        sweeps
    }

    pub fn rows(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.count).product::<usize>()
    }

    /// The number of taps that count.
    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.taps.len()).product()
    }

    /// The source pixels from one row of a run to the next.
    pub fn source_step(&self) -> usize {
        self.axes[2].source_step
    }

    /// For each tap that counts, its row-major number in the window.
    pub fn window_taps(&self) -> Vec<usize> {
        self.axes.iter().zip(self.window).fold(vec![0], |outer, (axis, size)| {
            outer.iter().flat_map(|outer| axis.taps.iter().map(move |tap| outer * size + tap.index)).collect()
        })
    }

    /// Cuts `rows` where the last axis starts again. Gives each part, counted from the first row, with its first
    /// pixel's image and position along each axis.
    #[inline(always)]
    fn lines(&self, rows: Range<usize>) -> impl Iterator<Item = (Range<usize>, [usize; 4])> {
        let counts = self.axes.each_ref().map(|axis| axis.count);
        let (mut at, mut done) = (digits(rows.start, counts), 0);
        std::iter::from_fn(move || {
            let line = (done..rows.len().min(done + counts[2] - at[3]), at);
            (done, at[3]) = (line.0.end, counts[2] - 1);
            advance(&mut at, counts);
            (!line.0.is_empty()).then_some(line)
        })
    }

    /// Visits each of `rows` under each of `taps`. Each row meets its taps in order.
    #[inline(always)]
    pub fn each_run(&self, rows: Range<usize>, taps: Range<usize>, mut visit: impl FnMut(Run)) {
        if taps.is_empty() {
            return;
        }
        let [planes, lines, columns] = self.axes.each_ref().map(|axis| &**axis);
        let tap_counts = [planes.taps.len(), lines.taps.len(), columns.taps.len()];
        let first_tap = digits(taps.start, tap_counts);
        for (rows, [image, z, y, x]) in self.lines(rows) {
            let mut at = first_tap;
            for tap in taps.clone() {
                let (plane, line, column) = (&planes.taps[at[1]], &lines.taps[at[2]], &columns.taps[at[3]]);
                advance(&mut at, tap_counts);
                let (start, end) = (column.inside.start.max(x), column.inside.end.min(x + rows.len()));
                let (mut inside, mut source) = (rows.start..rows.start, 0);
                if start < end && plane.inside.contains(&z) && line.inside.contains(&y) {
                    let place = |axis: &Axis, tap: &Tap, at| (tap.source + (at * axis.source_step) as isize) as usize;
                    source = image * self.source[0] + place(planes, plane, z);
                    source = source * self.source[1] + place(lines, line, y);
                    source = source * self.source[2] + place(columns, column, start);
                    inside = rows.start + start - x..rows.start + end - x;
                }
                visit(Run { tap, rows: rows.clone(), inside, source });
            }
        }
    }

    /// Cuts `rows` into parts that are neighbours in the result. Gives each, counted from the first row, with its
    /// first pixel in the result.
    pub fn each_place(&self, rows: Range<usize>, mut visit: impl FnMut(Range<usize>, usize)) {
        if self.axes.iter().zip(self.result).all(|(axis, size)| axis.count == size) {
            return visit(0..rows.len(), rows.start);
        }
        let step = self.axes[2].step;
        for (rows, [image, at @ ..]) in self.lines(rows) {
            let first = (0..3).fold(image, |outer, index| {
                outer * self.result[index] + self.axes[index].first + at[index] * self.axes[index].step
            });
            if step == 1 {
                visit(rows, first);
            } else {
                rows.enumerate().for_each(|(index, row)| visit(row..row + 1, first + index * step));
            }
        }
    }
}

/// A row-major index over `[any, sizes..]`, as one for each axis.
#[inline(always)]
fn digits(index: usize, [depth, height, width]: [usize; 3]) -> [usize; 4] {
    let (line, plane) = (index / width, index / width / height);
    [plane / depth, plane % depth, line % height, index % width]
}

#[inline(always)]
fn advance(digits: &mut [usize; 4], sizes: [usize; 3]) {
    for axis in [2, 1, 0] {
        digits[axis + 1] += 1;
        if digits[axis + 1] < sizes[axis] {
            return;
        }
        digits[axis + 1] = 0;
    }
    digits[0] += 1;
}
