//! What pooling and depthwise convolution share: a window's geometry, and a thread's walk over its taps.

use tinsmith_graph::kernel::View;
use tinsmith_graph::window::Window;
use tinsmith_shaders::{WINDOW, WINDOW_PIXELS, WINDOW_ROUND, fill};

use super::THREADS;
use super::address::address;
use super::shader::{ACCESS_WORK, Shader, scalar_type};

/// Three numbers for the spatial axes. Only those that equal `usual` go into the shader.
fn triple(shader: &mut Shader<'_>, numbers: [usize; 3], usual: usize) -> String {
    let numbers = numbers.map(|number| if number == usual { format!("{usual}u") } else { shader.param(number) });
    format!("vec3({})", numbers.join(", "))
}

/// Defines `window()` and the other functions of `window.wgsl`.
pub(super) fn geometry(shader: &mut Shader<'_>, window: &Window) -> String {
    fill(
        WINDOW,
        &[
            ("input", &triple(shader, window.input, 1)),
            ("output", &triple(shader, window.output, 1)),
            ("taps", &triple(shader, window.taps, 1)),
            ("stride", &triple(shader, window.stride, 1)),
            ("dilation", &triple(shader, window.dilation, 1)),
            ("before", &triple(shader, window.before, 0)),
        ],
    )
}

/// One element of a packed view.
pub(super) fn element(shader: &mut Shader<'_>, view: &View, at: &str) -> String {
    let start = address(shader, view.layout.offset, view.shift, &[]);
    shader.load(view.slot, view.dtype, &format!("{start} + {at}"))
}

/// A vector from a packed view: four neighbours from a multiple of 4 if `wide`, or else one element in every lane.
pub(super) fn vector(shader: &mut Shader<'_>, view: &View, at: &str, wide: bool) -> String {
    if wide && view.layout.offset.is_multiple_of(4) {
        let start = address(shader, view.layout.offset, view.shift, &[]);
        return shader.load4(view.slot, view.dtype, &format!("{start} + {at}"));
    }
    let lanes = (0..if wide { 4 } else { 1 }).map(|lane| element(shader, view, &format!("{at} + {lane}u")));
    format!("vec4<{}>({})", scalar_type(view.dtype.class()), lanes.collect::<Vec<_>>().join(", "))
}

/// The last axis of some packed arrays, and a thread's part of it. The shader has its length as `channels`, and the
/// part starts at `column`.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub count: usize,
    /// 1 or 4. Four channels share the search for their window even where they are no whole vector.
    pub width: usize,
}

impl Channels {
    pub fn new(count: usize) -> Self {
        Self { count, width: if count >= 4 { 4 } else { 1 } }
    }

    pub fn are_vectors(self) -> bool {
        self.width == 4 && self.count.is_multiple_of(4)
    }

    /// The threads that take a line.
    pub fn threads(self) -> usize {
        self.count.div_ceil(self.width)
    }

    /// Each of a thread's channels. Past the end, that is the last one again.
    pub fn each(self) -> Vec<String> {
        (0..self.width).map(|lane| format!("min(column + {lane}u, channels - 1u)")).collect()
    }

    /// A vector of a thread's channels in a line.
    pub fn load(self, shader: &mut Shader<'_>, view: &View, line: &str) -> String {
        let start = format!("{line} * channels");
        if self.are_vectors() {
            return vector(shader, view, &format!("{start} + column"), true);
        }
        let lanes = self.each().into_iter().map(|channel| element(shader, view, &format!("{start} + {channel}")));
        format!("vec4({})", lanes.collect::<Vec<_>>().join(", "))
    }

    /// Stores such a vector in a line of a whole buffer.
    pub fn store(self, shader: &mut Shader<'_>, view: &View, line: &str, value: &str) -> String {
        let at = format!("{line} * channels + column");
        if self.are_vectors() {
            return shader.store4(view.slot, view.dtype, &at, value);
        }
        let lanes = (0..self.width).map(|lane| {
            let store = shader.store(view.slot, view.dtype, &format!("{at} + {lane}u"), &format!("{value}[{lane}]"));
            format!("if (column + {lane}u < channels) {{ {} }}\n", store.trim_end())
        });
        lanes.collect()
    }
}

/// A kernel of `window_pixels.wgsl`.
pub(super) struct Pixels<'a> {
    pub name: &'a str,
    pub window: &'a Window,
    /// Whether it makes the window's inputs from its outputs.
    pub backward: bool,
    pub batch: usize,
    /// The result's.
    pub channels: Channels,
    /// How many times `each` runs at a tap, counted by `part`.
    pub parts: usize,
    /// WGSL for before the taps, for each of them and for after.
    pub declare: &'a str,
    pub each: &'a str,
    pub finish: &'a str,
}

impl Pixels<'_> {
    pub fn lower(&self, shader: &mut Shader<'_>) {
        let window = self.window;
        let (result, source) = if self.backward { ("input", "output") } else { ("output", "input") };
        let pixels = self.batch * if self.backward { window.inputs() } else { window.outputs() };
        let (mut taps, mut steps) = (window.taps, ["vec3(1u)".to_owned(), "w.dilation".to_owned()]);
        if self.backward {
            let common = [0, 1, 2].map(|axis| greatest_common_divisor(window.stride[axis], window.dilation[axis]));
            taps = [0, 1, 2].map(|axis| taps[axis].div_ceil(window.stride[axis] / common[axis]));
            let common = triple(shader, common, 1);
            steps = [format!("w.stride / {common}"), format!("vec3(0u) - w.dilation / {common}")];
        }
        let rounds = taps.iter().product::<usize>() * self.parts;
        let parts = shader.factor(self.parts as isize);
        let round = fill(WINDOW_ROUND, &[("source", &source), ("each", &self.each), ("parts", &parts)]);
        let (geometry, threads) = (geometry(shader, window), pixels * self.channels.threads());
        let sizes = [threads, self.channels.count].map(|size| shader.param(size));
        shader.kernel(
            &format!("{}{}", self.name, if self.channels.are_vectors() { ".vec4" } else { "" }),
            threads.div_ceil(THREADS),
            (pixels * self.channels.count).saturating_mul(ACCESS_WORK * (rounds / 2 + 2)),
            WINDOW_PIXELS,
            &[
                ("window", &geometry),
                ("width", &self.channels.width),
                ("count", &sizes[0]),
                ("channels", &sizes[1]),
                ("result", &result),
                ("source", &source),
                ("tap_step", &steps[0]),
                ("source_step", &steps[1]),
                ("declare", &self.declare),
                ("rounds", &round.repeat(shader.target.unrolling(rounds))),
                ("finish", &self.finish),
            ],
        );
    }
}

pub(super) fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
