// Where a batch's matrix starts.
fn {{operand}}_origin(batch: u32) -> u32 {
    return {{origin}};
}

// Four neighbours from `at`, which is (row or column, depth). Past the edge they are zeros.
fn {{operand}}_load(origin: u32, at: vec2<u32>) -> vec4<f32> {
    let size = vec2({{side}}, {{depth}});
    let address = origin + at.x * {{side_stride}} + at.y * {{depth_stride}};
    var values = vec4<f32>();
    if (all(at < size)) {
        {{load}}
    }
    return values;
}
