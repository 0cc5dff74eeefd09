// The forward pass. A query's weights are powers relative to its `base`, which follows its largest product only when
// that has left it far behind: moving it means rescaling the sums, through workgroup memory.
const MOST_WEIGHT = 256.0;

fn power(product: f32, most: f32) -> f32 { return powers(vec4(product), vec4(most)).x; }

fn rescale_sums(factor: f32) {
    let at = first_line(0u) * SCORES_PITCH;
    let old$i_$d = result_$i_$d;
    meet();
    coopStoreT(old$i_$d, &scores[at], SCORES_PITCH); result_$i_$d = rescaled($iu, factor);
}

fn {{name}}(group: u32, thread: u32) {
    let job = job_of(group, head_count());
    let key_head = shared_head(job.head);
    let first_query = first_query_of(job);
    let query = vec4(first_query + own_line());
    let end = end_of_keys(first_query);
    let piece$t = thread + THREADS * $tu;
    var key$t = key_piece(key_head, 0u, place_of(piece$t));
    var value$t = value_piece(key_head, 0u, place_of(piece$t));
    query_hold(thread, job.head, first_query);
    result_clear();
    var most = HIDDEN;
    var base = HIDDEN;
    var totals = vec4<f32>();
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

        var quads = query_products(FIRST);
        quads[$q] = hide(job.head, query, others_of(first, $qu), quads[$q]);
        var largest = vec4(most);
        largest = max(largest, quads[$q]);
        most = max(max(largest.x, largest.y), max(largest.z, largest.w));
        most = max(most, subgroupShuffleXor(most, 1u << $su));
        if (first == 0u) { base = most; }
        if (vote(thread, (most - base) * scale() > log(MOST_WEIGHT))) {
            let decay = power(base, most);
            rescale_sums(decay);
            totals *= decay;
            base = most;
        }
        quads[$q] = powers(quads[$q], vec4(base));
        totals += quads[$q];
        quads[$q] = drop_out(job.head, query, notes_of(0u, $qu), quads[$q]);
        result_add(quads, SECOND);
    }
    var total = (totals.x + totals.y) + (totals.z + totals.w);
    total += subgroupShuffleXor(total, 1u << $su);
    let inverse = inverse_of(total);
    result_finish(job.head, first_query, inverse * gain());
    if (lane % SHARERS == 0u) {
        statistics_store(job.head, query.x, 0u, vec4(most, inverse * power(most, base), 0.0, 0.0));
    }
}
