// The filter on the way back to the image. Its side is the image's channels, and its depth the phase's taps with
// the response's channels.
fn tap_pitch() -> vec3<u32> { return {{tap_pitch}}; }

fn b_side(batch: u32, index: u32) -> vec4<u32> {
    let first = {{origin}} + dot(current.first_tap, tap_pitch()) + current.group * tap_radix().x;
    return vec4(first + index * {{out_channels}});
}

fn b_cursor(depth: u32) -> vec4<u32> { return a_cursor(depth); }

fn b_advance(cursor: vec4<u32>) -> vec4<u32> { return a_advance(cursor); }

fn b_find(side: vec4<u32>, cursor: vec4<u32>, depth: u32) -> Found {
    return Found(side.w + cursor.x + dot(cursor.yzw, tap_pitch() * {{skip}}), true);
}
