//! Declares a buffer in a shader, with the functions that reach it.
//!
//! A buffer that is larger than one binding is bound several times, a window at a time, and each access picks its
//! window by its address. So no kernel needs to know.
//!
//! WGSL has no integer of under 32 bits and no bfloat, so those are *packed*: several share a `u32`, from its low bits
//! up. Four neighbours fill whole words. A store of one element changes its own bits by atomics, since the rest of
//! the word may be another thread's.

use std::fmt::Write;

use tinsmith_graph::kernel::SlotId;
use tinsmith_graph::{DType, Encoding, Error, ErrorKind, Result};

use super::expr::LANES;
use super::shader::scalar_type;
use super::{Launch, Source, Target, quantized};

pub(super) const ENABLE_HALVES: &str = "enable f16;";

pub(super) fn is_packed(encoding: Encoding) -> bool {
    !matches!(encoding, Encoding::Word | Encoding::Half)
}

/// The WGSL type of an element that has been loaded but not yet widened. A packed one is widened at once.
pub(super) fn stored_type(target: &Target, dtype: DType) -> &'static str {
    if target.encoding(dtype) == Encoding::Half { "f16" } else { scalar_type(dtype.class()) }
}

/// The halves in a `vec2<u32>`.
pub(super) fn four_halves(words: &str) -> String {
    format!("bitcast<vec4<f16>>({words})")
}

/// A register, from a packed element in the low bits of a `u32`. The other bits are ignored.
pub(super) fn decode(encoding: Encoding, bits: &str) -> String {
    let spare = 32 - 8 * encoding.size();
    match encoding {
        Encoding::BFloat => format!("bitcast<f32>(({bits}) << 16u)"),
        Encoding::Signed8 | Encoding::Signed16 => format!("(bitcast<i32>(({bits}) << {spare}u) >> {spare}u)"),
        Encoding::Unsigned8 | Encoding::Unsigned16 => format!("bitcast<i32>(({bits}) & {}u)", mask(encoding)),
        Encoding::Word | Encoding::Half | Encoding::Blocks(_) => unreachable!("these are not packed"),
    }
}

/// A `u32` with a packed element in its low bits, and zeros above.
fn encode(encoding: Encoding, value: &str) -> String {
    match encoding {
        Encoding::BFloat => format!("bfloat_bits({value})"),
        _ => format!("(bitcast<u32>({value}) & {}u)", mask(encoding)),
    }
}

fn mask(encoding: Encoding) -> u32 {
    u32::MAX >> (32 - 8 * encoding.size())
}

/// The bodies of the functions that reach a buffer, from `at` and `value`.
struct Accessors {
    get: String,
    get4: String,
    set: String,
    set4: String,
}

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
        if let Some(blocks) = self.dtype.blocks() {
            let (element, span) = (quantized::ENTRY.to_owned(), target.planner.binding_bytes / quantized::ENTRY_BYTES);
            let array = Array { index, element, windows, span, mirror: None, masked: false };
            return array.declare(first, false) + &quantized::functions(blocks, index, &array.get("at"));
        }
        let [[load, load4], [store, store4]] = self.used;
        let (register, stored) = (scalar_type(self.dtype.class()), stored_type(target, self.dtype));
        let encoding = target.encoding(self.dtype);
        // On Metal, threads that write parts of one vector may undo each other's work.
        let vectors = (load4 || store4) && !store;
        let (element, width) = match (is_packed(encoding), vectors) {
            _ if self.atomic => ("atomic<i32>".to_owned(), 1),
            _ if self.eights => ("vec4<u32>".to_owned(), 8),
            (true, true) if encoding.size() == 2 => ("vec2<u32>".to_owned(), 4),
            (true, _) => ("u32".to_owned(), 4 / encoding.size()),
            (false, true) => (format!("vec4<{stored}>"), 4),
            (false, false) => (stored.to_owned(), 1),
        };
        let span = target.planner.binding_bytes / target.planner.bytes(self.dtype, width);
        let (mirror, masked) = (self.mirror.map(|elements| elements / width), is_packed(encoding) && store);
        let array = Array { index, element, windows, span, mirror, masked };
        let mut out = array.declare(first, self.is_written());

        let Accessors { get, get4, set, set4 } =
            if is_packed(encoding) { packed(&array, encoding, width) } else { self.plain(&array, target, width) };
        let wide = format!("vec4<{register}>");
        if self.eights {
            _ = writeln!(out, "fn stored{index}x8(at: u32) -> vec4<u32> {{ return {}; }}", array.get("at / 8u"));
        }
        if load {
            _ = writeln!(out, "fn stored{index}(at: u32) -> {stored} {{ {get} }}");
            _ = writeln!(out, "fn load{index}(at: u32) -> {register} {{ return {register}(stored{index}(at)); }}");
        }
        if load4 {
            _ = writeln!(out, "fn stored{index}x4(at: u32) -> vec4<{stored}> {{ {get4} }}");
            _ = writeln!(out, "fn load{index}x4(at: u32) -> {wide} {{ return {wide}(stored{index}x4(at)); }}");
        }
        if store {
            _ = writeln!(out, "fn store{index}(at: u32, value: {register}) {{ {set} }}");
        }
        if store4 {
            _ = writeln!(out, "fn store{index}x4(at: u32, value: {wide}) {{ {set4} }}");
        }
        out
    }

    /// For a type that WGSL has, with `width` elements in each entry of the array.
    fn plain(&self, array: &Array, target: &Target, width: usize) -> Accessors {
        let stored = stored_type(target, self.dtype);
        let narrow = |value: &str| match self.dtype.encoding() {
            Encoding::Half => format!("{stored}({})", target.halving().before_conversion(value)),
            _ => format!("{stored}({value})"),
        };
        let lanes = ["value.x", "value.y", "value.z", "value.w"].map(narrow);
        let eight = array.get("at / 8u");
        let four = match width {
            8 => four_halves(&format!("select({eight}.xy, {eight}.zw, at % 8u >= 4u)")),
            4 => array.get("at / 4u"),
            _ => format!("vec4({})", [0, 1, 2, 3].map(|lane| array.get(&format!("at + {lane}u"))).join(", ")),
        };
        Accessors {
            get: if width > 1 { format!("return {four}[at % 4u];") } else { format!("return {};", array.get("at")) },
            get4: format!("return {four};"),
            set: array.set("at", &narrow("value")),
            set4: match width {
                1 => [0, 1, 2, 3].map(|lane| array.set(&format!("at + {lane}u"), &lanes[lane])).join(" "),
                _ => array.set("at / 4u", &format!("vec4({})", lanes.join(", "))),
            },
        }
    }
}

