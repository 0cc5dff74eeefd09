var<workgroup> slice_sums: array<vec4<f32>, THREADS>;

// Gives each of the first `lanes` threads the total over the threads of its lane, added in a fixed order.
fn add_slices(thread: u32, lanes: u32, sums: vec4<f32>) -> vec4<f32> {
    var total = sums;
    for (var rest = THREADS / 2u; rest >= lanes; rest /= 2u) {
        if (thread >= rest && thread < 2u * rest) { slice_sums[thread] = total; }
        workgroupBarrier();
        if (thread < rest) { total += slice_sums[thread + rest]; }
    }
    workgroupBarrier();
    return total;
}
