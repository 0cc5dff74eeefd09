//! Convolution in each direction, as a product whose first operand is gathered on the way in. See `conv.wgsl`.

use tinsmith_graph::kernel::{Program, View};
use tinsmith_graph::layout::Layout;
use tinsmith_graph::window::{Conv, Direction};
use tinsmith_shaders::{CONV, CONV_FILTER, CONV_OPERAND, fill};

use super::Lowered;
use super::address::address;
use super::matmul::{self, Strided};
use super::product::{self, Operand, Product, pad};
use super::shader::Shader;
use super::window::greatest_common_divisor;
use crate::self_test::{Subject, Tiling};

pub(super) fn lower(
    lowered: &mut Lowered<'_>,
    direction: Direction,
    conv: &Conv,
    [a, b]: [&View; 2],
    program: &Program,
) {
    let Conv { window, in_channels, out_channels, groups, .. } = conv;
    let (ins, outs, pixels) = (*in_channels, *out_channels, conv.batch * window.outputs());
    let pointwise = window.taps == [1; 3] && window.stride == [1; 3] && window.before == [0; 3];
    if pointwise && window.input == window.output && *groups == 1 {
        let [a, b] = match direction {
            Direction::Response => [seen(a, &[pixels, ins], &[ins, 1]), seen(b, &[ins, outs], &[outs, 1])],
            Direction::Image => [seen(a, &[pixels, outs], &[outs, 1]), seen(b, &[outs, ins], &[1, outs])],
            Direction::Filter => [seen(a, &[ins, pixels], &[1, ins]), seen(b, &[pixels, outs], &[outs, 1])],
        };
        return matmul::lower(lowered, &a, &b, program, None);
    }
    let channels = [ins, outs].map(|channels| channels / groups);
    let (conv, [a, b]) = &with_padding(lowered, direction, conv, [a, b]);
    let (ins, outs) = (conv.in_channels, conv.out_channels);
    let lines = if direction == Direction::Filter { pixels } else { window.tap_count() * ins / groups };
    let b = seen(b, &[*groups, lines, outs / groups], &[outs / groups, outs, 1]);
    product::lower(lowered, &Convolution { direction, conv, a, b: &b, channels }, program, None);
}

/// The same convolution with channels of zeros added, where that lets it load whole vectors, and pays.
fn with_padding(lowered: &mut Lowered<'_>, direction: Direction, conv: &Conv, [a, b]: [&View; 2]) -> (Conv, [View; 2]) {
    let (target, taps, given) = (lowered.target, conv.window.tap_count(), [conv.in_channels, conv.out_channels]);
    let largest = a.layout.elements().max(b.layout.elements());
    let pays = conv.groups == 1 && pad::pays(target, a.dtype, largest, 4 * taps * given[0].min(given[1]));
    let [ins, outs] = given.map(|channels| match pays && channels >= pad::FROM_LENGTH && channels % 4 != 0 {
        true => pad::padded(target, a.dtype, channels),
        false => channels,
    });
    // Each operand's last two sizes, as they are and as they should be.
    let (image, response, filter) = ([[1, given[0]], [1, ins]], [[1, given[1]], [1, outs]], [given, [ins, outs]]);
    let sizes = match direction {
        Direction::Response => [image, filter],
        Direction::Image => [response, filter],
        Direction::Filter => [image, response],
    };
    let views = [(a, sizes[0]), (b, sizes[1])].map(|(view, [[lines, length], wanted])| {
        if [lines, length] == wanted {
            return view.clone();
        }
        let outer = view.layout.elements() / (lines * length);
        pad::copy(lowered, &seen(view, &[outer, lines, length], &[lines * length, length, 1]), wanted)
    });
    (Conv { in_channels: ins, out_channels: outs, ..conv.clone() }, views)
}

/// A packed view's elements in another layout.
fn seen(view: &View, shape: &[usize], strides: &[usize]) -> View {
    let strides = strides.iter().map(|&stride| stride as isize).collect();
    View { layout: Layout { shape: shape.into(), strides, offset: view.layout.offset }, ..view.clone() }
}

