// What both backward kernels on registers compute from the scores.
// Here a block's lanes are queries and its columns keys.

fn statistics_of(head: Head, queries: vec4<u32>) -> Statistics {
    var lines: Block;
    lines[$n] = statistics_load(head, queries[$n], 0u);
    let columns = transpose(lines);
    return Statistics(columns[0], columns[1], columns[2]);
}

fn probabilities(head: Head, queries: vec4<u32>, keys: vec4<u32>, known: Statistics, products: Block) -> Block {
    var block: Block;
    block[$n] = share_of(known, hide(head, queries, vec4(keys[$n]), products[$n]));
    return block;
}

// What each value was multiplied by, but for the gain.
fn weights(head: Head, queries: vec4<u32>, keys: vec4<u32>, probabilities: Block) -> Block {
    var block: Block;
    block[$n] = drop_out(head, queries, vec4(key_word(keys[$n])), probabilities[$n]);
    return block;
}

fn slopes(known: Statistics, probabilities: Block, weights: Block, gradients: Block) -> Block {
    var block: Block;
    block[$n] = slope_of(known.mean, probabilities[$n], weights[$n], gradients[$n]);
    return block;
}
