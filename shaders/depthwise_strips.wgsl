// Depthwise convolution, or the gradient of its image. A thread makes four channels of a strip of pixels in one line.
// For each line of taps it loads the pixels under the whole strip once. Positions before a line wrap.
//
// A few neighbouring threads, the lanes, take neighbouring channels. The next take the line below, which needs most of
// the same pixels, and finds them in the cache.
{{window}}

fn source(line: u32, at: u32, column: u32) -> vec4<f32> {
    let channels = {{channels}};
    let width = window().{{source}}.z;
    let pixel = line * width + at;
    var values = vec4<f32>();
    if (at < width) { values = {{load_source}}; }
    return values;
}

fn weight(tap: u32, column: u32) -> vec4<f32> {
    let channels = {{channels}};
    return {{load_weight}};
}

// Past the line's end only the stores are skipped, so that the loads of several calls can be in flight together.
fn finish(line: u32, at: u32, column: u32, product: vec4<f32>) {
    let width = window().{{result}}.z;
    let batch = 0u;
    let row = line * width + min(at, width - 1u);
    {{values}}
    if (at < width) {
        {{stores}}
    }
}

fn {{name}}(group: u32, thread: u32) {
    let index = group * THREADS + thread;
    let w = window();
    let lanes = {{lanes}};
    // The block of channels, the line within its plane and the lane; then the strip, the plane and the image.
    let inner = unflatten(index, vec3({{blocks}}, w.{{result}}.y, lanes));
    let strip = inner.w % {{strips}};
    let plane = inner.w / {{strips}};
    let image = plane / w.{{result}}.x;
    let column = (inner.x * lanes + inner.z) * 4u;
    if ((index >= {{count}}) | (column >= {{channels}})) { return; }

    let reach = reach_{{source}}s(vec3(plane % w.{{result}}.x, inner.y, 0u));
    let tap_step = select(vec2(1u), w.stride.xy, {{backward}});
    let source_step = select(1u, 0xffffffffu, {{backward}});
    let start = strip * {{advance}}u + {{start}};
    {{declare}}
    var source_plane = image * w.{{source}}.x + reach.source.x;
    for (var deep = reach.first.x; deep < reach.end.x; deep += tap_step.x) {
        var line = source_plane * w.{{source}}.y + reach.source.y;
        for (var down = reach.first.y; down < reach.end.y; down += tap_step.y) {
            let first_tap = flatten(vec3(deep, down, 0u), w.taps);
            {{loads}}
            {{products}}
            line += source_step;
        }
        source_plane += source_step;
    }
    let line = plane * w.{{result}}.y + inner.y;
    let first = strip * {{length}}u - {{early}};
    {{finish}}
}
