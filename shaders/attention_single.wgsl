// The forward pass for a few queries, as in generation. A workgroup takes one query through one span of the keys.
//
// A *way* of 16 threads takes eight keys in a round, four columns to a thread, and sums their values against a maximum of its
// own. The ways are merged at the end. The kernel is fetched anew for every token, so a short one is a quick one.
const WAYS = THREADS / 16u;
const ROUND = 8u * WAYS;

var<workgroup> way_sums: array<vec4<f32>, THREADS>;
// Each way's largest product, and the sum of its powers.
var<workgroup> way_totals: array<vec2<f32>, WAYS>;
var<workgroup> way_shares: array<f32, WAYS>;

fn power(product: f32, most: f32) -> f32 { return powers(vec4(product), vec4(most)).x; }

fn sum_over_way(thread: u32, terms: vec4<f32>) -> vec4<f32> {
    var sums = terms;
    {{sum_over_way}}
    return sums;
}

fn {{name}}(group: u32, thread: u32) {
    let row = group / ({{spans}} * {{panels}});
    let span = group / {{panels}} % {{spans}};
    let column = group % {{panels}} * PANEL + thread % 16u * 4u;
    let head = Head(row / (head_count() * query_count()), row % head_count());
    let key_head = shared_head(head);
    let query = row / head_count() % query_count();
    let way = thread / 16u;
    let end = min(min(key_count(), query + causal_offset() + 1u), (span + 1u) * {{span}});
    {{prologue}}

    var most = HIDDEN;
    var totals = vec4<f32>();
    var sums = vec4<f32>();
    for (var first = span * {{span}}; first < end; first += ROUND) {
        let taken$h = first + way + WAYS * (4u * $hu + vec4(0u, 1u, 2u, 3u));
        // A key past the end loads as the last one, and is hidden as one that does not exist.
        let loaded$h = min(taken$h, vec4(end - 1u));
        let keys$h = select(vec4(key_count()), taken$h, taken$h < vec4(end));
        let value$h_$n = value_fetch(key_head, loaded$h[$n], column);
        var terms$h = vec4<f32>();
        for (var at = thread % 16u * 4u; at < query_depth(); at += PANEL) {
            let key$h_$n = key_fetch(key_head, loaded$h[$n], at);
            let asking = vec4<f32>(query_fetch(head, query, at));
            terms$h[$n] += dot(asking, vec4<f32>(key$h_$n));
        }
        let products$h = hide(head, vec4(query), keys$h, sum_over_way(thread, terms$h));

        let before = most;
        let largest = max(products0, products1);
        most = max(max(most, largest.x), max(max(largest.y, largest.z), largest.w));
        let powers$h = powers(products$h, vec4(most));
        totals = totals * power(before, most) + (powers0 + powers1);
        sums *= power(before, most);
        let words$h = vec4(key_word(keys$h.x), key_word(keys$h.y), key_word(keys$h.z), key_word(keys$h.w));
        let weights$h = drop_out(head, vec4(query), words$h, powers$h);
        sums += weights$h[$n] * vec4<f32>(value$h_$n);
    }

    // Each way scales its own sums to the largest product of all, so that the last threads need only add.
    if (thread % 16u == 0u) { way_totals[way] = vec2(most, dot(totals, vec4(1.0))); }
    workgroupBarrier();
    let own_most = most;
    for (var other = 0u; other < WAYS; other++) { most = max(most, way_totals[other].x); }
    way_sums[thread] = sums * power(own_most, most);
    if (thread % 16u == 0u) { way_shares[way] = way_totals[way].y * power(own_most, most); }
    workgroupBarrier();
    if (way > 0u) { return; }
    var total = 0.0;
    var merged = vec4<f32>();
    for (var other = 0u; other < WAYS; other++) {
        total += way_shares[other];
        merged += way_sums[16u * other + thread];
    }

    // Where there are several spans, each one's result is kept as if it were another query's.
    let inverse = inverse_of(total);
    result_store(head, query * {{spans}} + span, column, merged * (inverse * gain()));
    statistics_store(head, query * {{spans}} + span, column, vec4(most, inverse, 0.0, 0.0));
}
