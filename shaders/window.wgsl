// The geometry of a sliding window. Sizes and positions are (depth, height, width).
struct Window {
    input: vec3<u32>,
    output: vec3<u32>,
    taps: vec3<u32>,
    stride: vec3<u32>,
    dilation: vec3<u32>,
    before: vec3<u32>,
}

fn window() -> Window {
    return Window(
        {{input}},
        {{output}},
        {{taps}},
        {{stride}},
        {{dilation}},
        {{before}},
    );
}

fn flatten(at: vec3<u32>, sizes: vec3<u32>) -> u32 { return (at.x * sizes.y + at.y) * sizes.z + at.z; }

// A position, and in `w` how many whole arrays of these sizes come before it.
fn unflatten(index: u32, sizes: vec3<u32>) -> vec4<u32> {
    let line = index / sizes.z;
    let plane = line / sizes.y;
    return vec4(plane % sizes.x, line % sizes.y, index % sizes.z, plane / sizes.x);
}

// How many steps cover the way from `start` to `end`, if that leads forwards.
fn steps_between(start: vec3<u32>, end: vec3<u32>, step: vec3<u32>) -> vec3<u32> {
    return (max(start, end) - start + step - 1u) / step;
}

// The taps that join one pixel to the other array. They are evenly spaced, and so are the pixels that they meet.
struct Reach {
    first: vec3<u32>,
    end: vec3<u32>,
    source: vec3<u32>,
}

// From an output to the inputs.
fn reach_inputs(at: vec3<u32>) -> Reach {
    let w = window();
    let start = at * w.stride;
    let first = steps_between(start, w.before, w.dilation);
    let end = min(w.taps, steps_between(start, w.before + w.input, w.dilation));
    return Reach(first, end, start + first * w.dilation - w.before);
}

// From an input to the outputs, which go down as the taps go up.
fn reach_outputs(at: vec3<u32>) -> Reach {
    let w = window();
    let padded = at + w.before;
    var first = steps_between((w.output - 1u) * w.stride, padded, w.dilation);
    let end = min(w.taps, padded / w.dilation + 1u);
    // Skips to a tap that an output puts on this input.
    first += select(vec3(0u), (padded - first) % w.stride, w.dilation == vec3(1u));
    if (any(w.dilation != vec3(1u))) {
        loop {
            let misses = (first < end) & ((padded - first * w.dilation) % w.stride != vec3(0u));
            if (!any(misses)) { break; }
            first += vec3<u32>(misses);
        }
    }
    return Reach(first, end, (padded - first * w.dilation) / w.stride);
}
