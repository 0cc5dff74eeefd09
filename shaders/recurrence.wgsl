{{shared}}

// Multiplies each gate's row by its matrix. Every thread gives and gets the element of its own unit, for each gate.
// In between, a thread takes four columns of one gate, over a slice of the depth. `job` is those three.
fn {{name}}_multiply(thread: u32, job: vec3<u32>, own_place: vec2<u32>, own: vec4<f32>) -> vec4<f32> {
    let width = {{width}};
    let fours = width / 4u;
    factors[thread] = own.x;
    factors[THREADS + thread] = own.y;
    factors[2u * THREADS + thread] = own.z;
    if (IS_LSTM) { factors[(GATES - 1u) * THREADS + thread] = own.w; }
    workgroupBarrier();

    var sum0 = vec4<f32>();
    var sum1 = vec4<f32>();
    var sum2 = vec4<f32>();
    var sum3 = vec4<f32>();
    let end = select(0u, min(job.z * {{span}} + {{span}}, width), job.z < {{slices}});
    var depth = job.z * {{span}};
    // Several rounds at a time, so that their loads wait for memory together.
    while (depth + 12u < end) {
        {{four_rounds}}
    }
    while (depth < end) {{round}}
    products[thread] = sum0;
    if (SAMPLES > 1u) { products[THREADS + thread] = sum1; }
    if (SAMPLES > 2u) {
        products[2u * THREADS + thread] = sum2;
        products[3u * THREADS + thread] = sum3;
    }
    workgroupBarrier();

    var total = vec4<f32>();
    let lane = own_place.y % 4u;
    for (var slice = 0u; slice < {{slices}}; slice++) {
        let at = own_place.x * THREADS + slice * GATES * fours + own_place.y / 4u;
        total += vec4(products[at][lane], products[at + fours][lane], products[at + 2u * fours][lane], 0.0);
        if (IS_LSTM) { total.w += products[at + 3u * fours][lane]; }
    }
    return total;
}

fn {{name}}(group: u32, thread: u32) {
    let units = {{units}};
    let fours = {{width}} / 4u;
    let job = vec3(thread % fours, thread / fours % GATES, thread / fours / GATES);
    let unit = thread % {{width}};
    let place = vec2(min(thread / {{width}}, SAMPLES - 1u), unit);
    let sample = group * SAMPLES + place.x;
    // The other threads only help with the products, and their zeros pad the rows.
    let is_mine = (thread < SAMPLES * {{width}}) & (unit < units) & (sample < {{batch}});
    let output_at = sample * units + unit;
    let carry_at = {{batch}} * units + output_at;

    var state = vec2<f32>();
    var kept = vec4(1.0);
    if (is_mine) {
        // A long sequence takes several dispatches, and each goes on from the last.
        if ({{first}} == 0u) { state = {{first_state}}; } else { state = {{last_state}}; }
        let at = sample * GATES * units + unit;
        kept = {{kept}};
    }
    var row = select(kept * state.x, vec4<f32>(), {{is_backward}});
    for (var turn = {{first}}; turn < {{end}} + u32({{is_backward}}); turn++) {
        let is_step = is_mine & (turn < {{end}});
        {{turn}}
    }
    if (is_mine) {
        {{store_state}}
    }
}
