// The gradients of the keys and the values, which walk through the queries of each head that shares them.
fn noted(kind: u32, quad: u32) -> vec4<f32> { return bitcast<vec4<f32>>(notes_of(kind, quad)); }

fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count() / group_size());
    let first_key = job.tile * ROWS;
    let key = first_key + own_line();
    let start = start_of_queries(first_key);
    let piece$t = thread + THREADS * $tu;
    key_hold(thread, job.head, first_key);
    value_hold(thread, job.head, first_key);
    keys_clear();
    values_clear();
    for (var member = 0u; member < group_size(); member++) {
        let head = Head(job.head.batch, job.head.index * group_size() + member);
        var query$t = query_piece(head, start, place_of(piece$t));
        var gradient$t = gradient_piece(head, start, place_of(piece$t));
        var line = statistics_load(head, start + thread % OTHERS, 0u);
        for (var first = start; first < query_count(); first += OTHERS) {
            workgroupBarrier();
            stage(FIRST, OTHERS, piece$t, query$t);
            stage(SECOND, OTHERS, piece$t, gradient$t);
            if (thread < OTHERS) { notes[$cu * OTHERS + thread] = bitcast<u32>(line[$c]); }
            workgroupBarrier();
            if (first + OTHERS < query_count()) {
                query$t = query_piece(head, first + OTHERS, place_of(piece$t));
                gradient$t = gradient_piece(head, first + OTHERS, place_of(piece$t));
                line = statistics_load(head, first + OTHERS + thread % OTHERS, 0u);
            }

            var shares = key_products(FIRST);
            let known$q = Statistics(noted(0u, $qu), noted(1u, $qu), vec4(0.0));
            shares[$q] = share_of(known$q, hide(head, others_of(first, $qu), vec4(key), shares[$q]));
            var weights: Quads;
            weights[$q] = drop_out(head, others_of(first, $qu), vec4(key_word(key)), shares[$q]);
            values_add(weights, SECOND);
            var slopes = value_products(SECOND);
            slopes[$q] = slope_of(noted(2u, $qu), shares[$q], weights[$q], slopes[$q]);
            keys_add(slopes, FIRST);
        }
    }
    keys_finish(job.head, first_key, scale());
    values_finish(job.head, first_key, gain());
}
