// Scatter-add of entries that have been sorted by the row that they name. A thread takes one column, or four, of one
// run of entries with the same row, so its cost does not depend on the number of rows.
//
// A long run would keep one thread busy for long. So earlier dispatches add up each block of 32 entries that lies
// within a run, which is level 1, then each such block of 32 blocks, and so on. The order of the sums depends only on
// the indices.
const LEVEL_BITS = {{level_bits}}u;

fn row_at(outer: u32, place: u32, column: u32) -> u32 {
    let at = ({{line}}) * {{count}} + place;
    return u32({{row}});
}

// Each level's blocks start where twice as many of the next level's would end.
fn block_at(outer: u32, level: u32, place: u32, column: u32) -> u32 {
    let shift = level * LEVEL_BITS;
    let blocks = 2u * ({{count}} >> LEVEL_BITS);
    return (outer * blocks + ({{count}} >> shift) + (place >> shift)) * {{inner}} + column;
}

fn update_at(outer: u32, place: u32, column: u32) -> {{type}} {
    let inner = {{inner}};
    let at = ({{line}}) * {{count}} + place;
    let entry = u32({{entry}});
    return {{update}};
}

fn stored_sum(at: u32) -> {{type}} { return {{block}}; }

// The sum of the block of this level that starts at `place`. Level 0 is one entry.
fn block_sum(outer: u32, level: u32, place: u32, column: u32) -> {{type}} {
    if (level == 0u) { return update_at(outer, place, column); }
    return stored_sum(block_at(outer, level, place, column));
}

// The same for four blocks in a row, whose loads wait for memory together.
fn four_blocks_sum(outer: u32, level: u32, place: u32, column: u32) -> {{type}} {
    if (level == 0u) {
        let first = update_at(outer, place, column) + update_at(outer, place + 1u, column);
        return first + (update_at(outer, place + 2u, column) + update_at(outer, place + 3u, column));
    }
    let at = block_at(outer, level, place, column) + vec4(0u, 1u, 2u, 3u) * {{inner}};
    return (stored_sum(at.x) + stored_sum(at.y)) + (stored_sum(at.z) + stored_sum(at.w));
}

fn {{name}}(group: u32, thread: u32) {
    let job = group * THREADS + thread;
    if (job >= {{jobs}}) { return; }
    let level = {{level}};
    let starts = {{count}} >> (level * LEVEL_BITS);
    let in_row = {{inner}} / {{width}}u;
    let column = job % in_row * {{width}}u;
    let first = (job / in_row % starts) << (level * LEVEL_BITS);
    let outer = job / in_row / starts;
    let row = row_at(outer, first, column);
    var sum = {{type}}();
    {{body}}
    {{store}}
}
