//! Declares a buffer in a shader, with the functions that reach it.
//!
//! A buffer that is larger than one binding is bound several times, a window at a time, and each access picks its
//! window by its address. So no kernel needs to know.

use std::fmt::Write;

use tinsmith_graph::kernel::SlotId;
use tinsmith_graph::{DType, Error, ErrorKind, Result};

use super::shader::scalar_type;
use super::{Launch, Source, Target};

pub(super) struct Binding {
    pub slot: SlotId,
    pub dtype: DType,
    /// Indexed by `[stores][four at a time]`.
    pub used: [[bool; 2]; 2],
    pub atomic: bool,
    /// Whether halves are loaded eight at a time. Such a buffer is never written.
    pub eights: bool,
    /// The elements of a copy in workgroup memory, which takes all loads and stores. Those of the first workgroup
    /// also go to the buffer.
    pub mirror: Option<usize>,
}

impl Binding {
    pub fn is_written(&self) -> bool {
        self.atomic || self.used[1] != [false; 2]
    }

    /// Declares the shader's `index`th buffer as `windows` bindings, numbered from `first`.
    pub fn declare(&self, target: &Target, index: usize, first: usize, windows: usize) -> String {
        let [[load, load4], [store, store4]] = self.used;
        let (register, stored) = (scalar_type(self.dtype.class()), target.stored_type(self.dtype));
        // On Metal, threads that write parts of one vector may undo each other's work.
        let vectors = (load4 || store4) && !store;
        let (element, width) = match (self.atomic, vectors) {
            (true, _) => ("atomic<i32>".to_owned(), 1),
            _ if self.eights => ("vec4<u32>".to_owned(), 8),
            (_, true) => (format!("vec4<{stored}>"), 4),
            _ => (stored.to_owned(), 1),
        };
        let span = target.planner.binding_bytes / target.planner.bytes(self.dtype, width);
        let array = Array { index, element, windows, span, mirror: self.mirror.map(|elements| elements / width) };
        let mut out = array.declare(first, self.is_written());

        let narrow = |value: &str| match self.dtype {
            DType::F16 => format!("{stored}({})", target.halving().before_conversion(value)),
            _ => format!("{stored}({value})"),
        };
        let lanes = ["value.x", "value.y", "value.z", "value.w"].map(narrow);
        let eight = array.get("at / 8u");
        let four = match (self.eights, vectors) {
            (true, _) => format!("bitcast<vec4<f16>>(select({eight}.xy, {eight}.zw, at % 8u >= 4u))"),
            (_, true) => array.get("at / 4u"),
            _ => format!("vec4({})", [0, 1, 2, 3].map(|lane| array.get(&format!("at + {lane}u"))).join(", ")),
        };
        if self.eights {
            _ = writeln!(out, "fn stored{index}x8(at: u32) -> vec4<u32> {{ return {eight}; }}");
        }
        if load {
            let one = if self.eights || vectors { format!("{four}[at % 4u]") } else { array.get("at") };
            _ = writeln!(out, "fn stored{index}(at: u32) -> {stored} {{ return {one}; }}");
            _ = writeln!(out, "fn load{index}(at: u32) -> {register} {{ return {register}(stored{index}(at)); }}");
        }
        if load4 {
            let wide = format!("vec4<{register}>");
            _ = writeln!(out, "fn stored{index}x4(at: u32) -> vec4<{stored}> {{ return {four}; }}");
            _ = writeln!(out, "fn load{index}x4(at: u32) -> {wide} {{ return {wide}(stored{index}x4(at)); }}");
        }
        if store {
            _ = writeln!(
                out,
                "fn store{index}(at: u32, value: {register}) {{ {} }}",
                array.set("at", &narrow("value"))
            );
        }
        if store4 {
            let body = if vectors {
                array.set("at / 4u", &format!("vec4({})", lanes.join(", ")))
            } else {
                [0, 1, 2, 3].map(|lane| array.set(&format!("at + {lane}u"), &lanes[lane])).join(" ")
            };
            _ = writeln!(out, "fn store{index}x4(at: u32, value: vec4<{register}>) {{ {body} }}");
        }
        out
    }
}

/// A buffer as WGSL sees it.
struct Array {
    index: usize,
    element: String,
    windows: usize,
    /// The elements in a window.
    span: usize,
    mirror: Option<usize>,
}

impl Array {
    fn declare(&self, first: usize, is_written: bool) -> String {
        let Self { index, element, windows, span, mirror } = self;
        let mode = if is_written { "read_write" } else { "read" };
        let name = |window| if *windows == 1 { format!("buffer{index}") } else { format!("buffer{index}_{window}") };
        let copy = |length| format!("var<workgroup> mirror{index}: array<{element}, {length}>;\n");
        let mut out = mirror.map(copy).unwrap_or_default();
        for window in 0..*windows {
            let (number, name) = (first + window, name(window));
            _ = writeln!(out, "@group(0) @binding({number}) var<storage, {mode}> {name}: array<{element}>;");
        }
        // Not a `switch`, which some drivers count against their limit on loops.
        let by_window = |statement: fn(String) -> String| {
            let cases = (0..*windows).map(|window| {
                let body = statement(format!("{}[at - {}u]", name(window), window * span));
                let is_last = window + 1 == *windows;
                if is_last {
                    format!("{{ {body} }}")
                } else {
                    format!("if (at < {}u) {{ {body} }}", (window + 1) * span)
                }
            });
            cases.collect::<Vec<_>>().join("\n    else ")
        };
        if *windows > 1 {
            let cases = by_window(|place| format!("value = {place};"));
            let body = format!("    var value: {element};\n    {cases}\n    return value;");
            _ = writeln!(out, "fn get{index}(at: u32) -> {element} {{\n{body}\n}}");
        }
        if *windows > 1 && is_written {
            let cases = by_window(|place| format!("{place} = value;"));
            _ = writeln!(out, "fn set{index}(at: u32, value: {element}) {{\n    {cases}\n}}");
        }
        out
    }

    fn get(&self, at: &str) -> String {
        let index = self.index;
        match self.windows {
            _ if self.mirror.is_some() => format!("mirror{index}[{at}]"),
            1 => format!("buffer{index}[{at}]"),
            _ => format!("get{index}({at})"),
        }
    }

    fn set(&self, at: &str, value: &str) -> String {
        let index = self.index;
        let store = match self.windows {
            1 => format!("buffer{index}[{at}] = {value};"),
            _ => format!("set{index}({at}, {value});"),
        };
        match self.mirror {
            Some(_) => format!("mirror{index}[{at}] = {value}; if (is_first_group) {{ {store} }}"),
            None => store,
        }
    }
}

/// The planner keeps fused kernels within the adapter's bindings, but one operation may have too many by itself.
pub(crate) fn check_bindings(target: &Target, (source, launch): &(Source, Launch), slots: &[usize]) -> Result<()> {
    if source.writes.len() <= target.max_bindings {
        return Ok(());
    }
    let bytes: usize = launch.slots.iter().map(|&slot| slots[slot]).sum();
    let reason = format!(
        "the tensors of one operation ({}) take {bytes} bytes, in {} bindings, but this adapter allows {} bindings of \
         {} bytes each. Try a smaller batch",
        source.name,
        source.writes.len(),
        target.max_bindings,
        target.planner.binding_bytes,
    );
    Err(Error::new(ErrorKind::Memory, "GPU", reason))
}
