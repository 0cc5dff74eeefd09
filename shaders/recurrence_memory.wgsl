// What the recurrences in one dispatch share. A workgroup takes SAMPLES samples through the sequence, with a thread for
// each unit of each, which keeps its part of the state in registers.
const SAMPLES = {{samples}}u;

// For each gate, the rows that its matrix multiplies. They are scalars, since each thread writes one.
var<workgroup> factors: array<f32, GATES * THREADS>;
// For each sample, what each thread has added up.
var<workgroup> products: array<vec4<f32>, SAMPLES * THREADS>;

fn four_factors(at: u32) -> vec4<f32> {
    return vec4(factors[at], factors[at + 1u], factors[at + 2u], factors[at + 3u]);
}
