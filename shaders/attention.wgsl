// What every attention kernel shares: the sizes, the operands, and what happens to each score.
//
// In these templates a line with a dollar sign and a letter is written once for each value of that counter, so that
// every index is a constant and nothing meant for registers ends up in memory.

// The product of a query with a key that it may not see. It is finite, for compilers that assume so.
const HIDDEN = -1e38f;
// Results are made in panels of this many columns, so that no depth outgrows registers or workgroup memory.
const PANEL = 64u;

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
fn gain() -> f32 { return select(1.0, 1.0 / (1.0 - rate()), {{dropout}}); }
fn shared_head(head: Head) -> Head { return Head(head.batch, head.index / group_size()); }

{{operands}}

fn allowed(head: Head, query: u32, key: u32) -> bool {
    return {{allowed}};
}

// Four queries' products with one key, or HIDDEN.
fn hide(head: Head, queries: vec4<u32>, key: u32, products: vec4<f32>) -> vec4<f32> {
    let ends = select(vec4(0u), min(queries + causal_offset() + 1u, vec4(key_count())), queries < vec4(query_count()));
    let rows = min(queries, vec4(query_count() - 1u));
    let column = min(key, key_count() - 1u);
    let unmasked = vec4(
        allowed(head, rows.x, column), allowed(head, rows.y, column),
        allowed(head, rows.z, column), allowed(head, rows.w, column));
    return select(vec4(HIDDEN), products, (vec4(key) < ends) & unmasked);
}

// The difference is taken before the scale, so that the largest product gives exactly 1 however large it is.
fn powers(products: vec4<f32>, most: vec4<f32>) -> vec4<f32> {
    return select(exp2((products - most) * (scale() * 1.442695041)), vec4(0.0), products == vec4(HIDDEN));
}

// `values`, or 0 where dropout removes the probability. These are the draws of `random`, compared as integers, with
// the half of the work that depends only on the key done once.
fn drop_out(head: Head, queries: vec4<u32>, key: u32, values: vec4<f32>) -> vec4<f32> {
    if (!{{dropout}}) { return values; }
    let rows = (head.batch * head_count() + head.index) * query_count() + queries;
    let words = vec4(mix_bits(key + {{first_key}})) ^ ({{second_key}} + rows * {{row_spacing}}u);
    let draws = vec4(mix_bits(words.x), mix_bits(words.y), mix_bits(words.z), mix_bits(words.w));
    return select(values, vec4(0.0), draws < vec4(u32(ceil(rate() * 0x1p24f)) << 8u));
}

// 0 for a query that saw no key.
fn inverse_of(total: f32) -> f32 { return select(1.0 / total, 0.0, is_zero(total)); }
