// Merges each two neighbouring sorted runs of a row. A thread finds how many keys of the other run come before its
// own, which tells where it goes. Of equal keys, those of the earlier run lead.
fn key_at(at: u32) -> u32 { return bitcast<u32>({{key}}); }

fn {{name}}(group: u32, thread: u32) {
    let at = group * THREADS + thread;
    if (at >= {{count}}) { return; }
    let extent = {{extent}};
    let run = {{run}};
    let along = at % extent;
    let row = at - along;
    let key = key_at(at);
    let other = min((along ^ run) & ~(run - 1u), extent);
    var low = other;
    var high = min(other + run, extent);
    while (low < high) {
        let middle = (low + high) / 2u;
        let rival = key_at(row + middle);
        if (rival < key || (rival == key && middle < along)) { low = middle + 1u; } else { high = middle; }
    }
    let to = row + (along & ~run) + low - other;
    let index = {{index}};
    {{store}}
}
