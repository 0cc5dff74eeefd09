// What both backward kernels compute from the scores. Here a block's lanes are queries and its columns keys.

struct Statistics {
    most: vec4<f32>,
    inverse: vec4<f32>,
    mean: vec4<f32>,
}

fn statistics_of(head: Head, queries: vec4<u32>) -> Statistics {
    var lines: Block;
    lines[$n] = statistics_load(head, queries[$n], 0u);
    let columns = transpose(lines);
    return Statistics(columns[0], columns[1], columns[2]);
}

fn probabilities(head: Head, queries: vec4<u32>, keys: vec4<u32>, known: Statistics, products: Block) -> Block {
    var block: Block;
    // The forward pass may have rounded a product differently, and so found a slightly smaller maximum.
    block[$n] = min(powers(hide(head, queries, keys[$n], products[$n]), known.most), vec4(1.0)) * known.inverse;
    return block;
}

// What each value was multiplied by, but for the gain.
fn weights(head: Head, queries: vec4<u32>, keys: vec4<u32>, probabilities: Block) -> Block {
    var block: Block;
    block[$n] = drop_out(head, queries, keys[$n], probabilities[$n]);
    return block;
}

// The gradients of the scores, from those of the weights.
fn slopes(known: Statistics, probabilities: Block, weights: Block, gradients: Block) -> Block {
    var block: Block;
    block[$n] = weights[$n] * gain() * gradients[$n] - probabilities[$n] * known.mean;
    return block;
}
