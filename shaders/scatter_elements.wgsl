// Scatter-add with a thread for each element of the result, which looks through the indices of its column in order.
fn {{name}}(group: u32, thread: u32) {
    let to = group * THREADS + thread;
    if (to >= {{elements}}) { return; }
    let inner = {{inner}};
    let column = to % inner;
    let row = to / inner % {{rows}};
    let outer = to / inner / {{rows}};
    var sum = {{type}}();
    for (var entry = 0u; entry < {{count}}; entry++) {
        if (u32({{index}}) == row) {
            sum += {{update}};
        }
    }
    {{store}}
}
