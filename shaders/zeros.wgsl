// Fills a buffer with zeros, four at a time where it has that many left.
fn {{name}}(group: u32, thread: u32) {
    let first = 4u * (group * THREADS + thread);
    if (first + 4u <= {{elements}}) {
        {{store4}}
        return;
    }
    for (var to = first; to < {{elements}}; to++) {
        {{store}}
    }
}
