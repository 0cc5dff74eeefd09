// Sorts runs of a row in workgroup memory, with a bitonic network. A tile holds one run, or several short rows.
const TILE = {{tile}}u;

// Each key, and its index in the row. The index breaks ties, so the order is stable.
var<workgroup> pairs: array<vec2<u32>, TILE>;

// Keys rise with the value. Floats are compared by their bits, which fast math cannot reason about.
fn key_of_i32(x: i32) -> u32 { return bitcast<u32>(x) ^ 0x80000000u; }
fn key_of_u32(x: i32) -> u32 { return bitcast<u32>(x); }
fn key_of_f32(x: f32) -> u32 {
    let key = select(0x80000000u - magnitude_bits(x), 0x80000000u + magnitude_bits(x), sign_bit(x) == 0u);
    return select(key, 0xffffffffu, is_nan(x));
}

// The row and the index that a place in a tile starts out with. Rows are padded to whole runs.
fn origin(group: u32, place: u32) -> vec2<u32> {
    let run = group * (TILE / {{run}}) + place / {{run}};
    return vec2(run / {{runs}}, run % {{runs}} * {{run}} + place % {{run}});
}

fn {{name}}(group: u32, thread: u32) {
    let size = vec2({{rows}}, {{extent}});
    for (var place = thread; place < TILE; place += THREADS) {
        let here = origin(group, place);
        let at = here.x * size.y + here.y;
        var key = 0xffffffffu;
        if (all(here < size)) { key = {{key}}; }
        pairs[place] = vec2(key, here.y);
    }
    workgroupBarrier();
    for (var sorted = 1u; sorted < {{run}}; sorted *= 2u) {
        for (var gap = sorted; gap > 0u; gap /= 2u) {
            for (var pair = thread; pair < TILE / 2u; pair += THREADS) {
                let low = 2u * pair - (pair & (gap - 1u));
                // A merge begins by comparing mirrored places, so that every run rises.
                let high = low ^ select(gap, 2u * gap - 1u, gap == sorted);
                let a = pairs[low];
                let b = pairs[high];
                if (a.x > b.x || (a.x == b.x && a.y > b.y)) {
                    pairs[low] = b;
                    pairs[high] = a;
                }
            }
            workgroupBarrier();
        }
    }
    for (var place = thread; place < TILE; place += THREADS) {
        let here = origin(group, place);
        if (all(here < size)) {
            let to = here.x * size.y + here.y;
            let key = pairs[place].x;
            let index = bitcast<i32>(pairs[place].y);
            {{store}}
        }
    }
}
