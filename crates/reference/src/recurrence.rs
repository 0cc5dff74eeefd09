//! An LSTM or a GRU and its gradients, one sample and one step at a time.

use ndarray::{Array1, Array2, ArrayD, ArrayView1, ArrayView2, Axis, s, stack};
use tinsmith_graph::recurrence::{Cell, Extras, Recurrence, SUMS};

type Vector = Array1<f64>;

pub fn run(op: &Recurrence, arrays: &[ArrayD<f64>]) -> Vec<ArrayD<f64>> {
    let sizes @ [batch, steps, units] = Recurrence::sizes(arrays[0].shape(), arrays[2].shape());
    let Extras { gradient, mask, dropout } = op.extras(arrays);
    let mut results = Vec::from_iter(op.results(sizes).iter().map(|shape| ArrayD::zeros(&shape[..])));
    for sample in 0..batch {
        let kept = |gate: usize| dropout.map_or(Vector::ones(units), |all| all.slice(s![sample, gate, ..]).to_owned());
        let weights = |gate: usize| -> ArrayView2<'_, f64> { arrays[1].slice(s![gate, ..units, ..units]) };
        let mut state: Array2<f64> = arrays[2].slice(s![.., sample, ..]).to_owned();
        for step in op.order(steps) {
            let given: ArrayView1<'_, f64> = arrays[0].slice(s![sample, step, ..]);
            let mut blocks = Vec::from_iter(given.exact_chunks(units).into_iter().map(|block| block.to_owned()));
            let is_live = mask.is_none_or(|mask| mask[[sample, step]] != 0.0);
            let mut put = |result: usize, blocks: &[Vector]| {
                results[result]
                    .slice_mut(s![sample, step, ..])
                    .assign(&Vector::from_iter(blocks.iter().flatten().copied()));
            };
            if let Some(gradient) = gradient {
                state.row_mut(0).scaled_add(1.0, &gradient.slice(s![sample, step, ..]));
                if is_live {
                    let slopes = backward(op.cell, &blocks, &mut state);
                    for (gate, slope) in slopes.iter().enumerate().take(op.cell.gates()) {
                        state.row_mut(0).scaled_add(1.0, &(slope.dot(&weights(gate)) * kept(gate)));
                    }
                    put(0, &slopes);
                }
            } else {
                for (gate, sum) in blocks.iter_mut().enumerate().take(op.cell.gates()) {
                    *sum += &(kept(gate) * state.row(0)).dot(&weights(gate));
                }
                let (gates, next) = forward(op.cell, &blocks, &state);
                put(2, &Vec::from_iter(gates.into_iter().chain(state.outer_iter().map(|row| row.to_owned()))));
                state = if is_live { next } else { state };
                put(0, &[state.row(0).to_owned()]);
            }
        }
        results[1].slice_mut(s![.., sample, ..]).assign(&state);
    }
    results
}

fn sigmoid(x: &Vector) -> Vector {
    x.mapv(|x| 1.0 / (1.0 + (-x).exp()))
}

/// The gates, and the next state.
fn forward(cell: Cell, sums: &[Vector], state: &Array2<f64>) -> ([Vector; SUMS], Array2<f64>) {
    if cell == Cell::Lstm {
        let gates = [sigmoid(&sums[0]), sigmoid(&sums[1]), sums[2].mapv(f64::tanh), sigmoid(&sums[3])];
        let carry = &gates[1] * &state.row(1) + &gates[0] * &gates[2];
        let next = stack![Axis(0), &gates[3] * carry.mapv(f64::tanh), carry];
        return (gates, next);
    }
    let (update, reset) = (sigmoid(&sums[0]), sigmoid(&sums[1]));
    let candidate = (&reset * &sums[2] + &sums[3]).mapv(f64::tanh);
    let output = &update * &state.row(0) + (1.0 - &update) * &candidate;
    ([update, reset, sums[2].clone(), candidate], output.insert_axis(Axis(0)))
}

/// The gradients of the sums. `slopes` goes from the new state's gradient to the old one's, less what the products add.
fn backward(cell: Cell, saved: &[Vector], slopes: &mut Array2<f64>) -> [Vector; SUMS] {
    let (of_sigmoid, of_tanh) = (|y: &Vector| y * (1.0 - y), |y: &Vector| 1.0 - y * y);
    let of_output = slopes.row(0).to_owned();
    if let (Cell::Lstm, [input, forget, candidate, output, _, carry]) = (cell, saved) {
        let squashed = (forget * carry + input * candidate).mapv(f64::tanh);
        let of_carry = &of_output * output * of_tanh(&squashed) + slopes.row(1);
        *slopes = stack![Axis(0), Vector::zeros(of_carry.len()), &of_carry * forget];
        return [
            &of_carry * candidate * of_sigmoid(input),
            &of_carry * carry * of_sigmoid(forget),
            &of_carry * input * of_tanh(candidate),
            of_output * squashed * of_sigmoid(output),
        ];
    }
    let [update, reset, recalled, candidate, old] = [0, 1, 2, 3, 4].map(|block| &saved[block]);
    let of_candidate = &of_output * (1.0 - update) * of_tanh(candidate);
    slopes.row_mut(0).assign(&(&of_output * update));
    [
        of_output * (old - candidate) * of_sigmoid(update),
        &of_candidate * recalled * of_sigmoid(reset),
        &of_candidate * reset,
        of_candidate,
    ]
}
