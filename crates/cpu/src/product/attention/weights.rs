//! What happens to each score between the products. Loops run over groups of [`LANES`] queries.

use tinsmith_graph::attention::{Scalars, draw};

use super::Matrix;
use crate::simd::lanes::LANES;
use crate::simd::math::exp;
use crate::simd::{Routine, Target};

type Lanes = [f32; LANES];

/// Where a block lies among all the draws.
#[derive(Clone, Copy)]
pub(super) struct Dropout {
    pub first_row: u32,
    pub first_key: u32,
    pub scalars: Scalars,
}

impl Dropout {
    /// For one key and a group of queries: `kept`, or 0 where the probability is dropped.
    #[inline(always)]
    fn factors(&self, key: usize, group: usize, kept: f32) -> Lanes {
        let mut factors = [kept; LANES];
        if self.scalars.rate > 0.0 {
            let (row, key) = (self.first_row + (group * LANES) as u32, self.first_key + key as u32);
            for (lane, factor) in factors.iter_mut().enumerate() {
                let draw = draw(row.wrapping_add(lane as u32), key, self.scalars.random_keys);
                *factor = if draw < self.scalars.rate { 0.0 } else { kept };
            }
        }
        factors
    }
}

#[inline(always)]
fn lanes(matrix: Matrix, row: usize, group: usize) -> *mut Lanes {
    matrix.at(row, group * LANES).cast()
}

/// 0 for a hidden score, even with a scale of 0.
#[inline(always)]
pub(super) fn power<T: Target>(score: f32, most: f32, scale: f32) -> f32 {
    let power = exp::<T>((score - most) * scale);
    if score == f32::NEG_INFINITY { 0.0 } else { power }
}

/// `scores` has `height` rows, `running` two and `sums` `value_depth`. Each has `groups` of lanes.
pub(super) struct SoftenArgs {
    pub scores: Matrix,
    pub height: usize,
    pub groups: usize,
    pub running: Matrix,
    pub sums: Matrix,
    pub value_depth: usize,
    pub dropout: Dropout,
}

/// Turns scores into powers, and brings the running sums to the new maximum.
pub(super) struct Soften;

impl Routine for Soften {
    type Args = SoftenArgs;

    #[inline(always)]
    unsafe fn run<T: Target>(&SoftenArgs { scores, height, groups, running, sums, value_depth, dropout }: &SoftenArgs) {
        let scale = dropout.scalars.scale;
        for group in 0..groups {
            // SAFETY: the matrices have these rows and groups.
            unsafe {
                let (before, mut total) = (*lanes(running, 0, group), *lanes(running, 1, group));
                let (mut most, mut decay) = (before, before);
                for key in 0..height {
                    let row = *lanes(scores, key, group);
                    for lane in 0..LANES {
                        most[lane] = if row[lane] > most[lane] { row[lane] } else { most[lane] };
                    }
                }
                for lane in 0..LANES {
                    decay[lane] = exp::<T>((before[lane] - most[lane]).max(f32::MIN) * scale);
                }
                let mut added = [0.0; LANES];
                for key in 0..height {
                    let (mut row, kept) = (*lanes(scores, key, group), dropout.factors(key, group, 1.0));
                    for lane in 0..LANES {
                        let power = power::<T>(row[lane], most[lane], scale);
                        added[lane] += power;
                        row[lane] = power * kept[lane];
                    }
                    *lanes(scores, key, group) = row;
                }
                for lane in 0..LANES {
                    total[lane] = total[lane] * decay[lane] + added[lane];
                }
                (*lanes(running, 0, group), *lanes(running, 1, group)) = (most, total);
                for column in 0..value_depth {
                    let row = &mut *lanes(sums, column, group);
                    for lane in 0..LANES {
                        row[lane] *= decay[lane];
                    }
                }
            }
        }
    }
}

/// `scores` and `slopes` have `height` rows, and `statistics` three. Each has `groups` of lanes.
pub(super) struct SlopesArgs {
    pub scores: Matrix,
    pub slopes: Matrix,
    pub height: usize,
    pub groups: usize,
    pub statistics: Matrix,
    pub dropout: Dropout,
}

/// Turns scores into the values' weights, and the weights' gradients into those of the products.
pub(super) struct Slopes;

impl Routine for Slopes {
    type Args = SlopesArgs;

    #[inline(always)]
    unsafe fn run<T: Target>(&SlopesArgs { scores, slopes, height, groups, statistics, dropout }: &SlopesArgs) {
        let (scale, gain) = (dropout.scalars.scale, dropout.scalars.gain());
        for group in 0..groups {
            // SAFETY: the matrices have these rows and groups.
            unsafe {
                let (most, inverse, mean) =
                    (*lanes(statistics, 0, group), *lanes(statistics, 1, group), *lanes(statistics, 2, group));
                for key in 0..height {
                    let (mut weights, mut gradients) = (*lanes(scores, key, group), *lanes(slopes, key, group));
                    let kept = dropout.factors(key, group, gain);
                    for lane in 0..LANES {
                        // The forward pass may have rounded a product differently, and so found a smaller maximum.
                        let probability = power::<T>(weights[lane], most[lane], scale).min(1.0) * inverse[lane];
                        weights[lane] = probability * kept[lane];
                        gradients[lane] = probability * (gradients[lane] * kept[lane] - mean[lane]) * scale;
                    }
                    (*lanes(scores, key, group), *lanes(slopes, key, group)) = (weights, gradients);
                }
            }
        }
    }
}