struct Convolution<'v> {
    direction: Direction,
    conv: &'v Conv,
    a: &'v View,
    /// As `[groups, lines, the response's channels in a group]`.
    b: &'v View,
    /// A group's channels in the image and in the response, without the padding that `conv` may count.
    channels: [usize; 2],
}

impl Convolution<'_> {
    fn backward(&self) -> bool {
        self.direction == Direction::Image
    }

    fn phased(&self) -> bool {
        self.backward() && self.conv.window.stride != [1; 3]
    }

    fn deep(&self) -> bool {
        let window = &self.conv.window;
        [window.input, window.output, window.taps].iter().any(|sizes| sizes[0] > 1) || window.before[0] > 0
    }

    fn phases(&self) -> [usize; 3] {
        let window = &self.conv.window;
        [0, 1, 2].map(|axis| if self.backward() { window.stride[axis].min(window.input[axis]) } else { 1 })
    }

    /// The pixels from which the taps reach out, in one phase.
    fn pixels(&self) -> [usize; 3] {
        let window = &self.conv.window;
        if self.backward() {
            [0, 1, 2].map(|axis| window.input[axis].div_ceil(window.stride[axis]))
        } else {
            window.output
        }
    }

    /// From one tap of a phase to the next: how many taps on it is, and how many elements of the source.
    fn tap_steps(&self) -> ([usize; 3], [usize; 3]) {
        let window = &self.conv.window;
        if !self.backward() {
            return ([1; 3], window.dilation);
        }
        let common = [0, 1, 2].map(|axis| greatest_common_divisor(window.stride[axis], window.dilation[axis]));
        let skip = [0, 1, 2].map(|axis| window.stride[axis] / common[axis]);
        (skip, [0, 1, 2].map(|axis| (window.dilation[axis] / common[axis]).wrapping_neg()))
    }

    /// A group's channels in the array that is gathered from, and in the result.
    fn channels(&self) -> [usize; 2] {
        let [ins, outs] = [self.conv.in_channels, self.conv.out_channels].map(|channels| channels / self.conv.groups);
        if self.backward() { [outs, self.channels[0]] } else { [ins, self.channels[1]] }
    }

    /// What the first operand's side and its depth count.
    fn kinds(&self) -> [&'static str; 2] {
        if self.direction == Direction::Filter { ["tap", "pixel"] } else { ["pixel", "tap"] }
    }

    /// A number for each spatial axis, from the last. `flat` stands for that of an axis that is not there.
    fn vector(&self, shader: &mut Shader<'_>, [z, y, x]: [usize; 3], flat: usize) -> String {
        let z = if self.deep() { shader.param(z) } else { format!("{flat}u") };
        format!("vec3({}, {}, {z})", shader.param(x), shader.param(y))
    }

    /// As [`Self::vector`], for numbers that matter only where there are phases.
    fn phase_vector(&self, shader: &mut Shader<'_>, numbers: [usize; 3]) -> String {
        if self.phased() { self.vector(shader, numbers, 1) } else { "vec3(1u)".to_owned() }
    }
}

