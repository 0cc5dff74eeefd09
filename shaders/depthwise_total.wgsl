// The gradient of a depthwise filter, second step: adds up the shares, and finishes the totals.
{{slices}}

fn {{name}}(group: u32, thread: u32) {
    let lanes = {{lanes}};
    let count = {{count}};
    let element = (group * lanes + thread % lanes) * {{width}}u;
    var sums = vec4<f32>();
    for (var share = thread / lanes; share < select(0u, {{shares}}, element < count); share += THREADS / lanes) {
        sums += {{partial}};
    }
    let values = add_slices(thread, lanes, sums);
    if (thread < lanes && element < count) {
        let batch = 0u;
        let row = element / {{channels}};
        let column = element % {{channels}};
        {{finish}}
    }
}
