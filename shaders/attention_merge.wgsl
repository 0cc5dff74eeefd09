// Merges the results of several spans of keys, each by its share of the softmax. A thread makes four columns.
fn {{name}}(group: u32, thread: u32) {
    let quads = (part_depth() + 3u) / 4u;
    let row = (group * THREADS + thread) / quads;
    let column = (group * THREADS + thread) % quads * 4u;
    let head = Head(row / (head_count() * query_count()), row % head_count());
    let query = row / head_count() % query_count();
    if (head.batch >= {{batch}}) { return; }

    var most = vec4(HIDDEN);
    var total = 0.0;
    var sums = vec4<f32>();
    for (var part = query * {{spans}}; part < (query + 1u) * {{spans}}; part++) {
        let known = known_load(head, part, 0u);
        let before = most;
        most = max(most, known.xxxx);
        let decay = powers(before, most).x;
        let share = powers(known.xxxx, most).x * inverse_of(known.y);
        total = total * decay + share;
        sums = sums * decay + share * part_load(head, part, column);
    }
    result_store(head, query, column, sums * inverse_of(total));
    statistics_store(head, query, column, vec4(most.x, inverse_of(total), 0.0, 0.0));
}
