// The gradient of the queries, which walk through the keys.
fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count());
    let key_head = shared_head(job.head);
    let first_query = first_query_of(job);
    let queries$b = first_query + owned(thread, $bu);
    let known$b = statistics_of(job.head, queries$b);
    key_sums$p_clear();
    for (var first = 0u; first < end_of_keys(first_query); first += PANEL) {
        let keys = first + others(thread);
        let products = query_by_key(thread, job.head, key_head, vec2(first_query, first));
        let shares$b = probabilities(job.head, queries$b, keys, known$b, products[$b]);
        var block = gradient_by_value(thread, job.head, key_head, vec2(first_query, first));
        block[$b] = slopes(known$b, shares$b, weights(job.head, queries$b, keys, shares$b), block[$b]);
        key_sums$p_add(thread, block, key_head, first, panel_of(job, $pu));
    }
    let sums$p = key_sums$p_take(thread);
    result_store_block(job.head, queries$b, column_of(job, $pu, thread), folded(thread, sums$p[$b]) * scale());
}
