// Depthwise convolution and pooling. A thread makes one channel of one pixel, or four neighbouring channels, from
// the pixels that the window joins it to. Values are vectors either way; the compiler drops the unused lanes.
{{window}}

// Rises with the value. The two zeros are equal, NaN is greatest, and no key is 0.
fn pool_keys(values: vec4<f32>) -> vec4<u32> {
    let bits = bitcast<vec4<u32>>(values);
    let magnitudes = bits & vec4(0x7fffffffu);
    let keys = select(0x80000000u - magnitudes, 0x80000000u + magnitudes, bits == magnitudes);
    return select(keys, vec4(0xffffffffu), magnitudes > vec4(0x7f800000u));
}

fn {{name}}(group: u32, thread: u32) {
    let index = group * THREADS + thread;
    if (index >= {{count}}) { return; }
    let channels = {{channels}};
    let in_pixel = (channels + {{width}}u - 1u) / {{width}}u;
    let batch = 0u;
    let row = index / in_pixel;
    let column = index % in_pixel * {{width}}u;
    let w = window();
    let here = unflatten(row, w.{{result}});
    let reach = reach_{{source}}s(here.xyz);
    let pixels = w.{{source}}.x * w.{{source}}.y * w.{{source}}.z;
    let tap_step = {{tap_step}};
    let source_step = {{source_step}};

    var values = vec4<f32>();
    {{declare}}
    if (all(reach.first < reach.end)) {
        var taps = reach.first;
        var at = reach.source;
        var part = 0u;
        // One loop that counts like an odometer, rather than four nested ones, so that it can be unrolled.
        loop {
            {{rounds}}
        }
    }
    {{finish}}
}
