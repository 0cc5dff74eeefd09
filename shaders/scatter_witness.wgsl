// Before a scatter-add into many rows: leaves for each row that is named one of the entries that name it, no matter
// which. The words of the other rows keep whatever they held.
fn {{name}}(group: u32, thread: u32) {
    let at = group * THREADS + thread;
    if (at >= {{total}}) { return; }
    let outer = at / {{count}};
    let entry = at % {{count}};
    let row = u32({{index}});
    if (row < {{rows}}) {
        {{store}}
    }
}
