// What every attention kernel shares: the sizes, the operands, and what happens to each score.
//
// In these templates a line with a dollar sign and a letter is written once for each value of that counter, so that
// every index is a constant and nothing meant for registers ends up in memory.

// The product of a query with a key that it may not see. It is finite, for compilers that assume so.
const HIDDEN = -1e38f;
// Results are made in panels of this many columns, so that no depth outgrows registers or workgroup memory.
const PANEL = 64u;
const DROPS = {{dropout}};

// One head of one example.
struct Head {
    batch: u32,
    index: u32,
}

fn query_count() -> u32 { return {{queries}}; }
fn key_count() -> u32 { return {{keys}}; }
fn head_count() -> u32 { return {{heads}}; }
// How many heads of the query share a head of the key.
fn group_size() -> u32 { return {{group}}; }
// Query `i` sees keys up to `i + causal_offset()`.
fn causal_offset() -> u32 { return {{offset}}; }
fn scale() -> f32 { return bitcast<f32>({{scale}}); }
fn rate() -> f32 { return bitcast<f32>({{rate}}); }
fn gain() -> f32 { return select(1.0, 1.0 / (1.0 - rate()), DROPS); }
fn shared_head(head: Head) -> Head { return Head(head.batch, head.index / group_size()); }

{{operands}}

fn allowed(head: Head, query: u32, key: u32) -> bool {
    return {{allowed}};
}

// The products of four pairs of a query and a key, or HIDDEN.
fn hide(head: Head, queries: vec4<u32>, keys: vec4<u32>, products: vec4<f32>) -> vec4<f32> {
    let ends = select(vec4(0u), min(queries + causal_offset() + 1u, vec4(key_count())), queries < vec4(query_count()));
    let rows = min(queries, vec4(query_count() - 1u));
    let columns = min(keys, vec4(key_count() - 1u));
    let unmasked = vec4(
        allowed(head, rows.x, columns.x), allowed(head, rows.y, columns.y),
        allowed(head, rows.z, columns.z), allowed(head, rows.w, columns.w));
    return select(vec4(HIDDEN), {{biased}}, (keys < ends) & unmasked);
}

// The difference is taken before the scale, so that the largest product gives exactly 1 however large it is.
fn powers(products: vec4<f32>, most: vec4<f32>) -> vec4<f32> {
    return select(exp2((products - most) * (scale() * 1.442695041)), vec4(0.0), products == vec4(HIDDEN));
}

// The half of a draw's work that depends only on the key.
fn key_word(key: u32) -> u32 { return mix_bits(key + {{first_key}}); }

// `values`, or 0 where dropout removes the probability. These are the draws of `random`, compared as integers.
fn drop_out(head: Head, queries: vec4<u32>, key_words: vec4<u32>, values: vec4<f32>) -> vec4<f32> {
    if (!DROPS) { return values; }
    let rows = (head.batch * head_count() + head.index) * query_count() + queries;
    let words = key_words ^ ({{second_key}} + rows * {{row_spacing}}u);
    let draws = vec4(mix_bits(words.x), mix_bits(words.y), mix_bits(words.z), mix_bits(words.w));
    return select(values, vec4(0.0), draws < vec4(u32(ceil(rate() * 0x1p24f)) << 8u));
}

// 0 for a query that saw no key.
fn inverse_of(total: f32) -> f32 { return select(1.0 / total, 0.0, is_zero(total)); }

// What the forward pass left for the backward one, for four queries.
struct Statistics {
    most: vec4<f32>,
    inverse: vec4<f32>,
    mean: vec4<f32>,
}

// Probabilities. The forward pass may have rounded a product differently, and so found a slightly smaller maximum.
fn share_of(known: Statistics, products: vec4<f32>) -> vec4<f32> {
    return min(powers(products, known.most), vec4(1.0)) * known.inverse;
}

// The gradients of the scores, from those of the weights: the probabilities that dropout has left.
fn slope_of(mean: vec4<f32>, shares: vec4<f32>, weights: vec4<f32>, gradients: vec4<f32>) -> vec4<f32> {
    return weights * gain() * gradients - shares * mean;
}
