// An operand with strides. Its side is the result's rows or columns; its depth is summed over.
//
// What depends only on the side is worked out once. So is a cursor for a depth, which then advances by a round at
// a time. That keeps division out of a convolution's loop; here the depth itself is enough.
fn {{operand}}_side(batch: u32, index: u32) -> vec4<u32> {
    return vec4({{origin}} + index * {{side_stride}});
}

fn {{operand}}_cursor(depth: u32) -> vec4<u32> { return vec4(0u); }

fn {{operand}}_advance(cursor: vec4<u32>) -> vec4<u32> { return cursor; }

fn {{operand}}_find(side: vec4<u32>, cursor: vec4<u32>, depth: u32) -> Found {
    return Found(side.w + depth * {{depth_stride}}, true);
}
