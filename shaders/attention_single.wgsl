// The forward pass for a few queries, as in generation. A workgroup takes one query through one span of the keys.
//
// Four threads side by side multiply the query with each of a round's keys. Then each *way* of 16 threads sums the
// values of its share of them, four columns to a thread, against a maximum of its own. The ways are merged at the end.
const WAYS = THREADS / 16u;
const ROUND = {{round}}u;

// The four threads' parts of each product, and their sums.
var<workgroup> parts: array<f32, 4u * ROUND>;
var<workgroup> products: array<f32, ROUND>;
var<workgroup> way_sums: array<vec4<f32>, THREADS>;
// Each way's largest product, and the sum of its powers.
var<workgroup> way_totals: array<vec2<f32>, WAYS>;

fn power(product: f32, most: f32) -> f32 { return powers(vec4(product), vec4(most)).x; }

// A key past the end becomes one that does not exist, which loads as zeros and is hidden.
fn unless_past(end: u32, key: u32) -> u32 { return select(key_count(), key, key < end); }

fn {{name}}(group: u32, thread: u32) {
    let row = group / ({{spans}} * {{panels}});
    let span = group / {{panels}} % {{spans}};
    let column = group % {{panels}} * PANEL + thread % 16u * 4u;
    let head = Head(row / (head_count() * query_count()), row % head_count());
    let key_head = shared_head(head);
    let query = row / head_count() % query_count();
    let way = thread / 16u;
    let end = min(min(key_count(), query + causal_offset() + 1u), (span + 1u) * {{span}});

    var most = HIDDEN;
    var total = 0.0;
    var sums = vec4<f32>();
    for (var first = span * {{span}}; first < end; first += ROUND) {
        let taken$e = first + WAYS * $eu + way;
        let value$e = value_load(key_head, unless_past(end, taken$e), column);
        let key$k = unless_past(end, first + (THREADS * $ku + thread) / 4u);
        var terms$k = vec4<f32>();
        for (var at = thread % 4u * 4u; at < query_depth(); at += 64u) {
            terms$k = fma(query_load(head, query, at + 16u * $nu), key_load(key_head, key$k, at + 16u * $nu), terms$k);
        }
        parts[THREADS * $ku + thread] = (terms$k.x + terms$k.y) + (terms$k.z + terms$k.w);
        workgroupBarrier();
        if (thread < ROUND) {
            var product = 0.0;
            product += parts[4u * thread + $nu];
            products[thread] = hide(head, vec4(query), vec4(unless_past(end, first + thread)), vec4(product)).x;
        }
        workgroupBarrier();

        let before = most;
        let product$e = products[WAYS * $eu + way];
        most = max(most, product$e);
        total *= power(before, most);
        sums *= power(before, most);
        let power$e = power(product$e, most);
        total += power$e;
        sums += drop_out(head, vec4(query), vec4(key_word(taken$e)), vec4(power$e)) * value$e;
    }

    // Each way scales its own sums to the largest product of all, so that the last threads need only add.
    if (thread % 16u == 0u) { way_totals[way] = vec2(most, total); }
    workgroupBarrier();
    let own_most = most;
    most = max(most, way_totals[$w].x);
    way_sums[thread] = sums * power(own_most, most);
    if (thread < WAYS) { products[thread] = way_totals[thread].y * power(way_totals[thread].x, most); }
    workgroupBarrier();
    if (way > 0u) { return; }
    var merged_total = 0.0;
    var merged = vec4<f32>();
    merged_total += products[$w];
    merged += way_sums[16u * $wu + thread];

    // Where there are several spans, each one's result is kept as if it were another query's.
    let inverse = inverse_of(merged_total);
    result_store(head, query * {{spans}} + span, column, merged * (inverse * gain()));
    statistics_store(head, query * {{spans}} + span, column, vec4(most, inverse, 0.0, 0.0));
}
