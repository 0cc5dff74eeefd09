//! Convolution of each channel apart. Nothing is summed across channels, so there is no matrix product to tile.

mod strips;

use std::fmt::Write;

use tinsmith_graph::DType;
use tinsmith_graph::kernel::{Program, View};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::window::{Conv, Direction};
use tinsmith_shaders::{DEPTHWISE_FILTER, DEPTHWISE_LANES, DEPTHWISE_SLICES, DEPTHWISE_TOTAL, fill};

use super::expr::{Indices, Writer, work};
use super::shader::{ACCESS_WORK, Shader};
use super::window::{Channels, Pixels, element, geometry, vector};
use super::{Form, Lowered, THREADS};
pub(crate) use strips::goes_in_strips;

/// The most taps whose sums a thread holds, so that they share a load of the response.
const MAX_HELD: usize = 9;
/// The most threads that take neighbouring channels of one pixel.
const MAX_LANES: usize = 32;
/// The pixels that a thread sums: enough to pay for adding up the workgroup, and few enough to stay accurate.
const PIXELS_EACH: [usize; 2] = [8, 1024];

pub(super) fn lower(
    lowered: &mut Lowered<'_>,
    direction: Direction,
    conv: &Conv,
    [a, b]: [&View; 2],
    program: &Program,
) {
    let in_strips = goes_in_strips(direction, conv) && lowered.target.form != Form::Smallest;
    if direction == Direction::Filter {
        let partials = if in_strips { strips::sum_shares } else { sum_shares }(lowered, conv, a, b);
        return lowered.end_product(|shader| add_shares(shader, &partials, program));
    }
    if in_strips {
        return strips::lower(lowered, direction, conv, [a, b], program);
    }
    let (mut shader, multiplier) = (lowered.shader(), conv.out_channels / conv.groups);
    let (backward, channels) = (direction == Direction::Image, conv.matrix(direction)[1]);
    // An input channel's gradient sums its own run of output channels, so the vectors go along that.
    let folds = backward && multiplier > 1;
    let channels = if folds { Channels { count: channels, width: 1 } } else { Channels::new(channels) };
    let wide_parts = folds && multiplier.is_multiple_of(4);
    let parts = if folds { multiplier / if wide_parts { 4 } else { 1 } } else { 1 };
    let [source, filter] = if folds {
        let (times, step) = (shader.param(multiplier), multiplier / parts);
        let at = |outer| format!("({outer} * channels + column) * {times} + part * {step}u");
        [(a, "pixel"), (b, "tap")].map(|(view, outer)| vector(&mut shader, view, &at(outer), wide_parts))
    } else {
        [image(&mut shader, conv, a, channels), channels.load(&mut shader, b, "tap")]
    };
    let total = if wide_parts { "values.x = (values.x + values.y) + (values.z + values.w);\n" } else { "" };
    Pixels {
        name: if backward { "depthwise.image" } else { "depthwise" },
        window: &conv.window,
        backward,
        batch: conv.batch,
        channels,
        parts,
        declare: "",
        each: &format!("values = fma({source}, {filter}, values);"),
        finish: &format!("{total}{}", epilogue(&mut shader, program, channels)),
    }
    .lower(&mut shader);
    lowered.push(shader);
}

/// The channels of the image at `pixel` that feed the output channels from `column` on.
fn image(shader: &mut Shader<'_>, conv: &Conv, view: &View, outputs: Channels) -> String {
    let multiplier = conv.out_channels / conv.groups;
    if multiplier == 1 {
        return outputs.load(shader, view, "pixel");
    }
    let [channels, times] = [conv.in_channels, multiplier].map(|size| shader.param(size));
    let share_one = multiplier.is_multiple_of(4) || conv.in_channels == 1;
    let outputs = if share_one { vec!["column".into()] } else { outputs.each() };
    let lanes = outputs.iter().map(|output| element(shader, view, &format!("pixel * {channels} + {output} / {times}")));
    format!("vec4({})", lanes.collect::<Vec<_>>().join(", "))
}

/// Runs the program on `values`, at `row` and `column`.
fn epilogue(shader: &mut Shader<'_>, program: &Program, channels: Channels) -> String {
    let wide = channels.are_vectors();
    let body = Writer::new(program, Indices::Grouped(["batch", "row", "column"]), wide.then_some(2)).whole(shader);
    if wide || channels.width == 1 {
        return format!("let product = {};\n{body}", if wide { "values" } else { "values.x" });
    }
    fill(DEPTHWISE_LANES, &[("body", &body)])
}

