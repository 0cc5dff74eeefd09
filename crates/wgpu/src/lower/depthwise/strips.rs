//! The usual depthwise convolutions. A thread takes a *strip* of neighbouring pixels of a line, which share its loads.
//! The window's width and its stride along the line are part of the shader, since the strip is unrolled.

use std::collections::BTreeSet;
use std::fmt::Write;

use tinsmith_graph::kernel::{Program, View};
use tinsmith_graph::window::{Conv, Direction, Window};
use tinsmith_shaders::{DEPTHWISE_STRIPS, DEPTHWISE_STRIPS_FILTER};

use super::{image, partial_sums};
use crate::lower::expr::{Indices, Writer, work};
use crate::lower::shader::ACCESS_WORK;
use crate::lower::window::{Channels, geometry};
use crate::lower::{Lowered, THREADS};

const MOST_TAPS: usize = 7;
const MOST_STRIDE: usize = 2;
/// The most lines of taps. For the filter's gradient, a workgroup has threads for each.
const MOST_LINES: usize = 25;
/// The pixels in a strip.
const LENGTHS: [usize; 5] = [4, 5, 6, 7, 8];
/// The most pixels that a strip loads from one line, each of which takes four registers.
const MOST_LOADS: usize = 14;
/// The most threads that take neighbouring channels: a cache line. The others share that line's pixels in the cache.
const MOST_LANES: usize = 8;
/// The strips that a thread sums: enough to pay for adding up the workgroup, and few enough to stay accurate.
const STRIPS_EACH: [usize; 2] = [2, 128];

pub(crate) fn goes_in_strips(direction: Direction, conv: &Conv) -> bool {
    let Window { taps, stride, dilation, .. } = conv.window;
    let is_small = taps[2] <= MOST_TAPS && taps[0] * taps[1] <= MOST_LINES && stride[2] <= MOST_STRIDE;
    let sums_channels = direction == Direction::Image && conv.out_channels > conv.groups;
    is_small && dilation == [1; 3] && conv.out_channels.is_multiple_of(4) && !sums_channels
}

/// How the lines of one of the two images are cut into strips, and which pixels of the other each strip meets.
struct Strips {
    length: usize,
    /// In a line.
    count: usize,
    /// How far the first starts before the line.
    early: usize,
    /// Where the first pixel that the first strip meets lies, which may be before its line, and how far on the next's.
    start: isize,
    advance: usize,
    /// Each product: the place in the strip, the tap, and the place among the pixels that it meets.
    terms: Vec<[usize; 3]>,
}

impl Strips {
    /// `backward` cuts up the window's inputs. Then every strip starts at the same phase of the stride.
    fn new(window: &Window, backward: bool, length: usize) -> Self {
        let (taps, stride, before) = (window.taps[2], window.stride[2], window.before[2]);
        let pairs = (0..length).flat_map(|pixel| (0..taps).map(move |tap| (pixel, tap)));
        if !backward {
            let terms = pairs.map(|(pixel, tap)| [pixel, tap, pixel * stride + tap]).collect();
            let (count, start) = (window.output[2].div_ceil(length), -(before as isize));
            return Self { length, count, early: 0, start, advance: length * stride, terms };
        }
        let (early, back) = (before % stride, (taps - 1) / stride);
        let pairs = pairs.filter(|(pixel, tap)| pixel % stride == tap % stride);
        let terms = pairs.map(|(pixel, tap)| [pixel, tap, back + pixel / stride - tap / stride]).collect();
        let (count, start) = ((window.input[2] + early).div_ceil(length), (before / stride) as isize - back as isize);
        Self { length, count, early, start, advance: length / stride, terms }
    }

    /// Those that load the least, among the ones that are at least `wanted` to a line if any are.
    fn best(window: &Window, backward: bool, wanted: usize) -> Self {
        let lengths = LENGTHS.into_iter().filter(|length| !backward || length.is_multiple_of(window.stride[2]));
        let all = lengths.map(|length| Self::new(window, backward, length));
        let cost = |it: &Self| {
            let loads = it.sources().len();
            (loads > MOST_LOADS, wanted.saturating_sub(it.count), it.count * (loads + window.taps[2] + it.length))
        };
        all.min_by_key(cost).expect("the shortest suits every stride")
    }

    fn sources(&self) -> BTreeSet<usize> {
        self.terms.iter().map(|term| term[2]).collect()
    }

    fn loads(&self) -> String {
        self.sources().iter().map(|at| format!("let source{at} = source(line, start + {at}u, column);\n")).collect()
    }
}

/// The threads that take neighbouring channels, and the number of such blocks.
fn blocks_of(channels: usize) -> [usize; 2] {
    let blocks = (channels / 4).div_ceil(MOST_LANES);
    [(channels / 4).div_ceil(blocks), blocks]
}

