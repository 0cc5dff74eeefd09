// An elementwise expression over [rows, columns]. A thread takes four neighbouring columns of a few rows that lie far
// apart, and so loads what depends only on the column once for them all.
fn {{name}}(group: u32, thread: u32) {
    let index = group * THREADS + thread;
    let apart = {{apart}};
    let first = index / {{vectors}};
    let column = index % {{vectors}} * 4u;
    if (first >= apart) { return; }
    {{body}}
}
