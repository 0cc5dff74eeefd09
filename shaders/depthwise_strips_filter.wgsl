// The gradient of a depthwise filter, first step: sums over one share of the strips, for a block of channels.
// A workgroup's threads are lanes, which take neighbouring channels, by lines of taps, by slices, which take the strips
// in turn. Strips are counted down the image first, since those share most of their pixels.
{{window}}

var<workgroup> slice_sums: array<vec4<f32>, THREADS>;

// Positions before the line wrap.
fn source(line: u32, at: u32, column: u32) -> vec4<f32> {
    let channels = {{channels}};
    let pixel = line * window().input.z + at;
    var values = vec4<f32>();
    if (at < window().input.z) { values = {{load_source}}; }
    return values;
}

fn slope(line: u32, at: u32, column: u32) -> vec4<f32> {
    let channels = {{channels}};
    let pixel = line * window().output.z + at;
    var values = vec4<f32>();
    if (at < window().output.z) { values = {{load_slope}}; }
    return values;
}

// Adds up the slices in a fixed order.
fn keep(thread: u32, tap: u32, column: u32, sums: vec4<f32>) {
    let channels = {{channels}};
    let in_slice = {{lanes}} * window().taps.x * window().taps.y;
    slice_sums[thread] = sums;
    workgroupBarrier();
    if ((thread < in_slice) & (column < channels)) {
        var total = sums;
        for (var slice = 1u; slice < {{slices}}; slice++) { total += slice_sums[slice * in_slice + thread]; }
        {{store}}
    }
    workgroupBarrier();
}

fn {{name}}(group: u32, thread: u32) {
    let w = window();
    let lanes = {{lanes}};
    // The line of taps, the lane and the slice.
    let own = unflatten(thread, vec3(w.taps.xy, lanes));
    let column = (group % {{blocks}} * lanes + own.z) * 4u;
    let share = group / {{blocks}};
    let is_busy = (column < {{channels}}) & (own.w < {{slices}});
    let end = select(0u, min({{count}}, (share + 1u) * {{share}}), is_busy);

    {{declare}}
    for (var index = share * {{share}} + own.w; index < end; index += {{slices}}) {
        let here = unflatten(index, vec3(w.output.x, {{strips}}, w.output.y));
        let at = vec2(here.x, here.z) * w.stride.xy + own.xy - w.before.xy;
        if (all(at < w.input.xy)) {
            let line = (here.w * w.input.x + at.x) * w.input.y + at.y;
            let own_line = (here.w * w.output.x + here.x) * w.output.y + here.z;
            let first = here.y * {{length}}u;
            let start = first * w.stride.z - w.before.z;
            {{loads}}
            {{products}}
        }
    }
    let first_tap = ((share * w.taps.x + own.x) * w.taps.y + own.y) * w.taps.z;
    {{keep}}
}
