// The gradients of the keys and the values, which walk through the queries of each head that shares them.
fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count() / group_size());
    let own = job.tile * ROWS + OWN * thread;
    let own_start = select(query_count(), start_of_queries(own), own < key_count());
    var key$o: Line;
    var value$o: Line;
    var of_key$o = Line();
    var of_value$o = Line();
    key$o[$d] = key_load(job.head, own + $ou, 4u * $du);
    value$o[$d] = value_load(job.head, own + $ou, 4u * $du);
    for (var member = 0u; member < group_size(); member++) {
        let head = Head(job.head.batch, job.head.index * group_size() + member);
        for (var first = start_of_queries(job.tile * ROWS); first < query_count(); first += OTHERS) {
            stage_round(thread, head, first);
            for (var query = max(first, own_start); query < min(first + OTHERS, query_count()); query++) {
                let line = staged_line(0u, query - first);
                let gradient = staged_line(1u, query - first);
                let note = bitcast<vec4<f32>>(notes[query - first]);
                let known = Statistics(note.xxxx, note.yyyy, note.zzzz);
                let share$o = share_of(known, hide(head, vec4(query), vec4(own + $ou), product_of(key$o, line)));
                let weight$o = drop_out(head, vec4(query), vec4(key_word(own + $ou)), share$o);
                of_key$o = added(of_key$o, slope_of(known.mean, share$o, weight$o, product_of(value$o, gradient)).x, line);
                of_value$o = added(of_value$o, weight$o.x, gradient);
            }
        }
    }
    keys_store(job.head, own + $ou, 4u * $du, of_key$o[$d] * scale());
    values_store(job.head, own + $ou, 4u * $du, of_value$o[$d] * gain());
}
