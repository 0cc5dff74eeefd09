// Running sums along the middle of [outer, extent, inner]. A thread walks one chunk of one column.
//
// With several chunks this runs twice: first for each chunk's total, and then, once the totals have been summed
// in the same way, starting from the total of the chunks before.
fn {{name}}(group: u32, thread: u32) {
    let id = group * THREADS + thread;
    if (id >= {{count}}) { return; }
    let inner = {{inner}};
    let extent = {{extent}};
    let chunks = {{chunks}};
    let chunk = id / inner % chunks;
    let column = id / inner / chunks * extent * inner + id % inner;
    var sum = {{type}}();
    {{before}}
    for (var along = chunk * {{span}}; along < min((chunk + 1u) * {{span}}, extent); along++) {
        let at = column + along * inner;
        sum += {{value}};
        {{each}}
    }
    {{after}}
}
