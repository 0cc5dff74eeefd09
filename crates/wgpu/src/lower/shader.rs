//! Gathers the kernels of one dispatch, with their buffers and parameters, into a shader.

use std::fmt::{Display, Write};
use std::ops::Range;

use rustc_hash::FxHashMap;
use tinsmith_graph::graph::Arg;
use tinsmith_graph::kernel::SlotId;
use tinsmith_graph::{Class, DType, Encoding};
use tinsmith_shaders::{CHECK, FRAME, FUNCTIONS, fill};

use super::address::Memo;
use super::binding::{Binding, ENABLE_HALVES, stored_type};
use super::{Launch, Source, THREADS, Target, quantized};
use crate::rounding::Halving;

/// The parameters that `frame.wgsl` declares itself.
const FRAME_WORDS: [u32; 2] = [0, f32::INFINITY.to_bits()];

/// What moving one element costs, in floating-point operations.
pub(super) const ACCESS_WORK: usize = 128;

/// The WGSL type of a register. A `u32` is held in an `i32`, as its bits.
pub(super) fn scalar_type(class: Class) -> &'static str {
    if class == Class::Float { "f32" } else { "i32" }
}

pub(super) struct Shader<'a> {
    pub target: &'a Target,
    pub threads: usize,
    /// Addresses that the current kernel has already asked for.
    pub memo: Memo,
    /// Words of `partials`, the workgroup memory that the kernels share, for each thread.
    pub partial_words: usize,
    /// If the kernel is a sequence of dispatches, each of which needs the one before: the workgroups of one.
    pub groups_in_turn: Option<usize>,
    fault: SlotId,
    bindings: Vec<Binding>,
    words: Vec<u32>,
    patches: Vec<(usize, Arg)>,
    args: FxHashMap<Arg, String>,
    /// Each kernel's variant and number of workgroups.
    kernels: Vec<(String, usize)>,
    /// What the name says of a kernel that the others call.
    prefix: String,
    text: String,
    work: usize,
    reads_fault: bool,
    matrices: bool,
    has_fixed_sizes: bool,
}

impl<'a> Shader<'a> {
    pub fn new(target: &'a Target, fault: SlotId) -> Self {
        Self {
            target,
            threads: THREADS,
            memo: Memo::default(),
            partial_words: 0,
            groups_in_turn: None,
            fault,
            bindings: Vec::new(),
            words: FRAME_WORDS.to_vec(),
            patches: Vec::new(),
            args: FxHashMap::default(),
            kernels: Vec::new(),
            prefix: String::new(),
            text: String::new(),
            work: 0,
            reads_fault: false,
            matrices: false,
            has_fixed_sizes: false,
        }
    }

    /// A `u32` that is passed with the dispatch, and so is no part of the shader.
    pub fn param(&mut self, value: usize) -> String {
        if self.has_fixed_sizes { Self::fixed(value) } else { self.variable(value) }
    }

    /// A `u32` that is a part of the shader. As a call it wraps on overflow, where a literal would be an error.
    pub fn fixed(value: usize) -> String {
        format!("u32_of({}u)", value as u32)
    }