/// Room for a filter's sums over each share of the pixels.
fn partial_sums(lowered: &mut Lowered<'_>, conv: &Conv, shares: usize) -> View {
    let [taps, channels] = conv.matrix(Direction::Filter);
    let layout = Layout::packed(&[shares, taps, channels]);
    View { slot: lowered.scratch(layout.elements()), dtype: DType::F32, layout, shift: None }
}

/// Returns the sums as `[shares, taps, channels]`.
fn sum_shares(lowered: &mut Lowered<'_>, conv: &Conv, source: &View, response: &View) -> View {
    let ([taps, channels], pixels) = (conv.matrix(Direction::Filter), conv.batch * conv.window.outputs());
    let outputs = Channels::new(channels);
    let lanes = outputs.threads().next_power_of_two().min(MAX_LANES);
    let held = taps.div_ceil(taps.div_ceil(MAX_HELD));
    let (across, down, slices) = (outputs.threads().div_ceil(lanes), taps.div_ceil(held), THREADS / lanes);
    let each = (pixels * across * down * lanes).div_ceil(lowered.target.tuning.busy_threads());
    let share = slices * each.clamp(PIXELS_EACH[0], PIXELS_EACH[1]);
    let shares = pixels.div_ceil(share);
    let partials = partial_sums(lowered, conv, shares);

    let mut shader = lowered.shader();
    let [mut declare, mut add, mut keep] = [const { String::new() }; 3];
    for n in 0..held {
        // Taps past the last one wrap round, and their sums are dropped.
        _ = writeln!(declare, "let offset{n} = unflatten(first_tap + {n}u, w.taps).xyz * w.dilation;");
        _ = writeln!(declare, "var sum{n} = vec4<f32>();");
        _ = writeln!(add, "sum{n} += term(here.w, corner, offset{n}, column, response);");
        let line = format!("(share * tap_count + first_tap + {n}u)");
        let store = outputs.store(&mut shader, &partials, &line, &format!("sum{n}"));
        _ = writeln!(keep, "sum{n} = add_slices(thread, lanes, sum{n});");
        _ = writeln!(
            keep,
            "if (thread < lanes && column < channels && first_tap + {n}u < tap_count) {{\n    {store}}}"
        );
    }
    let loads = [image(&mut shader, conv, source, outputs), outputs.load(&mut shader, response, "pixel")];
    let geometry = geometry(&mut shader, &conv.window);
    let sizes = [lanes, channels, across, pixels, share].map(|size| shader.param(size));
    shader.kernel(
        if outputs.are_vectors() { "depthwise.filter.vec4" } else { "depthwise.filter" },
        shares * down * across,
        (pixels * channels).saturating_mul(ACCESS_WORK * (taps / 2 + 2)),
        DEPTHWISE_FILTER,
        &[
            ("window", &geometry),
            ("slices", &DEPTHWISE_SLICES),
            ("image", &loads[0]),
            ("response", &loads[1]),
            ("lanes", &sizes[0]),
            ("channels", &sizes[1]),
            ("across", &sizes[2]),
            ("pixels", &sizes[3]),
            ("share", &sizes[4]),
            ("held", &held),
            ("width", &outputs.width),
            ("declare", &declare),
            ("add", &add),
            ("keep", &keep),
        ],
    );
    lowered.push(shader);
    partials
}

fn add_shares(shader: &mut Shader<'_>, partials: &View, program: &Program) {
    let ([_, taps, channels], shares) = (program.sizes(), partials.layout.shape[0]);
    let (count, wide) = (taps * channels, channels.is_multiple_of(4));
    let (width, lanes) = (if wide { 4 } else { 1 }, THREADS / shares.div_ceil(4).next_power_of_two().min(THREADS));
    let partial = vector(shader, partials, "share * count + element", wide);
    let finish = epilogue(shader, program, Channels { count: channels, width });
    let sizes = [lanes, count, shares, channels].map(|size| shader.param(size));
    shader.kernel(
        "depthwise.filter.total",
        count.div_ceil(width * lanes),
        ACCESS_WORK * shares * count + work(program),
        DEPTHWISE_TOTAL,
        &[
            ("slices", &DEPTHWISE_SLICES),
            ("lanes", &sizes[0]),
            ("count", &sizes[1]),
            ("shares", &sizes[2]),
            ("channels", &sizes[3]),
            ("width", &width),
            ("partial", &partial),
            ("finish", &finish),
        ],
    );
}