pub(super) fn lower(
    lowered: &mut Lowered<'_>,
    direction: Direction,
    conv: &Conv,
    [a, b]: [&View; 2],
    program: &Program,
) {
    let (window, backward, channels) = (&conv.window, direction == Direction::Image, Channels::new(conv.out_channels));
    let (result, source, sizes) =
        if backward { ("input", "output", window.input) } else { ("output", "input", window.output) };
    let [lanes, blocks] = blocks_of(channels.count);
    let across = conv.batch * sizes[0] * sizes[1] * blocks * lanes;
    let strips = Strips::best(window, backward, lowered.target.tuning.busy_threads() / 4 / across);

    let mut shader = lowered.shader();
    let [mut declare, mut products, mut finish] = [const { String::new() }; 3];
    for pixel in 0..strips.length {
        _ = writeln!(declare, "var sum{pixel} = vec4<f32>();");
        _ = writeln!(finish, "finish(line, first + {pixel}u, column, sum{pixel});");
    }
    for tap in 0..window.taps[2] {
        _ = writeln!(products, "let weight{tap} = weight(first_tap + {tap}u, column);");
    }
    for [pixel, tap, at] in &strips.terms {
        _ = writeln!(products, "sum{pixel} = fma(source{at}, weight{tap}, sum{pixel});");
    }
    let loads = [image(&mut shader, conv, a, channels), channels.load(&mut shader, b, "tap")];
    let mut writer = Writer::new(program, Indices::Grouped(["batch", "row", "column"]), Some(2));
    let values: String = (0..program.instrs.len()).map(|reg| writer.define(&mut shader, reg)).collect();
    let stores: String = program.stores.iter().map(|store| writer.store(&mut shader, store)).collect();
    let (geometry, threads) = (geometry(&mut shader, window), across * strips.count);
    let sizes = [threads, channels.count, lanes, blocks, strips.count, strips.early, strips.start as usize];
    let sizes = sizes.map(|size| shader.param(size));
    shader.kernel(
        &format!("depthwise{}.strips{}", if backward { ".image" } else { "" }, strips.length),
        threads.div_ceil(THREADS),
        (4 * threads)
            .saturating_mul(ACCESS_WORK * strips.length + 8 * strips.terms.len() * window.tap_count() / window.taps[2])
            .saturating_add(work(program)),
        DEPTHWISE_STRIPS,
        &[
            ("window", &geometry),
            ("count", &sizes[0]),
            ("channels", &sizes[1]),
            ("lanes", &sizes[2]),
            ("blocks", &sizes[3]),
            ("strips", &sizes[4]),
            ("early", &sizes[5]),
            ("start", &sizes[6]),
            ("length", &strips.length),
            ("advance", &strips.advance),
            ("result", &result),
            ("source", &source),
            ("backward", &backward),
            ("load_source", &loads[0]),
            ("load_weight", &loads[1]),
            ("declare", &declare),
            ("loads", &strips.loads()),
            ("products", &products),
            ("finish", &finish),
            ("values", &values),
            ("stores", &stores),
        ],
    );
    lowered.push(shader);
}

/// The filter's sums over each share of the strips, as `[shares, taps, channels]`.
pub(super) fn sum_shares(lowered: &mut Lowered<'_>, conv: &Conv, source: &View, response: &View) -> View {
    let (window, channels, strips) =
        (&conv.window, Channels::new(conv.out_channels), Strips::best(&conv.window, false, 0));
    let ([lanes, blocks], lines) = (blocks_of(channels.count), window.taps[0] * window.taps[1]);
    let (slices, count) = (THREADS / (lanes * lines), conv.batch * window.output[0] * window.output[1] * strips.count);
    let each = (count * blocks * THREADS).div_ceil(slices * lowered.target.tuning.busy_threads());
    let share = slices * each.clamp(STRIPS_EACH[0], STRIPS_EACH[1]);
    let partials = partial_sums(lowered, conv, count.div_ceil(share));

    let mut shader = lowered.shader();
    let [mut declare, mut products, mut keep] = [const { String::new() }; 3];
    for tap in 0..window.taps[2] {
        _ = writeln!(declare, "var sum{tap} = vec4<f32>();");
        _ = writeln!(keep, "keep(thread, first_tap + {tap}u, column, sum{tap});");
    }
    for pixel in 0..strips.length {
        _ = writeln!(products, "let slope{pixel} = slope(own_line, first + {pixel}u, column);");
    }
    for [pixel, tap, at] in &strips.terms {
        _ = writeln!(products, "sum{tap} = fma(source{at}, slope{pixel}, sum{tap});");
    }
    let loads = [image(&mut shader, conv, source, channels), channels.load(&mut shader, response, "pixel")];
    let (store, geometry) = (channels.store(&mut shader, &partials, "tap", "total"), geometry(&mut shader, window));
    let sizes = [count, channels.count, lanes, blocks, strips.count, share, slices].map(|size| shader.param(size));
    shader.kernel(
        &format!("depthwise.filter.strips{}", strips.length),
        count.div_ceil(share) * blocks,
        (count * channels.count).saturating_mul(2 * ACCESS_WORK * strips.length + 8 * strips.terms.len() * lines),
        DEPTHWISE_STRIPS_FILTER,
        &[
            ("window", &geometry),
            ("count", &sizes[0]),
            ("channels", &sizes[1]),
            ("lanes", &sizes[2]),
            ("blocks", &sizes[3]),
            ("strips", &sizes[4]),
            ("share", &sizes[5]),
            ("slices", &sizes[6]),
            ("length", &strips.length),
            ("load_source", &loads[0]),
            ("load_slope", &loads[1]),
            ("store", &store),
            ("declare", &declare),
            ("loads", &strips.loads()),
            ("products", &products),
            ("keep", &keep),
        ],
    );
    lowered.push(shader);
    partials
}
