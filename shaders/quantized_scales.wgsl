// What all quantized buffers in a shader share.

// The first word for an even number, and the second for an odd one.
fn word_of(words: vec2<u32>, number: u32) -> u32 { return select(words.x, words.y, number % 2u == 1u); }

// Each byte of a word, less `zero`. A byte becomes the last digits of a float, which takes fewer steps than a conversion.
fn byte_values(bytes: u32, zero: f32) -> vec4<f32> {
    let digits = vec4(bytes, bytes, bytes >> 16u, bytes >> 16u) & vec4(0xffu, 0xff00u, 0xffu, 0xff00u);
    let large = vec4(0x1p23f, 0x1p15f, 0x1p23f, 0x1p15f);
    return bitcast<vec4<f32>>(digits | bitcast<vec4<u32>>(large)) - (large + zero);
}

// The half in the low bits. Scales are often subnormal, so where the conversion flushes those, it is made from bits.
fn half_value(bits: u32) -> f32 {
    {{converted}}
    let magnitude = bits & 0x7fffu;
    let value = select(bitcast<f32>((magnitude << 13u) + 0x38000000u), f32(magnitude) * 0x1p-24f, magnitude < 0x400u);
    return bitcast<f32>(bitcast<u32>(value) | ((bits & 0x8000u) << 16u));
}

// Each of these takes the words that a piece has loaded, its block, and which half of the block is meant.
fn scales_of_halves(words: vec4<u32>, block: u32, part: u32) -> vec2<f32> {
    return vec2(half_value(word_of(words.xy, block / 2u) >> (block % 2u * 16u)), 0.0);
}

fn scales_of_pairs(words: vec4<u32>, block: u32, part: u32) -> vec2<f32> {
    let pair = word_of(words.xy, block);
    return vec2(half_value(pair), half_value(pair >> 16u));
}

fn scales_of_sixes(words: vec4<u32>, block: u32, part: u32) -> vec2<f32> {
    let bytes = words.yzw >> vec3(block % 4u * 8u);
    let late = (vec2(bytes.z, bytes.z >> 4u) & vec2(15u)) | ((bytes.xy >> vec2(2u)) & vec2(48u));
    let sixes = select(bytes.xy & vec2(63u), late, block >= 4u);
    return vec2(half_value(words.x), -half_value(words.x >> 16u)) * vec2<f32>(sixes);
}

fn scales_of_bytes(words: vec4<u32>, block: u32, part: u32) -> vec2<f32> {
    let byte = bitcast<i32>(word_of(words.xy, block / 2u) << (24u - block % 2u * 16u - part * 8u)) >> 24u;
    return vec2(half_value(words.z) * f32(byte), 0.0);
}
