// Reads a buffer of quantized blocks, whose layout `graph/src/blocks` describes. Its entries are pairs of words.
//
// It is read in *pieces* of 16 elements, two to a block: eight neighbours in the block's first half, and the eight that lie
// 16 further on, which share their bytes.
struct Piece{{index}} { low: vec2<u32>, high: vec2<u32>, scales: vec4<u32> }

fn entry{{index}}(at: u32) -> vec2<u32> { return {{entry}}; }

// One of a group's 16 pieces. It only loads, so that several can be in flight together.
fn piece{{index}}(group_number: u32, piece: u32) -> Piece{{index}} {
    let group = group_number * {{group}}u;
    let block = piece / 2u;
    let scales = {{fetch_scales}};
    if ({{bits}} == 8) {
        let at = group + {{low}}u + 4u * block + piece % 2u;
        return Piece{{index}}(entry{{index}}(at), entry{{index}}(at + 2u), scales);
    }
    var high = vec2<u32>();
    if ({{bits}} > 4) { high = entry{{index}}(group + {{high}}u + block * ({{bits}}u - 4u) / 2u); }
    return Piece{{index}}(entry{{index}}(group + {{low}}u + piece), high, scales);
}

// One of a piece's four quads, as whole numbers that its scale has yet to multiply.
fn codes{{index}}(loaded: Piece{{index}}, piece: u32, quad: u32) -> vec4<f32> {
    let is_second = quad >= 2u;
    if ({{bits}} == 8) {
        return byte_values(word_of(select(loaded.low, loaded.high, is_second), quad) ^ 0x80808080u, 128.0);
    }
    var bytes = (word_of(loaded.low, quad) >> select(0u, 4u, is_second)) & 0x0f0f0f0fu;
    let in_half = 2u * (piece % 2u) + quad % 2u;
    if ({{bits}} == 5) { bytes |= ((word_of(loaded.high, piece / 2u) >> (in_half + quad / 2u * 4u)) & 0x01010101u) << 4u; }
    if ({{bits}} == 6) { bytes |= ((word_of(loaded.high, quad / 2u) >> (2u * in_half)) & 0x03030303u) << 4u; }
    return byte_values(bytes, {{zero}}.0);
}

// The scale and the least value of a quad.
fn scales{{index}}(loaded: Piece{{index}}, piece: u32, quad: u32) -> vec2<f32> {
    return {{scales}}(loaded.scales, piece / 2u, quad / 2u);
}

fn load{{index}}x4(at: u32) -> vec4<f32> {
    let piece = at / 32u % 8u * 2u + at / 8u % 2u;
    let quad = at / 16u % 2u * 2u + at / 4u % 2u;
    let loaded = piece{{index}}(at / 256u, piece);
    let scales = scales{{index}}(loaded, piece, quad);
    return scales.x * codes{{index}}(loaded, piece, quad) + scales.y;
}

fn load{{index}}(at: u32) -> f32 { return load{{index}}x4(at & ~3u)[at % 4u]; }
