//! Fills in `quantized.wgsl`: the loads of a quantized buffer.

use tinsmith_graph::blocks::{Blocks, Scales};
use tinsmith_shaders::{QUANTIZED, QUANTIZED_SCALES, fill};

use super::{Form, Target};

/// A buffer's entries are pairs of words.
pub(super) const ENTRY: &str = "vec2<u32>";
pub(super) const ENTRY_BYTES: usize = 8;

/// The functions of the shader's `index`th buffer. `entry` is an expression for its entry `at`.
pub(super) fn functions(blocks: Blocks, index: usize, entry: &str) -> String {
    let (scales, first, second) = match blocks.scales {
        Scales::Halves => ("scales_of_halves", "block / 4u", None),
        Scales::Pairs => ("scales_of_pairs", "block / 2u", None),
        Scales::Sixes => ("scales_of_sixes", "0u", Some("1u")),
        Scales::Bytes => ("scales_of_bytes", "block / 4u", Some("2u")),
    };
    let fetch = |at: &str| format!("entry{index}(group + {at})");
    fill(
        QUANTIZED,
        &[
            ("index", &index),
            ("entry", &entry),
            ("bits", &blocks.bits),
            ("zero", &blocks.zero()),
            ("group", &(blocks.group_bytes() / ENTRY_BYTES)),
            ("high", &(blocks.high_start() / ENTRY_BYTES)),
            ("low", &(blocks.low_start() / ENTRY_BYTES)),
            ("fetch_scales", &format!("vec4({}, {})", fetch(first), second.map_or("0u, 0u".to_owned(), fetch))),
            ("scales", &scales),
        ],
    )
}

/// What all such buffers in a shader share. The self-test of a type has a subnormal scale.
pub(super) fn shared(target: &Target) -> String {
    let converts = target.form == Form::Fastest && target.has_halves();
    fill(
        QUANTIZED_SCALES,
        &[("converted", &if converts { "if (true) { return unpack2x16float(bits).x; }" } else { "" })],
    )
}
