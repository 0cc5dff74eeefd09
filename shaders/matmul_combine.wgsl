// Adds up the splits of a product in a fixed order, and finishes the sums. They are [splits, batches, rows, pitch].
// Where there are many splits and few sums, several lanes of threads share each.
{{batches}}

{{finish}}

var<workgroup> totals: array<vec4<f32>, THREADS>;

fn {{name}}(group: u32, thread: u32) {
    let lanes = {{lanes}};
    let across = THREADS / lanes;
    let at = 4u * (group * across + thread % across);
    let count = {{count}};
    var total = vec4<f32>();
    for (var split = thread / across; (split < {{splits}}) & (at < count); split += lanes) {
        total += {{load}};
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
