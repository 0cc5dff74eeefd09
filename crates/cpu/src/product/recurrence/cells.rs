//! One step of one sample, between the products. Loops run over groups of [`LANES`] units.

use tinsmith_graph::recurrence::SUMS;

use crate::simd::lanes::LANES;
use crate::simd::math::{sigmoid, tanh};
use crate::simd::{Routine, Target};

type Lanes = [f32; LANES];

/// Each row has room for whole groups of lanes. A GRU leaves the second part of a state alone.
pub(super) struct Rows {
    pub is_lstm: bool,
    pub is_live: bool,
    pub units: usize,
    pub gates: [*mut f32; SUMS],
    pub state: [*mut f32; 2],
    pub before: [*mut f32; 2],
}

#[inline(always)]
fn group(row: *mut f32, first: usize) -> *mut Lanes {
    row.wrapping_add(first).cast()
}

/// Turns the sums into gates, and the state into the next.
pub(super) struct Forward;

impl Routine for Forward {
    type Args = Rows;

    #[inline(always)]
    unsafe fn run<T: Target>(&Rows { is_lstm, is_live, units, gates, state, .. }: &Rows) {
        for first in (0..units).step_by(LANES) {
            let (gates, state) = (gates.map(|row| group(row, first)), state.map(|row| group(row, first)));
            // SAFETY: the rows have this group.
            unsafe {
                let (mut a, mut b, mut c, mut d) = (*gates[0], *gates[1], *gates[2], *gates[3]);
                let (mut output, mut carry) = (*state[0], *state[1]);
                for n in 0..LANES {
                    (a[n], b[n]) = (sigmoid::<T>(a[n]), sigmoid::<T>(b[n]));
                }
                if is_lstm {
                    for n in 0..LANES {
                        (c[n], d[n]) = (tanh::<T>(c[n]), sigmoid::<T>(d[n]));
                        carry[n] = b[n] * carry[n] + a[n] * c[n];
                        output[n] = d[n] * tanh::<T>(carry[n]);
                    }
                } else {
                    for n in 0..LANES {
                        d[n] = tanh::<T>(b[n] * c[n] + d[n]);
                        output[n] = a[n] * (output[n] - d[n]) + d[n];
                    }
                }
                (*gates[0], *gates[1], *gates[2], *gates[3]) = (a, b, c, d);
                if is_live {
                    (*state[0], *state[1]) = (output, carry);
                }
            }
        }
    }
}

/// Turns the gates into their sums' gradients, and the state's gradient into that of the state before, less what the
/// products add.
pub(super) struct Backward;

impl Routine for Backward {
    type Args = Rows;

    #[inline(always)]
    unsafe fn run<T: Target>(&Rows { is_lstm, is_live, units, gates, state, before }: &Rows) {
        for first in (0..units).step_by(LANES) {
            let (gates, state) = (gates.map(|row| group(row, first)), state.map(|row| group(row, first)));
            // SAFETY: the rows have this group.
            unsafe {
                let (mut a, mut b, mut c, mut d) = (*gates[0], *gates[1], *gates[2], *gates[3]);
                let (mut of_output, mut of_carry) = (*state[0], *state[1]);
                let old = *group(before[usize::from(is_lstm)], first);
                if !is_live {
                    [a, b, c, d] = [[0.0; LANES]; SUMS];
                } else if is_lstm {
                    for n in 0..LANES {
                        let (input, forget, candidate, output) = (a[n], b[n], c[n], d[n]);
                        let squashed = tanh::<T>(forget * old[n] + input * candidate);
                        let slope = of_carry[n] + of_output[n] * output * (1.0 - squashed * squashed);
                        a[n] = slope * candidate * (input * (1.0 - input));
                        b[n] = slope * old[n] * (forget * (1.0 - forget));
                        c[n] = slope * input * (1.0 - candidate * candidate);
                        d[n] = of_output[n] * squashed * (output * (1.0 - output));
                        (of_output[n], of_carry[n]) = (0.0, slope * forget);
                    }
                } else {
                    for n in 0..LANES {
                        let (update, reset, recalled, candidate) = (a[n], b[n], c[n], d[n]);
                        d[n] = of_output[n] * (1.0 - update) * (1.0 - candidate * candidate);
                        a[n] = of_output[n] * (old[n] - candidate) * (update * (1.0 - update));
                        b[n] = d[n] * recalled * (reset * (1.0 - reset));
                        c[n] = d[n] * reset;
                        of_output[n] *= update;
                    }
                }
                (*gates[0], *gates[1], *gates[2], *gates[3]) = (a, b, c, d);
                (*state[0], *state[1]) = (of_output, of_carry);
            }
        }
    }
}