impl Product for Convolution<'_> {
    fn name(&self) -> String {
        format!("conv.{:?}", self.direction).to_lowercase()
    }

    fn subject(&self, tiling: Tiling) -> Subject {
        Subject::Conv { tiling, direction: self.direction, is_phased: self.phased() }
    }

    fn sizes(&self) -> [usize; 3] {
        let [gathered, columns] = self.channels();
        let rows = match self.direction {
            Direction::Filter => self.conv.window.tap_count() * gathered,
            _ => self.conv.batch * self.pixels().iter().product::<usize>(),
        };
        [self.conv.groups * self.phases().iter().product::<usize>(), rows, columns]
    }

    fn depths(&self) -> [usize; 2] {
        let (window, channels) = (&self.conv.window, self.channels()[0]);
        if self.direction == Direction::Filter {
            return [self.conv.batch * window.outputs(); 2];
        }
        let skip = self.tap_steps().0;
        let most_taps: usize = (0..3).map(|axis| window.taps[axis].div_ceil(skip[axis])).product();
        let mean = (window.tap_count() * channels).div_ceil(self.phases().iter().product());
        [most_taps * channels, mean.min(most_taps * channels)]
    }

    fn is_even(&self) -> bool {
        !self.phased()
    }

    fn operands(&self) -> [Operand<'_>; 2] {
        let [a_width, b_width] = [self.a, self.b].map(|view| product::width(view, [self.channels()[0]]));
        // Single elements go along the depth whatever it counts, since then a thread has the fewest cursors to move.
        let a =
            Operand { view: self.a, along_depth: self.direction != Direction::Filter || a_width == 1, width: a_width };
        let filter = Operand { view: self.b, along_depth: true, width: b_width };
        [a, if self.backward() { filter } else { Strided::right(self.b).operand() }]
    }

    fn define_batches(&self, shader: &mut Shader<'_>, round: usize) -> String {
        let window = &self.conv.window;
        let [gathered, columns] = self.channels();
        let padded = self.direction == Direction::Filter && gathered != self.channels[0];
        fill(
            CONV,
            &[
                ("deep", &self.deep()),
                ("backward", &self.backward()),
                ("phased", &self.phased()),
                ("pixels", &self.vector(shader, self.pixels(), 1)),
                ("before", &self.vector(shader, window.before, 0)),
                ("taps", &self.vector(shader, window.taps, 1)),
                ("phases", &self.phase_vector(shader, self.phases())),
                ("stride", &self.phase_vector(shader, window.stride)),
                ("dilation", &self.phase_vector(shader, window.dilation)),
                ("skip", &self.phase_vector(shader, self.tap_steps().0)),
                ("result", &self.phase_vector(shader, window.input)),
                ("channels", &shader.param(gathered)),
                ("padded_rows", &padded),
                ("true_channels", &shader.factor(if padded { self.channels[0] as isize } else { 1 })),
                ("group_columns", &shader.param(columns)),
                ("round", &format!("{round}u")),
                ("depth_kind", &self.kinds()[1]),
            ],
        )
    }

    fn define_operands(&self, shader: &mut Shader<'_>) -> String {
        let Conv { window, in_channels, out_channels, groups, .. } = self.conv;
        let origin = |shader: &mut Shader<'_>, view: &View| address(shader, view.layout.offset, view.shift, &[]);
        let (skip, tap_step) = self.tap_steps();
        let (size, pixel_step) = match self.backward() {
            true => (window.output, "vec3(1u)".to_owned()),
            false => (window.input, self.vector(shader, window.stride, 1)),
        };
        let a = fill(
            CONV_OPERAND,
            &[
                ("size", &self.vector(shader, size, 1)),
                ("source_channels", &shader.param(self.channels()[0] * groups)),
                ("origin", &origin(shader, self.a)),
                ("pixel_step", &pixel_step),
                ("tap_step", &self.vector(shader, tap_step, 0)),
                ("side_kind", &self.kinds()[0]),
                ("depth_kind", &self.kinds()[1]),
            ],
        );
        if !self.backward() {
            return [a, Strided::right(self.b).define(shader)].join("\n");
        }
        let tap = in_channels / groups * out_channels;
        let tap_pitch = [tap * window.taps[2] * window.taps[1], tap * window.taps[2], tap];
        let b = fill(
            CONV_FILTER,
            &[
                ("tap_pitch", &self.vector(shader, tap_pitch, 0)),
                ("origin", &origin(shader, self.b)),
                ("out_channels", &shader.param(*out_channels)),
                ("skip", &self.phase_vector(shader, skip)),
            ],
        );
        [a, b].join("\n")
    }

    fn depth(&self, shader: &mut Shader<'_>) -> String {
        match self.phased() {
            true => "tap_radix().x * current.taps.x * current.taps.y * current.taps.z".to_owned(),
            false => shader.param(self.depths()[0]),
        }
    }
}