/// For a packed type, with `width` elements in each entry of the array: a word, or for 16 bits perhaps two.
fn packed(array: &Array, encoding: Encoding, width: usize) -> Accessors {
    let (bits, per_word) = (8 * encoding.size(), 4 / encoding.size());
    let (entry, in_pairs) = (format!("at / {width}u"), width > per_word);
    let shift = format!("let shift = at % {per_word}u * {bits}u;");
    let word = if in_pairs { format!("{}[at / 2u % 2u]", array.get(&entry)) } else { array.get(&entry) };

    // Four neighbours, as one word or as a `vec2` of words.
    let words = if width == 4 {
        array.get(&entry)
    } else {
        format!("vec2({}, {})", array.get(&entry), array.get(&format!("{entry} + 1u")))
    };
    let loaded = [0, 1, 2, 3].map(|lane| {
        let word = if per_word == 4 { "words" } else { ["words.x", "words.y"][lane / 2] };
        decode(encoding, &format!("{word} >> {}u", lane % per_word * bits))
    });
    let placed = [0, 1, 2, 3].map(|lane| {
        format!("({} << {}u)", encode(encoding, &format!("value.{}", LANES[lane])), lane % per_word * bits)
    });
    let joined: Vec<_> = placed.chunks(per_word).map(|lanes| lanes.join(" | ")).collect();
    let set4 = if in_pairs {
        array.set(&entry, &format!("vec2({})", joined.join(", ")))
    } else {
        let each = joined.iter().enumerate().map(|(word, bits)| array.set(&format!("{entry} + {word}u"), bits));
        format!("let mask = 0xffffffffu; {}", each.collect::<Vec<_>>().join(" "))
    };
    let set = array.set(&entry, &format!("{} << shift", encode(encoding, "value")));
    Accessors {
        get: format!("{shift} return {};", decode(encoding, &format!("{word} >> shift"))),
        get4: format!("let words = {words}; return vec4({});", loaded.join(", ")),
        set: format!("{shift} let mask = {}u << shift; {set}", mask(encoding)),
        set4,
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
    /// Whether its entries are atomic, and a store changes only the bits of the variable `mask`.
    masked: bool,
}

impl Array {
    fn declare(&self, first: usize, is_written: bool) -> String {
        let Self { index, element, windows, span, mirror, masked } = self;
        let entry = if *masked { format!("atomic<{element}>") } else { element.clone() };
        let mode = if is_written { "read_write" } else { "read" };
        let name = |window| if *windows == 1 { format!("buffer{index}") } else { format!("buffer{index}_{window}") };
        let copy = |length| format!("var<workgroup> mirror{index}: array<{element}, {length}>;\n");
        let mut out = mirror.map(copy).unwrap_or_default();
        for window in 0..*windows {
            let (number, name) = (first + window, name(window));
            _ = writeln!(out, "@group(0) @binding({number}) var<storage, {mode}> {name}: array<{entry}>;");
        }
        // Not a `switch`, which some drivers count against their limit on loops.
        let by_window = |statement: &dyn Fn(&str) -> String| {
            let cases = (0..*windows).map(|window| {
                let body = statement(&format!("{}[at - {}u]", name(window), window * span));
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
            let cases = by_window(&|place| format!("value = {};", self.read(place)));
            let body = format!("    var value: {element};\n    {cases}\n    return value;");
            _ = writeln!(out, "fn get{index}(at: u32) -> {element} {{\n{body}\n}}");
        }
        if *windows > 1 && is_written {
            let cases = by_window(&|place| self.write(place, "value"));
            let mask = if *masked { ", mask: u32" } else { "" };
            _ = writeln!(out, "fn set{index}(at: u32, value: {element}{mask}) {{\n    {cases}\n}}");
        }
        out
    }

    fn read(&self, place: &str) -> String {
        if self.masked { format!("atomicLoad(&{place})") } else { place.to_owned() }
    }

    fn write(&self, place: &str, value: &str) -> String {
        match self.masked {
            true => format!("atomicAnd(&{place}, ~mask); atomicOr(&{place}, {value});"),
            false => format!("{place} = {value};"),
        }
    }

    fn get(&self, at: &str) -> String {
        let index = self.index;
        match self.windows {
            _ if self.mirror.is_some() => format!("mirror{index}[{at}]"),
            1 => self.read(&format!("buffer{index}[{at}]")),
            _ => format!("get{index}({at})"),
        }
    }

    fn set(&self, at: &str, value: &str) -> String {
        let index = self.index;
        let store = match self.windows {
            1 => self.write(&format!("buffer{index}[{at}]"), value),
            _ if self.masked => format!("set{index}({at}, {value}, mask);"),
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
