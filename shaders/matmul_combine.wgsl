// Adds up the splits of a product in a fixed order, and finishes the sums. They are [splits, batches, rows, pitch].
// Where there are many splits and few sums, several lanes of threads share each.
{{batches}}

{{finish}}

var<workgroup> totals: array<vec4<f32>, THREADS>;

// Zeros past the last split, with no branch.
fn split_sums(wanted: u32, at: u32) -> vec4<f32> {
    let split = min(wanted, {{splits}} - 1u);
    let count = {{count}};
    return select(vec4<f32>(), {{load}}, split == wanted);
}

fn {{name}}(group: u32, thread: u32) {
    let lanes = {{lanes}};
    let across = THREADS / lanes;
    let at = 4u * (group * across + thread % across);
    let count = {{count}};
    var total = vec4<f32>();
    // Four loads wait for memory together.
    for (var split = thread / across; split < select(0u, {{splits}}, at < count); split += 4u * lanes) {
        let pair = split_sums(split, at) + split_sums(split + lanes, at);
        total += pair + (split_sums(split + 2u * lanes, at) + split_sums(split + 3u * lanes, at));
    }
    totals[thread] = total;
    workgroupBarrier();
    if ((thread >= across) | (at >= count)) { return; }
    for (var next = thread + across; next < THREADS; next += across) { total += totals[next]; }
    let line = at / {{pitch}};
    let batch = line / {{rows}};
    begin(batch);
    finish(batch, line - batch * {{rows}}, at - line * {{pitch}}, total);
}
