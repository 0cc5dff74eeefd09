// One unit of an LSTM or a GRU, for one step.
const GATES = {{gates}}u;
const IS_LSTM = GATES == 4u;

// A state is the output and the carry, which a GRU leaves alone.
struct Stepped {
    blocks: vec4<f32>,
    state: vec2<f32>,
}

// The gates and the next state.
fn cell_forward(sums: vec4<f32>, state: vec2<f32>) -> Stepped {
    let first = vec2(float_sigmoid(sums.x), float_sigmoid(sums.y));
    if (IS_LSTM) {
        let gates = vec4(first, float_tanh(sums.z), float_sigmoid(sums.w));
        let carry = gates.y * state.y + gates.x * gates.z;
        return Stepped(gates, vec2(gates.w * float_tanh(carry), carry));
    }
    let candidate = float_tanh(first.y * sums.z + sums.w);
    return Stepped(vec4(first, sums.z, candidate), vec2(first.x * (state.x - candidate) + candidate, 0.0));
}

// The gradients of the sums, and of the state before, less what the products add. `old` is an LSTM's carry before the
// step, or a GRU's output.
fn cell_backward(gates: vec4<f32>, old: f32, slopes: vec2<f32>) -> Stepped {
    let of_sigmoid = gates * (1.0 - gates);
    let of_tanh = 1.0 - gates * gates;
    if (IS_LSTM) {
        let squashed = float_tanh(gates.y * old + gates.x * gates.z);
        let of_carry = slopes.y + slopes.x * gates.w * (1.0 - squashed * squashed);
        let first = of_carry * vec3(gates.z * of_sigmoid.x, old * of_sigmoid.y, gates.x * of_tanh.z);
        return Stepped(vec4(first, slopes.x * squashed * of_sigmoid.w), vec2(0.0, of_carry * gates.y));
    }
    let of_candidate = slopes.x * (1.0 - gates.x) * of_tanh.w;
    let of_update = slopes.x * (old - gates.w) * of_sigmoid.x;
    let rest = of_candidate * vec3(gates.z * of_sigmoid.y, gates.y, 1.0);
    return Stepped(vec4(of_update, rest), vec2(slopes.x * gates.x, 0.0));
}
