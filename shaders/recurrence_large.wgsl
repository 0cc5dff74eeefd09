// A cell whose weights are too many for one core. Each dispatch is a step, and a workgroup takes SIDE units of SIDE
// samples through it. It ends by leaving the rows that the next step's product needs in one half of a scratch buffer,
// as [2, gates, samples, width], so there is one dispatch more than there are steps.
{{shared}}

const SIDE = 16u;
// The threads that share the depth of one gate's product, for four units of eight samples.
const SLICES = THREADS / 8u / GATES;

var<workgroup> products: array<vec4<f32>, 4u * THREADS>;

// Without dropout, all the gates of the forward pass multiply the same rows.
fn row_at(turn: u32, gate: u32, sample: u32) -> u32 {
    return ((turn % 2u * {{kinds}}u + gate % {{kinds}}u) * {{padded_batch}} + sample) * {{width}};
}

fn factors(at: u32) -> vec4<f32> { return {{factors}}; }

// Four steps of depth, of four units and of eight samples.
struct Round { weights: mat4x4<f32>, low: mat4x4<f32>, high: mat4x4<f32> }
// The units are the rows.
struct Sums { low: mat4x4<f32>, high: mat4x4<f32> }

fn four_samples(at: u32) -> mat4x4<f32> {
    let width = {{width}};
    return mat4x4(factors(at), factors(at + width), factors(at + 2u * width), factors(at + 3u * width));
}

fn round_at(column: u32, row: u32, depth: u32) -> Round {
    let width = {{width}};
    let at = column + depth * width;
    return Round(mat4x4<f32>({{weights}}), four_samples(row + depth), four_samples(row + 4u * width + depth));
}

fn with_terms(sums: vec4<f32>, weights: mat4x4<f32>, by: vec4<f32>) -> vec4<f32> {
    let half = fma(weights[1], by.yyyy, fma(weights[0], by.xxxx, sums));
    return fma(weights[3], by.wwww, fma(weights[2], by.zzzz, half));
}

fn with_product(sums: mat4x4<f32>, weights: mat4x4<f32>, by: mat4x4<f32>) -> mat4x4<f32> {
    return mat4x4(
        with_terms(sums[0], weights, by[0]), with_terms(sums[1], weights, by[1]),
        with_terms(sums[2], weights, by[2]), with_terms(sums[3], weights, by[3]));
}

fn with_round(sums: Sums, next: Round) -> Sums {
    return Sums(with_product(sums.low, next.weights, next.low), with_product(sums.high, next.weights, next.high));
}

// Adds up the slices for half of the samples. A thread whose own sample is among them gets a total for each gate.
fn add_slices(thread: u32, half: u32, sums: mat4x4<f32>) -> vec4<f32> {
    products[thread] = sums[0];
    products[THREADS + thread] = sums[1];
    products[2u * THREADS + thread] = sums[2];
    products[3u * THREADS + thread] = sums[3];
    workgroupBarrier();
    let sample = thread / SIDE;
    let lane = thread % 4u;
    var total = vec4<f32>();
    if (sample / 4u % 2u == half) {
        for (var slice = 0u; slice < SLICES; slice++) {
            let at = sample % 4u * THREADS + slice * 8u + sample / 8u * 4u + thread / 4u % 4u;
            total += vec4(products[at][lane], products[at + 8u * SLICES][lane], products[at + 16u * SLICES][lane], 0.0);
            if (IS_LSTM) { total.w += products[at + 8u * (GATES - 1u) * SLICES][lane]; }
        }
    }
    workgroupBarrier();
    return total;
}

// Each gate's product with the rows that the dispatch before left, at a thread's own sample and unit.
fn multiply(thread: u32, corner: vec2<u32>, done: u32) -> vec4<f32> {
    let width = {{width}};
    let gate = thread / 8u / SLICES;
    let column = gate * width * width + min(corner.y + thread % 4u * 4u, width - 4u);
    let row = row_at(done + 1u, gate, corner.x + thread / 4u % 2u * 8u);
    let end = select(0u, width, (gate < GATES) & (done > 0u));
    let stride = 4u * SLICES;
    var sums = Sums();
    var depth = thread / 8u % SLICES * 4u;
    if (depth < end) {
        // Each round is on its way from memory while the one before is multiplied.
        var first = round_at(column, row, depth);
        for (; depth + stride < end; depth += 2u * stride) {
            let second = round_at(column, row, depth + stride);
            sums = with_round(sums, first);
            first = round_at(column, row, min(depth + 2u * stride, end - 4u));
            sums = with_round(sums, second);
        }
        if (depth < end) { sums = with_round(sums, first); }
    }
    let of_low = add_slices(thread, 0u, sums.low);
    return of_low + add_slices(thread, 1u, sums.high);
}

// Stores each thread's element of each gate's row. They change hands first, to go in whole vectors.
fn publish(thread: u32, corner: vec2<u32>, done: u32, own: vec4<f32>) {
    products[thread] = own;
    workgroupBarrier();
    let gate = thread % 4u;
    let first = thread - gate;
    let values = vec4(products[first][gate], products[first + 1u][gate], products[first + 2u][gate], products[first + 3u][gate]);
    let column = corner.y + first % SIDE;
    if ((gate < {{kinds}}u) & (column < {{width}})) {
        let at = row_at(done, gate, corner.x + thread / SIDE) + column;
        {{publish}}
    }
}

fn {{name}}(group: u32, thread: u32) {
    let units = {{units}};
    let across = (units + SIDE - 1u) / SIDE;
    let in_step = {{padded_batch}} / SIDE * across;
    let done = group / in_step;
    let corner = vec2(group % in_step / across, group % across) * SIDE;
    let sample = corner.x + thread / SIDE;
    let unit = corner.y + thread % SIDE;
    // The other threads only help with the products, and their zeros pad the rows.
    let is_mine = (unit < units) & (sample < {{batch}});
    let output_at = sample * units + unit;
    let carry_at = {{batch}} * units + output_at;

    var state = vec2<f32>();
    var kept = vec4(1.0);
    if (is_mine) {
        state = {{last_state}};
        let at = sample * GATES * units + unit;
        kept = {{kept}};
    }
    // Going forward, the first dispatch only publishes the first state: its turn wraps round.
    let turn = done - u32(!{{is_backward}});
    let is_step = is_mine & (turn < {{length}});
    var row: vec4<f32>;
    {{turn}}
    publish(thread, corner, done, row);
    if (is_mine) {
        {{store_state}}
    }
}