    /// Writes `work`'s sizes and strides into the shader, though not its offsets. That is for the kernels of one token, whose
    /// sizes are the model's, and whose time goes mostly on fetching their code: each division by a parameter makes it longer.
    pub fn with_fixed_sizes<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.has_fixed_sizes = true;
        let result = work(self);
        self.has_fixed_sizes = false;
        result
    }

    /// A parameter, even where sizes are fixed.
    pub fn variable(&mut self, value: usize) -> String {
        self.words.push(value as u32);
        format!("params.w{}", self.words.len() - 1)
    }

    /// A size or a stride: 0 and 1 go into the shader, and the rest are parameters. Addresses wrap, so a negative
    /// stride works as a `u32`.
    pub fn factor(&mut self, value: isize) -> String {
        if matches!(value, 0 | 1) { format!("{value}u") } else { self.param(value as usize) }
    }

    /// `base` plus one of the run's arguments, as a `u32`.
    pub fn param_plus_arg(&mut self, base: usize, arg: Arg) -> String {
        if base == 0
            && let Some(name) = self.args.get(&arg)
        {
            return name.clone();
        }
        self.patches.push((self.words.len(), arg));
        let name = self.variable(base);
        if base == 0 {
            self.args.insert(arg, name.clone());
        }
        name
    }

    /// The number that the names of a buffer's functions have.
    pub fn bind(&mut self, slot: SlotId, dtype: DType) -> usize {
        self.bindings.iter().position(|binding| binding.slot == slot).unwrap_or_else(|| {
            let used = Default::default();
            self.bindings.push(Binding { slot, dtype, used, atomic: false, eights: false, mirror: None });
            self.bindings.len() - 1
        })
    }

    /// Each buffer that it binds, and whether it writes to it.
    pub fn slots(&self) -> impl Iterator<Item = (SlotId, bool)> {
        self.bindings.iter().map(|binding| (binding.slot, binding.is_written()))
    }

    fn access(&mut self, slot: SlotId, dtype: DType, stores: bool, four: bool) -> usize {
        let index = self.bind(slot, dtype);
        self.bindings[index].used[usize::from(stores)][usize::from(four)] = true;
        index
    }

    /// An expression for one element, as an `f32` or an `i32`.
    pub fn load(&mut self, slot: SlotId, dtype: DType, address: &str) -> String {
        format!("load{}({address})", self.access(slot, dtype, false, false))
    }

    /// An expression for four elements, from an address that is a multiple of 4.
    pub fn load4(&mut self, slot: SlotId, dtype: DType, address: &str) -> String {
        format!("load{}x4({address})", self.access(slot, dtype, false, true))
    }

    /// The WGSL type of what [`Self::load_stored`] gives.
    pub fn stored_type(&self, dtype: DType) -> &'static str {
        stored_type(self.target, dtype)
    }

    /// An expression for 1 or 4 elements as they are stored, or for 8 native halves in a `vec4<u32>`.
    /// The address is a multiple of `width`.
    pub fn load_stored(&mut self, slot: SlotId, dtype: DType, width: usize, address: &str) -> String {
        if width == 8 {
            let index = self.bind(slot, dtype);
            self.bindings[index].eights = true;
            return format!("stored{index}x8({address})");
        }
        let index = self.access(slot, dtype, false, width == 4);
        format!("stored{index}{}({address})", if width == 4 { "x4" } else { "" })
    }

    /// A statement that stores one element.
    pub fn store(&mut self, slot: SlotId, dtype: DType, address: &str, value: &str) -> String {
        format!("store{}({address}, {value});\n", self.access(slot, dtype, true, false))
    }

    /// A statement that stores four elements, at an address that is a multiple of 4.
    pub fn store4(&mut self, slot: SlotId, dtype: DType, address: &str, value: &str) -> String {
        format!("store{}x4({address}, {value});\n", self.access(slot, dtype, true, true))
    }

    /// The name of a buffer as a writable `array<i32>`.
    pub fn raw_words(&mut self, slot: SlotId) -> String {
        format!("buffer{}", self.access(slot, DType::I32, true, false))
    }

    /// Declares `check(index, limit, site)`.
    pub fn declare_check(&mut self) {
        let index = self.bind(self.fault, DType::I32);
        self.bindings[index].atomic = true;
    }

    /// Enables cooperative matrices and halves, and declares `subgroup`, the index of a thread's subgroup, and `lane`,
    /// its place there.
    /// The kernel must itself keep every matrix operation in control flow that is uniform over the subgroup.
    pub fn use_matrices(&mut self) {
        self.matrices = true;
    }

    /// Declares `faulted()`.
    pub fn declare_faulted(&mut self) {
        self.bind(self.fault, DType::I32);
        self.reads_fault = true;
    }

    /// Adds a kernel, whose template defines `fn {{name}}(group: u32, thread: u32)`.
    /// `work` is its rough cost in floating-point operations.
    pub fn kernel(
        &mut self,
        variant: &str,
        groups: usize,
        work: usize,
        template: &str,
        holes: &[(&str, &dyn Display)],
    ) {
        let name = format!("kernel{}", self.kernels.len());
        self.text += &fill(template, &[holes, &[("name", &name)]].concat());
        self.kernels.push((variant.to_owned(), groups));
        self.work = self.work.saturating_add(work);
        self.memo = Memo::default();
    }

    /// Takes the kernel that was added last out of the dispatch, and names it `prologue`, for another to call.
    pub fn make_prologue(&mut self) {
        let (variant, _) = self.kernels.pop().expect("a kernel was added");
        self.text = self.text.replace(&format!("fn kernel{}(", self.kernels.len()), "fn prologue(");
        self.prefix = variant + " into ";
    }

    /// Gives each workgroup its own copy of a bound buffer's first `elements`: see [`Binding::mirror`].
    pub fn mirror(&mut self, slot: SlotId, elements: usize) {
        self.bindings.iter_mut().filter(|binding| binding.slot == slot).for_each(|it| it.mirror = Some(elements));
    }

    /// `None` if it has no kernel. `bytes` gives each slot's size.
    pub fn finish(mut self, bytes: impl Fn(SlotId) -> usize) -> Option<(Source, Launch)> {
        let kernels = std::mem::take(&mut self.kernels);
        let last = kernels.len().checked_sub(1)?;
        let (mut calls, mut start, mut groups) = (String::new(), "0u".to_owned(), 0);
        for (index, (_, count)) in kernels.iter().enumerate() {
            groups += count;
            let call = format!("kernel{index}(group - {start}, thread);");
            if index < last {
                start = self.param(groups);
                _ = write!(calls, "if (group < {start}) {{\n    {call}\n}} else ");
            } else {
                _ = write!(calls, "{{\n    {call}\n}}");
            }
        }

        let immediate = 4 * self.words.len() <= self.target.immediate_bytes;
        let fields: String = (FRAME_WORDS.len()..self.words.len()).map(|word| format!("w{word}: u32,\n")).collect();
        let planner = &self.target.planner;
        let windows: Vec<_> = self.bindings.iter().map(|binding| 0..planner.bindings(bytes(binding.slot))).collect();
        let mut buffers = self.declare(&windows);
        if self.partial_words > 0 {
            _ = writeln!(buffers, "var<workgroup> partials: array<u32, {}u * THREADS>;", self.partial_words);
        }
        let halves = self.bindings.iter().any(|binding| self.target.encoding(binding.dtype) == Encoding::Half);
        let mut enables = if halves || self.matrices { ENABLE_HALVES } else { "" }.to_owned();
        let mut builtins = "";
        if self.matrices {
            enables += "\nenable wgpu_cooperative_matrix;\ndiagnostic(off, derivative_uniformity);";
            builtins = ", @builtin(subgroup_id) subgroup_id: u32, @builtin(subgroup_invocation_id) lane_id: u32";
            buffers += "var<private> subgroup: u32;\nvar<private> lane: u32;\n";
            calls.insert_str(0, "subgroup = subgroup_id;\nlane = lane_id;\n");
        }
        if self.bindings.iter().any(|binding| binding.mirror.is_some()) {
            buffers += "var<private> is_first_group: bool;\n";
            calls.insert_str(0, "is_first_group = group == 0u;\n");
        }
        let rounded = if halves { self.target.halving() } else { Halving::Bits }.rounded();
        let wgsl = fill(
            FRAME,
            &[
                ("enables", &enables),
                ("builtins", &builtins),
                ("fields", &fields),
                ("params", &if immediate { "var<immediate>" } else { "@group(1) @binding(0) var<uniform>" }),
                ("threads", &self.threads),
                ("buffers", &buffers),
                ("functions", &FUNCTIONS),
                ("rounded", &rounded),
                ("kernels", &self.text),
                ("calls", &calls),
            ],
        );
        let source = Source {
            name: self.prefix + &kernels.iter().map(|(variant, _)| variant.as_str()).collect::<Vec<_>>().join(" + "),
            wgsl,
            writes: (self.bindings.iter().zip(&windows))
                .flat_map(|(binding, windows)| windows.clone().map(|_| binding.is_written()))
                .collect(),
            immediate_bytes: if immediate { 4 * self.words.len() } else { 0 },
        };
        let group_work = self.work.div_ceil(groups).max(1);
        let most_groups = self.target.tuning.groups_at_once(group_work).min(self.target.max_groups);
        let launch = Launch {
            slots: self.bindings.iter().map(|binding| binding.slot).collect(),
            windows,
            words: self.words,
            patches: self.patches,
            groups,
            groups_at_once: self.groups_in_turn.unwrap_or(most_groups),
            group_work,
            step: 0,
        };
        Some((source, launch))
    }

    /// The bindings and the functions that reach them.
    fn declare(&self, windows: &[Range<usize>]) -> String {
        let has_blocks = self.bindings.iter().any(|binding| binding.dtype.is_quantized());
        let (mut out, mut first) = (if has_blocks { quantized::shared(self.target) } else { String::new() }, 0);
        for (index, (binding, windows)) in self.bindings.iter().zip(windows).enumerate() {
            out += &binding.declare(self.target, index, first, windows.len());
            first += windows.len();
            let buffer = format!("buffer{index}");
            if binding.atomic {
                out += &fill(CHECK, &[("record", &buffer)]);
            }
            if binding.slot == self.fault && self.reads_fault {
                let site = if binding.atomic { format!("atomicLoad(&{buffer}[0])") } else { format!("{buffer}[0]") };
                _ = writeln!(out, "fn faulted() -> bool {{ return {site} != 0; }}");
            }
        }
        out
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tuning::APPLE;

    #[test]
    fn a_long_kernel_is_cut_into_short_dispatches() {
        let target = crate::m1::target();
        let mut shader = Shader::new(&target, 0);
        shader.kernel("long", 1000, 10 * APPLE.submission_work, "", &[]);
        let (_, launch) = shader.finish(|_| 0).unwrap();
        assert!(launch.dispatches().eq((0..10).map(|tenth| 100 * tenth..100 * (tenth + 1))));
    }
}
