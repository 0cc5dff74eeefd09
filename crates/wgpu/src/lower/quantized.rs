//! Fills in `quantized.wgsl`: the loads of a quantized buffer.

use tinsmith_graph::blocks::{Blocks, Scales};
use tinsmith_shaders::{QUANTIZED, QUANTIZED_SCALES, fill};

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

pub(super) fn shared() -> String {
    let body = match super::variant("MAGIC", 1) {
        0 => "return vec4<f32>((vec4(bytes) >> vec4(0u, 8u, 16u, 24u)) & vec4(255u)) - zero;",
        _ => {
            "let pairs = vec4(bytes, bytes, bytes >> 16u, bytes >> 16u) & vec4(0xffu, 0xff00u, 0xffu, 0xff00u);\nlet big = vec4(0x1p23f, 0x1p15f, 0x1p23f, 0x1p15f);\nreturn bitcast<vec4<f32>>(pairs | bitcast<vec4<u32>>(big)) - (big + zero);"
        }
    };
    fill(QUANTIZED_SCALES, &[("byte_values", &body)])
}
