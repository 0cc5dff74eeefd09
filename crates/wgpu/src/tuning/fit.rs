//! Finds the costs with which [`Tuning::cycles`] comes nearest to measured times.

use std::ops::RangeInclusive;

use super::{Combine, Cost, Job, Tuning};
use crate::Tile;

/// Only the ratios of costs matter, so all GPUs are given one clock.
const CYCLES_A_SECOND: f64 = 1.75e9;
/// How often the tiles' costs and the shared ones are fitted in turn.
const TURNS: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Sample {
    /// The same for the samples of one product in one type.
    pub product: usize,
    pub job: Job,
    pub tile: Tile,
    pub splits: usize,
    pub seconds: f64,
}

impl Sample {
    pub fn cycles(&self) -> f64 {
        self.seconds * CYCLES_A_SECOND
    }
}

/// The samples of one tile in one type, each with the least cycles that any tile took for its product.
struct Group {
    tile: Tile,
    element_bytes: usize,
    samples: Vec<(Sample, f64)>,
    cost: Cost,
}

impl Group {
    /// `launch` is what any product costs, whatever its tile.
    fn error(&self, tuning: &Tuning, launch: usize, cost: Cost) -> f64 {
        let error = |(sample, least): &(Sample, f64)| {
            let predicted = (launch + tuning.cycles(&sample.job, self.tile, cost, sample.splits)) as f64;
            // A prediction needs to be right only where the tile is nearly the quickest, or would be taken for that.
            let weight = (least / predicted.min(sample.cycles())).min(1.0).powi(3);
            weight * (predicted / sample.cycles()).ln().powi(2)
        };
        self.samples.iter().map(error).sum()
    }

    fn fit(&mut self, tuning: &Tuning, launch: usize, possible: &RangeInclusive<usize>) {
        let with = |resident| {
            let cost = |[round, alone, ends]: [usize; 3]| Cost { round, alone, ends, resident };
            // A smaller `round` or `alone` would predict the same, and the search would be lost there.
            let bound = |cycles: [usize; 3]| {
                let [round, alone, ends] = cycles.map(|it| it.clamp(*possible.start(), *possible.end()));
                [round.max(alone / resident), alone.max(round), ends]
            };
            let start = [self.cost.round, self.cost.alone, self.cost.ends];
            let (error, best) = minimize(start, bound, |cycles| self.error(tuning, launch, cost(cycles)));
            (error, cost(best))
        };
        self.cost = Cost::RESIDENT.map(with).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(self.cost, |(_, cost)| cost);
    }
}

/// Each tile with the bytes of its elements and its cost, and the cost of splitting. `tuning` gives the cores.
pub(super) fn fit(samples: &[Sample], tuning: &Tuning, is_software: bool) -> (Vec<(usize, Tile, Cost)>, Combine) {
    let mut groups: Vec<Group> = Vec::new();
    for &sample in samples {
        let rivals = samples.iter().filter(|other| other.product == sample.product);
        let least = rivals.map(Sample::cycles).fold(sample.cycles(), f64::min);
        let (tile, element_bytes) = (sample.tile, sample.job.element_bytes);
        match groups.iter_mut().find(|group| (group.tile, group.element_bytes) == (tile, element_bytes)) {
            Some(group) => group.samples.push((sample, least)),
            None => groups.push(Group { tile, element_bytes, samples: vec![(sample, least)], cost: Cost::TYPICAL }),
        }
    }
    let (mut tuning, mut launch) = (*tuning, tuning.combine.start / 2);
    for _ in 0..TURNS {
        groups.iter_mut().for_each(|group| group.fit(&tuning, launch, &Cost::possible(group.tile, is_software)));
        let with =
            |[_, start, per_1024_sums]: [usize; 3]| Tuning { combine: Combine { start, per_1024_sums }, ..tuning };
        let bound =
            |shared: [usize; 3]| shared.map(|it| it.clamp(*Combine::POSSIBLE.start(), *Combine::POSSIBLE.end()));
        let error = |shared: [usize; 3]| groups.iter().map(|it| it.error(&with(shared), shared[0], it.cost)).sum();
        let (_, shared) = minimize([launch, tuning.combine.start, tuning.combine.per_1024_sums], bound, error);
        (tuning, launch) = (with(shared), shared[0]);
    }
    (groups.iter().map(|group| (group.element_bytes, group.tile, group.cost)).collect(), tuning.combine)
}

/// A pattern search: each number is multiplied or divided by a factor while that helps, and then by a smaller one.
fn minimize(
    start: [usize; 3],
    bound: impl Fn([usize; 3]) -> [usize; 3],
    error: impl Fn([usize; 3]) -> f64,
) -> (f64, [usize; 3]) {
    let mut best = (error(bound(start)), bound(start));
    for factor in [2.0f64, 1.4, 1.15, 1.05, 1.02, 1.005] {
        loop {
            let (least, from) = best;
            for pattern in 0..27 {
                let power = |at: usize| pattern / 3i32.pow(at as u32) % 3 - 1;
                let next = bound([0, 1, 2].map(|at| (from[at] as f64 * factor.powi(power(at))).round() as usize));
                let error = error(next);
                if error < best.0 {
                    best = (error, next);
                }
            }
            // Smaller gains are noise, for which a number that hardly matters would wander far.
            if best.0 >= 0.999 * least {
                break;
            }
        }
    }
    best
}

#[cfg(test)]
mod tests {
    use super::super::products::products;
    use super::super::{APPLE, DISCRETE, Start};
    use super::*;

    #[test]
    fn noisy_times_of_a_row_give_that_rows_choices_whatever_the_start() {
        for truth in [DISCRETE, APPLE.with_cores(8)] {
            let (products, mut samples) = (products(truth.cores), Vec::new());
            for (product, it) in products.iter().enumerate() {
                for &(tile, cost) in truth.tiles {
                    for splits in it.splits(tile, 2, truth.cores) {
                        let noise = 1.0 + 0.04 * f64::from(tinsmith_graph::func::random(samples.len() as u32, 1, 2));
                        // A GPU at half the clock.
                        let seconds = 2.0 * noise * (5000 + truth.cycles(&it.job(2), tile, cost, splits)) as f64;
                        samples.push(Sample {
                            product,
                            job: it.job(2),
                            tile,
                            splits,
                            seconds: seconds / CYCLES_A_SECOND,
                        });
                    }
                }
            }
            let wrong = Start::Wrong.row().with_cores(truth.cores);
            let (costs, combine) = fit(&samples, &wrong, false);
            let tiles = Vec::from_iter(costs.into_iter().map(|(_, tile, cost)| (tile, cost))).leak();
            let loss = |tuning: &Tuning| {
                let true_cycles = |chooser: &Tuning, job: &Job| {
                    let cost = |tile| truth.tiles.iter().find(|(known, _)| *known == tile).map(|&(_, cost)| cost);
                    let (tile, splits) = chooser.choose(job, |tile| cost(tile).is_some());
                    (5000 + truth.cycles(job, tile, cost(tile).unwrap_or(Cost::TYPICAL), splits)) as f64
                };
                let ratios =
                    products.iter().map(|it| true_cycles(tuning, &it.job(2)) / true_cycles(&truth, &it.job(2)));
                ratios.sum::<f64>() / products.len() as f64
            };
            let (before, after) = (loss(&wrong), loss(&Tuning { tiles, half_tiles: None, combine, ..truth }));
            assert!(before > 1.1 && after < 1.02, "{}: {before} and {after}", truth.name);
        }
    }
}
