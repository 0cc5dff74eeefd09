// An elementwise expression. A thread takes one element, or four neighbours.
fn {{name}}(group: u32, thread: u32) {
    let at = (group * THREADS + thread) * {{width}}u;
    if (at >= {{count}}) { return; }
    {{body}}
}
