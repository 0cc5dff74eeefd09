//! The running sums of one pass through the data.

use std::fmt;
use std::sync::Arc;

use tinsmith_ranks as ranks;
use tinsmith_tensor::{DType, Error, ErrorKind, Result, Tensor};

use crate::metrics::{added, ratio};
use crate::{Metric, Scores};

/// The sums move to the host after this many batches, before `f32` has lost digits that would be printed.
/// It is a count and not a time so that results do not depend on the clock.
const BATCHES_ON_DEVICE: usize = 1024;

/// Where a [`TrainStep`](crate::TrainStep) reports its scores. They are summed on the device, and read rarely.
#[derive(Clone, Default)]
pub struct Tally {
    pub(crate) sums: Vec<Sum>,
    /// The samples in the batch that is being added.
    batch_size: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Sum {
    pub name: String,
    /// `None` for a mean. Its first sum is of what counts by samples. Each part that has a count of its own adds three:
    /// the samples, the values times their counts, and the counts.
    pub metric: Option<Arc<dyn Metric>>,
    pub samples: usize,
    pub on_host: Vec<f64>,
    pub on_device: Option<Tensor>,
}

impl Tally {
    /// Reports one number for this batch, such as a loss. An epoch's score is the mean over its samples.
    #[track_caller]
    pub fn mean(&mut self, name: &str, value: &Tensor) -> Result<()> {
        self.mean_of_parts(name, &[(value.clone(), None)])
    }

    /// Reports a mean over `count` things in this batch, such as the tokens that are not padding. An epoch's score is
    /// the mean over all of those, however they fall into batches.
    #[track_caller]
    pub fn weighted_mean(&mut self, name: &str, value: &Tensor, count: &Tensor) -> Result<()> {
        self.mean_of_parts(name, &[(value.clone(), Some(count.clone()))])
    }

    /// Reports a sum of means. Each is over the batch's samples, unless it has a count.
    #[track_caller]
    pub(crate) fn mean_of_parts(&mut self, name: &str, parts: &[(Tensor, Option<Tensor>)]) -> Result<()> {
        let mut all = parts.iter().flat_map(|(value, count)| count.iter().chain([value]));
        if let Some(value) = all.find(|value| value.size() != 1) {
            return Err(Error::new(ErrorKind::Shape, name, format!("a score is one number, not {:?}", value.shape())));
        }
        let samples = self.batch_size as f32;
        if let [(value, None)] = parts {
            return self.add(name, None, &(value.cast(DType::F32)? * samples)?);
        }
        let mut sums = vec![Tensor::scalar(0.0)?];
        for (value, count) in parts {
            let value = value.cast(DType::F32)?.reshape([])?;
            match count.as_ref().map(|count| count.cast(DType::F32)?.reshape([])).transpose()? {
                Some(count) => sums.extend([Tensor::scalar(samples)?, (value * &count)?, count]),
                None => sums[0] = (&sums[0] + value * samples)?,
            }
        }
        self.add(name, None, &Tensor::stack(sums, 0)?)
    }

    /// Reports a metric, such as an accuracy, for this batch. An epoch's score is over all of its samples.
    #[track_caller]
    pub fn metric(
        &mut self,
        metric: impl Metric + 'static,
        predictions: &Tensor,
        targets: &Tensor,
        sample_weight: Option<&Tensor>,
    ) -> Result<()> {
        let metric: Arc<dyn Metric> = Arc::new(metric);
        self.add(metric.name(), Some(&metric), &metric.sums(predictions, targets, sample_weight)?)
    }

    /// Queues the addition of a metric's sums for this batch.
    pub(crate) fn add(&mut self, name: &str, metric: Option<&Arc<dyn Metric>>, part: &Tensor) -> Result<()> {
        let at = self.sums.iter().position(|sum| sum.name == name).unwrap_or_else(|| {
            self.sums.push(Sum { name: name.into(), on_host: vec![0.0; part.size()], ..Sum::default() });
            self.sums.len() - 1
        });
        let sum = &mut self.sums[at];
        // A mean's parts have counts only in batches with a mask, and a checkpoint of version 1 has fewer sums for such
        // a mean and for R². The sums that one side lacks are zeros.
        let mut part = part.clone();
        if sum.metric.is_none() && sum.on_host.len() < part.size() {
            (sum.on_host, sum.on_device) = (sum.read()?, None);
            sum.on_host.resize(part.size(), 0.0);
        } else if metric.is_none() && sum.on_host.len() > part.size() {
            part = Tensor::concat([part.flatten()?, Tensor::zeros([sum.on_host.len() - part.size()])?], 0)?;
        }
        // A sum from a checkpoint has none yet.
        sum.metric = sum.metric.take().or_else(|| metric.cloned());
        let earlier = match sum.on_device.take() {
            Some(earlier) => earlier,
            // Stored zeros and not a constant, so that the first batch has the same plan as the rest.
            None => Tensor::from_vec(vec![0f32; part.size()], part.shape())?,
        };
        if earlier.shape() != part.shape() || sum.on_host.len() != part.size() {
            let reason = format!("its sums must have one shape for every batch, but changed to {:?}", part.shape());
            return Err(Error::new(ErrorKind::Shape, name, reason));
        }
        sum.on_device = Some(match metric {
            // A rank with no part of the batch has worked on a stand-in.
            _ if self.batch_size == 0 => earlier,
            Some(metric) => metric.merge(&earlier, &part)?,
            None => (earlier + part)?,
        });
        sum.samples += self.batch_size;
        Ok(())
    }

