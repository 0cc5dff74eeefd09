// The gradients of the keys and the values, which walk through the queries of each head that shares them.
fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count() / group_size());
    let first_key = job.tile * ROWS;
    let keys$b = first_key + owned(thread, $bu);
    query_sums$p_clear();
    gradient_sums$p_clear();
    for (var member = 0u; member < group_size(); member++) {
        let head = Head(job.head.batch, job.head.index * group_size() + member);
        for (var first = start_of_queries(first_key); first < query_count(); first += PANEL) {
            let queries = first + others(thread);
            let known = statistics_of(head, queries);
            let products = key_by_query(thread, job.head, head, vec2(first_key, first));
            let shares$b = probabilities(head, queries, keys$b, known, transpose(products[$b]));
            let gradients = value_by_gradient(thread, job.head, head, vec2(first_key, first));
            let weights$b = weights(head, queries, keys$b, shares$b);
            var for_keys: Blocks;
            var for_values: Blocks;
            for_keys[$b] = transpose(slopes(known, shares$b, weights$b, transpose(gradients[$b])));
            for_values[$b] = transpose(weights$b);
            gradient_sums$p_add(thread, for_values, head, first, panel_of(job, $pu));
            query_sums$p_add(thread, for_keys, head, first, panel_of(job, $pu));
        }
    }
    let of_keys$p = query_sums$p_take(thread);
    keys_store_block(job.head, keys$b, column_of(job, $pu, thread), folded(thread, of_keys$p[$b]) * scale());
    let of_values$p = gradient_sums$p_take(thread);
    values_store_block(job.head, keys$b, column_of(job, $pu, thread), folded(thread, of_values$p[$b]) * gain());
}
