// The forward pass. A query's weights are powers relative to its `base`, which follows its largest product only when that
// has left it far behind, so that the sums are seldom rescaled.
const MOST_WEIGHT = 256.0;

struct Running { most: f32, base: f32, total: f32, sums: Line }

fn power(product: f32, most: f32) -> f32 { return powers(vec4(product), vec4(most)).x; }

fn raised(so_far: Running, product: f32) -> Running {
    var now = so_far;
    now.most = max(now.most, product);
    if ((now.base == HIDDEN) | ((now.most - now.base) * scale() > log(MOST_WEIGHT))) {
        let decay = power(now.base, now.most);
        now.sums[$d] *= decay;
        now.total *= decay;
        now.base = now.most;
    }
    return now;
}

fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count());
    let first_query = first_query_of(job);
    let own = first_query + OWN * thread;
    var query$o: Line;
    query$o[$d] = query_load(job.head, own + $ou, 4u * $du);
    var running$o = Running(HIDDEN, HIDDEN, 0.0, Line());
    for (var first = 0u; first < end_of_keys(first_query); first += OTHERS) {
        stage_round(thread, shared_head(job.head), first);
        for (var key = first; key < min(first + OTHERS, own_end_of_keys(own)); key++) {
            let line = staged_line(0u, key - first);
            let product$o = hide(job.head, vec4(own + $ou), vec4(key), product_of(query$o, line)).x;
            running$o = raised(running$o, product$o);
            let power$o = power(product$o, running$o.base);
            running$o.total += power$o;
            let weight$o = drop_out(job.head, vec4(own + $ou), notes[key - first], vec4(power$o)).x;
            let value = staged_line(1u, key - first);
            running$o.sums = added(running$o.sums, weight$o, value);
        }
    }
    let inverse$o = inverse_of(running$o.total);
    result_store(job.head, own + $ou, 4u * $du, running$o.sums[$d] * (inverse$o * gain()));
    let of_most$o = inverse$o * power(running$o.most, running$o.base);
    statistics_store(job.head, own + $ou, 0u, vec4(running$o.most, of_most$o, 0.0, 0.0));
}
