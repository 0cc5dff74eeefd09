// Copies quantized elements into a product's own type, four to a thread.
fn {{name}}(group: u32, thread: u32) {
    let at = 4u * (group * THREADS + thread);
    if (at >= {{count}}) { return; }
    let values = {{load}};
    {{store}}
}