    pub(crate) fn begin_batch(&mut self, batch_size: usize) {
        self.batch_size = batch_size;
    }

    /// To be called once the queue has been flushed, with the number of batches so far.
    pub(crate) fn end_batch(&mut self, batches: usize) -> Result<()> {
        if batches.is_multiple_of(BATCHES_ON_DEVICE) { self.settle() } else { Ok(()) }
    }

    /// Moves the sums to the host.
    pub(crate) fn settle(&mut self) -> Result<()> {
        for sum in &mut self.sums {
            (sum.on_host, sum.on_device) = (sum.read()?, None);
        }
        Ok(())
    }

    /// The sums of all ranks.
    pub(crate) fn over_ranks(&self) -> Result<Self> {
        let mut total = self.clone();
        let Some(member) = ranks::member() else { return Ok(total) };
        total.settle()?;
        for sum in &mut total.sums {
            // Each rank fills a row of its own, since not every metric's sums are merged by adding them.
            let width = sum.on_host.len() + 1;
            let mut rows = vec![0.0; member.ranks * width];
            let own = &mut rows[member.rank * width..][..width];
            own[0] = sum.samples as f64;
            own[1..].copy_from_slice(&sum.on_host);
            member.group.sum_wide(&mut rows)?;
            (sum.samples, sum.on_host) = (0, vec![0.0; width - 1]);
            for row in rows.chunks(width) {
                (sum.samples, sum.on_host) = (sum.samples + row[0] as usize, sum.merged_with(&row[1..]));
            }
        }
        Ok(total)
    }

    /// The scores so far. With the queue empty, this changes no result and no plan.
    pub(crate) fn scores(&self) -> Result<Scores> {
        let score = |sum: &Sum| {
            let (sums, samples) = (sum.read()?, sum.samples);
            let mean = || {
                let (plain, counted) = sums.split_first().unwrap_or((&0.0, &[]));
                let counted =
                    counted.as_chunks().0.iter().map(|&[samples, total, count]| samples * ratio(total, count));
                (plain + counted.sum::<f64>()) / samples.max(1) as f64
            };
            Ok((sum.name.clone(), sum.metric.as_ref().map_or_else(mean, |metric| metric.score(&sums, samples))))
        };
        Ok(Scores(self.sums.iter().map(score).collect::<Result<_>>()?))
    }
}

impl Sum {
    fn read(&self) -> Result<Vec<f64>> {
        let Some(on_device) = &self.on_device else { return Ok(self.on_host.clone()) };
        Ok(self.merged_with(&on_device.to_vec::<f64>()?))
    }

    fn merged_with(&self, more: &[f64]) -> Vec<f64> {
        match &self.metric {
            Some(metric) => metric.merge_on_host(&self.on_host, more),
            None => added(&self.on_host, more),
        }
    }
}

impl fmt::Debug for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.sums.iter().map(|sum| &sum.name)).finish()
    }
}

#[cfg(test)]
mod tests {
    use approx::assert_relative_eq;

    use super::*;
    use crate::metrics::R2Score;

    /// As a checkpoint gives them back.
    fn restored(name: &str, samples: usize, sums: Tensor) -> Tally {
        let sum =
            Sum { name: name.into(), samples, on_host: vec![0.0; sums.size()], on_device: Some(sums), metric: None };
        Tally { sums: vec![sum], batch_size: 2 }
    }

    #[test]
    fn the_shorter_sums_of_a_checkpoint_of_version_1_go_on() -> Result<()> {
        let mut tally = restored("loss", 4, Tensor::scalar(4.0 * 7.0)?);
        tally.weighted_mean("loss", &Tensor::scalar(1.0)?, &Tensor::scalar(30)?)?;
        tally.weighted_mean("loss", &Tensor::scalar(5.0)?, &Tensor::scalar(10)?)?;
        tally.mean("loss", &Tensor::scalar(2.0)?)?;
        assert_relative_eq!(tally.scores()?.get("loss")?, (4.0 * 7.0 + 4.0 * 2.0 + 2.0 * 2.0) / 10.0);

        // The targets 1 and 2 were each missed by 0.5, and 3 and 4 are hit.
        let mut tally = restored("r2_score", 2, Tensor::from_vec(vec![0.5, 5.0, 2.0, 3.0, 2.0], [1, 5])?);
        let targets = Tensor::from_vec(vec![3.0, 4.0], [2, 1])?;
        tally.metric(R2Score::default(), &targets, &targets, None)?;
        assert_relative_eq!(tally.scores()?.get("r2_score")?, 0.9);
        Ok(())
    }
}
