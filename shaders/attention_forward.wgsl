// The forward pass. Queries walk through the keys once, and rescale their sums as their largest product grows.

// What each thread knows of its blocks' queries, for the others in its row to read.
var<workgroup> known: array<vec4<f32>, THREADS * BLOCKS>;

fn known_at(thread: u32, block: u32, across: u32) -> u32 { return (across * BLOCKS + block) * DOWN + place(thread).y; }

fn largest_known(thread: u32, block: u32, so_far: vec4<f32>) -> vec4<f32> {
    var most = so_far;
    most = max(most, known[known_at(thread, block, $au)]);
    return most;
}

fn finish(thread: u32, job: Job, block: u32, column: u32, most: vec4<f32>, sums: Block) {
    let queries = first_query_of(job) + owned(thread, block);
    var total = vec4<f32>();
    total += known[known_at(thread, block, $au)];
    let inverse = vec4(inverse_of(total.x), inverse_of(total.y), inverse_of(total.z), inverse_of(total.w));
    result_store_block(job.head, queries, column, times(sums, inverse * gain()));
    statistics_store_block(job.head, queries, column, Block(most, inverse, vec4(0.0), vec4(0.0)));
}

fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count());
    let key_head = shared_head(job.head);
    let first_query = first_query_of(job);
    let queries$b = first_query + owned(thread, $bu);
    let mine$b = known_at(thread, $bu, place(thread).x);
    var most$b = vec4(HIDDEN);
    var total$b = vec4<f32>();
    var sums$p_$b = Block();
    for (var first = 0u; first < end_of_keys(first_query); first += PANEL) {
        let keys = first + others(thread);
        var block = query_by_key(thread, job.head, key_head, vec2(first_query, first));
        block[$b][$n] = hide(job.head, queries$b, vec4(keys[$n]), block[$b][$n]);
        known[mine$b] = max(max(block[$b][0], block[$b][1]), max(block[$b][2], block[$b][3]));
        workgroupBarrier();
        let before$b = most$b;
        most$b = largest_known(thread, $bu, before$b);
        let decay$b = powers(before$b, most$b);
        block[$b][$n] = powers(block[$b][$n], most$b);
        total$b = total$b * decay$b + ((block[$b][0] + block[$b][1]) + (block[$b][2] + block[$b][3]));
        block[$b][$n] = drop_out(job.head, queries$b, vec4(key_word(keys[$n])), block[$b][$n]);

        value_sums$p_clear();
        value_sums$p_add(thread, block, key_head, first, panel_of(job, $pu));
        let added$p = value_sums$p_take(thread);
        sums$p_$b = times(sums$p_$b, decay$b) + added$p[$b];
    }
    known[mine$b] = total$b;
    workgroupBarrier();
    finish(thread, job, $bu, column_of(job, $pu, thread), most$b, folded(thread, sums$p_$b));
}
