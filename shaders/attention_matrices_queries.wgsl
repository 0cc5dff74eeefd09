// The gradient of the queries, which walk through the keys.
fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count());
    let key_head = shared_head(job.head);
    let first_query = first_query_of(job);
    let query = vec4(first_query + own_line());
    let end = end_of_keys(first_query);
    let piece$t = thread + THREADS * $tu;
    var key$t = key_piece(key_head, 0u, place_of(piece$t));
    var value$t = value_piece(key_head, 0u, place_of(piece$t));
    let line = statistics_load(job.head, query.x, 0u);
    let known = Statistics(line.xxxx, line.yyyy, line.zzzz);
    query_hold(thread, job.head, first_query);
    gradient_hold(thread, job.head, first_query);
    result_clear();
    for (var first = 0u; first < end; first += OTHERS) {
        workgroupBarrier();
        stage(FIRST, OTHERS, piece$t, key$t);
        stage(SECOND, OTHERS, piece$t, value$t);
        if (DROPS & (thread < OTHERS)) { notes[thread] = key_word(first + thread); }
        workgroupBarrier();
        if (first + OTHERS < end) {
            key$t = key_piece(key_head, first + OTHERS, place_of(piece$t));
            value$t = value_piece(key_head, first + OTHERS, place_of(piece$t));
        }

        var shares = query_products(FIRST);
        shares[$q] = share_of(known, hide(job.head, query, others_of(first, $qu), shares[$q]));
        var slopes = gradient_products(SECOND);
        let weights$q = drop_out(job.head, query, notes_of(0u, $qu), shares[$q]);
        slopes[$q] = slope_of(known.mean, shares[$q], weights$q, slopes[$q]);
        result_add(slopes, FIRST);
    }
    result_finish(job.head, first_query, scale());
}
