// The gradient of the queries, which walk through the keys.
fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count());
    let first_query = first_query_of(job);
    let own = first_query + OWN * thread;
    var query$o: Line;
    var gradient$o: Line;
    var sums$o = Line();
    query$o[$d] = query_load(job.head, own + $ou, 4u * $du);
    gradient$o[$d] = gradient_load(job.head, own + $ou, 4u * $du);
    let note$o = statistics_load(job.head, own + $ou, 0u);
    let known$o = Statistics(note$o.xxxx, note$o.yyyy, note$o.zzzz);
    for (var first = 0u; first < end_of_keys(first_query); first += OTHERS) {
        stage_round(thread, shared_head(job.head), first);
        for (var key = first; key < min(first + OTHERS, own_end_of_keys(own)); key++) {
            let line = staged_line(0u, key - first);
            let value = staged_line(1u, key - first);
            let share$o = share_of(known$o, hide(job.head, vec4(own + $ou), vec4(key), product_of(query$o, line)));
            let weight$o = drop_out(job.head, vec4(own + $ou), notes[key - first], share$o);
            sums$o = added(sums$o, slope_of(known$o.mean, share$o, weight$o, product_of(gradient$o, value)).x, line);
        }
    }
    result_store(job.head, own + $ou, 4u * $du, sums$o[$d] * scale());
}
