// Attention for heads so shallow that a thread can keep whole tokens, and their sums, in its registers.
//
// All threads read the same staged token at the same time, and no score ever leaves the thread that made it.

// The neighbouring tokens that a thread owns.
const OWN = {{own}}u;
const ROWS = OWN * THREADS;
const OTHERS = {{others}}u;
// Every operand is padded with zeros to this many vectors.
const QUADS = {{quads}}u;

alias Line = array<vec4<f32>, QUADS>;

// Two operands of a round's other tokens, and what is known of each of them.
var<workgroup> staged: array<vec4<f32>, 2u * OTHERS * QUADS>;
var<workgroup> notes: array<vec4<u32>, OTHERS>;

fn staged_line(operand: u32, other: u32) -> Line {
    var line: Line;
    line[$d] = staged[(operand * OTHERS + other) * QUADS + $du];
    return line;
}

fn product_of(a: Line, b: Line) -> vec4<f32> {
    var terms = vec4<f32>();
    terms = fma(a[$d], b[$d], terms);
    return vec4((terms.x + terms.y) + (terms.z + terms.w));
}

fn added(sums: Line, weight: f32, line: Line) -> Line {
    var total: Line;
    total[$d] = fma(vec4(weight), line[$d], sums[$d]);
    return total;
}

// Where a thread's keys end. One that has no query has none, and only helps with the staging.
fn own_end_of_keys(query: u32) -> u32 {
    return select(0u, min(key_count(), query + OWN + causal_offset()), query < query_count());
}
