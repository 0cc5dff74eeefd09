// What each tap sees from each pixel. A pixel and a tap each reach some way, as (coordinates, address), and the
// element lies at the sum of the two.
fn source_size() -> vec3<u32> { return {{size}}; }

fn reach(at: vec3<u32>, image: u32, channel: u32) -> vec4<u32> {
    let size = source_size();
    return vec4(at, (((image * size.z + at.z) * size.y + at.y) * size.x + at.x) * {{source_channels}} + channel);
}

fn pixel_reach(digits: vec4<u32>) -> vec4<u32> {
    let pixel = pixel_of(digits);
    return reach(pixel.xyz * {{pixel_step}} + current.start, pixel.w, {{origin}} + current.group * tap_radix().x);
}

fn tap_reach(tap: vec4<u32>) -> vec4<u32> { return reach(tap.yzw * {{tap_step}}, 0u, tap.x); }

fn a_side(batch: u32, index: u32) -> vec4<u32> { return {{side_kind}}_reach(digits(index, {{side_kind}}_radix())); }

fn a_cursor(depth: u32) -> vec4<u32> { return digits(depth, {{depth_kind}}_radix()); }

fn a_advance(cursor: vec4<u32>) -> vec4<u32> { return add_digits(cursor, current.round, {{depth_kind}}_radix()); }

fn a_find(side: vec4<u32>, cursor: vec4<u32>, depth: u32) -> Found {
    let at = side + {{depth_kind}}_reach(cursor);
    let inside = at.xyz < source_size();
    // Named, since C++ makes an int of `&`, and Metal would refuse that between a struct's braces.
    let is_inside = inside.x & inside.y & (inside.z | !DEEP);
    return Found(at.w, is_inside);
}
