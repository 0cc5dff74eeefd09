// How many neighbours in a row are finished together: 1 or 4.
const FINISH_WIDTH = {{width}}u;

// Past the edge only the stores are skipped, so that the loads of several calls can be in flight together.
fn finish_some(layer: u32, sum_row: u32, sum_column: u32, sums: {{type}}) {
    let size = vec2({{rows}}, {{columns}});
    let at = {{place}}(layer, min(sum_row, size.x - 1u), min(sum_column, size.y - FINISH_WIDTH));
    let batch = at.x;
    let row = at.y;
    let column = at.z;
    let product = {{product}};
    {{values}}
    if ((sum_row < size.x) & (sum_column < size.y) & (at.w != 0u)) {
        {{stores}}
    }
}

// Some number that depends on each matrix that the epilogue reads.
fn sample_inputs(layer: u32, sum_row: u32, sum_column: u32) -> f32 {
    let at = {{place}}(layer, min(sum_row, {{rows}} - 1u), min(sum_column, {{columns}} - FINISH_WIDTH));
    let batch = at.x;
    let row = at.y;
    let column = at.z;
    var sample = 0.0;
    {{samples}}
    return sample;
}

fn in_place(layer: u32, row: u32, column: u32) -> vec4<u32> { return vec4(layer, row, column, 1u); }

// Four neighbours in a row, from a multiple of 4.
fn finish(layer: u32, row: u32, column: u32, sums: vec4<f32>) {
    {{finish}}
}
