// The gradient of a depthwise filter, first step: sums over one share of the pixels, for a few taps and channels.
// A workgroup's threads are lanes, which take neighbouring channels, by slices, which take the pixels in turn.
{{window}}

{{slices}}

// The image under a tap of the window that starts at `corner`, times the response. Positions before the image wrap.
fn term(image: u32, corner: vec3<u32>, offset: vec3<u32>, column: u32, response: vec4<f32>) -> vec4<f32> {
    let w = window();
    let channels = {{channels}};
    let at = corner + offset;
    if (any(at >= w.input)) { return vec4<f32>(); }
    let pixel = image * w.input.x * w.input.y * w.input.z + flatten(at, w.input);
    return {{image}} * response;
}

fn {{name}}(group: u32, thread: u32) {
    let w = window();
    let lanes = {{lanes}};
    let channels = {{channels}};
    let tap_count = w.taps.x * w.taps.y * w.taps.z;
    let across = {{across}};
    let down = (tap_count + {{held}}u - 1u) / {{held}}u;
    let column = (group % across * lanes + thread % lanes) * {{width}}u;
    let first_tap = group / across % down * {{held}}u;
    let share = group / across / down;

    {{declare}}
    let end = select(0u, min({{pixels}}, (share + 1u) * {{share}}), column < channels);
    for (var pixel = share * {{share}} + thread / lanes; pixel < end; pixel += THREADS / lanes) {
        let here = unflatten(pixel, w.output);
        let corner = here.xyz * w.stride - w.before;
        let response = {{response}};
        {{add}}
    }
    {{keep}}
}
