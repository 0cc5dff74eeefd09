// Scatter-add of whole rows, as an embedding's gradient needs. A workgroup makes some columns of one row.
//
// Together its threads mark the entries that name the row, a word of 32 each. Then `lanes` threads side by side take
// four columns each, and each such way of threads adds up the marked entries in its share of the words.
// The order of the sums depends only on the shapes.
var<workgroup> marks: array<u32, THREADS>;
var<workgroup> any_marked: atomic<u32>;
var<workgroup> way_sums: array<vec4<{{type}}>, THREADS>;

fn row_at(outer: u32, entry: u32) -> u32 {
    return u32({{index}});
}

fn update_at(outer: u32, entry: u32, column: u32) -> {{type}} {
    let inner = {{inner}};
    if (column >= inner) { return {{type}}(); }
    return {{update}};
}

fn finish(line: u32, column: u32, sum: {{type}}) {
    if (column >= {{inner}}) { return; }
    let to = line * {{inner}} + column;
    {{store}}
}

fn {{name}}(group: u32, thread: u32) {
    let lanes = {{lanes}};
    let way = thread / lanes;
    let line = group / {{groups_in_row}};
    let row = line % {{rows}};
    let outer = line / {{rows}};
    let columns = group % {{groups_in_row}} * 4u * lanes + thread % lanes + vec4(0u, 1u, 2u, 3u) * lanes;
    let end = {{count}};

    var sums = vec4<{{type}}>();
    for (var start = 0u; start < end; start += 32u * THREADS) {
        if (thread == 0u) { atomicStore(&any_marked, 0u); }
        workgroupBarrier();
        var mine = 0u;
        for (var bit = 0u; (bit < 32u) & (start + bit * THREADS < end); bit += 4u) {
            let entries = start + thread + (bit + vec4(0u, 1u, 2u, 3u)) * THREADS;
            let at = min(entries, vec4(end - 1u));
            let named = vec4(row_at(outer, at.x), row_at(outer, at.y), row_at(outer, at.z), row_at(outer, at.w));
            let found = select(vec4(0u), vec4(1u, 2u, 4u, 8u), (named == vec4(row)) & (entries == at));
            mine |= (found.x | found.y | found.z | found.w) << bit;
        }
        marks[thread] = mine;
        if (mine != 0u) { atomicStore(&any_marked, 1u); }
        workgroupBarrier();
        let words = atomicLoad(&any_marked) * min(THREADS, end - start);
        for (var word = way; word < words; word += THREADS / lanes) {
            for (var bits = marks[word]; bits != 0u; bits &= bits - 1u) {
                let entry = start + word + firstTrailingBit(bits) * THREADS;
                sums += vec4(
                    update_at(outer, entry, columns.x), update_at(outer, entry, columns.y),
                    update_at(outer, entry, columns.z), update_at(outer, entry, columns.w));
            }
        }
        workgroupBarrier();
    }

    for (var reach = THREADS / 2u; reach >= lanes; reach /= 2u) {
        if ((thread >= reach) & (thread < 2u * reach)) { way_sums[thread] = sums; }
        workgroupBarrier();
        if (thread < reach) { sums += way_sums[thread + reach]; }
    }
    if (way == 0u) {
        finish(line, columns.x, sums.x);
        finish(line, columns.y, sums.y);
        finish(line, columns.z, sums.z);
        finish(line, columns.w, sums.w);
    }
}
